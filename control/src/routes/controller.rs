//! Keeps the route table in step with the store, and publishes its changes.

use std::sync::Arc;
use std::time::Duration;

use fissile_executor::Name;
use fissile_feed_log::FeedLog;
use fissile_resources::{Event, HttpTrigger, Store, Tenancy};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::table::RouteTable;
use super::targets::TargetEvent;
use super::translate::RouteStatus;

const MAX_EVENTS_PER_BATCH: usize = 256;
/// How long the statuses of routes that name versions, aliases, workflows or policies wait for the first
/// listings of those kinds.
const LISTING_TIMEOUT: Duration = Duration::from_secs(3);

enum StoreEvent {
    Trigger(Event<Arc<HttpTrigger>>),
    Target(TargetEvent),
    Tenancy(Arc<Tenancy>),
}

struct RouteController {
    table: RouteTable,
    feed: FeedLog,
    statuses: mpsc::UnboundedSender<RouteStatus>,
}

/// Reads the store, and publishes its routes to `feed`. The future follows the store from then on. Each new
/// status goes to `statuses`.
pub(crate) async fn load(
    store: &Store,
    feed: FeedLog,
    statuses: mpsc::UnboundedSender<RouteStatus>,
) -> impl Future<Output = ()> + use<> {
    let mut function_events = store.subscribe().map(TargetEvent::Function).map(StoreEvent::Target);
    let mut trigger_events = store.subscribe().map(StoreEvent::Trigger);
    let mut controller = RouteController { table: RouteTable::default(), feed, statuses };

    let mut tenancy_events = store.follow_tenancy().map(StoreEvent::Tenancy);
    controller.apply_batch(tenancy_events.next().await);

    // Both listings go into one batch, so that no trigger is judged while its function is unknown.
    let function_listing = function_events.next().await;
    let trigger_listing = trigger_events.next().await;
    controller.apply_batch(function_listing.into_iter().chain(trigger_listing));

    // Routes don't wait for these listings, which never come in a cluster that lacks the CRDs.
    let optional_events = stream::select_all([
        store.subscribe().map(TargetEvent::Version).boxed(),
        store.subscribe().map(TargetEvent::Alias).boxed(),
        store.subscribe().map(TargetEvent::Workflow).boxed(),
        store.subscribe().map(TargetEvent::Policy).boxed(),
        stream::once(sleep(LISTING_TIMEOUT)).map(|()| TargetEvent::ListingsOverdue).boxed(),
    ]);
    let target_events = stream::select(function_events, optional_events.map(StoreEvent::Target));
    let events = stream::select(target_events, stream::select(trigger_events, tenancy_events));
    let mut batches = events.ready_chunks(MAX_EVENTS_PER_BATCH);
    async move {
        while let Some(batch) = batches.next().await {
            controller.apply_batch(batch);
        }
    }
}

impl RouteController {
    fn apply_batch(&mut self, events: impl IntoIterator<Item = StoreEvent>) {
        for event in events {
            apply_event(&mut self.table, event);
        }

        self.feed.publish(self.table.take_feed_changes(), None);
        for status in self.table.take_changed_statuses() {
            _ = self.statuses.send(status);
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
        StoreEvent::Tenancy(tenancy) => table.set_tenancy(tenancy),
    }
}
