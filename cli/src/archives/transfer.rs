//! Uploads archives to the archive store, and downloads them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use fissile_resources::Archive;
use fissile_storage::{ArchiveFile, ArchiveLoader, archive_url, limits};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{output, platform::Platform};

const PROGRESS_TEMPLATE: &str = "Uploading {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}";
const PRINT_BUFFER_BYTES: usize = 64 << 10;

/// Tells which files of one `sort` an archive goes without, and the `place` to name them.
pub(crate) fn note_left_out(sort: &str, files: &[PathBuf], place: &str) {
    const MAX_LISTED: usize = 5;

    if files.is_empty() {
        return;
    }
    let mut names: Vec<_> = files.iter().take(MAX_LISTED).map(|file| file.display().to_string()).collect();
    if files.len() > MAX_LISTED {
        names.push(format!("and {} more", files.len() - MAX_LISTED));
    }
    note!("{sort} stay out of the archive: {}. To pack one, name it {place}", names.join(", "));
}

/// How a package refers to these bytes: it holds them if they are few, else names them in the store.
pub(crate) fn reference_to(packed: &ArchiveFile) -> Result<Archive> {
    ensure!(packed.size() > 0, "{:?} is empty", packed.path());
    if packed.size() < limits::LITERAL_BYTES {
        return Ok(Archive::from_literal(&fs::read(packed.path())?));
    }
    let digest = packed.digest();
    Ok(Archive::from_url(&archive_url(digest), &digest.to_string()))
}

/// Gives a package's reference to these bytes, and uploads them unless the reference holds them.
pub(crate) async fn upload_if_large(platform: &Platform, packed: &ArchiveFile) -> Result<Archive> {
    let archive = reference_to(packed)?;
    if archive.literal.is_empty() {
        upload(platform, packed).await?;
    }
    Ok(archive)
}

/// Sends an archive to the store and returns its id. A terminal shows the progress.
pub(crate) async fn upload(platform: &Platform, packed: &ArchiveFile) -> Result<String> {
    let bar = if output::is_quiet() { ProgressBar::hidden() } else { ProgressBar::new(packed.size()) };
    bar.set_style(ProgressStyle::with_template(PROGRESS_TEMPLATE)?);
    let on_progress = {
        let bar = bar.clone();
        move |sent_bytes| bar.inc(sent_bytes)
    };

    let uploaded = platform.storage().await?.upload(packed, on_progress).await;
    bar.finish_and_clear();
    uploaded.context("can't upload the archive")
}

/// Saves an archive as a file, or prints it if no file is given.
pub(crate) async fn download(
    platform: &Platform,
    archive: &Archive,
    destination: Option<&Path>,
) -> Result<()> {
    let is_in_store = archive.url.contains("/v1/archive?");
    let loader = if is_in_store {
        ArchiveLoader::from(platform.storage().await?.clone())
    } else {
        ArchiveLoader::default()
    };

    let scratch = tempfile::tempdir()?;
    let saved = scratch.path().join("archive");
    loader.save(archive, &saved).await?;

    let content = File::open(saved)?;
    match destination {
        Some(path) => copy_to(content, path).with_context(|| format!("can't write {path:?}")),
        None => print_content(content),
    }
}

/// The download is copied and not renamed, because the user's path may be a link or a device.
fn copy_to(mut content: File, path: &Path) -> io::Result<()> {
    io::copy(&mut content, &mut File::create(path)?)?;
    Ok(())
}

fn print_content(mut content: File) -> Result<()> {
    let mut buffer = vec![0; PRINT_BUFFER_BYTES];
    loop {
        let length = content.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        output::print_bytes(&buffer[..length])?;
    }
}
