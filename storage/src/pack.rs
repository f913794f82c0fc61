//! Makes archives that depend only on names, contents and executable bits.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use glob::Pattern;
use tempfile::TempPath;
use zip::{CompressionMethod, DateTime, ZipWriter, write::SimpleFileOptions};

use crate::{
    Digest, Error, limits, links,
    spool::TEMPORARY,
    unpack::{is_zip, too_many_entries},
};

/// These differ between two checkouts of the same source.
const NEVER_PACKED: [&str; 2] = [".git", ".DS_Store"];

/// An archive on disk, ready to be inlined or uploaded.
#[derive(Clone, Debug)]
pub struct Packed {
    path: PathBuf,
    digest: Digest,
    size: u64,
    /// Removes the file with the last clone, if it was made here.
    _temporary: Option<Arc<TempPath>>,
}

impl Packed {
    /// Takes a file as it is. This blocks.
    pub fn file(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = path.into();
        let metadata = fs::metadata(&path).map_err(Error::at(&path))?;
        if !metadata.is_file() {
            return Err(Error::Invalid(format!("{path:?} is not a regular file")));
        }
        if metadata.len() > limits::ARCHIVE_BYTES {
            return Err(Error::too_large(limits::ARCHIVE_BYTES));
        }
        let (digest, size) = File::open(&path).and_then(Digest::of_reader).map_err(Error::at(&path))?;
        Ok(Self { path, digest, size, _temporary: None })
    }

    /// Takes a copy of a file that is about to go away. This blocks.
    pub fn copy_of(path: &Path) -> Result<Self, Error> {
        let (_, copy) = temporary_file()?;
        fs::copy(path, &copy).map_err(Error::at(path))?;
        Self::owning(copy)
    }

    fn owning(path: TempPath) -> Result<Self, Error> {
        let packed = Self::file(path.to_path_buf())?;
        Ok(Self { _temporary: Some(Arc::new(path)), ..packed })
    }

    /// Zips what a folder holds, following no link. This blocks.
    pub fn folder(path: &Path) -> Result<Self, Error> {
        let pack = Pack::new(path);
        let mut entries = Entries::new();
        pack.add_children(&mut entries, "", path)?;
        write_zip(&entries)
    }

    /// Where the archive is, for as long as this value lives.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its checksum.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }
}

/// Chooses the files of an archive by Fission's rules: a lone zip is taken as it is, and
/// otherwise each match goes to the root of a new zip under its base name.
#[derive(Clone, Debug)]
pub struct Pack {
    root: PathBuf,
    include: Vec<String>,
    exclude: Vec<Pattern>,
    keep_lone_file: bool,
}

type Entries = BTreeMap<String, Entry>;

#[derive(PartialEq)]
enum Entry {
    Folder,
    File { path: PathBuf, size: u64, executable: bool },
    Link(String),
}

