//! The executor's [`Backend`] for Kubernetes.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::cache::PodCache;
use super::cluster::Cluster;
use super::config::Config;
use super::desired::DesiredGroup;
use super::{adopt, claim, load, reconcile, watch};
use crate::{Backend, Endpoint, EnvironmentPlan, Fault, HostId, Name, Notices, Survivor, Workload};

/// Pods start on many nodes, and take none of the daemon's CPU.
const CONCURRENT_STARTS: usize = 64;

/// Runs hosts as pods, each in the namespace of its environment or function, or in the one that its tenant names.
///
/// It needs these rights in every namespace, or in each listed one:
///
/// | Resource | Verbs |
/// |---|---|
/// | `environments.fission.io`, `functions.fission.io` | get |
/// | `pods` | list, watch, patch, delete |
/// | `services`, `deployments.apps`, `horizontalpodautoscalers.autoscaling` | list, watch, create, patch, delete |
///
/// Its own objects are those with the labels `app.kubernetes.io/managed-by=fissile` and
/// `fissile/group`. The daemon must reach the pods on port 8000, and routers on 8888 or a container
/// function's own port. The pods never call the platform.
pub struct Pods {
    pub(super) cluster: Arc<Cluster>,
}

impl Pods {
    /// Touches nothing until the executor opens it.
    pub fn new(config: Config) -> io::Result<Self> {
        if config.secret.is_empty() {
            return Err(io::Error::other("the signing secret is empty, so anyone could command the pods"));
        }
        let cluster = Cluster::new(config).map_err(io::Error::other)?;
        Ok(Self { cluster: Arc::new(cluster) })
    }

    /// The function pods that this backend watches. The cache fills when the executor opens the backend.
    pub fn pod_cache(&self) -> PodCache {
        self.cluster.pod_cache.clone()
    }
}

#[async_trait]
impl Backend for Pods {
    async fn open(&self, notices: Notices) -> Vec<Survivor> {
        {
            let mut state = self.cluster.state.lock();
            state.notices = Some(notices);
            state.opened_at = Instant::now();
        }
        watch::start_watches(&self.cluster).await;
        adopt::adopt_pods(&self.cluster).await
    }

    async fn prepare_environment(&self, plan: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        let apply_result = {
            // The group is chosen and taken under one lock, since two plans of a function may come at once.
            let mut state = self.cluster.state.lock();
            let name = state.choose_group(plan);
            let desired = DesiredGroup::new(plan, name, &self.cluster.config, &self.cluster.fetchers);
            let desired = Arc::new(desired.inspect_err(|_| state.remove_plan(&plan.name))?);

            // An environment that is made anew gets another group.
            if state.group_of_plan.get(&plan.name).is_some_and(|old_group| *old_group != desired.name) {
                state.remove_plan(&plan.name);
            }
            state.group_of_plan.insert(plan.name.clone(), desired.name.clone());
            if desired.service.is_some() {
                let keeper = reconcile::get_or_start_group(&self.cluster, &mut state, &desired.service_name);
                keeper.set_service_target(desired.clone());
            }
            let group = reconcile::get_or_start_group(&self.cluster, &mut state, &desired.name);
            group.set_desired(desired)
        };
        // No result comes if the plan is replaced or removed first, which is no fault.
        apply_result.await.unwrap_or(Ok(()))
    }

    async fn remove_environment(&self, plan: &Name) {
        self.cluster.state.lock().remove_plan(plan);
    }

    async fn start_host(&self, host: HostId, plan: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        claim::claim_pod(&self.cluster, host, plan).await
    }

    async fn stop_host(&self, host: HostId) {
        self.cluster.state.lock().retire_pod_of_host(host);
    }

    async fn load(&self, host: HostId, workload: &Arc<Workload>) -> Result<Endpoint, Fault> {
        load::load(&self.cluster, host, workload).await
    }

    async fn unload(&self, host: HostId, endpoint: &Endpoint) {
        load::unload(&self.cluster, host, endpoint).await;
    }

    fn max_concurrent_starts(&self) -> usize {
        CONCURRENT_STARTS
    }

    fn uncontended_starts(&self) -> usize {
        CONCURRENT_STARTS
    }

    fn dedicates_hosts(&self) -> bool {
        true
    }

    fn hosts_outlive_daemon(&self) -> bool {
        true
    }

    async fn close(&self) {
        // Once `notices` is unset, watches change nothing and no new reconciler starts.
        let mut tasks = {
            let mut state = self.cluster.state.lock();
            state.notices = None;
            std::mem::take(&mut state.tasks)
        };
        tasks.shutdown().await;

        let mut state = self.cluster.state.lock();
        state.groups.clear();
        state.group_of_plan.clear();
        state.hosts.clear();
    }
}
