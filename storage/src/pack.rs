//! Makes archives that depend only on names, contents and executable bits.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::TempPath;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter, result::ZipError, write::SimpleFileOptions};

use crate::{
    digest::Digest,
    error::Error,
    files::{BUFFER_BYTES, EXECUTABLE_MODE, FILE_MODE, FOLDER_MODE, temporary},
    limits, links,
};

/// An archive on disk, ready to be inlined or uploaded.
#[derive(Clone, Debug)]
pub struct ArchiveFile {
    path: PathBuf,
    digest: Digest,
    size: u64,
    /// Removes the file with the last clone, if it was made here.
    temporary: Option<Arc<TempPath>>,
}

impl ArchiveFile {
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

        let content = open_at_current_length(&path).map_err(Error::at(&path))?;
        let (digest, size) = Digest::of_reader(content).map_err(Error::at(&path))?;
        Ok(Self { path, digest, size, temporary: None })
    }

    /// Takes a copy of a file that is about to go away. This blocks.
    pub fn copy_of(path: &Path) -> Result<Self, Error> {
        let (_, copy) = temporary_file()?;
        fs::copy(path, &copy).map_err(Error::at(path))?;
        Self::from_temporary(copy)
    }

    fn from_temporary(path: TempPath) -> Result<Self, Error> {
        let packed = Self::file(path.to_path_buf())?;
        Ok(Self { temporary: Some(Arc::new(path)), ..packed })
    }

    /// Where the archive is, for as long as this value lives.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name of the user's file, if this is one that was taken as it is and isn't named as a zip.
    pub fn lone_file_name(&self) -> Option<&str> {
        let is_named_as_zip =
            self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip"));
        if self.temporary.is_some() || is_named_as_zip { None } else { self.path.file_name()?.to_str() }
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

/// By their paths in the zip. They are sorted, so the order in which they were found doesn't matter.
pub(crate) type ZipEntries = BTreeMap<String, ZipEntry>;

#[derive(Debug, PartialEq)]
pub(crate) enum ZipEntry {
    Folder,
    File {
        path: PathBuf,
        size: u64,
        executable: bool,
    },
    Link {
        target: String,
    },
    /// A file of the zip that [`write_zip`] is given.
    Zipped {
        index: usize,
        size: u64,
        executable: bool,
    },
}

pub(crate) type OpenZip = ZipArchive<BufReader<File>>;

pub(crate) fn write_zip(entries: &ZipEntries, mut other_zip: Option<OpenZip>) -> Result<ArchiveFile, Error> {
    check_links_and_size(entries)?;

    let (file, zip_path) = temporary_file()?;
    let zip_error = |error: ZipError| Error::at(&zip_path)(error.into());
    let mut zip = ZipWriter::new(BufWriter::with_capacity(BUFFER_BYTES, file));
    // Entries are stored, not compressed: a compressor's output may change with its version, and the
    // checksum decides whether anything is uploaded, built or restarted.
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .last_modified_time(DateTime::DEFAULT);
    let file_options =
        |executable| options.unix_permissions(if executable { EXECUTABLE_MODE } else { FILE_MODE });

    for (name, entry) in entries {
        match entry {
            ZipEntry::Folder => {
                zip.add_directory(name, options.unix_permissions(FOLDER_MODE)).map_err(zip_error)?;
            }
            ZipEntry::Link { target } => zip.add_symlink(name, target, options).map_err(zip_error)?,
            ZipEntry::File { path, executable, .. } => {
                zip.start_file(name, file_options(*executable)).map_err(zip_error)?;
                let mut content = open_at_current_length(path).map_err(Error::at(path))?;
                io::copy(&mut content, &mut zip).map_err(Error::at(path))?;
            }
            ZipEntry::Zipped { index, size, executable } => {
                zip.start_file(name, file_options(*executable)).map_err(zip_error)?;
                let other_zip = other_zip.as_mut().ok_or(ZipError::FileNotFound).map_err(zip_error)?;
                let mut content = other_zip.by_index(*index).map_err(zip_error)?.take(*size);
                io::copy(&mut content, &mut zip).map_err(Error::at(&zip_path))?;
            }
        }
    }

    let mut writer = zip.finish().map_err(zip_error)?;
    writer.flush().map_err(Error::at(&zip_path))?;
    ArchiveFile::from_temporary(zip_path)
}

/// Refuses, before anything is written, a zip that could not be stored or unpacked.
fn check_links_and_size(entries: &ZipEntries) -> Result<(), Error> {
    let read_link = |path: &Path| match entries.get(path.to_str()?) {
        Some(ZipEntry::Link { target }) => Some(PathBuf::from(target)),
        _ => None,
    };

    let mut total_size = 0u64;
    for (name, entry) in entries {
        match entry {
            ZipEntry::Link { .. } => links::check_stays_inside(Path::new(name), read_link)?,
            ZipEntry::File { size, .. } | ZipEntry::Zipped { size, .. } => {
                total_size = total_size.saturating_add(*size)
            }
            ZipEntry::Folder => {}
        }
    }
    if total_size >= limits::ARCHIVE_BYTES {
        return Err(Error::too_large(limits::ARCHIVE_BYTES));
    }
    Ok(())
}

/// Reads no more than the file holds now. A file that keeps growing has no end to read to, and
/// neither have some of those under `/proc`.
fn open_at_current_length(path: &Path) -> io::Result<impl Read> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    Ok(file.take(size))
}

fn temporary_file() -> Result<(File, TempPath), Error> {
    let file = temporary().tempfile().map_err(Error::at(&std::env::temp_dir()))?;
    Ok(file.into_parts())
}
