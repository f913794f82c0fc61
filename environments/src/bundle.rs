//! The runtimes' files, embedded in the binary.

use std::fs;
use std::path::Path;

use crate::error::{InstallError, at};

/// Files that are installed together: each one's relative path and text.
#[derive(Clone, Copy)]
pub(crate) struct Bundle(&'static [(&'static str, &'static str)]);

macro_rules! bundle {
    ($folder:literal: $($file:literal),* $(,)?) => {
        Bundle(&[$(($file, include_str!(concat!("../", $folder, "/", $file)))),*])
    };
}

pub(crate) const PYTHON_PINS: Bundle = bundle!("python": "requirements.txt", "requirements-native.txt");
pub(crate) const PYTHON: Bundle = bundle!("python":);
pub(crate) const NODE_PINS: Bundle = bundle!("node": "package.json", "package-lock.json");
pub(crate) const NODE: Bundle = bundle!("node":);
pub(crate) const GO: Bundle = bundle!("go":);

impl Bundle {
    /// Every name and text, for a hash.
    pub(crate) fn content<'a>(self) -> impl Iterator<Item = &'a str> {
        self.0.iter().flat_map(|&(name, text)| [name, text])
    }

    pub(crate) fn write_to(self, folder: &Path) -> Result<(), InstallError> {
        for (name, text) in self.0 {
            let file = folder.join(name);
            fs::create_dir_all(file.parent().unwrap_or(folder)).map_err(at(folder))?;
            fs::write(&file, text).map_err(at(&file))?;
        }
        Ok(())
    }
}
