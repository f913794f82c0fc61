//! `spec apply --watch`: applies the specs again whenever one of them, a values file or a source
//! file changes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::{
    apply::Applier,
    contents::Specs,
    directory::SpecDirectory,
    key::ObjectKey,
    upload::{ArchiveCache, UploadSpec, fingerprint},
};
use crate::{input, output};

const OUTAGE_RETRY_DELAY: Duration = Duration::from_secs(2);
/// An editor may save in several steps, so the files must stay the same for this long.
const DEBOUNCE: Duration = Duration::from_millis(30);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The pause after a scan of the files is this many times as long as the scan, so that a large
/// project doesn't keep a core busy.
const PAUSE_TO_SCAN_RATIO: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
struct Fingerprints {
    specs: u64,
    sources: u64,
}

/// Ends only if the files can't be found at the start. Later errors are shown, and the watch goes on.
pub(crate) async fn keep_applying(applier: &Applier<'_>) -> Result<()> {
    let directory = &applier.directory;
    directory.files()?;
    // A pipe would be empty from the second round on.
    for file in directory.values_files() {
        input::require_regular_file(file).context("--watch reads its values again and again")?;
    }

    let mut cache = ArchiveCache::default();
    let mut uploads = Vec::new();
    loop {
        // Each fingerprint is taken before its files are read, so an edit during the read is noticed.
        let of_specs = specs_fingerprint(directory);
        let specs = applier.read(&mut uploads).await;
        let applied_files =
            Fingerprints { specs: of_specs, sources: sources_fingerprint(directory, &uploads) };

        let outcome = match specs {
            Ok(specs) => applier.apply(&specs, &mut cache).await.map(|updated| (specs, updated)),
            Err(error) => Err(error),
        };
        // A change also ends the wait for builds and loads, whose code is then out of date.
        tokio::select! {
            () = finish_round(applier, outcome) => {}
            () = next_change(directory, &uploads, applied_files) => {}
        }
    }
}

/// Shows how a round went. Returns only if the round should be repeated without a change to the files.
async fn finish_round(applier: &Applier<'_>, outcome: Result<(Specs, Vec<ObjectKey>)>) {
    match outcome {
        Ok((specs, updated_functions)) => {
            if let Err(error) = applier.wait(&specs, &updated_functions).await {
                output::print_error(&error);
            }
        }
        Err(error) => {
            output::print_error(&error);
            let is_outage = matches!(error.downcast_ref(), Some(fissile_resources::Error::Unavailable(_)));
            if is_outage {
                sleep(OUTAGE_RETRY_DELAY).await;
                return;
            }
        }
    }
    note!("Watching files for changes...");
    std::future::pending().await
}

/// Polls, which also works in containers and on shared folders, where no change is announced.
async fn next_change(directory: &SpecDirectory, uploads: &[UploadSpec], mut previous: Fingerprints) {
    let mut has_changed = false;
    loop {
        let poll_start = Instant::now();
        let current = Fingerprints {
            specs: specs_fingerprint(directory),
            sources: sources_fingerprint(directory, uploads),
        };

        if current != previous {
            has_changed = true;
            previous = current;
            sleep(DEBOUNCE).await;
        } else if has_changed {
            return;
        } else {
            let pause = poll_start.elapsed() * PAUSE_TO_SCAN_RATIO;
            sleep(pause.max(MIN_POLL_INTERVAL)).await;
        }
    }
}

fn specs_fingerprint(directory: &SpecDirectory) -> u64 {
    let mut files = directory.files().unwrap_or_default();
    files.extend_from_slice(directory.values_files());
    fingerprint(&files)
}

fn sources_fingerprint(directory: &SpecDirectory, uploads: &[UploadSpec]) -> u64 {
    let project_root = directory.project_root();
    let mut files = Vec::new();
    for upload in uploads {
        files.extend(upload.matches(&project_root).unwrap_or_default().files());
    }
    fingerprint(&files)
}
