//! Kubernetes watch triggers: each change to a watched object becomes one call of a function.
//!
//! This file reads the cluster. `journal` queues the events together with the position that they bring the
//! watch to, so after any fault the watch only has to read that position again.

mod journal;
mod target;
#[cfg(test)]
mod tests;

use std::time::Duration;

use fissile_resources::{Error, KubernetesWatchTrigger, Resource, Store, store::Change};
use fissile_work::Work;
use futures_util::StreamExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::journal::{EventType, Journal, metadata_field};
use self::target::WatchTarget;
use crate::lane::{self, LaneError, LogWakeups, TriggerLane};
use crate::{retry, status::StatusReporter, supervise::supervise};

/// The most changes that are read ahead of a commit.
const READ_AHEAD: usize = 100;
/// The least time between a commit and one that only a bookmark calls for.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(10);

/// Queues the events of the watch triggers from `cluster` until `stop` is cancelled. Without a cluster,
/// each trigger's status says that it needs one.
pub async fn run_watches(work: Work, cluster: Option<Store>, stop: CancellationToken) {
    let wakeups = LogWakeups::default();
    let watches = supervise(work.resources(), &stop, |trigger, stop| {
        serve_trigger(work.clone(), trigger, cluster.clone(), wakeups.clone(), stop)
    });
    tokio::select! {
        () = wakeups.forward_forever(work.store().subscribe()) => {}
        () = lane::erase_deleted_forever::<KubernetesWatchTrigger>(&work, &wakeups) => {}
        () = watches => {}
    }
}

async fn serve_trigger(
    work: Work,
    trigger: KubernetesWatchTrigger,
    cluster: Option<Store>,
    wakeups: LogWakeups,
    stop: CancellationToken,
) {
    let reporter = StatusReporter::start(work.resources(), &trigger, &stop);
    let Some(cluster) = cluster else {
        let message = "watch triggers need a Kubernetes cluster, and this platform runs without one";
        reporter.not_ready("NeedsCluster", message);
        return;
    };
    let target = match WatchTarget::of(&trigger) {
        Ok(target) => target,
        Err(message) => {
            reporter.not_ready("InvalidSpec", &message);
            return;
        }
    };

    let lane = TriggerLane::of(&work, &trigger);
    let watcher = Watcher { work: &work, trigger: &trigger, cluster, target, reporter: &reporter };
    let follow = lane.follow_history(trigger.uid(), &wakeups, &reporter);
    // All progress is in transactions, so the work may be dropped at any point.
    stop.run_until_cancelled(async { tokio::join!(watcher.run(&stop), follow) }).await;
}

#[derive(Debug, thiserror::Error)]
enum WatchError {
    #[error(transparent)]
    Cluster(#[from] Error),
    #[error(transparent)]
    Lane(#[from] LaneError),
}

struct Watcher<'a> {
    work: &'a Work,
    trigger: &'a KubernetesWatchTrigger,
    cluster: Store,
    target: WatchTarget,
    reporter: &'a StatusReporter,
}

impl Watcher<'_> {
    async fn run(&self, stop: &CancellationToken) {
        // A store in memory knows nothing of what other daemons have sent since this one last led.
        let mut must_start_afresh = self.work.store().is_in_memory();
        let mut backoff = retry::fast_backoff();
        loop {
            match self.watch_until_disconnected(&mut must_start_afresh).await {
                Ok(()) => backoff = retry::fast_backoff(),
                Err(WatchError::Cluster(Error::Expired)) => {}
                Err(WatchError::Cluster(error)) => self.reporter.not_ready("WatchFailed", &error.to_string()),
                Err(WatchError::Lane(error)) => error.report(self.reporter),
            }
            if retry::pause(&mut backoff, stop).await.is_err() {
                return;
            }
        }
    }

    async fn watch_until_disconnected(&self, must_start_afresh: &mut bool) -> Result<(), WatchError> {
        let mut journal =
            Journal::open(self.work, self.trigger, self.target.kind, self.reporter, *must_start_afresh)
                .await?;
        *must_start_afresh = false;

        let version = match journal.cursor() {
            Some(version) => version.to_owned(),
            None => self.relist(&mut journal).await?,
        };
        let outcome = self.follow_changes(&mut journal, &version).await;
        if let Err(WatchError::Cluster(Error::Expired)) = outcome {
            journal.move_cursor(None);
            journal.commit().await?;
        }
        outcome
    }

    async fn follow_changes(&self, journal: &mut Journal<'_>, version: &str) -> Result<(), WatchError> {
        let changes = self.cluster.raw().watch(self.target.kind, &self.target.query, version).await?;
        self.reporter.ready("Subscribed");

        let mut batches = changes.ready_chunks(READ_AHEAD);
        let mut last_commit = Instant::now();
        while let Some(batch) = batches.next().await {
            for change in batch {
                let change = match change {
                    Ok(change) => change,
                    Err(error) => {
                        journal.commit().await?;
                        return Err(error.into());
                    }
                };
                let version = metadata_field(change.object(), "resourceVersion");
                match change {
                    Change::Added(object) => journal.add(EventType::Added, object).await?,
                    Change::Modified(object) => journal.add(EventType::Modified, object).await?,
                    Change::Deleted(object) => journal.add(EventType::Deleted, object).await?,
                    Change::Bookmark(_) => {}
                }
                journal.move_cursor(Some(version));
            }

            if journal.has_events() || last_commit.elapsed() >= BOOKMARK_INTERVAL {
                journal.commit().await?;
                last_commit = Instant::now();
            }
        }
        Ok(())
    }

    /// Lists the objects, and queues how they differ from what the function was last sent. Returns the
    /// list's `resourceVersion`. The cursor is set last, so a relist that is cut short is done again.
    async fn relist(&self, journal: &mut Journal<'_>) -> Result<String, WatchError> {
        let listing = self.cluster.raw().list(self.target.kind, &self.target.query).await?;
        self.reporter.ready("Subscribed");

        // Deletions go first, so that an object that was made again is deleted and then added.
        let listed_uids = listing.items.iter().map(|object| metadata_field(object, "uid")).collect();
        let sent_versions = journal.delete_all_but(&listed_uids).await?;
        for object in listing.items {
            match sent_versions.get(&metadata_field(&object, "uid")) {
                None => journal.add(EventType::Added, object).await?,
                Some(sent) if *sent == metadata_field(&object, "resourceVersion") => {}
                Some(_) => journal.add(EventType::Modified, object).await?,
            }
        }

        journal.move_cursor(Some(listing.resource_version.clone()));
        journal.commit().await?;
        Ok(listing.resource_version)
    }
}
