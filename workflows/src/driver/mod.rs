//! Does the I/O of runs.
//!
//! This file keeps one `lane` for each workflow that has unfinished runs. A lane claims the runs that are due,
//! and gives each to an `execution`. That feeds the interpreter and commits its journal, makes its `calls`,
//! starts its `children`, and gives the run back once it only waits. `response` says what an answer means,
//! and `slots` bounds the calls in flight.

mod calls;
mod children;
mod execution;
mod lane;
mod linger;
mod response;
mod slots;

use std::{collections::HashMap, panic::resume_unwind, pin::pin, sync::Arc, time::Duration};

use fissile_durable::{CollectionKind, Error, Job, Name, Wakeup};
use fissile_invoke::{Invoker, RetryPolicy};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::calls::Caller;
use self::lane::Signals;
use self::slots::SlotRegistry;
use crate::record::{QUEUE_PREFIX, workflow_of};
use crate::workflows::Workflows;

pub(crate) const LEASE_TIME: Duration = Duration::from_secs(15);
/// How long calls in flight may go on once the daemon is stopping.
const STOP_GRACE: Duration = Duration::from_secs(20);
/// How long their results may then take to be committed. Leases that are left run out by themselves.
const LAST_COMMIT_TIME: Duration = Duration::from_secs(2);

/// Works on runs until `stop` is cancelled. Any number of daemons may do so at once.
pub async fn drive(workflows: Workflows, invoker: Arc<dyn Invoker>, stop: CancellationToken) {
    let mut wakeups = workflows.store().subscribe();
    let mut lanes = Lanes {
        workflows: workflows.clone(),
        invoker,
        slots: SlotRegistry::new(),
        stop: stop.clone(),
        signals: HashMap::new(),
        tasks: JoinSet::new(),
    };
    let needs_listing = Notify::new();
    needs_listing.notify_one();
    let mut listing = pin!(list_queues(&workflows, &needs_listing));

    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            wakeup = wakeups.next() => match wakeup {
                Wakeup::Queue(queue) if workflow_of(&queue).is_some() => lanes.wake(queue),
                Wakeup::All => needs_listing.notify_one(),
                _ => {}
            },
            queues = &mut listing => {
                queues.into_iter().for_each(|queue| lanes.wake(queue));
                listing.set(list_queues(&workflows, &needs_listing));
            }
            Some(ended) = lanes.tasks.join_next() => {
                lanes.remove(ended.unwrap_or_else(|error| resume_unwind(Box::new(error.to_string()))));
            }
        }
    }
    _ = tokio::time::timeout(STOP_GRACE + LAST_COMMIT_TIME, lanes.tasks.join_all()).await;
}

/// Ends a claimed run that has a cancellation among its messages. It makes no call.
pub(crate) async fn end_cancelled(workflows: Workflows, job: Job) {
    let stop = CancellationToken::new();
    stop.cancel();
    _ = tokio::time::timeout(LEASE_TIME, execution::execute(workflows, None, job, stop)).await;
}

/// Waits until it is asked to, and then lists the queues that have unfinished runs.
async fn list_queues(workflows: &Workflows, request: &Notify) -> Vec<Name> {
    request.notified().await;
    let list = || workflows.store().collections_with_prefix(CollectionKind::Queue, None, QUEUE_PREFIX);
    let queues = until_available(list).await.unwrap_or_default();
    queues.into_iter().filter(|queue| queue.items > 0).map(|queue| queue.name).collect()
}

/// Repeats an operation for as long as the store is away. The store logs the cause.
async fn until_available<T, F>(mut operation: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut faults = 0;
    loop {
        match operation().await {
            Err(Error::Unavailable(_)) => faults += 1,
            outcome => return outcome,
        }
        tokio::time::sleep(RetryPolicy::fault_delay(faults)).await;
    }
}

struct Lanes {
    workflows: Workflows,
    invoker: Arc<dyn Invoker>,
    slots: SlotRegistry,
    stop: CancellationToken,
    signals: HashMap<Name, Arc<Signals>>,
    /// Each gives its queue's name.
    tasks: JoinSet<Name>,
}

impl Lanes {
    fn wake(&mut self, queue: Name) {
        if let Some(signals) = self.signals.get(&queue) {
            return signals.announce_work();
        }
        let signals = Arc::new(Signals::default());
        self.signals.insert(queue.clone(), signals.clone());
        let caller = Caller::new(self.workflows.work(), self.invoker.clone(), self.slots.slots_of(&queue));
        let lane =
            lane::work_through(self.workflows.clone(), caller, queue.clone(), signals, self.stop.clone());
        self.tasks.spawn(async move {
            lane.await;
            queue
        });
    }

    fn remove(&mut self, queue: Name) {
        // A wake-up may have come after the lane's last look at its signals.
        if self.signals.remove(&queue).is_some_and(|signals| signals.take_work()) {
            self.wake(queue);
        }
    }
}
