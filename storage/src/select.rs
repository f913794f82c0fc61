//! Chooses the files of an archive, and their names in it.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File, Metadata},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use glob::Pattern;

use crate::{
    error::Error,
    files::OWNER_EXECUTE,
    limits,
    pack::{ArchiveFile, ZipEntries, ZipEntry, write_zip},
    search::{FileSearch, parse_glob},
    unpack::{is_zip, too_many_entries},
};

/// These differ between two checkouts of the same source.
const NEVER_PACKED: [&str; 2] = [".git", ".DS_Store"];
/// An environment file with such a word in its name lists variables without their values.
const TEMPLATE_WORDS: [&str; 4] = ["example", "sample", "template", "dist"];

/// Chooses the files of an archive by Fission's rules: a lone zip is taken as it is, and
/// otherwise each match goes to the root of a new zip under its base name.
///
/// Environment files, such as `.env`, stay out unless a pattern names them.
#[derive(Clone, Debug)]
pub struct ArchiveBuilder {
    root: PathBuf,
    include: Vec<String>,
    exclude: Vec<Pattern>,
    only: Option<HashSet<PathBuf>>,
    keep_lone_file: bool,
    allow_unmatched: bool,
}

/// What an [`ArchiveBuilder`] has found. No file has been packed yet.
#[derive(Debug, Default)]
pub struct Selection {
    entries: ZipEntries,
    /// The file that is the archive, if no zip is to be made.
    lone_file: Option<PathBuf>,
    left_out: Vec<PathBuf>,
    unmatched: Vec<String>,
}

impl Selection {
    /// Makes the archive. This blocks.
    pub fn build(&self) -> Result<ArchiveFile, Error> {
        match &self.lone_file {
            Some(file) => ArchiveFile::file(file),
            None => write_zip(&self.entries, None),
        }
    }

    /// The files that [`Selection::build`] reads.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for entry in self.entries.values() {
            if let ZipEntry::File { path, .. } = entry {
                files.push(path.clone());
            }
        }
        files.extend(self.lone_file.clone());
        files
    }

    /// Takes out the files that `is_unwanted` picks, and returns them.
    pub fn remove_files(&mut self, is_unwanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let mut removed = Vec::from_iter(self.lone_file.take_if(|file| is_unwanted(file)));
        self.entries.retain(|_, entry| match entry {
            ZipEntry::File { path, .. } if is_unwanted(path) => {
                removed.push(path.clone());
                false
            }
            _ => true,
        });
        removed
    }

    /// The environment files that stay out because no pattern names them.
    pub fn left_out(&self) -> &[PathBuf] {
        &self.left_out
    }

    /// The patterns that match nothing. See [`ArchiveBuilder::allow_unmatched`].
    pub fn unmatched(&self) -> &[String] {
        &self.unmatched
    }
}

impl ArchiveBuilder {
    /// Starts an archive whose patterns are relative to `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            include: Vec::new(),
            exclude: Vec::new(),
            only: None,
            keep_lone_file: false,
            allow_unmatched: false,
        }
    }

    /// Adds paths or globs. Each must match something.
    pub fn include(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.include.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Leaves out whatever matches one of these globs by its base name or its path from the root.
    pub fn exclude(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        for pattern in patterns {
            let pattern = pattern.as_ref().trim_start_matches("./").trim_end_matches('/');
            self.exclude.push(parse_glob(pattern)?);
        }
        Ok(self)
    }

    /// Takes from inside a folder only the files and folders that have these paths.
    pub fn only(mut self, paths: HashSet<PathBuf>) -> Self {
        self.only = Some(paths);
        self
    }

    /// Takes any lone file as it is, as spec directories do, and not only a zip.
    pub fn keep_lone_file(mut self) -> Self {
        self.keep_lone_file = true;
        self
    }

    /// Lets a pattern match nothing as long as another matches, as spec directories do.
    pub fn allow_unmatched(mut self) -> Self {
        self.allow_unmatched = true;
        self
    }

    /// Makes the archive. This blocks.
    pub fn build(&self) -> Result<ArchiveFile, Error> {
        self.select()?.build()
    }

    /// Finds the files. This blocks.
    pub fn select(&self) -> Result<Selection, Error> {
        let mut selector = FileSelector::new(self);
        let matches = selector.expand_patterns()?;
        if let [only_match] = &matches[..]
            && selector.is_archive_by_itself(only_match)?
        {
            return Ok(Selection { lone_file: Some(only_match.clone()), ..selector.selection });
        }

        for path in &matches {
            selector.add_match(path)?;
        }

        let selection = selector.selection;
        if selection.entries.is_empty()
            && let Some(first) = selection.left_out.first()
        {
            return Err(Error::Invalid(format!(
                "the archive would be empty: the environment file {first:?} stays out unless it is named"
            )));
        }
        Ok(selection)
    }

    /// Exclusions are plain globs, not the rules of a `.gitignore`: `*` also matches `/`, and `!`, `#`
    /// and `{` stand for themselves.
    fn excludes(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if NEVER_PACKED.contains(&&*name) {
            return true;
        }

        let relative = path.strip_prefix(&self.root).unwrap_or(path);
        // `components` drops each `.` but a leading one.
        let relative: PathBuf = relative.strip_prefix(".").unwrap_or(relative).components().collect();
        self.exclude.iter().any(|pattern| pattern.matches(&name) || pattern.matches_path(&relative))
    }

    fn no_match_error(&self, pattern: &str) -> Error {
        Error::Invalid(format!("no file matches {:?}", self.root.join(pattern)))
    }
}

