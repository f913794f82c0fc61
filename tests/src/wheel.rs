//! A Python distribution that tests can install with no index.

use std::fs;

use fissile_storage::ArchiveFile;

/// The file name and the bytes of a wheel whose module `greeting` has this version as its `VERSION`.
pub fn greeting_wheel(version: &str) -> (String, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let info = folder.path().join(format!("greeting-{version}.dist-info"));
    fs::create_dir(&info).unwrap();
    fs::write(folder.path().join("greeting.py"), format!("VERSION = '{version}'\n")).unwrap();
    fs::write(info.join("METADATA"), format!("Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n"))
        .unwrap();
    fs::write(info.join("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n").unwrap();
    fs::write(info.join("RECORD"), "").unwrap();

    let wheel = ArchiveFile::folder(folder.path()).unwrap();
    (format!("greeting-{version}-py3-none-any.whl"), fs::read(wheel.path()).unwrap())
}
