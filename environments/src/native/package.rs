//! Looks at a package's files, as people really save and pack them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// ELF, then Mach-O and its universal form.
const NATIVE_MAGIC_NUMBERS: [&[u8; 4]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];
const MAX_NAMES_IN_ERROR: usize = 30;

/// Gives a package of one file a second name in its folder, which is the one that its user knows.
/// Interpreters go by the name's extension, and put the name in their errors.
pub(crate) fn add_name(package: &Path, name: &str) -> io::Result<PathBuf> {
    let named = package.with_file_name(name);
    if named == package {
        return Ok(named);
    }

    if is_native_executable(package)? {
        symlink(std::path::absolute(package)?, &named)?;
    } else {
        // A script is copied, since Node.js would follow a link back to the first name.
        io::copy(&mut File::open(package)?, &mut File::create_new(&named)?)?;
    }
    Ok(named)
}

/// A package's names, as an error lists them.
pub(crate) fn list_in_error(names: &[String]) -> String {
    names[..names.len().min(MAX_NAMES_IN_ERROR)].join(", ")
}

pub(crate) fn may_execute(file: &Path) -> bool {
    rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
}

/// The names in a folder, sorted, without hidden files and the folder that macOS adds to its zips.
pub(crate) fn visible_names(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for item in fs::read_dir(folder)?.flatten() {
        let name = item.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && name != "__MACOSX" {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

pub(crate) fn is_native_executable(file: &Path) -> io::Result<bool> {
    let mut magic_number = [0; 4];
    let is_long_enough = File::open(file)?.read_exact(&mut magic_number).is_ok();
    Ok(is_long_enough && NATIVE_MAGIC_NUMBERS.contains(&&magic_number))
}

/// Drops a byte-order mark, and the carriage returns of a script whose first line ends in one.
pub(crate) fn without_windows_marks(script: &[u8]) -> Vec<u8> {
    let script = script.strip_prefix(BYTE_ORDER_MARK).unwrap_or(script);
    let mut lines = script.split_inclusive(|&byte| byte == b'\n').peekable();
    let has_windows_line_ends = lines.peek().is_some_and(|first_line| first_line.ends_with(b"\r\n"));
    if !has_windows_line_ends {
        return script.to_vec();
    }

    let mut corrected = Vec::with_capacity(script.len());
    for line in lines {
        match line.strip_suffix(b"\r\n") {
            Some(content) => {
                corrected.extend_from_slice(content);
                corrected.push(b'\n');
            }
            None => corrected.extend_from_slice(line),
        }
    }
    corrected
}
