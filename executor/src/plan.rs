//! Resources resolved into what the strategy and the backends need.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fissile_protocol::feed;
use fissile_resources::{Environment, Function, Package, Resource};
use tokio::time::Instant;

use crate::revision::Revision;
use crate::status::{Drift, Unresolved};
use crate::variables::Variables;
use crate::{Fault, Files, Fingerprint, Name, Sandbox};

/// What an environment's hosts are to be.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EnvironmentPlan {
    /// The environment's name.
    pub name: Name,
    /// Changes when its hosts must be replaced.
    pub fingerprint: Fingerprint,
    /// Set if the hosts are one function's own. The name is then not an environment's, and for a
    /// container function the `resource` is empty.
    pub dedicated: Option<Dedicated>,
    /// Set if its pods run in another namespace than its own. Kubernetes lets nothing there be owned from here.
    pub pod_namespace: Option<Arc<str>>,
    /// How many generic hosts to keep ready.
    pub pool_size: usize,
    /// How many to keep at most, while functions are taking many.
    pub max_pool_size: usize,
    /// Whether one host runs all its functions.
    pub shared: bool,
    /// Whether its runtime keeps functions apart, and spends nothing on idle ones. Such an environment
    /// is `shared`, and its functions are loaded as soon as they have code, and stay loaded.
    pub sandboxed: bool,
    /// The object itself. Its status may be out of date.
    pub resource: Arc<Environment>,
    /// Whether its runtime is one of ours. Those keep a connection open until its handler has ended.
    pub(crate) bundled: bool,
    /// The variables of its hosts, on one machine. A pod gets them from the kubelet.
    pub(crate) variables: Variables,
    /// What is wrong with its annotations or its variables.
    pub(crate) fault: Option<Fault>,
}

impl EnvironmentPlan {
    pub(crate) fn namespace_of_pods(&self) -> &str {
        self.pod_namespace.as_ref().unwrap_or(&self.name.namespace)
    }
}

/// A newdeploy or container function, on a backend that [dedicates](crate::Backend::dedicates_hosts) hosts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dedicated {
    /// The object itself. Its status may be out of date.
    pub function: Arc<Function>,
    /// The name of the published version that the hosts run, if they run one.
    pub version: Option<String>,
    /// Whether these are the hosts that take the function's requests.
    pub role: DedicatedRole,
    /// The fewest hosts.
    pub min: u32,
    /// The most hosts.
    pub max: u32,
    /// Whether the backend chooses their number while the function is in use, and reports it through
    /// [`Notices::autoscaled`](crate::Notices::autoscaled).
    pub autoscaled: bool,
}

/// During an update, a function has one dedicated plan for its old hosts and another for its new ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DedicatedRole {
    /// They take its requests.
    Serving,
    /// They are still loading, or have been replaced and are draining. There are only as many as the
    /// executor starts.
    Standby,
}

impl Dedicated {
    /// The name by which the executor and routers know the function or version.
    pub(crate) fn qualified_name(&self) -> Name {
        let name = Name::of(&*self.function);
        match &self.version {
            Some(version) => name.qualified(version),
            None => name,
        }
    }
}

/// The annotation that names a function's protocol.
pub(crate) const PROTOCOL: &str = "fissile/protocol";
/// HTTP/2 without TLS, as that annotation or a port's name says it.
pub(crate) const H2C: &str = "h2c";

/// Whether a function speaks HTTP/2. The first of these that is set decides: the function's annotation,
/// its environment's annotation, and the name of its container's first port.
pub(crate) fn speaks_http2(function: &Function, environment: &Environment) -> bool {
    let annotation = function.annotation(PROTOCOL).or(environment.annotation(PROTOCOL));
    if let Some(protocol) = annotation {
        return protocol == H2C;
    }

    let port_name = function.spec.podspec["containers"][0]["ports"][0]["name"].as_str();
    matches!(port_name, Some(H2C | "grpc"))
}

/// One revision or version of a function: all that it takes to load it.
#[non_exhaustive]
pub struct Workload {
    /// The function's name, which is [qualified](Name::qualified) for a published version.
    pub name: Name,
    /// The name of that version.
    pub version: Option<String>,
    /// Changes when its instances must be replaced.
    pub fingerprint: Fingerprint,
    /// The object itself. Its status may be out of date.
    pub function: Arc<Function>,
    /// Whether it speaks HTTP/2 without TLS.
    pub http2: bool,
    /// Where it runs.
    pub environment: Arc<EnvironmentPlan>,
    /// The package as it was when its deployment archive was this code.
    pub package: Arc<Package>,
    /// A digest of that archive, to cache it by.
    pub archive: Fingerprint,
    /// The entry point that goes with that code.
    pub entry_point: String,
    /// What a pod has under `/secrets`.
    pub secrets: Files,
    /// What a pod has under `/configs`.
    pub configs: Files,
    /// Its limits, if the environment is sandboxed.
    pub sandbox: Option<Sandbox>,
    /// Set if each of its pods runs several one-request workers.
    pub workers: Option<Workers>,
    /// How many requests its runtime is to let in at once, if there is a limit.
    pub request_limit: Option<u32>,
    /// Set if its instances have other variables than the environment's hosts.
    pub(crate) variables: Option<OwnVariables>,
}

/// How a function's own variables reach an instance.
pub(crate) enum OwnVariables {
    /// A local process is started with these, which include its environment's.
    AtStart(Variables),
    /// The runtime adds these to its own before it loads the function.
    AtLoad(Variables),
}

