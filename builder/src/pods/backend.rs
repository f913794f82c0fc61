//! The steps of a build in a pod.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use fissile_executor::fetcher::{self, FetcherClient, FetcherConnector};
use fissile_executor::pods::{Config, FETCHER_CONTAINER, demands_restricted};
use fissile_resources::Resource;
use fissile_storage::Digest;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::time::{Instant, sleep};

use super::build_pod::{BuildPod, is_running, start_delay, termination};
use super::template::{BUILD_POD_SELECTOR, BUILDER_CONTAINER, build_pod_manifest};
use crate::{BuildBackend, BuildError, BuildLog, BuildRequest};

const START_POLL_INTERVAL: Duration = Duration::from_millis(250);
const RUN_POLL_INTERVAL: Duration = Duration::from_millis(750);
/// How long a fetcher may take to listen, and an image may fail to be pulled.
const START_ERROR_LIMIT: Duration = Duration::from_secs(45);
/// The statuses with which the API server refuses a pod for its spec.
const INVALID_POD_STATUSES: [u16; 2] = [400, 422];

/// Runs each build in a pod of its own, in the package's namespace or the one that the tenancy gives.
///
/// In every namespace it needs to create, get, list and delete `pods`, and to get `pods/log`.
pub struct PodBuilds {
    config: Config,
    archives: fissile_storage::ArchiveStore,
    fetchers: FetcherConnector,
}

impl PodBuilds {
    /// Takes the fetcher and the pull policy from the settings of function pods.
    pub fn new(config: &Config, archives: fissile_storage::ArchiveStore) -> Result<Self, fetcher::Error> {
        let fetchers = FetcherConnector::new(&config.secret, config.loader.clone())?;
        Ok(Self { config: config.clone(), archives, fetchers })
    }

    /// Creates the pod, and does so again at Pod Security's `restricted` level if the cluster demands that.
    async fn create_pod(&self, request: &BuildRequest, namespace: &str) -> Result<BuildPod, BuildError> {
        let manifest = build_pod_manifest(request, namespace, &self.config, &self.fetchers, false)?;
        // The guard exists before the pod does. So the pod is deleted even if this future is dropped
        // while the API server's reply is on its way.
        let pod = BuildPod::new(self.config.client.clone(), namespace, manifest.name_any());

        let mut created = pod.create(&manifest).await;
        if let Err(error) = &created
            && demands_restricted(&api_message(error))
        {
            let restricted = build_pod_manifest(request, namespace, &self.config, &self.fetchers, true)?;
            created = pod.create(&restricted).await;
        }

        let Err(error) = created else { return Ok(pod) };
        let message = format!("the builder's pod can't be made: {}", api_message(&error));
        match error {
            kube::Error::Api(status) if INVALID_POD_STATUSES.contains(&status.code) => {
                Err(BuildError::Build(message))
            }
            _ => Err(BuildError::Platform(message)),
        }
    }

    /// Waits until the pod runs, and returns its fetcher once that answers.
    async fn wait_for_start(
        &self,
        pod: &BuildPod,
        request: &BuildRequest,
        log: &BuildLog,
    ) -> Result<FetcherClient, BuildError> {
        let mut has_logged_delay = false;
        let mut first_error_at = None;
        loop {
            let current = pod.get().await?;
            // The launch script waits for the source, so the builder can end this early only if the
            // script can't run.
            if let Some(exit) = termination(&current, BUILDER_CONTAINER) {
                pod.copy_log(log, "").await;
                let cause = exit.message.clone().unwrap_or_else(|| format!("code {}", exit.exit_code));
                return Err(BuildError::Build(format!("the builder's container can't run /bin/sh: {cause}")));
            }

            let mut start_error = None;
            if let Some(fetcher) = self.running_fetcher(&current) {
                // There is no result to remove yet. The call only shows whether the fetcher listens.
                match fetcher.remove(&request.result_file_name).await {
                    Ok(()) => return Ok(fetcher),
                    Err(error) => start_error = Some(BuildError::Platform(error.to_string())),
                }
            } else if let Some(delay) = start_delay(&current) {
                if !has_logged_delay {
                    log.note(&format!("Waiting for the builder's pod: {}", delay.cause));
                    has_logged_delay = true;
                }
                if delay.is_error {
                    let message = format!("the builder's pod can't start: {}", delay.cause);
                    start_error = Some(BuildError::Build(message));
                }
            }

            if let Some(error) = start_error {
                let first_error_at = first_error_at.get_or_insert_with(Instant::now);
                if first_error_at.elapsed() > START_ERROR_LIMIT {
                    return Err(error);
                }
            }
            sleep(START_POLL_INTERVAL).await;
        }
    }

