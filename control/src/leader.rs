//! All that only one daemon at a time may do. On one machine the daemon always leads; in a cluster
//! it leads while it holds the Lease.

use std::sync::Arc;
use std::time::Duration;

use fissile_builder::{Limits, Workshop};
use fissile_executor::{Backend, Executor};
use fissile_resources::Store;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::insight::Insight;
use crate::routes::Routes;
use crate::status::Statuses;
use crate::{canary, feed};

/// What a leader works with.
pub(crate) struct Parts {
    pub(crate) store: Store,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) archives: fissile_storage::Store,
    pub(crate) workshop: Arc<dyn Workshop>,
    pub(crate) builds: Limits,
    pub(crate) feed: feed::Gate,
    pub(crate) insight: Insight,
}

pub(crate) struct Leader {
    executor: Executor,
    tasks: JoinSet<()>,
}

impl Leader {
    /// Returns once the store has been read and the feed is open.
    pub(crate) async fn start(parts: Parts) -> Self {
        let Parts { store, backend, archives, workshop, builds, feed, insight } = parts;
        let mut tasks = JoinSet::new();
        let (executor, news) = Executor::start(&store, backend).await;
        let (statuses, write_statuses) = Statuses::new(store.clone(), insight.board.clone(), news);
        let (routes, follow_routes) = Routes::load(&store, statuses).await;
        tasks.spawn(write_statuses);
        tasks.spawn(follow_routes);
        tasks.spawn(fissile_builder::manage(store.clone(), archives.clone(), workshop, builds));
        tasks.spawn(fissile_storage::prune_forever(archives, store.clone()));
        let calls = canary::Calls::default();
        // A canary can be cut off at any point, so it needs no notice.
        tasks.spawn(canary::run(store.clone(), calls.clone(), CancellationToken::new()));
        tasks.spawn(insight.clone().run(store));
        feed.open(feed::Sources { executor: executor.clone(), routes, calls, insight });
        Self { executor, tasks }
    }

    /// Adds a task that ends with the leadership.
    pub(crate) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Stops acting. Instances that end with the daemon get `grace` to finish their requests.
    pub(crate) async fn stop(&mut self, grace: Duration) {
        self.executor.shutdown(grace).await;
        self.tasks.shutdown().await;
    }
}