impl ArchiveFile {
    /// Zips what a folder holds, following no link. This blocks.
    pub fn folder(path: &Path) -> Result<Self, Error> {
        write_zip(&folder_entries(path)?, None)
    }
}

pub(crate) fn folder_entries(path: &Path) -> Result<ZipEntries, Error> {
    let pack = ArchiveBuilder::new(path);
    let mut selector = FileSelector::new(&pack);
    // The folder is a build's result or a commit, whose files have been chosen already.
    selector.takes_all_env_files = true;
    selector.add_children("", path)?;
    Ok(selector.selection.entries)
}

/// One pass over the files of an [`ArchiveBuilder`].
struct FileSelector<'a> {
    pack: &'a ArchiveBuilder,
    search: FileSearch,
    takes_all_env_files: bool,
    /// The absolute paths of the environment files that a pattern names.
    named_env_files: HashSet<PathBuf>,
    /// Those of them that have been added as part of a folder.
    added_env_files: HashSet<PathBuf>,
    selection: Selection,
}

impl<'a> FileSelector<'a> {
    fn new(pack: &'a ArchiveBuilder) -> Self {
        Self {
            pack,
            search: FileSearch::default(),
            takes_all_env_files: false,
            named_env_files: HashSet::new(),
            added_env_files: HashSet::new(),
            selection: Selection::default(),
        }
    }

    /// What the patterns match, each folder before what it holds.
    fn expand_patterns(&mut self) -> Result<Vec<PathBuf>, Error> {
        let pack = self.pack;
        let mut matches = Vec::new();
        for pattern in &pack.include {
            matches.extend(self.expand_pattern(pattern)?);
        }

        matches.retain(|path| !pack.excludes(path));
        matches.sort_by_cached_key(|path| absolute(path));
        matches.dedup_by_key(|path| absolute(path));
        if !matches.is_empty() {
            return Ok(matches);
        }

        match self.selection.unmatched.first() {
            Some(pattern) => Err(pack.no_match_error(pattern)),
            None => Err(Error::Invalid("the archive would be empty: no file is included".into())),
        }
    }

    fn expand_pattern(&mut self, pattern: &str) -> Result<Vec<PathBuf>, Error> {
        // A shell has often expanded the glob already, to names such as `[id].js`.
        let literal = self.pack.root.join(pattern);
        let matches = if literal.exists() {
            vec![literal]
        } else {
            self.search.expand_glob(&self.pack.root, pattern)?
        };

        if matches.is_empty() {
            if !self.pack.allow_unmatched {
                return Err(self.pack.no_match_error(pattern));
            }
            self.selection.unmatched.push(pattern.to_owned());
        }
        if has_env_file_name(Path::new(pattern)) {
            self.named_env_files.extend(matches.iter().map(|path| absolute(path)));
        }
        Ok(matches)
    }

    /// Whether the only match is taken as it is, and not put into a new zip.
    fn is_archive_by_itself(&self, path: &Path) -> Result<bool, Error> {
        if !path.is_file() || self.is_unnamed_env_file(path) {
            return Ok(false);
        }
        if self.pack.keep_lone_file {
            return Ok(true);
        }
        File::open(path).and_then(is_zip).map_err(Error::at(path))
    }

