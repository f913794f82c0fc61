//! Unpacks zips as Windows, macOS and streaming writers make them.
//!
//! The fuzz target includes this file, with `limits`, `links` and an `Error` of its own, so it may
//! use nothing else of the crate.

use std::{
    cell::Cell,
    collections::HashSet,
    fs::{self, File, Permissions},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use zip::{ZipArchive, result::ZipError};

use crate::{Error, limits, links};

pub(crate) const MAX_LINK_BYTES: u64 = 4096;
const COPY_BUFFER_BYTES: usize = 64 << 10;

const ZIP_MAGIC_BYTES: u64 = 4;
/// How a zip starts: with an entry, with the end of an empty zip, or with the mark of a split one.
const ZIP_MAGICS: [&[u8]; 3] = [b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08"];
/// How the `._name` files start in which macOS keeps another file's attributes.
const APPLE_DOUBLE_MAGIC: &[u8] = b"\x00\x05\x16\x07";

const FOLDER_MODE: u32 = 0o755;
const DEFAULT_FILE_MODE: u32 = 0o644;
/// Leaves out set-id bits, and writing by anyone but the owner.
const ALLOWED_MODE_BITS: u32 = 0o755;
const OWNER_READ: u32 = 0o400;

/// Whether the content starts as a zip does. Leaves the reader at its start.
pub(crate) fn is_zip(mut reader: impl Read + Seek) -> io::Result<bool> {
    let mut magic = Vec::new();
    reader.by_ref().take(ZIP_MAGIC_BYTES).read_to_end(&mut magic)?;
    reader.rewind()?;
    Ok(ZIP_MAGICS.contains(&magic.as_slice()))
}

/// Unpacks a zip into `folder`, which must exist and be empty. This blocks.
///
/// Nothing is ever written outside the folder. After an error, discard what is in it.
pub fn unzip(zip: impl Read + Seek, folder: &Path) -> Result<(), Error> {
    let bytes_left = Cell::new(0);
    let (mut zip, _) = open(zip, &bytes_left)?;

    let mut extractor = Extractor::new(folder);
    for index in 0..zip.len() {
        extractor.extract_entry(&mut zip, index)?;
    }
    // Links come last, when every folder and file exists, so that nothing is written through one.
    extractor.create_links()
}

/// The size of all the files in a zip that is within the limits. This blocks.
pub(crate) fn unpacked_size(zip: impl Read + Seek) -> Result<u64, Error> {
    open(zip, &Cell::new(0)).map(|(_, size)| size)
}

/// Opens a zip that is within the limits, and gives the size of all its files too.
fn open<R: Read + Seek>(
    mut zip: R,
    bytes_left: &Cell<u64>,
) -> Result<(ZipArchive<LimitedReader<'_, R>>, u64), Error> {
    let zip_size = zip.seek(SeekFrom::End(0)).map_err(|error| unreadable_zip(error.into()))?;

    // Opening a zip reads its whole list of entries into memory, so reads are limited until it is open.
    bytes_left.set(limits::DIRECTORY_BYTES);
    let zip = match ZipArchive::new(LimitedReader { inner: zip, bytes_left }) {
        Ok(zip) => zip,
        Err(_) if bytes_left.get() == 0 => return Err(directory_too_large()),
        Err(error) => return Err(unreadable_zip(error)),
    };
    bytes_left.set(u64::MAX);

    let total_size = check_declared_sizes(&zip, zip_size)?;
    Ok((zip, total_size))
}

/// Goes by the sizes that the zip declares. [`Extractor::write_file`] refuses an entry that is longer.
fn check_declared_sizes(zip: &ZipArchive<impl Read + Seek>, zip_size: u64) -> Result<u64, Error> {
    if zip.len() > limits::ENTRIES {
        return Err(too_many_entries());
    }

    let expansion_limit = zip_size.saturating_mul(limits::EXPANSION).max(limits::FREE_EXPANSION_BYTES);
    let mut total_size = 0u64;
    for index in 0..zip.len() {
        let entry = zip.by_index_data(index).map_err(unreadable_zip)?;
        total_size = total_size.saturating_add(entry.size());
        let passed_limit = if total_size > limits::UNPACKED_BYTES {
            format!("{} MiB", limits::UNPACKED_BYTES >> 20)
        } else if total_size > expansion_limit {
            format!("{} times its own size", limits::EXPANSION)
        } else {
            continue;
        };
        let name = entry.name().map_err(unreadable_zip)?;
        return Err(Error::Limit(format!(
            "at entry {name:?} the zip expands past the limit of {passed_limit}"
        )));
    }
    Ok(total_size)
}

/// An entry that is to be unpacked.
struct EntryTarget {
    /// As the zip spells it, for messages.
    name: String,
    /// Where it goes, from the root.
    path: PathBuf,
}

impl EntryTarget {
    /// Refuses a name that could lead outside the root. Gives `None` for the root itself, and for the
    /// metadata that macOS's Finder adds.
    fn parse(name: String) -> Result<Option<Self>, Error> {
        let has_drive =
            matches!(name.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic());
        if name.starts_with(['/', '\\']) || has_drive {
            return Err(Error::entry(&name, "has an absolute path"));
        }

        let parts: Vec<_> = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err(Error::entry(&name, "has `..` in its path, which could escape the archive"));
        }
        if parts.len() > limits::DEPTH {
            return Err(Error::entry(
                &name,
                format!("is nested past the limit of {} folders", limits::DEPTH),
            ));
        }
        if matches!(parts[..], [] | ["__MACOSX", ..] | [.., ".DS_Store"]) {
            return Ok(None);
        }

        let path = parts.iter().collect();
        Ok(Some(Self { name, path }))
    }
}

struct PendingLink {
    entry: EntryTarget,
    points_to: String,
}

/// Writes a zip's entries under one folder.
struct Extractor<'a> {
    root: &'a Path,
    created_folders: HashSet<PathBuf>,
    pending_links: Vec<PendingLink>,
    entry_count: usize,
    buffer: Vec<u8>,
}