impl Workload {
    pub(crate) fn variables_at_load(&self) -> Option<&Variables> {
        match &self.variables {
            Some(OwnVariables::AtLoad(variables)) => Some(variables),
            _ => None,
        }
    }
}

/// The processes that one Python pod forks for a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workers {
    /// The most that run at once.
    pub count: u32,
    /// How long one may work on a request whose caller has gone.
    pub timeout: Duration,
}

/// Leaves the secrets out.
impl fmt::Debug for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Workload({}, {})", self.name, self.fingerprint)
    }
}

/// All that the strategy needs to know of a function or a version.
#[derive(Debug)]
pub(crate) struct FunctionPlan {
    pub(crate) name: Name,
    pub(crate) generation: i64,
    pub(crate) package_generation: i64,
    /// Whether the client that last wrote the package has written the function since.
    pub(crate) is_client_done: bool,
    /// What its spec and package call for.
    pub(crate) wanted: Arc<RevisionPlan>,
    /// The revision that serves, with the present secrets and environment, if it is not the wanted one.
    pub(crate) last_good: Option<Arc<RevisionPlan>>,
    pub(crate) package_fault: Option<Fault>,
    pub(crate) load_request: Option<LoadRequest>,
    /// It is unset for a version that no alias or route names.
    pub(crate) is_in_use: bool,
}

impl FunctionPlan {
    pub(crate) fn has_windows(&self) -> bool {
        let revisions = self.last_good.iter().chain([&self.wanted]);
        revisions.filter_map(|revision| revision.policy.provisioning.as_ref()).any(|plan| plan.has_windows)
    }
}

/// A client's request to have a function loaded now.
#[derive(Debug)]
pub(crate) struct LoadRequest {
    pub(crate) token: String,
    /// Whether the function's status shows that an earlier daemon has seen it through.
    pub(crate) is_answered: bool,
}

/// How to run one revision of a function.
#[derive(Debug)]
pub(crate) struct RevisionPlan {
    /// `None` for a version, and if there is no code.
    pub(crate) revision: Option<Arc<Revision>>,
    /// What routers are told of the function while this serves.
    pub(crate) routing: feed::Function,
    pub(crate) policy: ScalingPolicy,
    /// What to load, or why there is nothing to load.
    pub(crate) workload: Result<Arc<Workload>, Fault>,
}

impl RevisionPlan {
    pub(crate) fn fingerprint(&self) -> Option<Fingerprint> {
        self.workload.as_ref().ok().map(|workload| workload.fingerprint)
    }
}

/// Where an alias's requests should go.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AliasPlan {
    /// `<function>:<alias>`.
    pub(crate) name: Name,
    pub(crate) object: Name,
    pub(crate) uid: String,
    pub(crate) generation: i64,
    /// One or two versions.
    pub(crate) wanted: Result<Vec<AliasTarget>, Unresolved>,
    /// Where its status says that they go. It is empty if they have never gone anywhere.
    pub(crate) recorded: Vec<AliasTarget>,
    pub(crate) drift: Option<Drift>,
}

impl AliasPlan {
    /// Whether requests go to this version, or are meant to.
    pub(crate) fn names(&self, version: &Name) -> bool {
        self.wanted.iter().flatten().chain(&self.recorded).any(|target| target.version == *version)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AliasTarget {
    /// `<function>:<version>`.
    pub(crate) version: Name,
    /// A percentage.
    pub(crate) weight: u32,
}

/// How many instances to keep warm, now and in the next minutes.
#[derive(Clone, Debug)]
pub(crate) struct Provisioning {
    /// The target while no window is open.
    pub(crate) base: u32,
    /// The target until the first of the `changes`.
    pub(crate) target: u32,
    /// Earliest first.
    pub(crate) changes: Vec<TargetChange>,
    pub(crate) has_windows: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TargetChange {
    pub(crate) at: Instant,
    pub(crate) target: u32,
}

/// How a function scales. `sharing`, `slots`, `workers` and whether there is a `target` are part of the
/// fingerprint.
#[derive(Clone, Debug)]
pub(crate) struct ScalingPolicy {
    pub(crate) sharing: SlotSharing,
    /// Requests that one instance takes at once.
    pub(crate) slots: u32,
    pub(crate) workers: Option<Workers>,
    /// Whether it has no workers, but would suit them.
    pub(crate) could_use_workers: bool,
    /// Instances that run even without requests.
    pub(crate) min: u32,
    pub(crate) provisioning: Option<Provisioning>,
    /// The most instances, counting those that are loading.
    pub(crate) max: u32,
    /// Instances that, once started, aren't stopped for being idle.
    pub(crate) retain: u32,
    /// Set for newdeploy.
    pub(crate) target: Option<ScalingTarget>,
    pub(crate) idle_timeout: Duration,
    pub(crate) load_timeout: Duration,
    /// How long a withdrawn instance gets to finish its requests.
    pub(crate) drain_timeout: Duration,
    /// How long one that has been replaced gets to finish its WebSockets and event streams.
    pub(crate) stream_drain_timeout: Duration,
}

/// How routers share an instance's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlotSharing {
    /// Every router may use all the slots.
    Shared,
    /// Each slot belongs to one router at a time.
    Strict,
    /// One router sends it one request.
    SingleUse,
}

/// What a newdeploy function's replicas are sized for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScalingTarget {
    /// This many running or held requests for each replica.
    Concurrency(u32),
    /// This mean time of a request.
    Latency(Duration),
    /// The backend decides.
    Autoscaler,
}
