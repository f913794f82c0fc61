//! Where the leader learns of hosts whose output it must collect.

use std::sync::Arc;

use fissile_executor::process::HostInfo;
use fissile_resources::{Event, Store};
use fissile_tasks::Supervisor;
use futures_util::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::mpsc;

use super::store::Logs;
use super::{pods, processes};

/// The process backend never waits for the collector. A host that finds this many queued is not collected.
const MAX_QUEUED_HOSTS: usize = 4096;

/// Gives the events of function pods, beginning with a listing. A restarted collector calls it again.
type WatchPods = Box<dyn Fn() -> BoxStream<'static, Event<Arc<Pod>>> + Send + Sync>;

pub(crate) enum LogSource {
    /// The process backend sends each host here.
    Processes(mpsc::Receiver<HostInfo>),
    /// The pods' output is read through `client`.
    Pods { client: kube::Client, watch_pods: WatchPods },
}

impl LogSource {
    /// A source of local hosts, and the sender to give to the process backend.
    pub(crate) fn processes() -> (mpsc::Sender<HostInfo>, Self) {
        let (sender, new_hosts) = mpsc::channel(MAX_QUEUED_HOSTS);
        (sender, Self::Processes(new_hosts))
    }

    pub(crate) fn spawn_collector(self, logs: Logs, store: &Store, tasks: &mut Supervisor) {
        let name = "log collection";
        match self {
            // Each host is sent only once, so this collector can't be restarted.
            Self::Processes(new_hosts) => tasks.spawn(name, processes::collect(logs, new_hosts)),
            Self::Pods { client, watch_pods } => {
                let store = store.clone();
                tasks.spawn_restarting(name, move || {
                    pods::collect(logs.clone(), client.clone(), store.clone(), watch_pods())
                });
            }
        }
    }
}
