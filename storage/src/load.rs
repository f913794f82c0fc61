//! Fetches a package's archive, wherever it is kept, and lays it out on disk.

use std::{
    fs::{self, File, Permissions},
    io::{BufReader, Cursor, Read, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use bytes::Bytes;
use fissile_egress::{EgressRules, GuardedClient};
use fissile_resources::Archive;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, Url};
use tempfile::TempPath;

use crate::{
    client::StorageClient,
    digest::Digest,
    error::{Error, verify_digest},
    files::{EXECUTABLE_MODE, FILE_MODE, FOLDER_MODE, parent_folder, persist, run_blocking, temporary},
    http::http_client,
    limits,
    spool::{ByteStream, SpooledFile, spool},
    store::ArchiveStore,
    unpack::{is_zip, unpacked_size, unzip},
    url::{referenced_digest, stored_digest},
};

const MAX_REDIRECTS: usize = 10;

/// What [`ArchiveLoader::lay_out`] made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One file: the archive was not a zip, or was to be kept.
    File,
    /// A folder with the zip's contents.
    Folder,
}

/// Fetches archives: literals, stored ones, and those at other URLs.
///
/// Make one from an [`ArchiveStore`], from a [`StorageClient`] of the storage service, or with
/// `default()` where no archive will be a stored one. An idle loader holds no connection, thread or buffer.
#[derive(Clone, Debug, Default)]
pub struct ArchiveLoader {
    source: Option<StoredArchiveSource>,
    egress: EgressRules,
}

#[derive(Clone, Debug)]
enum StoredArchiveSource {
    Store(ArchiveStore),
    Service(StorageClient),
}

impl From<ArchiveStore> for ArchiveLoader {
    fn from(store: ArchiveStore) -> Self {
        Self { source: Some(StoredArchiveSource::Store(store)), ..Self::default() }
    }
}

impl From<StorageClient> for ArchiveLoader {
    fn from(client: StorageClient) -> Self {
        Self { source: Some(StoredArchiveSource::Service(client)), ..Self::default() }
    }
}

impl ArchiveLoader {
    /// Downloads only from the addresses that these rules allow. The default ones refuse link-local addresses.
    #[must_use]
    pub fn with_egress(self, egress: EgressRules) -> Self {
        Self { egress, ..self }
    }

    /// Where it may download from.
    pub fn egress(&self) -> &EgressRules {
        &self.egress
    }

    /// Puts the archive at `target`: a zip as a folder unless `keep_archive`, and anything else as
    /// one executable file.
    ///
    /// The target's parent must exist and the target must not. It appears whole or not at all.
    pub async fn lay_out(
        &self,
        archive: &Archive,
        target: &Path,
        keep_archive: bool,
    ) -> Result<Layout, Error> {
        let target = target.to_owned();
        if !archive.literal.is_empty() {
            let literal = decode_literal(archive)?;
            return run_blocking(move || place_literal(&literal, &target, keep_archive)).await;
        }

        let spooled = self.fetch(archive, parent_folder(&target)).await?;
        run_blocking(move || place_spooled(spooled.path, &target, keep_archive)).await
    }

    /// Like [`ArchiveLoader::lay_out`], but refuses all except a literal or a stored zip whose files take at
    /// most `max_bytes`. So it is safe for a daemon, which must not download from where a package says.
    pub async fn unzip_if_at_hand(
        &self,
        archive: &Archive,
        target: &Path,
        max_bytes: u64,
    ) -> Result<(), Error> {
        if archive.literal.is_empty() && stored_digest(archive).is_none() {
            return Err(Error::Invalid("the archive is neither a literal nor in the store".into()));
        }

        let spooled = self.fetch(archive, parent_folder(target)).await?;
        let target = target.to_owned();
        run_blocking(move || {
            let mut reader = BufReader::new(File::open(&spooled.path).map_err(Error::at(&spooled.path))?);
            if !is_zip(&mut reader).map_err(Error::at(&spooled.path))? {
                return Err(Error::Invalid("the archive is not a zip".into()));
            }
            if unpacked_size(&mut reader)? > max_bytes {
                return Err(Error::too_large(max_bytes));
            }
            place_folder(reader, &target)
        })
        .await
    }

