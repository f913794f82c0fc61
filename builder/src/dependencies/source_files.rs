//! Reads an unpacked source, and never anything outside it.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// Larger than any real lock file.
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

pub(super) struct SourceFiles {
    project: PathBuf,
    /// The project's folder, from the source's root.
    pub(super) folder: PathBuf,
}

impl SourceFiles {
    /// As in `launch.sh`, a source that holds only one folder has its project there.
    pub(super) fn new(source: &Path) -> Option<Self> {
        let entries: Vec<_> = fs::read_dir(source).ok()?.flatten().collect();
        let folder = match &entries[..] {
            [only] if only.file_type().ok()?.is_dir() => PathBuf::from(only.file_name()),
            _ => PathBuf::new(),
        };
        Some(Self { project: source.join(&folder), folder })
    }

    /// Whether the project has a file or a folder at this path.
    pub(super) fn has(&self, path: &str) -> bool {
        self.resolve(path).is_some_and(|path| path.symlink_metadata().is_ok())
    }

    /// `None` for a file that is missing or too large. Unpacking has checked that no link leaves the source.
    pub(super) fn read(&self, path: &str) -> Option<Vec<u8>> {
        let path = self.resolve(path)?;
        let is_readable =
            path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_MANIFEST_BYTES);
        if is_readable { fs::read(path).ok() } else { None }
    }

    /// The paths of all its files, down to this many levels.
    pub(super) fn list(&self, levels: usize) -> Vec<String> {
        let entries = walkdir::WalkDir::new(&self.project).max_depth(levels).into_iter().flatten();
        let files = entries.filter(|entry| !entry.file_type().is_dir());
        let relative = |path: &Path| Some(path.strip_prefix(&self.project).ok()?.to_str()?.to_owned());
        files.filter_map(|file| relative(file.path())).collect()
    }

    fn resolve(&self, path: &str) -> Option<PathBuf> {
        let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let is_inside = !path.is_empty() && Path::new(path).components().all(stays_inside);
        is_inside.then(|| self.project.join(path))
    }
}

/// UTF-8, or the UTF-16 that PowerShell writes, with no byte-order mark.
pub(super) fn text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}
