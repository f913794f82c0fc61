//! The delays between two looks at something that the platform has yet to do.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use fissile_resources::{Event, Query, Resource, Store};
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use serde_json::Value;

const FIRST_DELAY: Duration = Duration::from_millis(10);
const QUICK_FIRST_DELAY: Duration = Duration::from_millis(2);
const MAX_DELAY: Duration = Duration::from_millis(250);
const GROWTH: f32 = 1.5;

/// It never runs out, so the caller decides when to stop.
pub(crate) struct PollBackoff {
    delays: ExponentialBackoff,
}

impl PollBackoff {
    pub(crate) fn new() -> Self {
        Self::starting_at(FIRST_DELAY)
    }

    /// For what may take only a few milliseconds.
    pub(crate) fn quick() -> Self {
        Self::starting_at(QUICK_FIRST_DELAY)
    }

    fn starting_at(first_delay: Duration) -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(first_delay)
            .with_max_delay(MAX_DELAY)
            .with_factor(GROWTH)
            .without_max_times();
        Self { delays: builder.build() }
    }

    pub(crate) async fn sleep(&mut self) {
        let delay = self.delays.next().unwrap_or(MAX_DELAY);
        tokio::time::sleep(delay).await;
    }
}

/// Paces the looks at one object, so that a change to it is seen at once.
pub(crate) struct WatchedPolling {
    events: BoxStream<'static, Event<Value>>,
    /// For a user who may not watch, and for a wait that depends on other objects too.
    backoff: PollBackoff,
}

impl WatchedPolling {
    pub(crate) fn of<T: Resource>(store: &Store, namespace: &str, name: &str) -> Self {
        let query = Query::namespace(namespace).fields(format!("metadata.name={name}"));
        Self { events: store.watch_raw(T::KIND, query), backoff: PollBackoff::new() }
    }

    /// A watch starts with a listing, so a change that comes before the watch ends a sleep too.
    pub(crate) async fn sleep(&mut self) {
        tokio::select! {
            Some(_) = self.events.next() => {}
            () = self.backoff.sleep() => {}
        }
        // The next look covers every change that has been announced.
        while let Some(Some(_)) = self.events.next().now_or_never() {}
    }
}
