//! What the backend needs to know of a pod, worked out from the pod's spec and status.

use std::net::{IpAddr, SocketAddr};

use fissile_protocol::feed::{Identity, endpoint::AddressCheck};
use fissile_resources::{DEFAULT_CONTAINER, ExecutorType, Function};
use k8s_openapi::api::core::v1::{
    Container, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, Pod, PodCondition, PodStatus,
};

use super::desired::SERVICE_PORT;
use super::labels::{
    EXECUTOR_TYPE_LABEL, FINGERPRINT_LABEL, FUNCTION_NAME_LABEL, GROUP_LABEL, MANAGED_LABEL, SERVICE_LABEL,
    UNLOADS_ANNOTATION, labelled_namespace, value_of,
};
use super::template::FETCHER_CONTAINER;
use crate::fetcher::{self, RUNTIME_PORT};
use crate::plan::{H2C, PROTOCOL};
use crate::{Endpoint, Fault, Fingerprint, Reason};

/// The "main container" below is the one that runs the function.
#[derive(Clone, Debug)]
pub(super) struct PodSummary {
    pub(super) name: String,
    pub(super) namespace: String,
    /// The namespace of its function or environment, as its labels have it.
    pub(super) labelled_namespace: Option<String>,
    pub(super) uid: String,
    pub(super) kind: PodKind,
    pub(super) fingerprint: Option<Fingerprint>,
    /// Empty in a pool. It is qualified for a version.
    pub(super) function: String,
    /// Whether its function speaks HTTP/2.
    pub(super) http2: bool,
    /// Whether its runtime knows `/v2/unload`. Another runtime would take that for a call of a function.
    pub(super) can_unload: bool,
    pub(super) node: Option<String>,
    pub(super) ip: Option<IpAddr>,

    /// Whether it has left its Deployment.
    pub(super) detached: bool,
    pub(super) controller: Controller,
    pub(super) terminating: bool,
    /// Whether it could take a function or, if it needs none, a request.
    pub(super) usable: bool,
    /// Whether its node has stopped reporting. The rest of its status is then out of date.
    pub(super) node_lost: bool,
    /// How often the main container has restarted.
    pub(super) restarts: u64,
    /// Whether the main container is running.
    pub(super) running: bool,
    /// Whether the main container, or the whole pod, has ended and is not running again.
    pub(super) ended: bool,
    /// How the main container, or the whole pod, last ended.
    pub(super) last_exit: Option<String>,
    /// Why it isn't starting.
    pub(super) start_fault: Option<Fault>,
}

/// The owner that controls a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Controller {
    ReplicaSet,
    /// Its ReplicaSet has released it, and we have yet to give it to its function.
    None,
    /// Its function, or what stands in for that.
    Other,
}

