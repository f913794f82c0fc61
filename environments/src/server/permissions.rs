//! Makes a package's programs runnable, when an archive has lost their permissions or Windows has
//! saved them. The package is the instance's own copy, so they are corrected in place.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::native::package::{self, BYTE_ORDER_MARK};

const EXECUTABLE_MODE: u32 = 0o755;
/// Enough for the `#!` line of a script.
const FIRST_BYTES: u64 = 256;

/// Corrects the programs that the command line names, and those at the top of the package or in its
/// `bin`, which a start script is likely to run. To search all of a large package would slow every load.
pub(super) fn make_programs_runnable<'a>(
    folder: &Path,
    names: &[String],
    command_words: impl Iterator<Item = &'a str>,
) {
    let mut candidates: BTreeSet<PathBuf> = command_words.map(|word| folder.join(word)).collect();
    candidates.extend(names.iter().map(|name| folder.join(name)));
    let bin = folder.join("bin");
    candidates.extend(package::visible_names(&bin).unwrap_or_default().iter().map(|name| bin.join(name)));

    for file in candidates {
        if is_program(&file)
            && is_inside(&file, folder)
            && let Err(error) = make_runnable(&file)
        {
            eprintln!("{} can't be made runnable: {error}", file.display());
        }
    }
}

/// Whether this is a native executable or a script with a `#!` line, whatever its permissions.
pub(super) fn is_program(file: &Path) -> bool {
    // Opening anything but a regular file, such as a named pipe, could block.
    file.is_file()
        && (first_bytes(file).is_ok_and(|start| is_script(&start))
            || package::is_native_executable(file).unwrap_or(false))
}

/// A word of the command line, or a link, may lead to one of the machine's own files.
fn is_inside(file: &Path, folder: &Path) -> bool {
    match (file.canonicalize(), folder.canonicalize()) {
        (Ok(file), Ok(folder)) => file.starts_with(folder),
        _ => false,
    }
}

fn make_runnable(file: &Path) -> io::Result<()> {
    let start = first_bytes(file)?;
    if is_script(&start) && package::without_windows_marks(&start) != start {
        fs::write(file, package::without_windows_marks(&fs::read(file)?))?;
    }
    if !package::may_execute(file) {
        fs::set_permissions(file, Permissions::from_mode(EXECUTABLE_MODE))?;
    }
    Ok(())
}

fn first_bytes(file: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(file)?.take(FIRST_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

fn is_script(start: &[u8]) -> bool {
    start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).starts_with(b"#!")
}
