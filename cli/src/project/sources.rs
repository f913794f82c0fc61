//! Reads a project's source files, to recognize it.

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use fissile_storage::has_env_file_name;
use regex::{Regex, RegexBuilder};

use super::files::ProjectFiles;
use crate::input::{self, MIB};

const OWNER_EXECUTE: u32 = 0o100;
/// A larger file is generated, and is not searched.
const MAX_SOURCE_BYTES: u64 = MIB;
/// The folders above a file that is searched.
const MAX_SOURCE_DEPTH: usize = 3;
/// These may hold applications, but not the one that the project is about.
const SIDE_FOLDERS: &str = "test tests __tests__ testdata e2e docs examples scripts migrations vendor \
                            static public assets site-packages";

pub(super) struct Sources<'a> {
    root: &'a Path,
    names: BTreeSet<&'a str>,
    /// What ignore rules leave out. A folder stands for all that it holds.
    ignored: &'a [PathBuf],
    pub(super) is_single_file: bool,
}

impl<'a> Sources<'a> {
    pub(super) fn of(files: &'a ProjectFiles) -> Self {
        Self {
            root: files.root(),
            names: files.names().collect(),
            ignored: files.ignored(),
            is_single_file: files.single_file().is_some(),
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub(super) fn has_folder(&self, name: &str) -> bool {
        self.root.join(name).is_dir()
    }

    /// Unlike [`has`](Self::has), this is false for an environment file, which packing leaves out.
    pub(super) fn is_deployed(&self, name: &str) -> bool {
        self.has(name) && !has_env_file_name(Path::new(name))
    }

    /// The file, or the folder that holds it, if ignore rules leave that out.
    pub(super) fn ignored_part(&self, name: &str) -> Option<&'a str> {
        let mut ignored = self.ignored.iter().filter_map(|path| path.strip_prefix(self.root).ok());
        ignored.find(|path| Path::new(name).starts_with(path))?.to_str()
    }

    pub(super) fn is_executable(&self, name: &str) -> bool {
        let metadata = self.root.join(name).metadata();
        self.has(name) && metadata.is_ok_and(|metadata| metadata.permissions().mode() & OWNER_EXECUTE != 0)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.names.iter().copied()
    }

    /// The files with one of these extensions that may hold the project's entry point.
    pub(super) fn searchable(&self, extensions: &[&str]) -> Vec<&'a str> {
        let is_searchable = |name: &&str| {
            let mut parts: Vec<_> = name.split('/').collect();
            let base_name = parts.pop().unwrap_or_default();
            let has_extension = base_name.rsplit_once('.').is_some_and(|(_, it)| extensions.contains(&it));
            let is_aside = parts.len() > MAX_SOURCE_DEPTH
                || parts.iter().any(|folder| is_side_folder(folder))
                || is_test_file(base_name);
            has_extension && (self.is_single_file || !is_aside)
        };
        self.names().filter(is_searchable).collect()
    }

    /// A file that says how the project is run. `None` if the project has none.
    pub(super) fn manifest(&self, name: &str) -> Result<Option<String>> {
        if !self.has(name) {
            return Ok(None);
        }
        let path = self.root.join(name);
        input::require_regular_file(&path)?;
        input::read_text_lossy(&path, MAX_SOURCE_BYTES).map(Some)
    }

    /// A file to search. One that can't be read is empty; packing reports that.
    pub(super) fn text(&self, name: &str) -> String {
        self.manifest(name).ok().flatten().unwrap_or_default()
    }
}

fn is_side_folder(name: &str) -> bool {
    name.starts_with('.') || SIDE_FOLDERS.split_whitespace().any(|side| side == name)
}

fn is_test_file(base_name: &str) -> bool {
    base_name.starts_with("test_")
        || ["conftest.py", "tests.py"].contains(&base_name)
        || ["_test.", ".test.", ".spec.", ".config.", ".d."].iter().any(|part| base_name.contains(part))
}

/// One of our own patterns, in which `^` and `$` are the ends of a line.
pub(super) fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).multi_line(true).build().expect("the pattern is valid")
}