impl<'a> Extractor<'a> {
    fn new(root: &'a Path) -> Self {
        Self {
            root,
            created_folders: HashSet::new(),
            pending_links: Vec::new(),
            entry_count: 0,
            buffer: vec![0; COPY_BUFFER_BYTES],
        }
    }

    fn extract_entry(&mut self, zip: &mut ZipArchive<impl Read + Seek>, index: usize) -> Result<(), Error> {
        let metadata = zip.by_index_data(index).map_err(unreadable_zip)?;
        let name = metadata.name().map_err(unreadable_zip)?.into_owned();
        let Some(entry) = EntryTarget::parse(name)? else { return Ok(()) };
        if metadata.encrypted() {
            return Err(Error::entry(&entry.name, "is encrypted; make the zip without a password"));
        }
        // Some writers on Windows end a folder's name with a backslash.
        if metadata.is_dir() || entry.name.ends_with('\\') {
            return self.create_folder(&entry.name, &entry.path);
        }

        self.create_folder(&entry.name, entry.path.parent().unwrap_or(Path::new("")))?;
        self.count_entry()?;

        let declared_size = metadata.size();
        let permissions = file_permissions(metadata.unix_mode());
        let is_link = metadata.is_symlink();
        let mut content = zip.by_index(index).map_err(|error| unreadable_entry(&entry.name, error))?;
        if !is_link {
            return self.write_file(&entry, &mut content, declared_size, permissions);
        }

        let mut points_to = String::new();
        let mut content = content.take(MAX_LINK_BYTES);
        content.read_to_string(&mut points_to).map_err(|error| unreadable_entry(&entry.name, error))?;
        self.pending_links.push(PendingLink { entry, points_to });
        Ok(())
    }

    fn count_entry(&mut self) -> Result<(), Error> {
        self.entry_count += 1;
        if self.entry_count > limits::ENTRIES { Err(too_many_entries()) } else { Ok(()) }
    }

    /// Creates a folder and those above it, for the entry `entry_name`.
    fn create_folder(&mut self, entry_name: &str, path: &Path) -> Result<(), Error> {
        // Only the root has no parent.
        let Some(parent) = path.parent() else { return Ok(()) };
        if self.created_folders.contains(path) {
            return Ok(());
        }
        self.create_folder(entry_name, parent)?;
        // Folders that a name only implies count as entries too, or deep names would multiply them.
        self.count_entry()?;

        let full_path = self.root.join(path);
        // On a file system that ignores case, the folder may exist under another spelling.
        if let Err(error) = fs::create_dir(&full_path)
            && !full_path.is_dir()
        {
            return Err(unwritable_entry(entry_name, error));
        }
        fs::set_permissions(&full_path, Permissions::from_mode(FOLDER_MODE))
            .map_err(Error::at(&full_path))?;
        self.created_folders.insert(path.to_owned());
        Ok(())
    }

