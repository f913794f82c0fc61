//! The metrics of queued calls.

use std::{collections::HashMap, time::Duration};

use fissile_durable::{Collection, CollectionKind, Name, Store};
use metrics::{Counter, Gauge, Histogram, Label};
use tokio::sync::Notify;

use super::envelope::Condition;
use super::lane::{Lane, kind_and_name};

/// The least time between two readings of the queues' lengths.
const GAUGE_INTERVAL: Duration = Duration::from_secs(5);
/// Dead letters are purged and expire with no wake-up, so they are counted this often while there are any.
const DEAD_GAUGE_INTERVAL: Duration = Duration::from_secs(60);

pub(super) fn accepted(queue: &Name) -> Counter {
    metrics::counter!("fissile_async_accepted_total", labels(queue))
}

pub(super) fn ended(queue: &Name, condition: Condition) -> Counter {
    let mut labels = labels(queue);
    labels.push(Label::new("condition", format!("{condition:?}")));
    metrics::counter!("fissile_async_ended_total", labels)
}

pub(super) fn retries(queue: &Name) -> Counter {
    metrics::counter!("fissile_async_retries_total", labels(queue))
}

/// The time from when a call was wanted to its first attempt.
pub(super) fn wait(queue: &Name) -> Histogram {
    metrics::histogram!("fissile_async_wait_seconds", "kind" => kind_and_name(queue).0.to_owned())
}

/// The recorder drops a series with `function_name` or `trigger_name` once nobody holds a handle to it.
fn labels(queue: &Name) -> Vec<Label> {
    let (kind, name) = kind_and_name(queue);
    let (namespace_label, name_label) = match kind {
        "function" => ("function_namespace", "function_name"),
        _ => ("trigger_namespace", "trigger_name"),
    };
    vec![
        Label::new("kind", kind.to_owned()),
        Label::new(namespace_label, queue.namespace().to_owned()),
        Label::new(name_label, name.to_owned()),
    ]
}

/// Keeps a queue's series for as long as the store has the queue.
struct QueueSeries {
    pending: Gauge,
    running: Gauge,
    dead: Gauge,
    _counters: Vec<Counter>,
}

impl QueueSeries {
    fn new(queue: &Name) -> Self {
        let mut counters = vec![accepted(queue), retries(queue)];
        counters.extend(Condition::ALL.map(|condition| ended(queue, condition)));
        Self {
            pending: metrics::gauge!("fissile_async_pending", labels(queue)),
            running: metrics::gauge!("fissile_async_running", labels(queue)),
            dead: metrics::gauge!("fissile_async_dead", labels(queue)),
            _counters: counters,
        }
    }

    fn set(&self, queue: &Collection) {
        self.pending.set(queue.pending() as f64);
        self.running.set(queue.running as f64);
        self.dead.set(queue.dead as f64);
    }
}

impl Drop for QueueSeries {
    /// The series are still shown until the recorder next prunes them.
    fn drop(&mut self) {
        for gauge in [&self.pending, &self.running, &self.dead] {
            gauge.set(0.0);
        }
    }
}

/// Reads the queues' lengths after each notice of `activity`, for ever.
pub(super) async fn report_queues(store: &Store, activity: &Notify) {
    let mut series: HashMap<Name, QueueSeries> = HashMap::new();
    loop {
        let Ok(mut queues) = store.collections(CollectionKind::Queue, None).await else {
            tokio::time::sleep(GAUGE_INTERVAL).await;
            continue;
        };
        queues.retain(|queue| Lane::of(&queue.name).is_some());
        let mut earlier = std::mem::take(&mut series);
        for queue in &queues {
            let handles = earlier.remove(&queue.name).unwrap_or_else(|| QueueSeries::new(&queue.name));
            handles.set(queue);
            series.insert(queue.name.clone(), handles);
        }
        let has_dead_letters = queues.iter().any(|queue| queue.dead > 0);
        drop(earlier);
        drop(queues);

        tokio::time::sleep(GAUGE_INTERVAL).await;
        tokio::select! {
            () = activity.notified() => {}
            () = tokio::time::sleep(DEAD_GAUGE_INTERVAL), if has_dead_letters => {}
        }
    }
}
