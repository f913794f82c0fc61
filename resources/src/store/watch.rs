//! A watch that never ends: it lists, follows the changes, and lists again if its version has expired or
//! other namespaces have come to be served.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::{StreamExt, stream, stream::BoxStream};
use serde_json::Value;
use tokio::{sync::watch::Receiver, time::Instant};

use super::backend::{Backend, Change, Changes};
use crate::{Error, Kind, Query, Tenancy, resource::meta_text};

const LONGEST_DELAY: Duration = Duration::from_secs(5);
const RECONNECT: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(LONGEST_DELAY)
    .without_max_times();

/// What [`Store::watch`](super::Store::watch) reports.
#[derive(Clone, Debug, PartialEq)]
pub enum Event<T> {
    /// Every object there is. Comes first, and again after a gap: whatever it lacks is gone.
    Listed(Vec<T>),
    /// The object is new or has changed.
    Applied(T),
    /// The object is gone.
    Deleted(T),
}

impl<T> Event<T> {
    /// The same event, with each object converted.
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Event<U> {
        match self {
            Self::Listed(objects) => Event::Listed(objects.into_iter().map(convert).collect()),
            Self::Applied(object) => Event::Applied(convert(object)),
            Self::Deleted(object) => Event::Deleted(convert(object)),
        }
    }
}

/// A listing stays text until its reader parses it, an object at a time.
pub(super) enum RawEvent {
    Listed(Box<dyn Iterator<Item = Value> + Send>),
    Applied(Value),
    Deleted(Value),
}

struct Watcher {
    backend: Arc<dyn Backend>,
    kind: Kind,
    query: Query,
    /// Says which namespaces the consumer has been told of.
    tenancy: Arc<Tenancy>,
    /// How far the consumer has been told. `None` calls for a list.
    position: Option<String>,
    changes: Option<Changes>,
    connected_at: Instant,
    backoff: ExponentialBackoff,
    /// A kind whose CRD is missing stays so for long, and is logged only once.
    has_logged_missing_kind: bool,
}

pub(super) fn follow(
    backend: Arc<dyn Backend>,
    kind: Kind,
    query: Query,
    tenancy: Receiver<Arc<Tenancy>>,
) -> BoxStream<'static, RawEvent> {
    let watcher = Watcher {
        backend,
        kind,
        query,
        tenancy: tenancy.borrow().clone(),
        position: None,
        changes: None,
        connected_at: Instant::now(),
        backoff: RECONNECT.build(),
        has_logged_missing_kind: false,
    };
    let events = stream::unfold((watcher, tenancy), |(mut watcher, mut tenancy)| async {
        let event = watcher.next_of_served(&mut tenancy).await;
        Some((event, (watcher, tenancy)))
    });
    events.boxed()
}

impl Watcher {
    async fn next_of_served(&mut self, latest: &mut Receiver<Arc<Tenancy>>) -> RawEvent {
        loop {
            let known = self.tenancy.clone();
            let other_namespaces = async {
                let changed = latest.wait_for(|latest| latest.served != known.served).await;
                changed.map(|tenancy| tenancy.clone())
            };
            let tenancy = tokio::select! {
                biased;
                Ok(tenancy) = other_namespaces => tenancy,
                event = self.next() => return event,
            };
            self.tenancy = tenancy;
            self.position = None;
            self.changes = None;
        }
    }

    async fn next(&mut self) -> RawEvent {
        loop {
            match self.advance().await {
                Ok(Some(event)) => return event,
                Ok(None) => {}
                Err(Error::Expired) => self.position = None,
                Err(error) => self.log(&error),
            }

            self.changes = None;
            let was_healthy = self.connected_at.elapsed() > LONGEST_DELAY;
            if was_healthy {
                self.backoff = RECONNECT.build();
                self.has_logged_missing_kind = false;
            }
            tokio::time::sleep(self.backoff.next().unwrap_or(LONGEST_DELAY)).await;
            self.connected_at = Instant::now();
        }
    }

    fn log(&mut self, error: &Error) {
        if error.is_missing_kind() {
            if self.has_logged_missing_kind {
                return;
            }
            self.has_logged_missing_kind = true;
        }
        tracing::warn!("watching {}: {error}", self.kind.plural);
    }

    /// The next event, or `None` if the backend has ended the stream.
    async fn advance(&mut self) -> Result<Option<RawEvent>, Error> {
        let Some(position) = &mut self.position else {
            let listing = self.backend.list_as_text(self.kind, &self.query).await?;
            self.position = Some(listing.resource_version);
            let tenancy = self.tenancy.clone();
            let objects = listing.items.into_iter().map(Value::from);
            let served = objects.filter(move |object| is_served(&tenancy, object));
            return Ok(Some(RawEvent::Listed(Box::new(served))));
        };
        let changes = match &mut self.changes {
            Some(changes) => changes,
            unset => unset.insert(self.backend.watch(self.kind, &self.query, position).await?),
        };
        while let Some(change) = changes.next().await.transpose()? {
            meta_text(change.object(), "resourceVersion").clone_into(position);
            match change {
                _ if !is_served(&self.tenancy, change.object()) => {}
                Change::Added(object) | Change::Modified(object) => {
                    return Ok(Some(RawEvent::Applied(object)));
                }
                Change::Deleted(object) => return Ok(Some(RawEvent::Deleted(object))),
                Change::Bookmark(_) => {}
            }
        }
        Ok(None)
    }
}

fn is_served(tenancy: &Tenancy, object: &Value) -> bool {
    tenancy.served.contains(meta_text(object, "namespace"))
}