    fn write_file(
        &mut self,
        entry: &EntryTarget,
        content: &mut impl Read,
        declared_size: u64,
        permissions: Permissions,
    ) -> Result<(), Error> {
        let read_error = |error: io::Error| unreadable_entry(&entry.name, error);
        let write_error = |error: io::Error| unwritable_entry(&entry.name, error);

        // A `._name` file is left out only if its content shows that macOS made it.
        let mut head = Vec::new();
        content.take(APPLE_DOUBLE_MAGIC.len() as u64).read_to_end(&mut head).map_err(read_error)?;
        let file_name = entry.path.file_name().unwrap_or_default();
        if head == APPLE_DOUBLE_MAGIC && file_name.as_encoded_bytes().starts_with(b"._") {
            return Ok(());
        }

        let mut content = head.as_slice().chain(content);
        let mut file = File::create(self.root.join(&entry.path)).map_err(write_error)?;
        let mut size = 0;
        loop {
            let length = content.read(&mut self.buffer).map_err(read_error)?;
            if length == 0 {
                break;
            }
            size += length as u64;
            if size > declared_size {
                let problem = format!("holds more than the {declared_size} bytes it declares");
                return Err(Error::entry(&entry.name, problem));
            }
            file.write_all(&self.buffer[..length]).map_err(write_error)?;
        }
        file.set_permissions(permissions).map_err(write_error)
    }

    fn create_links(&self) -> Result<(), Error> {
        for link in &self.pending_links {
            let full_path = self.root.join(&link.entry.path);
            symlink(&link.points_to, full_path).map_err(|error| unwritable_entry(&link.entry.name, error))?;
        }

        // A link may lead through other links, so none is checked until all exist.
        for link in &self.pending_links {
            links::check_stays_inside(&link.entry.path, |path| fs::read_link(self.root.join(path)).ok())?;
        }
        Ok(())
    }
}

/// The entry's own permissions, readable by the owner and writable by nobody else.
fn file_permissions(declared_mode: Option<u32>) -> Permissions {
    let mode = match declared_mode.unwrap_or(0) & ALLOWED_MODE_BITS {
        0 => DEFAULT_FILE_MODE,
        mode => mode | OWNER_READ,
    };
    Permissions::from_mode(mode)
}

/// Fails once `bytes_left` have been read, wherever it seeks. The count is shared, so that the limit can
/// be lifted while a [`ZipArchive`] owns the reader.
struct LimitedReader<'a, R> {
    inner: R,
    bytes_left: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_left.get() == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let length = self.inner.read(buffer)?;
        self.bytes_left.set(self.bytes_left.get().saturating_sub(length as u64));
        Ok(length)
    }
}

impl<R: Seek> Seek for LimitedReader<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }

    // The default implementation seeks, which would throw away a buffered reader's buffer.
    fn stream_position(&mut self) -> io::Result<u64> {
        self.inner.stream_position()
    }
}

pub(crate) fn too_many_entries() -> Error {
    Error::Limit(format!("the archive has more than the limit of {} entries", limits::ENTRIES))
}

/// A zip that is cut short has no list of entries, and the search for one passes the same limit.
fn directory_too_large() -> Error {
    Error::Limit(format!(
        "the zip is cut short, or its list of entries is over the limit of {} MiB",
        limits::DIRECTORY_BYTES >> 20
    ))
}

pub(crate) fn unreadable_zip(error: ZipError) -> Error {
    Error::Invalid(format!("the zip is damaged or cut short: {error}"))
}

fn unreadable_entry(name: &str, error: impl std::fmt::Display) -> Error {
    Error::entry(name, format!("can't be read: {error}"))
}

fn unwritable_entry(name: &str, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::IsADirectory => {
            Error::entry(name, "clashes with another entry of the same name")
        }
        _ => Error::entry(name, format!("can't be written: {error}")),
    }
}