    /// The checksum and bytes of a stored archive, to pass on to [`ArchiveLoader::lay_out_stream`] elsewhere.
    /// `None` for a literal or another URL, which need no credential.
    pub async fn open_if_stored(&self, archive: &Archive) -> Result<Option<(Digest, ByteStream)>, Error> {
        if !archive.literal.is_empty() {
            return Ok(None);
        }
        let Some(digest) = referenced_digest(archive) else { return Ok(None) };
        if let Some(declared) = declared_checksum(archive)? {
            verify_digest(digest, declared)?;
        }

        match self.open_stored(digest).await {
            Ok(chunks) => Ok(Some((digest, chunks))),
            // The id is from Fission's own storage service, which may still answer at the URL.
            Err(Error::NotFound(_)) if stored_digest(archive).is_none() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Like [`ArchiveLoader::lay_out`], for bytes that must have this checksum.
    pub async fn lay_out_stream(
        chunks: ByteStream,
        digest: Digest,
        target: &Path,
        keep_archive: bool,
    ) -> Result<Layout, Error> {
        let spooled = spool(chunks, parent_folder(target)).await?;
        verify_digest(spooled.digest, digest)?;

        let target = target.to_owned();
        run_blocking(move || place_spooled(spooled.path, &target, keep_archive)).await
    }

    /// Saves the archive's bytes as the file `target`, replacing it, and returns their checksum.
    pub async fn save(&self, archive: &Archive, target: &Path) -> Result<Digest, Error> {
        let spooled = self.fetch(archive, parent_folder(target)).await?;
        place_file(spooled.path, target, FILE_MODE)?;
        Ok(spooled.digest)
    }

    /// Writes the archive to a temporary file in `folder`, and verifies what was downloaded.
    async fn fetch(&self, archive: &Archive, folder: &Path) -> Result<SpooledFile, Error> {
        if !archive.literal.is_empty() {
            let literal = Bytes::from(decode_literal(archive)?);
            return spool(stream::iter([Ok(literal)]), folder).await;
        }
        if archive.url.is_empty() {
            return Err(Error::Invalid(
                "the archive has neither a literal nor a URL; OCI archives are not supported".into(),
            ));
        }

        let (expected, chunks) = match self.open_if_stored(archive).await? {
            Some((digest, chunks)) => (Some(digest), chunks),
            None => (declared_checksum(archive)?, open_external_url(&archive.url, &self.egress).await?),
        };
        let spooled = spool(chunks, folder).await?;
        if let Some(expected) = expected {
            verify_digest(spooled.digest, expected)?;
        }
        Ok(spooled)
    }

    async fn open_stored(&self, digest: Digest) -> Result<ByteStream, Error> {
        match &self.source {
            Some(StoredArchiveSource::Store(store)) => Ok(store.get(digest).await?.chunks),
            Some(StoredArchiveSource::Service(client)) => client.get(&digest.id()).await,
            None => Err(Error::NotFound(digest.id())),
        }
    }
}

/// The checksum that the package gives for an archive, if any.
fn declared_checksum(archive: &Archive) -> Result<Option<Digest>, Error> {
    match archive.checksum.sum.as_str() {
        "" => Ok(None),
        sum => Ok(Some(sum.parse()?)),
    }
}

fn decode_literal(archive: &Archive) -> Result<Vec<u8>, Error> {
    archive.literal_bytes().map_err(|error| Error::Invalid(format!("the literal is not base64: {error}")))
}

async fn open_external_url(url: &str, egress: &EgressRules) -> Result<ByteStream, Error> {
    let url = match Url::parse(url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => return Err(Error::Invalid("the archive's URL is not an http or https URL".into())),
    };
    // Errors leave out the URL's user, password and query, which may be credentials.
    let action = format!("downloading {}{}", url.origin().ascii_serialization(), url.path());
    let refused = format!("{action} is refused");
    let download_error = move |error| Error::transfer(&action, error);

    // The client is made afresh, with no credentials of ours, and goes away with the download.
    let client = GuardedClient::new(http_client(), egress.clone(), MAX_REDIRECTS).map_err(&download_error)?;
    let request =
        client.request(Method::GET, url).map_err(|cause| Error::Invalid(format!("{refused}: {cause}")))?;
    let response = request.send().await.map_err(&download_error)?;
    let response = response.error_for_status().map_err(&download_error)?;
    if response.content_length().is_some_and(|length| length > limits::ARCHIVE_BYTES) {
        return Err(Error::too_large(limits::ARCHIVE_BYTES));
    }
    Ok(response.bytes_stream().map_err(download_error).boxed())
}

fn place_literal(literal: &[u8], target: &Path, keep_archive: bool) -> Result<Layout, Error> {
    if !keep_archive && is_zip(Cursor::new(literal)).map_err(Error::at(target))? {
        place_folder(Cursor::new(literal), target)?;
        return Ok(Layout::Folder);
    }

    let mut file = temporary().tempfile_in(parent_folder(target)).map_err(Error::at(target))?;
    file.write_all(literal).map_err(Error::at(target))?;
    place_file(file.into_temp_path(), target, EXECUTABLE_MODE)?;
    Ok(Layout::File)
}

fn place_spooled(path: TempPath, target: &Path, keep_archive: bool) -> Result<Layout, Error> {
    let mut reader = BufReader::new(File::open(&path).map_err(Error::at(&path))?);
    if !keep_archive && is_zip(&mut reader).map_err(Error::at(&path))? {
        place_folder(reader, target)?;
        return Ok(Layout::Folder);
    }

    place_file(path, target, EXECUTABLE_MODE)?;
    Ok(Layout::File)
}

fn place_file(file: TempPath, target: &Path, mode: u32) -> Result<(), Error> {
    fs::set_permissions(&file, Permissions::from_mode(mode)).map_err(Error::at(target))?;
    persist(file, target)
}

/// Unpacks beside the target and then renames, so that the target appears whole or not at all.
fn place_folder(zip: impl Read + Seek, target: &Path) -> Result<(), Error> {
    let mut staging = temporary().tempdir_in(parent_folder(target)).map_err(Error::at(target))?;
    unzip(zip, staging.path())?;
    fs::set_permissions(&staging, Permissions::from_mode(FOLDER_MODE)).map_err(Error::at(target))?;

    fs::rename(&staging, target).map_err(Error::at(target))?;
    staging.disable_cleanup(true);
    Ok(())
}