    /// `None` until the pod has an address, and both the builder and the fetcher run.
    fn running_fetcher(&self, pod: &Pod) -> Option<FetcherClient> {
        if !is_running(pod, BUILDER_CONTAINER) || !is_running(pod, FETCHER_CONTAINER) {
            return None;
        }
        let ip = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
        let uid = pod.metadata.uid.as_deref().unwrap_or_default();
        Some(self.fetchers.client(SocketAddr::new(ip, fetcher::PORT), &pod.namespace()?, uid))
    }
}

#[async_trait]
impl BuildBackend for PodBuilds {
    async fn open(&self) {
        let client = &self.config.client;
        let params = ListParams::default().labels(BUILD_POD_SELECTOR);
        for (_, api) in self.config.apis::<Pod>() {
            let old_pods = match api.list(&params).await {
                Ok(old_pods) => old_pods,
                Err(error) => {
                    tracing::warn!("can't look for old builder pods: {error}");
                    continue;
                }
            };
            for pod in old_pods {
                if let (Some(namespace), Some(name)) = (pod.metadata.namespace, pod.metadata.name) {
                    // Dropping the guard deletes the pod in the background.
                    drop(BuildPod::new(client.clone(), &namespace, name));
                }
            }
        }
    }

    async fn build(&self, request: &BuildRequest, log: &BuildLog) -> Result<Digest, BuildError> {
        let tenancy = self.config.tenancy.borrow().clone();
        let pod = self.create_pod(request, tenancy.builder_namespace(request.package.namespace())).await?;
        let fetcher = self.wait_for_start(&pod, request, log).await?;

        // `launch.sh` waits for a file of this name, and then starts the build.
        let sent_name = format!("{}-sent", request.source_file_name);
        let sent = fetcher.put(&sent_name, &request.package.spec.source, false).await;
        sent.map_err(|error| transfer_error("the source can't be used", error))?;

        let exit = wait_for_exit(&pod, log).await?;
        if exit.exit_code != 0 {
            return Err(exit_error(request, &exit));
        }

        let result = fetcher.get(&request.result_file_name).await;
        let result = result.map_err(|error| transfer_error("DEPLOY_PKG can't be packed", error))?;
        let stored = self.archives.put(result).await;
        stored.map_err(BuildError::not_stored)
    }
}

/// Copies the builder's output to the log until the builder ends.
async fn wait_for_exit(pod: &BuildPod, log: &BuildLog) -> Result<ContainerStateTerminated, BuildError> {
    let earlier_log = log.text();
    loop {
        sleep(RUN_POLL_INTERVAL).await;
        let current = pod.get().await?;
        // The log is read after the state, so that it is whole if the state says that the build has ended.
        pod.copy_log(log, &earlier_log).await;
        if let Some(exit) = termination(&current, BUILDER_CONTAINER) {
            return Ok(exit.clone());
        }
    }
}

fn exit_error(request: &BuildRequest, exit: &ContainerStateTerminated) -> BuildError {
    if exit.reason.as_deref() == Some("OOMKilled") {
        return BuildError::Build("it ran out of memory; raise the builder container's limit".into());
    }
    BuildError::exited(request, exit.exit_code)
}

/// A fault of the archive is the package's. Any other is the platform's.
fn transfer_error(step: &str, error: fetcher::Error) -> BuildError {
    match error {
        fetcher::Error::Archive(cause) => BuildError::Build(format!("{step}: {cause}")),
        error => BuildError::Platform(error.to_string()),
    }
}

fn api_message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        error => error.to_string(),
    }
}
