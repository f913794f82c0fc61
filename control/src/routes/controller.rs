//! Keeps the route table in step with the store, and publishes its changes.

use std::sync::Arc;
use std::time::Duration;

use fissile_executor::Name;
use fissile_protocol::feed::Change;
use fissile_resources::{Event, HttpTrigger, Store};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc};
use tokio::time::sleep;

use super::table::RouteTable;
use super::targets::TargetEvent;
use super::translate::RouteStatus;

/// A router that is this many batches behind is dropped.
const MAX_QUEUED_BATCHES: usize = 4096;
const MAX_EVENTS_PER_BATCH: usize = 256;
/// How long the statuses of routes to versions, aliases and workflows wait for the first listings of those kinds.
const LISTING_TIMEOUT: Duration = Duration::from_secs(3);

enum StoreEvent {
    Trigger(Event<Arc<HttpTrigger>>),
    Target(TargetEvent),
}

/// The routes that routers must have. Clones share them.
#[derive(Clone)]
pub(crate) struct Routes {
    table: Arc<Mutex<RouteTable>>,
    changes: broadcast::Sender<Arc<[Change]>>,
}

impl Routes {
    /// Reads the store. The future follows it from then on. Each new status goes to `statuses`.
    pub(crate) async fn load(
        store: &Store,
        statuses: mpsc::UnboundedSender<RouteStatus>,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let mut function_events = store.subscribe().map(TargetEvent::Function).map(StoreEvent::Target);
        let mut trigger_events = store.subscribe().map(StoreEvent::Trigger);
        let routes = Self { table: Arc::default(), changes: broadcast::Sender::new(MAX_QUEUED_BATCHES) };

        // Both listings go into one batch, so that no trigger is judged while its function is unknown.
        let function_listing = function_events.next().await;
        let trigger_listing = trigger_events.next().await;
        routes.apply_batch(function_listing.into_iter().chain(trigger_listing), &statuses);

        // Routes don't wait for these listings, which never come in a cluster that lacks the CRDs.
        let optional_events = stream::select_all([
            store.subscribe().map(TargetEvent::Version).boxed(),
            store.subscribe().map(TargetEvent::Alias).boxed(),
            store.subscribe().map(TargetEvent::Workflow).boxed(),
            stream::once(sleep(LISTING_TIMEOUT)).map(|()| TargetEvent::ListingsOverdue).boxed(),
        ]);
        let target_events = stream::select(function_events, optional_events.map(StoreEvent::Target));
        let mut batches = stream::select(target_events, trigger_events).ready_chunks(MAX_EVENTS_PER_BATCH);
        let follow = {
            let routes = routes.clone();
            async move {
                while let Some(batch) = batches.next().await {
                    routes.apply_batch(batch, &statuses);
                }
            }
        };
        (routes, follow)
    }

    /// Every route, and the changes from that moment on.
    pub(crate) fn subscribe(&self) -> (Vec<Change>, broadcast::Receiver<Arc<[Change]>>) {
        let table = self.table.lock();
        (table.snapshot(), self.changes.subscribe())
    }

    fn apply_batch(
        &self,
        events: impl IntoIterator<Item = StoreEvent>,
        statuses: &mpsc::UnboundedSender<RouteStatus>,
    ) {
        // The lock is held until the batch is sent, so that no subscriber gets it twice or misses it.
        let mut table = self.table.lock();
        for event in events {
            apply_event(&mut table, event);
        }

        let changed_statuses = table.take_changed_statuses();
        let changes = table.take_feed_changes();
        if !changes.is_empty() {
            // This fails only when no router is connected.
            _ = self.changes.send(changes.into());
        }
        for status in changed_statuses {
            _ = statuses.send(status);
        }
    }
}

fn apply_event(table: &mut RouteTable, event: StoreEvent) {
    match event {
        StoreEvent::Trigger(event) => match event {
            Event::Listed(triggers) => table.replace_triggers(&triggers),
            Event::Applied(trigger) => table.put_trigger(&trigger),
            Event::Deleted(trigger) => table.remove_trigger(&Name::of(&*trigger)),
        },
        StoreEvent::Target(event) => table.apply_target_event(event),
    }
}
