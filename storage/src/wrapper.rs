//! Finds and removes the one folder that wraps everything in a zip from Finder or GitHub.

use std::{
    fs,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{
    error::Error,
    files::{parent_folder, temporary},
    links,
};

/// The files through which a folder is itself a module, in Python and Node.js.
const FOLDER_MODULE_STEMS: [&str; 2] = ["__init__", "index"];

/// The wrapping folder of an unpacked package: its only entry, if the entry point is found inside
/// that and not from the package's root. This blocks.
pub fn find_wrapper(package: &Path, entry_point: &str) -> Option<PathBuf> {
    let mut entries = fs::read_dir(package).ok()?;
    let first = entries.next()?.ok()?;
    if entries.next().is_some() || !first.file_type().ok()?.is_dir() {
        return None;
    }

    let folder = first.path();
    let is_wrapper = !has_entry_point(package, entry_point) && has_entry_point(&folder, entry_point);
    is_wrapper.then_some(folder)
}

/// Replaces an unpacked package by its [wrapping folder](find_wrapper), if it has one. This blocks.
pub fn remove_wrapper(package: &Path, entry_point: &str) -> Result<(), Error> {
    let Some(wrapper) = find_wrapper(package, entry_point) else { return Ok(()) };
    // A link that stayed inside the package may still leave the wrapping folder.
    check_links(&wrapper)?;

    // A folder can't be renamed onto its own parent, so the wrapper is moved out first. The package's
    // folder is then empty, and can be replaced.
    let staging = temporary().tempdir_in(parent_folder(package)).map_err(Error::at(package))?;
    let content = staging.path().join("content");
    fs::rename(&wrapper, &content).map_err(Error::at(package))?;
    fs::rename(&content, package).map_err(Error::at(package))
}

fn check_links(root: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(root) {
        let entry = entry.map_err(|error| Error::at(root)(error.into()))?;
        if entry.path_is_symlink() {
            let link = entry.path().strip_prefix(root).unwrap_or(entry.path());
            links::check_stays_inside(link, |path| fs::read_link(root.join(path)).ok())?;
        }
    }
    Ok(())
}

/// The runtime's language is not known here, so this tries each way in which runtimes read an entry point.
fn has_entry_point(folder: &Path, entry_point: &str) -> bool {
    // PHP writes `file.php::function`, and Python `module:attribute`.
    let has_attribute = entry_point.contains(':');
    let entry_point = entry_point.split(':').next().unwrap_or_default().trim_start_matches('/');

    // In Python's `folder//module`, the module is imported from that folder.
    let (subfolder, entry_point) = entry_point.split_once("//").unwrap_or(("", entry_point));
    let folder = &folder.join(subfolder);
    if has_attribute && !entry_point.is_empty() && has_module(folder, &entry_point.replace('.', "/")) {
        return true;
    }

    // With no entry point, runtimes take a file of a usual name, or the only one of their language.
    if entry_point.is_empty() {
        return has_file(folder, |_| true) || has_module(folder, "main") || has_module(folder, "index");
    }

    match entry_point.rsplit_once('.') {
        // It is a file, a script followed by the name of its export, or a function in a Python module.
        Some((module, _function)) => {
            has_module(folder, entry_point)
                || has_module(folder, module)
                || has_module(folder, &module.replace('.', "/"))
        }
        // It is a file, a function in Python's `main.py`, or a symbol of a Go plugin.
        None => {
            let is_plugin = |file: &Path| file.extension().is_some_and(|extension| extension == "so");
            has_module(folder, entry_point) || has_module(folder, "main") || has_file(folder, is_plugin)
        }
    }
}

/// Whether `module` is a file, with any extension or none, or a folder that is a module.
fn has_module(folder: &Path, module: &str) -> bool {
    let path = folder.join(module.trim_start_matches('/'));
    let is_module_with_extension = |file: &Path| file.file_stem() == path.file_name();
    let is_folder_module =
        |file: &Path| FOLDER_MODULE_STEMS.iter().any(|stem| file.file_stem() == Some(stem.as_ref()));

    path.is_file()
        || has_file(parent_folder(&path), is_module_with_extension)
        || has_file(&path, is_folder_module)
}

fn has_file(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> bool {
    let Ok(entries) = fs::read_dir(folder) else { return false };
    entries.flatten().map(|entry| entry.path()).any(|path| is_wanted(&path) && path.is_file())
}
