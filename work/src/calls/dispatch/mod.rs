//! Delivers queued calls.
//!
//! This file keeps one `worker` for each lane that has work. A worker claims jobs and holds their
//! `leases`. Each job gets a task that makes one `attempt`, whose `settlement` the worker commits together
//! with its next claim.

mod attempt;
mod bodies;
mod call;
mod destination;
mod leases;
mod pause;
mod settlement;
mod shared;
mod worker;

use std::{collections::HashMap, panic::resume_unwind, pin::pin, sync::Arc, time::Duration};

use fissile_durable::{CollectionKind, Name, Wakeup};
use fissile_invoke::{Invoker, RetryPolicy};
use tokio::{sync::Notify, task::JoinSet};
use tokio_util::sync::CancellationToken;

use self::shared::{STOP_GRACE, Shared};
use self::worker::{Signals, Worker};
use super::{lane::Lane, metrics};
use crate::{context::Work, topics::BrokerPublisher};

/// How long the last outcomes may take to be committed. Leases that are left then run out by themselves.
const LAST_COMMIT_TIME: Duration = Duration::from_secs(2);

/// Delivers queued calls until `stop` is cancelled. Any number of daemons may do so at once.
pub async fn dispatch(
    work: Work,
    invoker: Arc<dyn Invoker>,
    brokers: Arc<dyn BrokerPublisher>,
    stop: CancellationToken,
) {
    let mut wakeups = work.store().subscribe();
    let shared = Arc::new(Shared::new(work.clone(), invoker, brokers, stop.clone()));
    let mut workers = Workers { shared: shared.clone(), signals: HashMap::new(), tasks: JoinSet::new() };
    let mut gauges = pin!(metrics::report_queues(work.store(), &shared.activity));

    let needs_listing = Notify::new();
    needs_listing.notify_one();
    let mut listing = pin!(list_queues(&work, &needs_listing));

    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            wakeup = wakeups.next() => match wakeup {
                Wakeup::Queue(queue) => workers.wake(queue),
                Wakeup::Cancelled(queue) => {
                    workers.signals.get(&queue).inspect(|signals| signals.check_leases());
                    // The cancelled call has left room for another.
                    workers.wake(queue);
                }
                Wakeup::All => {
                    workers.signals.values().for_each(|signals| signals.check_leases());
                    needs_listing.notify_one();
                }
                Wakeup::Log(_) | Wakeup::Job(_) => {}
            },
            queues = &mut listing => {
                queues.into_iter().for_each(|queue| workers.wake(queue));
                listing.set(list_queues(&work, &needs_listing));
            }
            Some(ended) = workers.tasks.join_next() => {
                workers.remove(ended.unwrap_or_else(|error| resume_unwind(Box::new(error.to_string()))));
            }
            () = &mut gauges => {}
        }
    }
    _ = tokio::time::timeout(STOP_GRACE + LAST_COMMIT_TIME, workers.tasks.join_all()).await;
}

/// Waits until it is asked to, and then lists the queues that have a pending or a running job.
async fn list_queues(work: &Work, request: &Notify) -> Vec<Name> {
    request.notified().await;
    let mut failures = 0;
    loop {
        match work.store().collections(CollectionKind::Queue, None).await {
            Ok(queues) => {
                return queues
                    .into_iter()
                    .filter(|queue| queue.items > queue.dead)
                    .map(|queue| queue.name)
                    .collect();
            }
            Err(error) if failures == 0 => tracing::warn!("can't list the queues yet: {error}"),
            Err(_) => {}
        }
        failures += 1;
        tokio::time::sleep(RetryPolicy::fault_delay(failures)).await;
    }
}

struct Workers {
    shared: Arc<Shared>,
    signals: HashMap<Name, Arc<Signals>>,
    /// Each gives its queue's name.
    tasks: JoinSet<Name>,
}

impl Workers {
    fn wake(&mut self, queue: Name) {
        if let Some(signals) = self.signals.get(&queue) {
            return signals.announce_work();
        }
        let Some(lane) = Lane::of(&queue) else { return };
        let signals = Arc::new(Signals::default());
        self.signals.insert(queue.clone(), signals.clone());
        let worker = Worker::new(self.shared.clone(), queue.clone(), lane, signals);
        self.tasks.spawn(async move {
            worker.run().await;
            queue
        });
    }

    fn remove(&mut self, queue: Name) {
        // A wake-up may have come after the worker's last look at its signals.
        if self.signals.remove(&queue).is_some_and(|signals| signals.take_work()) {
            self.wake(queue);
        }
    }
}
