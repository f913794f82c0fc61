//! Finds the files of a project that are deployed.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use fissile_storage::{ArchiveBuilder, Selection};
use ignore::gitignore::Gitignore;

use super::ignore_rules;
use crate::input::MIB;

/// Past any of these, a folder is taken to be something other than one project.
const MAX_ENTRIES: usize = 50_000;
const MAX_BYTES: u64 = 2048 * MIB;
const MAX_DEPTH: usize = 64;
const LIMIT_ADVICE: &str = "name the project's own folder, or list what it doesn't need in a .gitignore";

/// Changes when a file is written or replaced, or when a folder gains or loses an entry.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }
}

/// A folder or a single file, at one moment. All paths are absolute.
pub(crate) struct ProjectFiles {
    /// The folder, or the one that holds the single file.
    root: PathBuf,
    single_file: Option<PathBuf>,
    /// With links.
    files: BTreeMap<PathBuf, Version>,
    folders: BTreeMap<PathBuf, Version>,
    rule_files: BTreeMap<PathBuf, Version>,
    /// What the project's own rules leave out. A folder stands for all that it holds.
    ignored: Vec<PathBuf>,
}

impl ProjectFiles {
    pub(crate) fn scan(path: &Path) -> Result<Self> {
        let path = path.canonicalize().with_context(|| format!("can't read {}", path.display()))?;
        let metadata = path.metadata()?;
        if metadata.is_file() {
            let mut project = Self::empty(path.parent().unwrap_or(&path));
            project.files.insert(path.clone(), Version::of(&metadata));
            project.single_file = Some(path);
            return Ok(project);
        }

        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let holds_home = home.as_ref().is_some_and(|home| home.starts_with(&path));
        ensure!(!holds_home, "{} is or holds your home folder; name the project's folder", path.display());

        let mut walk = Walk::new(&path);
        for parent in ignore_rules::ruling_parents(&path, home.as_deref()) {
            walk.add_rules(&parent)?;
        }
        walk.add_folder(&path, &metadata, 0)?;

        let project = walk.project;
        let cause = if project.ignored.is_empty() { "" } else { " that a .gitignore doesn't leave out" };
        ensure!(!project.files.is_empty(), "{} has no files{cause}", path.display());
        Ok(project)
    }

    fn empty(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            single_file: None,
            files: BTreeMap::new(),
            folders: BTreeMap::new(),
            rule_files: BTreeMap::new(),
            ignored: Vec::new(),
        }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn single_file(&self) -> Option<&Path> {
        self.single_file.as_deref()
    }

    /// The folder or the single file.
    pub(crate) fn path(&self) -> &Path {
        self.single_file().unwrap_or(&self.root)
    }

    /// The files' paths from the root.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().filter_map(|path| path.strip_prefix(&self.root).ok()?.to_str())
    }

    pub(crate) fn ignored(&self) -> &[PathBuf] {
        &self.ignored
    }

    /// The files as a zip. Environment files stay out of it.
    pub(crate) fn select(&self) -> Result<Selection> {
        let paths = self.files.keys().chain(self.folders.keys()).cloned().collect();
        let selection = ArchiveBuilder::new(&self.root).include(["."]).only(paths).select()?;
        let left_out: HashSet<_> = selection.left_out().iter().collect();
        for file in self.files.keys().filter(|file| !left_out.contains(file)) {
            self.refuse_absolute_link(file)?;
        }
        Ok(selection)
    }

    /// The packer would say that such a link leads outside, though on this machine it doesn't.
    fn refuse_absolute_link(&self, file: &Path) -> Result<()> {
        if let Ok(target) = file.read_link()
            && target.is_absolute()
            && target.canonicalize().is_ok_and(|target| target.starts_with(&self.root))
        {
            bail!(
                "{file:?} is a link to the absolute path {target:?}, which won't exist where the function \
                 runs; make the link relative"
            );
        }
        Ok(())
    }

    /// Whether another scan might find something else. This is much cheaper than that scan.
    pub(super) fn is_outdated(&self) -> bool {
        let mut entries = self.files.iter().chain(&self.folders).chain(&self.rule_files);
        entries.any(|(path, version)| Version::at(path) != Some(*version))
    }

    pub(crate) fn has_same_files(&self, other: &Self) -> bool {
        self.files == other.files
    }
}

struct Walk {
    project: ProjectFiles,
    /// Those of the present folder and its parents, the innermost last.
    rules: Vec<Gitignore>,
    /// The files that this command's output goes to. `fissile dev > dev.log` would deploy without end.
    own_output: Vec<Metadata>,
    entry_count: usize,
    total_bytes: u64,
}

impl Walk {
    fn new(root: &Path) -> Self {
        Self {
            project: ProjectFiles::empty(root),
            rules: Vec::new(),
            own_output: ["/dev/stdout", "/dev/stderr"].iter().flat_map(fs::metadata).collect(),
            entry_count: 0,
            total_bytes: 0,
        }
    }

    fn add_rules(&mut self, folder: &Path) -> Result<()> {
        for file in ignore_rules::rule_files(folder)? {
            if let Some(version) = Version::at(&file) {
                self.project.rule_files.insert(file.clone(), version);
            }
            self.rules.push(ignore_rules::read(folder, &file)?);
        }
        Ok(())
    }

    /// `metadata` is from before the folder is listed, so that an entry that comes meanwhile is noticed.
    fn add_folder(&mut self, folder: &Path, metadata: &Metadata, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "{} is more than {MAX_DEPTH} folders deep", folder.display());
        self.project.folders.insert(folder.to_owned(), Version::of(metadata));

        let outer_rule_count = self.rules.len();
        self.add_rules(folder)?;
        let cant_read = || format!("can't read {}", folder.display());
        for entry in fs::read_dir(folder).with_context(cant_read)? {
            self.add_entry(entry.with_context(cant_read)?.path(), depth)?;
        }
        self.rules.truncate(outer_rule_count);
        Ok(())
    }

    fn add_entry(&mut self, path: PathBuf, depth: usize) -> Result<()> {
        let root = self.project.root.display();
        self.entry_count += 1;
        ensure!(
            self.entry_count <= MAX_ENTRIES,
            "{root} holds more than the limit of {MAX_ENTRIES} files and folders; {LIMIT_ADVICE}"
        );

        let metadata = match path.symlink_metadata() {
            // An editor has renamed its temporary file since the folder was listed.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            metadata => metadata.with_context(|| format!("can't read {}", path.display()))?,
        };
        let leads_to_folder = metadata.is_dir() || (metadata.is_symlink() && path.is_dir());
        if ignore_rules::belongs_to_tool(&path, leads_to_folder) || self.is_own_output(&metadata) {
            return Ok(());
        }

        if ignore_rules::is_ignored(&self.rules, &path, metadata.is_dir()) {
            self.project.ignored.push(path);
        } else if metadata.is_dir() {
            self.add_folder(&path, &metadata, depth + 1)?;
        } else if metadata.is_file() || metadata.is_symlink() {
            self.total_bytes += metadata.len();
            ensure!(
                self.total_bytes <= MAX_BYTES,
                "{root} holds more than the limit of {} MiB; {LIMIT_ADVICE}",
                MAX_BYTES / MIB
            );
            self.project.files.insert(path, Version::of(&metadata));
        }
        Ok(())
    }

    fn is_own_output(&self, file: &Metadata) -> bool {
        self.own_output.iter().any(|output| output.dev() == file.dev() && output.ino() == file.ino())
    }
}
