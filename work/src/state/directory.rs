//! Follows the functions, keeps the index of their keyspaces, and records each change of ownership.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fissile_invoke::RetryPolicy;
use fissile_resources::{Event, Function};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::StatusCode;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::error::StateError;
use super::index::{Index, Limits};
use super::ownership::{self, Change, Keyspace};
use crate::context::Work;

/// How long a request waits for the directory to catch up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// A daemon that starts looks at the record of every keyspace, and must not crowd out other work.
const MAX_RECORDS_AT_ONCE: usize = 16;

#[derive(Default)]
struct Contents {
    is_listed: bool,
    index: Index,
    /// The changes that are still to be recorded, oldest first. Each queue has a task, which removes it.
    unrecorded: HashMap<Keyspace, VecDeque<Change>>,
}

/// It is kept up to date for as long as it exists.
pub(super) struct Directory {
    contents: watch::Receiver<Contents>,
    _follower: AbortOnDropHandle<()>,
}

impl Directory {
    pub(super) fn follow(work: &Work) -> Self {
        let (sender, contents) = watch::channel(Contents::default());
        let follower = tokio::spawn(follow(work.clone(), work.resources().subscribe(), sender));
        Self { contents, _follower: AbortOnDropHandle::new(follower) }
    }

    /// The keyspace of a function, as last heard of.
    pub(super) fn keyspace_of(&self, namespace: &str, function: &str) -> Option<Keyspace> {
        self.contents.borrow().index.keyspace_of(namespace, function).cloned()
    }

    /// Waits until the index shows what the resource store has been found to have.
    pub(super) async fn catch_up(&self, is_current: impl Fn(&Index) -> bool) -> Result<(), StateError> {
        self.wait_for(|contents| is_current(&contents.index).then_some(())).await
    }

    /// Waits until the keyspace may be used, and gives its limits if any function names it.
    pub(super) async fn open(&self, keyspace: &Keyspace) -> Result<Option<Limits>, StateError> {
        self.wait_for(|contents| {
            let is_ready = contents.is_listed && !contents.unrecorded.contains_key(keyspace);
            is_ready.then(|| contents.index.limits(keyspace))
        })
        .await
    }

    async fn wait_for<T>(&self, find: impl Fn(&Contents) -> Option<T>) -> Result<T, StateError> {
        let mut found = find(&self.contents.borrow());
        if found.is_none() {
            let mut contents = self.contents.clone();
            let waiting = contents.wait_for(|contents| {
                found = find(contents);
                found.is_some()
            });
            _ = tokio::time::timeout(CATCH_UP_TIMEOUT, waiting).await;
        }
        found.ok_or_else(|| {
            let cause =
                "the keyspace is not ready, since a store is slow or away; the daemon's log has the cause";
            StateError::new(StatusCode::SERVICE_UNAVAILABLE, cause)
        })
    }
}

async fn follow(
    work: Work,
    mut events: BoxStream<'static, Event<Arc<Function>>>,
    contents: watch::Sender<Contents>,
) {
    let permits = Arc::new(Semaphore::new(MAX_RECORDS_AT_ONCE));
    let mut recorders = JoinSet::new();
    while let Some(event) = events.next().await {
        while recorders.try_join_next().is_some() {}

        let mut new_queues = Vec::new();
        contents.send_modify(|contents| {
            contents.is_listed = true;
            for (keyspace, change) in contents.index.apply(&event) {
                if !contents.unrecorded.contains_key(&keyspace) {
                    new_queues.push(keyspace.clone());
                }
                contents.unrecorded.entry(keyspace).or_default().push_back(change);
            }
        });
        for keyspace in new_queues {
            recorders.spawn(record_changes(work.clone(), keyspace, contents.clone(), permits.clone()));
        }
    }
}

/// Records one keyspace's changes in order, until none is left.
async fn record_changes(
    work: Work,
    keyspace: Keyspace,
    contents: watch::Sender<Contents>,
    permits: Arc<Semaphore>,
) {
    let mut next = take_change(&contents, &keyspace);
    let mut failures = 0;
    while let Some(change) = &next {
        let permit = permits.acquire().await;
        let outcome = ownership::record(&work, &keyspace, change).await;
        drop(permit);

        let Err(error) = outcome else {
            failures = 0;
            next = take_change(&contents, &keyspace);
            continue;
        };
        if failures == 0 {
            let Keyspace { namespace, name } = &keyspace;
            tracing::warn!(
                namespace,
                keyspace = name,
                "can't record who owns a keyspace, and will retry: {error}"
            );
        }
        failures += 1;
        tokio::time::sleep(RetryPolicy::fault_delay(failures)).await;
    }
}

/// The oldest change of a keyspace. If there is none, the keyspace is opened to requests.
fn take_change(contents: &watch::Sender<Contents>, keyspace: &Keyspace) -> Option<Change> {
    let mut change = None;
    contents.send_if_modified(|contents| {
        change = contents.unrecorded.get_mut(keyspace).and_then(VecDeque::pop_front);
        change.is_none() && contents.unrecorded.remove(keyspace).is_some()
    });
    change
}
