//! The background tasks of durable work.

use std::sync::Arc;

use fissile_invoke::Invoker;
use fissile_tasks::{Health, Supervisor};
use fissile_triggers::TriggerGate;
use fissile_work::topics::BrokerPublisher;
use fissile_work::{Work, calls, state, topics};
use tokio_util::sync::{CancellationToken, DropGuard};

/// What every daemon runs: the delivery of queued calls, and the sweeping of those that have expired.
/// Dropping it ends them at once.
pub(crate) struct Dispatcher {
    stop: DropGuard,
    tasks: Supervisor,
}

impl Dispatcher {
    pub(crate) fn start(
        work: &Work,
        invoker: Arc<dyn Invoker>,
        brokers: Arc<dyn BrokerPublisher>,
        health: &Health,
    ) -> Self {
        let stop = CancellationToken::new();
        let mut tasks = Supervisor::new(health, &stop);

        tasks.spawn_restarting("queued calls", {
            let invoker = Arc::new(TriggerGate::new(work, invoker));
            let work = work.clone();
            let stop = stop.clone();
            move || calls::dispatch(work.clone(), invoker.clone(), brokers.clone(), stop.clone())
        });
        tasks.spawn_restarting("expiry", {
            let work = work.clone();
            let stop = stop.clone();
            move || sweep(work.clone(), stop.clone())
        });
        Self { stop: stop.drop_guard(), tasks }
    }

    /// Starts no more calls, and gives those in flight some time to end.
    pub(crate) async fn stop(mut self) {
        drop(self.stop);
        self.tasks.join().await;
    }
}

async fn sweep(work: Work, stop: CancellationToken) {
    stop.run_until_cancelled(work.store().sweep_forever(work.settings().finished_limit())).await;
}

/// What only the leader runs: the trimming of topics, and the erasing of deleted functions' state.
pub(crate) fn spawn_cleanup(work: &Work, tasks: &mut Supervisor) {
    tasks.spawn_restarting("topics", {
        let work = work.clone();
        move || topics::trim_forever(work.clone())
    });
    tasks.spawn_restarting("state", {
        let work = work.clone();
        move || state::erase_forever(work.clone())
    });
}
