//! What the backend's calls and tasks share: the clients, and the groups and hosts under one lock.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::api::ApiClient;
use super::cache::PodCache;
use super::config::Config;
use super::group::{Group, GroupPod, PodRole};
use super::names::GroupNames;
use super::summary::PodSummary;
use crate::fetcher::{self, FetcherClient, FetcherConnector};
use crate::{EnvironmentPlan, HostId, Name, Notices};

pub(super) struct Cluster {
    pub(super) config: Config,
    pub(super) api: ApiClient,
    pub(super) fetchers: FetcherConnector,
    pub(super) pod_cache: PodCache,
    pub(super) state: Mutex<ClusterState>,
}

impl Cluster {
    pub(super) fn new(config: Config) -> Result<Self, fetcher::Error> {
        let state = ClusterState {
            groups: HashMap::new(),
            group_of_plan: HashMap::new(),
            hosts: HashMap::new(),
            notices: None,
            opened_at: Instant::now(),
            tasks: JoinSet::new(),
        };
        Ok(Self {
            api: ApiClient::new(config.client.clone()),
            fetchers: FetcherConnector::new(&config.secret, config.loader.clone())?,
            pod_cache: PodCache::new(config.apis::<Pod>().into_iter().map(|(namespace, _)| namespace)),
            state: Mutex::new(state),
            config,
        })
    }

    /// `None` for a container function's pod, and until a pod has an IP address.
    pub(super) fn fetcher_of(&self, pod: &PodSummary) -> Option<FetcherClient> {
        let address = pod.fetcher_address()?;
        Some(self.fetchers.client(address, &pod.namespace, &pod.uid))
    }
}

pub(super) struct ClusterState {
    /// By the name of the Deployment.
    pub(super) groups: HashMap<Name, Group>,
    pub(super) group_of_plan: HashMap<Name, Name>,
    pub(super) hosts: HashMap<HostId, HostPod>,
    /// Set while the backend is open.
    pub(super) notices: Option<Notices>,
    pub(super) opened_at: Instant,
    /// The watches, the groups' reconcilers and late adoptions.
    pub(super) tasks: JoinSet<()>,
}

/// The pod of a host, as it was when it was claimed or adopted.
#[derive(Clone)]
pub(super) struct HostPod {
    pub(super) group: Name,
    pub(super) summary: PodSummary,
}

impl ClusterState {
    pub(super) fn pod_mut(&mut self, group: &Name, pod_name: &str) -> Option<&mut GroupPod> {
        self.groups.get_mut(group)?.pods.get_mut(pod_name)
    }

    /// The group for a plan. A function's plan keeps the group that already runs its fingerprint, and
    /// otherwise gets one that runs nothing, so that an update leaves the serving pods alone.
    pub(super) fn choose_group(&self, plan: &EnvironmentPlan) -> Name {
        let GroupNames { plain, with_fingerprint } = GroupNames::of(plan);
        if plan.dedicated.is_none() {
            return plain;
        }
        let has_own_group = self.groups.get(&with_fingerprint).is_some_and(|group| !group.is_vacant());
        let may_take_plain = self
            .groups
            .get(&plain)
            .is_none_or(|group| group.is_vacant() || group.fingerprint() == Some(plan.fingerprint));
        if may_take_plain && !has_own_group { plain } else { with_fingerprint }
    }

    /// Abandons a plan's group, and the function's Service too if that still leads there.
    pub(super) fn remove_plan(&mut self, plan: &Name) {
        let Some(name) = self.group_of_plan.remove(plan) else { return };
        let desired = self.groups.get(&name).and_then(|group| group.desired.clone());
        self.abandon_group(&name);

        if let Some(desired) = desired
            && let Some(keeper) = self.groups.get_mut(&desired.service_name)
            && keeper.service_target.take_if(|target| target.name == name).is_some()
        {
            keeper.notify_changed();
        }
    }

    pub(super) fn abandon_group(&mut self, name: &Name) {
        if let Some(group) = self.groups.get_mut(name) {
            group.abandon();
        }
    }

    /// Ends a host's claim on its pod, and in most cases has the pod deleted.
    pub(super) fn retire_pod_of_host(&mut self, host: HostId) {
        let Some(HostPod { group, summary }) = self.hosts.remove(&host) else { return };
        let Some(group) = self.groups.get_mut(&group) else { return };

        // A pod that someone has relabelled has left the watch, and so the group, but may well be
        // running. It is put back so that the reconciler deletes it.
        let entry = group.pods.entry(summary.name.clone());
        let pod = entry.or_insert(GroupPod { watched: false, ..GroupPod::new(summary) });

        // A container function that fails its own readiness probe is left for Kubernetes to restart or
        // to wait for. It can be claimed again once it is ready.
        let is_unready_container = !pod.summary.has_fetcher() && !pod.summary.usable;
        let may_recover = pod.watched && is_unready_container && !pod.summary.terminating;
        pod.role = if may_recover { PodRole::Free } else { PodRole::Retired };
        group.notify_changed();
    }
}
