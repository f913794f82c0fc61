//! Starts and stops what only one daemon at a time may do: the executor and every controller.

use std::sync::Arc;
use std::time::Duration;

use fissile_builder::{BuildBackend, BuildLimits};
use fissile_egress::EgressRules;
use fissile_executor::{Backend, Executor};
use fissile_feed_log::FeedLog;
use fissile_resources::Store;
use fissile_tasks::Supervisor;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::canary::{self, CanaryTraffic};
use crate::cluster::ClusterControllers;
use crate::feed::{FeedGate, FeedSources};
use crate::live_figures::LiveFigures;
use crate::logs::{LogSource, Logs};
use crate::policies;
use crate::recordings::Recordings;
use crate::routes;
use crate::status::StatusWriter;
use crate::tenants::Tenants;
use crate::versions;

/// What a leader works with.
pub(super) struct LeaderParts {
    pub(super) store: Store,
    pub(super) tenants: Tenants,
    pub(super) egress: EgressRules,
    pub(super) feed_log: FeedLog,
    pub(super) archives: fissile_storage::ArchiveStore,
    pub(super) instance_backend: Arc<dyn Backend>,
    pub(super) build_backend: Arc<dyn BuildBackend>,
    pub(super) build_limits: BuildLimits,
    pub(super) logs: Logs,
    pub(super) log_source: LogSource,
    pub(super) recordings: Recordings,
    pub(super) cluster_controllers: Option<ClusterControllers>,
}

pub(super) struct Leader {
    executor: Executor,
    tasks: Supervisor,
}

impl Leader {
    /// Returns once the store has been read and the feed's gate is open.
    pub(super) async fn start(
        parts: LeaderParts,
        live_figures: &LiveFigures,
        feed_gate: &FeedGate,
        mut tasks: Supervisor,
    ) -> Self {
        let store = &parts.store;
        parts.tenants.loaded().await;
        let (executor, executor_statuses) =
            Executor::start(store, parts.instance_backend.clone(), parts.feed_log.clone()).await;
        tasks.spawn("executor", executor.stopped());

        let (policy_status_sender, policy_statuses) = mpsc::unbounded_channel();
        let follow_policies =
            policies::load(store, parts.feed_log.clone(), parts.egress.clone(), policy_status_sender).await;
        let (route_status_sender, route_statuses) = mpsc::unbounded_channel();
        let follow_routes = routes::load(store, parts.feed_log.clone(), route_status_sender).await;
        let status_writer = StatusWriter::new(store.clone(), live_figures.clone());
        tasks.spawn("statuses", status_writer.run(executor_statuses, route_statuses, policy_statuses));
        tasks.spawn("policies", follow_policies);
        tasks.spawn("routes", follow_routes);

        let canary_traffic = CanaryTraffic::default();
        spawn_restartable_tasks(&parts, &canary_traffic, &mut tasks);

        // The executor, the policies and the routes have read the store, so a router's first snapshot is complete.
        feed_gate.open(FeedSources {
            executor: executor.clone(),
            canary_traffic,
            live_figures: live_figures.clone(),
            recordings: parts.recordings,
        });

        parts.log_source.spawn_collector(parts.logs, store, &mut tasks);
        if let Some(controllers) = parts.cluster_controllers {
            controllers.spawn(store, &mut tasks);
        }
        Self { executor, tasks }
    }

    /// Stops acting. Instances that end with the daemon get `grace` to finish their requests.
    pub(super) async fn stop(mut self, grace: Duration) {
        self.executor.shutdown(grace).await;
        self.tasks.shutdown().await;
    }
}

/// These tasks rebuild their state from the store, so one that panics is started again.
fn spawn_restartable_tasks(parts: &LeaderParts, canary_traffic: &CanaryTraffic, tasks: &mut Supervisor) {
    tasks.spawn_restarting("tenants' statuses", {
        let tenants = parts.tenants.clone();
        move || tenants.clone().reconcile_forever()
    });
    tasks.spawn_restarting("builds", {
        let store = parts.store.clone();
        let archives = parts.archives.clone();
        let backend = parts.build_backend.clone();
        let limits = parts.build_limits;
        move || fissile_builder::manage(store.clone(), archives.clone(), backend.clone(), limits)
    });
    tasks.spawn_restarting("pruning", {
        let store = parts.store.clone();
        let archives = parts.archives.clone();
        move || fissile_storage::prune_forever(archives.clone(), store.clone())
    });
    tasks.spawn_restarting("canaries", {
        let store = parts.store.clone();
        let traffic = canary_traffic.clone();
        // A canary may be aborted at any point, so its token is never cancelled.
        move || canary::run(store.clone(), traffic.clone(), CancellationToken::new())
    });
    tasks.spawn_restarting("versions", {
        let store = parts.store.clone();
        move || versions::run(store.clone())
    });
    // A cluster follows owner references by itself.
    if parts.cluster_controllers.is_none() {
        let store = parts.store.clone();
        tasks.spawn_restarting("dependents", move || versions::delete_orphans_forever(store.clone()));
    }
    tasks.spawn_restarting("logs", {
        let logs = parts.logs.clone();
        move || logs.clone().forward_and_expire()
    });
    tasks.spawn_restarting("recordings", {
        let store = parts.store.clone();
        let recordings = parts.recordings.clone();
        move || recordings.clone().follow_recorders_and_expire(store.clone())
    });
}
