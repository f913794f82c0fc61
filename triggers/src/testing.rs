//! What the unit tests share: an invoker that records its calls, and readers of status.

use std::{sync::Arc, time::Duration};

use fissile_durable::{Clock, CollectionKind};
use fissile_invoke::Invoker;
pub(crate) use fissile_invoke::testing::RecordingInvoker;
use fissile_resources::{Condition, Store};

use fissile_work::{Settings, Work, calls};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::status::Trigger;
use crate::{PlatformBrokers, PlatformPublisher, TriggerGate};

/// Work whose durable store is a file in the returned folder.
pub(crate) fn work_on_disk(resources: &Store, clock: Clock, settings: Settings) -> (Work, TempDir) {
    let folder = TempDir::new().unwrap();
    let durable = fissile_durable::Store::open(&folder.path().join("durable.db"), clock).unwrap();
    (Work::new(durable, resources.clone(), settings), folder)
}

/// Delivers queued calls as a daemon does. Aborting it is a crash.
pub(crate) fn dispatcher(work: &Work, invoker: Arc<dyn Invoker>) -> JoinHandle<()> {
    let gate = Arc::new(TriggerGate::new(work, invoker));
    let brokers = Arc::new(PlatformPublisher::new(work.resources().clone(), PlatformBrokers::default()));
    tokio::spawn(calls::dispatch(work.clone(), gate, brokers, CancellationToken::new()))
}

/// How many keys, events and unfinished or dead jobs the durable store has.
pub(crate) async fn stored_items(work: &Work) -> u64 {
    let mut items = 0;
    for kind in [CollectionKind::Queue, CollectionKind::Log, CollectionKind::Keyspace] {
        let collections = work.store().collections(kind, None).await.unwrap();
        items += collections.iter().map(|collection| collection.items).sum::<u64>();
    }
    items
}

pub(crate) async fn sleep_seconds(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// A condition of the trigger `default/t`.
pub(crate) async fn condition<T: Trigger>(store: &Store, type_: &str) -> Condition {
    let mut trigger: T = store.get("default", "t").await.unwrap();
    Condition::find(&trigger.status_mut().conditions, type_).cloned().unwrap_or_default()
}
