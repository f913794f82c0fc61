//! What the executor has to say about functions, aliases and environments.

use fissile_resources::FunctionRevision;

use crate::{Fault, Name};

/// A change in the state of a function, an alias or an environment. A published version counts as a
/// function, under its [qualified](Name::qualified) name.
#[derive(Clone, Debug)]
pub enum Status {
    /// A function's state has changed.
    Function(Name, FunctionState),
    /// A function's number of instances has changed, and nothing else has.
    Instances(Name, FunctionState),
    /// A function has had a cold start.
    ColdStart(Name),
    /// A function is gone.
    Removed(Name),
    /// A function serves this revision. The record is to be created, or replaced if it exists.
    Revision(Box<FunctionRevision>),
    /// The state of the alias with this object name has changed.
    Alias(Name, AliasState),
    /// An environment's state has changed.
    Environment(Name, EnvironmentState),
}

/// How a function is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionState {
    /// The object that this is about.
    pub uid: String,
    /// The version of its spec that this is about.
    pub generation: i64,
    /// The generation of its package that this is about.
    pub package_generation: i64,
    /// The last request for a load that this is about.
    pub load_request: String,
    /// Whether the client that last wrote its package has written the function since.
    pub is_client_done: bool,
    /// The sequence number of the revision that serves, or 0 if none does.
    pub revision: i64,
    /// Whether that is what its spec and package call for.
    pub update: UpdateProgress,
    /// Set if it has provisioned concurrency.
    pub provisioned: Option<Provisioned>,
    /// Instances that take requests.
    pub instances: u32,
    /// Why it can't serve.
    pub fault: Option<Fault>,
    /// What is wrong with its package. Earlier code may be serving regardless.
    pub package_fault: Option<Fault>,
    /// Whether its requests have waited for new pods, which workers would have spared them.
    pub needs_workers: bool,
}

/// How far a function has come towards what its spec and package call for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpdateProgress {
    /// That serves, and has loaded.
    Loaded,
    /// That serves, and is loaded when the first request comes.
    NotLoaded,
    /// It is being loaded.
    Loading {
        /// Why its host is slow to start, if that is known.
        delay: Option<Fault>,
    },
    /// It can't be loaded, or not yet.
    Blocked {
        /// Why not.
        fault: Fault,
        /// Whether earlier code or configuration serves meanwhile.
        earlier_serves: bool,
    },
}

/// A function's provisioned concurrency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Provisioned {
    /// The target in its spec, for when no window is open.
    pub base: u32,
    /// The target now.
    pub target: u32,
    /// Whether the function's limit on instances has lowered that.
    pub is_clamped: bool,
    /// How many instances are warm, up to the target.
    pub ready: u32,
}

/// How an alias is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AliasState {
    /// The object that this is about.
    pub uid: String,
    /// The version of its spec that this is about.
    pub generation: i64,
    /// The one or two versions that take its requests, each with its percentage. It is empty if none has yet.
    pub targets: Vec<(String, u32)>,
    /// Whether those are what its spec calls for.
    pub progress: AliasProgress,
    /// The generations of the environment of the version that its spec calls for.
    pub drift: Option<Drift>,
}

/// How far an alias has come towards what its spec calls for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AliasProgress {
    /// Its requests go there.
    Serving,
    /// A version is being loaded.
    Loading,
    /// The version with this name doesn't load.
    Failed(String, Fault),
    /// Its spec names no version that exists.
    Unresolved(Unresolved),
}

/// Why an alias names no version.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unresolved {
    /// The reason of its `Resolved` condition.
    pub reason: &'static str,
    /// The cause, for people.
    pub message: String,
}

/// An environment's generation when a version was published, and now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drift {
    /// When the version was published.
    pub published_generation: i64,
    /// Now.
    pub live_generation: i64,
}

/// How an environment is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EnvironmentState {
    /// The object that this is about.
    pub uid: String,
    /// The version of its spec that this is about.
    pub generation: i64,
    /// Whether it can start hosts.
    pub readiness: Readiness,
    /// What files its instances share that pods would not, and why.
    pub shared_files: Option<String>,
}

/// Whether an environment can start hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// Its runtime is being installed, and requests wait for that.
    Installing,
    /// It can start hosts.
    Ready,
    /// It can't start hosts, for this reason.
    Failed(Fault),
}
