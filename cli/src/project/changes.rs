//! Waits for a project's files to change.
//!
//! It polls, which also works in containers and on shared folders, where no change is announced.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::files::ProjectFiles;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The pause after a poll is this many times as long as the poll, so that a large project doesn't keep a
/// core busy.
const PAUSE_TO_POLL_RATIO: u32 = 10;
/// An editor may save in several steps, so the files must stay the same for this long.
const DEBOUNCE: Duration = Duration::from_millis(15);
/// Files that never come to rest are deployed as they are after this long.
const MAX_DEBOUNCE: Duration = Duration::from_secs(1);

pub(crate) struct Change {
    pub(crate) files: ProjectFiles,
    pub(crate) noticed: Instant,
}

/// Returns once a file that is deployed has been written, added or removed since the scan `known`.
pub(crate) async fn next(known: &ProjectFiles) -> Result<Change> {
    // A swap file changes its folder and no file, and leaves a newer scan to compare with.
    let mut latest = None;
    loop {
        until_outdated(latest.as_ref().unwrap_or(known)).await;
        let noticed = Instant::now();
        let files = scan_at_rest(known).await?;
        if !files.has_same_files(known) {
            return Ok(Change { files, noticed });
        }
        latest = Some(files);
    }
}

async fn until_outdated(files: &ProjectFiles) {
    loop {
        let start = Instant::now();
        if files.is_outdated() {
            return;
        }
        sleep((start.elapsed() * PAUSE_TO_POLL_RATIO).max(MIN_POLL_INTERVAL)).await;
    }
}

async fn scan_at_rest(known: &ProjectFiles) -> Result<ProjectFiles> {
    let start = Instant::now();
    // This one may fail in the middle of a save, when a file has been moved away.
    let mut previous = ProjectFiles::scan(known.path());
    loop {
        sleep(DEBOUNCE).await;
        let current = ProjectFiles::scan(known.path());
        let is_at_rest = match (&previous, &current) {
            (Ok(previous), Ok(current)) => previous.has_same_files(current),
            _ => previous.is_err() && current.is_err(),
        };
        if is_at_rest || start.elapsed() >= MAX_DEBOUNCE {
            return current;
        }
        previous = current;
    }
}