impl Controller {
    fn of(pod: &Pod) -> Self {
        let mut owners = pod.metadata.owner_references.iter().flatten();
        match owners.find(|owner| owner.controller == Some(true)) {
            Some(owner) if owner.kind == "ReplicaSet" => Self::ReplicaSet,
            Some(_) => Self::Other,
            None => Self::None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum PodKind {
    /// A runtime and its fetcher.
    Runtime {
        /// False for a fetcher of release 0.1.0, which doesn't answer `/identity`. Such a pod is not
        /// drained at the upgrade, because routers of that release can't reach the new feed. They go
        /// on sending requests to the pod until they are replaced themselves.
        serves_identity: bool,
    },
    /// A container function's own image.
    Container {
        port: u16,
        /// The `<hostname>:<port>` of the function's Service.
        service: String,
        /// The digits of the time at which its `Ready` condition last changed.
        ready_since: String,
    },
}

impl PodSummary {
    pub(super) fn of(pod: &Pod) -> Self {
        let metadata = &pod.metadata;
        let label = |key| value_of(&metadata.labels, key);
        let no_status = PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let main = function_container(pod);
        let main_status =
            main.and_then(|main| container_statuses(status).find(|found| found.name == main.name));

        let kind = PodKind::of(pod, status);
        let is_up = match kind {
            PodKind::Runtime { .. } => {
                main_status.is_some() && container_statuses(status).all(is_container_up)
            }
            PodKind::Container { .. } => {
                condition(status, "Ready").is_some_and(|ready| ready.status == "True")
            }
        };
        let ip = status.pod_ip.as_ref().and_then(|ip| ip.parse().ok());
        let terminating = metadata.deletion_timestamp.is_some();
        let node_lost = is_node_lost(status);

        let pod_ended = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
        let last_exit = match &status.message {
            Some(message) if pod_ended => Some(format!("the pod ended: {message}")),
            _ => main_status.and_then(describe_last_exit),
        };

        let image = main.and_then(|main| main.image.as_deref()).unwrap_or_default();
        let is_our_image = image.split('/').any(|part| part == "fissile");
        let mut function = label(FUNCTION_NAME_LABEL).unwrap_or_default().to_owned();
        if let Some(version) = label(Function::VERSION_LABEL) {
            function = format!("{function}:{version}");
        }
        let restarts = main_status.map_or(0, |main_status| main_status.restart_count);

        Self {
            name: metadata.name.clone().unwrap_or_default(),
            namespace: metadata.namespace.clone().unwrap_or_default(),
            labelled_namespace: labelled_namespace(metadata).map(str::to_owned),
            uid: metadata.uid.clone().unwrap_or_default(),
            kind,
            fingerprint: label(FINGERPRINT_LABEL).and_then(|fingerprint| fingerprint.parse().ok()),
            function,
            http2: value_of(&metadata.annotations, PROTOCOL) == Some(H2C),
            can_unload: is_our_image || value_of(&metadata.annotations, UNLOADS_ANNOTATION) == Some("true"),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            ip,
            detached: label(MANAGED_LABEL) == Some("false"),
            controller: Controller::of(pod),
            terminating,
            usable: is_up && ip.is_some() && !terminating && !pod_ended && !node_lost,
            node_lost,
            restarts: restarts.try_into().unwrap_or(0),
            running: main_status.is_some_and(is_running),
            ended: pod_ended || main_status.is_some_and(has_ended),
            last_exit,
            start_fault: start_fault(status),
        }
    }

    pub(super) fn has_fetcher(&self) -> bool {
        matches!(self.kind, PodKind::Runtime { .. })
    }

    /// `None` for a container function, and until the pod has an IP address.
    pub(super) fn fetcher_address(&self) -> Option<SocketAddr> {
        let ip = self.ip?;
        self.has_fetcher().then_some(SocketAddr::new(ip, fetcher::PORT))
    }

    pub(super) fn endpoint(&self, selector: &str, http2: bool) -> Endpoint {
        let port = match self.kind {
            PodKind::Runtime { .. } => RUNTIME_PORT,
            PodKind::Container { port, .. } => port,
        };
        let address = self.ip.map(|ip| SocketAddr::new(ip, port).to_string()).unwrap_or_default();
        Endpoint {
            selector: selector.into(),
            http2,
            address_check: self.address_check(),
            ..Endpoint::new(self.endpoint_id(selector), address)
        }
    }

    fn endpoint_id(&self, selector: &str) -> String {
        match &self.kind {
            // A container serves again after a restart or a failed probe, but an id that has been drained
            // can't be used again. So the id changes at both.
            PodKind::Container { ready_since, .. } => format!("{}-{}-{ready_since}", self.uid, self.restarts),
            PodKind::Runtime { .. } if selector.is_empty() => self.uid.clone(),
            PodKind::Runtime { .. } => format!("{}-{selector}", self.uid),
        }
    }

    /// How a router without its feed avoids another pod that has been given this one's address. A
    /// fetcher can say whose address it has. Without a fetcher, the function's Service stands in.
    fn address_check(&self) -> Option<AddressCheck> {
        match &self.kind {
            PodKind::Container { service, .. } => Some(AddressCheck::Service(service.clone())),
            PodKind::Runtime { serves_identity: false } => None,
            PodKind::Runtime { serves_identity: true } => {
                let address = self.fetcher_address()?.to_string();
                Some(AddressCheck::Identity(Identity { address, expected: self.uid.clone() }))
            }
        }
    }
}

impl PodKind {
    fn of(pod: &Pod, status: &PodStatus) -> Self {
        let labels = &pod.metadata.labels;
        if value_of(labels, EXECUTOR_TYPE_LABEL) != Some(ExecutorType::Container.as_str()) {
            // Fetchers gained their certificate and `/identity` in the same release.
            let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
            let mut variables = containers.flat_map(|container| container.env.iter().flatten());
            let serves_identity =
                variables.any(|variable| variable.name == fetcher::TLS_CERTIFICATE_VARIABLE);
            return Self::Runtime { serves_identity };
        }

        let service = value_of(labels, SERVICE_LABEL).or(value_of(labels, GROUP_LABEL)).unwrap_or_default();
        let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
        let ready_time = condition(status, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
        let ready_since = ready_time.map(|time| time.0.strftime("%Y%m%d%H%M%S").to_string());
        Self::Container {
            port: declared_port(pod).unwrap_or(RUNTIME_PORT),
            service: format!("{service}.{namespace}.svc:{SERVICE_PORT}"),
            ready_since: ready_since.unwrap_or_default(),
        }
    }
}

/// The container of a pod that runs the function: the one that [`DEFAULT_CONTAINER`] names, else the
/// first. A service mesh may have put its proxy first.
pub fn function_container(pod: &Pod) -> Option<&Container> {
    let containers = &pod.spec.as_ref()?.containers;
    let name = value_of(&pod.metadata.annotations, DEFAULT_CONTAINER);
    let named = containers.iter().find(|container| Some(container.name.as_str()) == name);
    named.or(containers.first())
}

fn declared_port(pod: &Pod) -> Option<u16> {
    let ports = function_container(pod)?.ports.as_ref()?;
    ports.first()?.container_port.try_into().ok()
}

fn condition<'a>(status: &'a PodStatus, type_: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.container_statuses.iter().flatten()
}

/// A newdeploy pod's fetcher is ready only once a function is loaded, and the load waits for this
/// check. So for the fetcher it is enough to be running.
fn is_container_up(container: &ContainerStatus) -> bool {
    container.ready || (container.name == FETCHER_CONTAINER && is_running(container))
}

/// When a node is lost, the node controller turns its pods' `Ready` condition off and touches nothing
/// else, and they are evicted only five minutes later. A kubelet that turns it off gives a reason.
fn is_node_lost(status: &PodStatus) -> bool {
    let Some(ready) = condition(status, "Ready") else { return false };
    let is_from_kubelet =
        matches!(ready.reason.as_deref(), Some("ContainersNotReady" | "ReadinessGatesNotReady"));
    let containers = status.container_statuses.as_deref().unwrap_or_default();
    let all_containers_ready = !containers.is_empty() && containers.iter().all(|container| container.ready);

    ready.status == "False" && !is_from_kubelet && all_containers_ready
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn waiting(container: &ContainerStatus) -> Option<&ContainerStateWaiting> {
    container.state.as_ref()?.waiting.as_ref()
}

fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

/// The end of the container's current run, or else of the run before.
fn last_termination(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    terminated(container).or_else(|| container.last_state.as_ref()?.terminated.as_ref())
}

fn has_ended(container: &ContainerStatus) -> bool {
    let awaits_restart = waiting(container).is_some() && last_termination(container).is_some();
    terminated(container).is_some() || awaits_restart
}

fn describe_last_exit(container: &ContainerStatus) -> Option<String> {
    let exit = last_termination(container)?;
    let name = &container.name;
    let reason = exit.reason.as_deref().unwrap_or_default();
    // This is the end of the container's log, unless the container has left a message of its own.
    let message = exit.message.as_deref().unwrap_or_default();

    let description = format!("container {name:?} exited with code {} ({reason})\n{message}", exit.exit_code);
    Some(description.trim_end().into())
}

fn start_fault(status: &PodStatus) -> Option<Fault> {
    if let Some(scheduled) = condition(status, "PodScheduled")
        && scheduled.status == "False"
    {
        let message = scheduled.message.as_deref().unwrap_or_default();
        return Some(Fault::new(Reason::Unschedulable, format!("the pod can't be scheduled: {message}")));
    }

    let init_containers = status.init_container_statuses.iter().flatten();
    init_containers.chain(container_statuses(status)).find_map(container_start_fault)
}

fn container_start_fault(container: &ContainerStatus) -> Option<Fault> {
    let waiting = waiting(container);
    let reason = waiting.and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default();
    let message = waiting.and_then(|waiting| waiting.message.as_deref()).unwrap_or_default();
    let has_failed = terminated(container).is_some_and(|exit| exit.exit_code != 0);

    match reason {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
            let message = format!("can't pull {:?}: {message}", container.image);
            Some(Fault::new(Reason::ImagePullFailed, message))
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            let message = format!("container {:?} can't start: {message}", container.name);
            Some(Fault::new(Reason::RuntimeStartFailed, message))
        }
        _ if reason == "CrashLoopBackOff" || has_failed => {
            Some(Fault::new(Reason::CrashLoop, describe_last_exit(container)?))
        }
        _ => None,
    }
}
