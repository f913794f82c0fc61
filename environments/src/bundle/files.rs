//! Embeds a list of files, and writes them out again.

use std::fs;
use std::path::Path;

use crate::error::{InstallError, file_error};

/// Files that are installed together.
#[derive(Clone, Copy)]
pub(crate) struct Bundle {
    pub(super) files: &'static [BundledFile],
}

pub(super) struct BundledFile {
    pub(super) relative_path: &'static str,
    pub(super) text: &'static str,
}

/// Embeds the named files of a folder of this crate. A new file of a runtime must be added to its list.
macro_rules! bundle {
    ($folder:literal: $($file:literal),* $(,)?) => {
        Bundle {
            files: &[$($crate::bundle::files::BundledFile {
                relative_path: $file,
                text: include_str!(concat!("../../", $folder, "/", $file)),
            }),*],
        }
    };
}
pub(super) use bundle;

impl Bundle {
    /// Every name and text, for a hash.
    pub(crate) fn names_and_texts<'a>(self) -> impl Iterator<Item = &'a str> {
        self.files.iter().flat_map(|file| [file.relative_path, file.text])
    }

    pub(crate) fn write_to(self, folder: &Path) -> Result<(), InstallError> {
        for file in self.files {
            let path = folder.join(file.relative_path);
            let parent = path.parent().unwrap_or(folder);
            fs::create_dir_all(parent).map_err(file_error(folder))?;
            fs::write(&path, file.text).map_err(file_error(&path))?;
        }
        Ok(())
    }
}