impl Pack {
    /// Starts an archive whose patterns are relative to `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), include: Vec::new(), exclude: Vec::new(), keep_lone_file: false }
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
            self.exclude.push(Pattern::new(pattern).map_err(|error| bad_glob(pattern, error))?);
        }
        Ok(self)
    }

    /// Takes any lone file as it is, as spec directories do, and not only a zip.
    pub fn keep_lone_file(mut self) -> Self {
        self.keep_lone_file = true;
        self
    }

    /// Makes the archive. This blocks.
    pub fn build(&self) -> Result<Packed, Error> {
        let matches = self.matches()?;
        if let [lone] = &matches[..]
            && lone.is_file()
            && (self.keep_lone_file || File::open(lone).and_then(is_zip).map_err(Error::at(lone))?)
        {
            return Packed::file(lone);
        }
        write_zip(&self.entries(&matches)?)
    }

    /// The files that [`Pack::build`] would read, without reading them.
    pub fn files(&self) -> Result<Vec<PathBuf>, Error> {
        let files = self.entries(&self.matches()?)?.into_values().filter_map(|entry| match entry {
            Entry::File { path, .. } => Some(path),
            _ => None,
        });
        Ok(files.collect())
    }

    fn matches(&self) -> Result<Vec<PathBuf>, Error> {
        let mut matches = Vec::new();
        for pattern in &self.include {
            // A shell has often expanded the glob already, to names such as `[id].js`.
            let literal = self.root.join(pattern);
            if literal.exists() {
                matches.push(literal);
                continue;
            }
            let before = matches.len();
            let full = Path::new(&Pattern::escape(&self.root.to_string_lossy())).join(pattern);
            for found in glob::glob(&full.to_string_lossy()).map_err(|error| bad_glob(pattern, error))? {
                matches.push(found.map_err(|error| Error::Invalid(error.to_string()))?);
            }
            if matches.len() == before {
                return Err(Error::Invalid(format!("no file matches {literal:?}")));
            }
        }
        matches.retain(|path| !self.excludes(path));
        matches.sort();
        matches.dedup();
        if matches.is_empty() {
            return Err(Error::Invalid("the archive would be empty: no file is included".into()));
        }
        Ok(matches)
    }

    fn excludes(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // `glob` drops a leading `./`, so a match may lack the root `.`.
        let relative = path.strip_prefix(&self.root).unwrap_or(path);
        let relative = relative.strip_prefix(".").unwrap_or(relative);
        NEVER_PACKED.contains(&&*name)
            || self.exclude.iter().any(|pattern| pattern.matches(&name) || pattern.matches_path(relative))
    }

    fn entries(&self, matches: &[PathBuf]) -> Result<Entries, Error> {
        let mut entries = Entries::new();
        for path in matches {
            // `Path` would read `dir/.` as `dir`, and nest it.
            if path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/.") {
                self.add_children(&mut entries, "", path)?;
            } else {
                // A link that the user named stands for what it points to.
                self.add(&mut entries, "", path, &fs::metadata(path).map_err(Error::at(path))?)?;
            }
        }
        Ok(entries)
    }

    fn add_children(&self, entries: &mut Entries, prefix: &str, folder: &Path) -> Result<(), Error> {
        for child in fs::read_dir(folder).map_err(Error::at(folder))? {
            let path = child.map_err(Error::at(folder))?.path();
            if !self.excludes(&path) {
                self.add(entries, prefix, &path, &path.symlink_metadata().map_err(Error::at(&path))?)?;
            }
        }
        Ok(())
    }

    fn add(&self, entries: &mut Entries, prefix: &str, path: &Path, found: &Metadata) -> Result<(), Error> {
        let unfit = |problem: &str| Error::Invalid(format!("{path:?} can't go in a zip: {problem}"));
        let base = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.contains('\\'));
        let name = format!("{prefix}{}", base.ok_or_else(|| unfit("its name has `\\` or is not UTF-8"))?);
        let entry = if found.is_dir() {
            if prefix.matches('/').count() + 1 >= limits::DEPTH {
                return Err(unfit("it is nested too deep"));
            }
            self.add_children(entries, &format!("{name}/"), path)?;
            Entry::Folder
        } else if found.is_symlink() {
            let target = fs::read_link(path).map_err(Error::at(path))?.into_os_string();
            Entry::Link(target.into_string().map_err(|_| unfit("its target is not UTF-8"))?)
        } else if found.is_file() {
            let executable = found.permissions().mode() & 0o100 != 0;
            Entry::File { path: path.to_owned(), size: found.len(), executable }
        } else {
            return Err(unfit("it is a socket, pipe or device"));
        };
        if entries.get(&name).is_some_and(|earlier| *earlier != entry) {
            return Err(unfit(&format!("another file would also be named {name:?}")));
        }
        entries.insert(name, entry);
        if entries.len() > limits::ENTRIES { Err(too_many_entries()) } else { Ok(()) }
    }
}

/// Entries are stored, not compressed: a compressor's output may change with its version, and the
/// checksum decides whether anything is uploaded, built or restarted.
fn write_zip(entries: &Entries) -> Result<Packed, Error> {
    let read_link = |path: &Path| match entries.get(path.to_str()?) {
        Some(Entry::Link(target)) => Some(PathBuf::from(target)),
        _ => None,
    };
    let mut total = 0u64;
    for (name, entry) in entries {
        match entry {
            Entry::Link(_) => links::check(Path::new(name), read_link)?,
            Entry::File { size, .. } => total = total.saturating_add(*size),
            Entry::Folder => {}
        }
    }
    if total >= limits::ARCHIVE_BYTES {
        return Err(Error::too_large(limits::ARCHIVE_BYTES));
    }

    let (file, output) = temporary_file()?;
    let failed = |error: zip::result::ZipError| Error::at(&output)(error.into());
    let mut zip = ZipWriter::new(BufWriter::with_capacity(256 << 10, file));
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .last_modified_time(DateTime::DEFAULT);
    for (name, entry) in entries {
        match entry {
            Entry::Folder => zip.add_directory(name, options.unix_permissions(0o755)).map_err(failed)?,
            Entry::Link(target) => zip.add_symlink(name, target, options).map_err(failed)?,
            Entry::File { path, executable, .. } => {
                let mode = if *executable { 0o755 } else { 0o644 };
                zip.start_file(name, options.unix_permissions(mode)).map_err(failed)?;
                File::open(path)
                    .and_then(|mut file| io::copy(&mut file, &mut zip))
                    .map_err(Error::at(path))?;
            }
        }
    }
    zip.finish().map_err(failed)?.flush().map_err(Error::at(&output))?;
    Packed::owning(output)
}

fn temporary_file() -> Result<(File, TempPath), Error> {
    let file = tempfile::Builder::new().prefix(TEMPORARY).tempfile();
    Ok(file.map_err(Error::at(&std::env::temp_dir()))?.into_parts())
}

fn bad_glob(pattern: &str, error: glob::PatternError) -> Error {
    Error::Invalid(format!("{pattern:?} is not a valid glob: {}", error.msg))
}
