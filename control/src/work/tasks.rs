//! The background tasks of durable work.

use std::sync::Arc;

use fissile_invoke::Invoker;
use fissile_tasks::{Health, Supervisor};
use fissile_triggers::TriggerGate;
use fissile_work::topics::BrokerPublisher;
use fissile_work::{Work, calls, state, topics};
use fissile_workflows::Workflows;
use tokio_util::sync::{CancellationToken, DropGuard};

/// What every daemon runs: the runs of workflows, the delivery of queued calls, and the sweeping of what has expired.
/// Dropping it ends them at once.
pub(crate) struct Dispatcher {
    stop: DropGuard,
    tasks: Supervisor,
}

impl Dispatcher {
    pub(crate) fn start(
        workflows: &Workflows,
        invoker: Arc<dyn Invoker>,
        brokers: Arc<dyn BrokerPublisher>,
        health: &Health,
    ) -> Self {
        let work = workflows.work();
        let stop = CancellationToken::new();
        let mut tasks = Supervisor::new(health, &stop);

        tasks.spawn_restarting("workflows", {
            let workflows = workflows.clone();
            let invoker = invoker.clone();
            let stop = stop.clone();
            move || fissile_workflows::drive(workflows.clone(), invoker.clone(), stop.clone())
        });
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

/// What only the leader runs: the controllers of Workflows and WorkflowRuns, the trimming of topics and of finished
/// runs, and the erasing of deleted functions' state.
pub(crate) fn spawn_cleanup(workflows: &Workflows, tasks: &mut Supervisor) {
    let work = workflows.work();
    tasks.spawn_restarting("WorkflowRuns", {
        let workflows = workflows.clone();
        move || fissile_workflows::reconcile_runs(workflows.clone())
    });
    tasks.spawn_restarting("workflows' status", {
        let resources = work.resources().clone();
        move || fissile_workflows::report_validity(resources.clone())
    });
    tasks.spawn_restarting("finished runs", {
        let workflows = workflows.clone();
        move || fissile_workflows::trim_forever(workflows.clone())
    });
    tasks.spawn_restarting("topics", {
        let work = work.clone();
        move || topics::trim_forever(work.clone())
    });
    tasks.spawn_restarting("state", {
        let work = work.clone();
        move || state::erase_forever(work.clone())
    });
}