    fn is_unnamed_env_file(&self, path: &Path) -> bool {
        if self.takes_all_env_files || !has_env_file_name(path) {
            return false;
        }
        // A folder named `.env` holds such files or a virtual environment, and stays out too. Any other
        // folder, such as `process.env`, is code.
        if path.is_dir() && !path.ends_with(".env") {
            return false;
        }
        !self.named_env_files.contains(&absolute(path))
    }

    /// Adds what a pattern has matched to the root of the zip.
    fn add_match(&mut self, path: &Path) -> Result<(), Error> {
        // `dir/.` means what the folder holds. `Path` would read it as `dir`, so the bytes are compared.
        let means_contents =
            path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/.");
        if means_contents {
            return self.add_children("", path);
        }
        if self.is_unnamed_env_file(path) {
            self.selection.left_out.push(path.to_owned());
            return Ok(());
        }
        // This file was named so that its folder would keep it, and needs no copy at the root.
        if self.added_env_files.contains(&absolute(path)) {
            return Ok(());
        }

        // A link that the user named stands for what it points to.
        let metadata = fs::metadata(path).map_err(Error::at(path))?;
        self.add_entry("", path, &metadata)
    }

    /// Adds what a folder holds. `zip_folder` is where that goes: empty, or a path that ends with `/`.
    fn add_children(&mut self, zip_folder: &str, folder: &Path) -> Result<(), Error> {
        for path in self.search.children(folder)? {
            if self.pack.excludes(&path) {
                continue;
            }
            if self.is_unnamed_env_file(&path) {
                self.selection.left_out.push(path);
                continue;
            }
            if self.pack.only.as_ref().is_some_and(|paths| !paths.contains(&path)) {
                continue;
            }
            if has_env_file_name(&path) {
                self.added_env_files.insert(absolute(&path));
            }

            // A link inside a folder is packed as a link.
            let metadata = path.symlink_metadata().map_err(Error::at(&path))?;
            self.add_entry(zip_folder, &path, &metadata)?;
        }
        Ok(())
    }

    fn add_entry(&mut self, zip_folder: &str, path: &Path, metadata: &Metadata) -> Result<(), Error> {
        let name = match path.file_name().and_then(OsStr::to_str) {
            Some(base_name) if !base_name.contains('\\') => format!("{zip_folder}{base_name}"),
            _ => return Err(unpackable(path, "its name has `\\` or is not UTF-8")),
        };

        let entry = if metadata.is_dir() {
            let depth = zip_folder.matches('/').count() + 1;
            if depth >= limits::DEPTH {
                return Err(unpackable(path, "it is nested too deep"));
            }
            self.add_children(&format!("{name}/"), path)?;
            ZipEntry::Folder
        } else if metadata.is_symlink() {
            let target = fs::read_link(path).map_err(Error::at(path))?;
            let target = target.to_str().ok_or_else(|| unpackable(path, "its target is not UTF-8"))?;
            ZipEntry::Link { target: target.to_owned() }
        } else if metadata.is_file() {
            let executable = metadata.permissions().mode() & OWNER_EXECUTE != 0;
            ZipEntry::File { path: path.to_owned(), size: metadata.len(), executable }
        } else {
            return Err(unpackable(path, "it is a socket, pipe or device"));
        };

        let entries = &mut self.selection.entries;
        if entries.get(&name).is_some_and(|earlier| *earlier != entry) {
            return Err(unpackable(path, &format!("another file would also be named {name:?}")));
        }
        entries.insert(name, entry);
        if entries.len() > limits::ENTRIES {
            return Err(too_many_entries());
        }
        Ok(())
    }
}

fn unpackable(path: &Path, problem: &str) -> Error {
    Error::Invalid(format!("{path:?} can't go in a zip: {problem}"))
}

/// Whether the last part of a path or glob is like `.env`, `.env.local`, `prod.env` or `.envrc`.
pub fn has_env_file_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let suffix = name.strip_prefix(".envrc").or_else(|| name.strip_prefix(".env"));
    // A letter next makes it another word, such as `.environment`.
    let starts_as_env_file = suffix.is_some_and(|suffix| !suffix.starts_with(char::is_alphabetic));
    if !starts_as_env_file && !name.ends_with(".env") {
        return false;
    }

    let is_template = name.split(['.', '-', '_']).any(|word| TEMPLATE_WORDS.contains(&word));
    !is_template
}

/// One spelling for `app/.env` and `./app/.env`.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
