//! Function: code, an environment, and how to scale them.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::{Condition, Reference};
use super::fields::{DNS_LABEL_OR_EMPTY, is_default, null_as_default, positive_or, seconds_or};
use super::invocation::InvocationPolicy;
use super::object::{Object, Spec};
use super::provisioned::ProvisionedConcurrency;
use super::state::StateSpec;
use crate::resource::impl_resource;
use crate::{Kind, ObjectMeta, Resource};

/// Code, the environment that runs it, and how to scale it.
pub type Function = Object<FunctionSpec>;

impl_resource!(Function, FUNCTION);

impl Spec for FunctionSpec {
    const KIND: Kind = Kind::FUNCTION;
    const DESCRIPTION: &str = "Code, the environment that runs it, and how to scale it.";
    type Status = FunctionStatus;
}

/// What a function runs, and within which limits.
// Rare parts are boxed, because the daemon holds every function in memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct FunctionSpec {
    /// The environment that runs it. Empty for a container function.
    #[serde(deserialize_with = "null_as_default")]
    pub environment: Reference,

    /// Its code.
    #[serde(deserialize_with = "null_as_default")]
    pub package: FunctionPackage,

    /// How its instances are started.
    #[serde(rename = "InvokeStrategy", deserialize_with = "null_as_default")]
    pub invoke_strategy: InvokeStrategy,

    /// Secrets that it finds as files.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub secrets: Vec<Mount>,

    /// Configmaps that it finds as files.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub configmaps: Vec<Mount>,

    /// Kubernetes resource requirements. Ignored by poolmgr.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub resources: Value,

    /// Seconds for one request. 0 means 60.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub function_timeout: i64,

    /// Seconds before an idle instance stops. 120 if absent, or 60 for a container function.
    #[serde(rename = "idletimeout", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub idle_timeout: Option<i64>,

    /// The most instances, under poolmgr. 0 means 500.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub concurrency: i64,

    /// Requests that one instance serves at a time, under poolmgr. 0 means 1.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub requests_per_pod: i64,

    /// Gives each request a new instance.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub once_only: bool,

    /// Idle instances to keep.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub retain_pods: i64,

    /// A Kubernetes PodSpec. Required for a container function.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub podspec: Value,

    /// Replaces `functionTimeout` with limits for long responses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streaming: Option<Box<Streaming>>,

    /// Its own variables, as in a Kubernetes container.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub env: Vec<Value>,

    /// Secrets and configmaps whose keys become its variables, as in a Kubernetes container.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub env_from: Vec<Value>,

    /// Instances to keep warm, under poolmgr.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioned_concurrency: Option<Box<ProvisionedConcurrency>>,

    /// Has versions published and collected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub versioning: Option<Box<Versioning>>,
    /// What happens to its asynchronous calls. It can take those without this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invocation: Option<Box<InvocationPolicy>>,
    /// Gives it a keyspace, even if this is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<Box<StateSpec>>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A package and the entry point in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct FunctionPackage {
    /// The package.
    #[serde(rename = "packageref", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub package_ref: PackageReference,

    /// The entry point, in the runtime's own notation.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub function_name: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Names a package.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct PackageReference {
    /// Empty, or the function's namespace.
    #[serde(deserialize_with = "null_as_default")]
    pub namespace: String,

    /// The package's name.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(length(max = 63), pattern(DNS_LABEL_OR_EMPTY))]
    pub name: String,

    /// The package's version when the function was written. The newest is always used.
    #[serde(rename = "resourceversion")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub resource_version: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// How instances are started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct InvokeStrategy {
    /// The executor and its settings.
    #[serde(rename = "ExecutionStrategy", deserialize_with = "null_as_default")]
    pub execution: ExecutionStrategy,

    /// `execution`, or empty.
    #[serde(rename = "StrategyType")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub strategy_type: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// An executor and its settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ExecutionStrategy {
    /// `poolmgr`, the default, `newdeploy` or `container`.
    #[serde(rename = "ExecutorType")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(extend("enum" = ["", "poolmgr", "newdeploy", "container"]))]
    pub executor_type: String,

    /// The fewest instances, under newdeploy and container.
    #[serde(rename = "MinScale", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub min_scale: i64,

    /// The most instances, under newdeploy and container.
    #[serde(rename = "MaxScale", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub max_scale: i64,

    /// The autoscaler's CPU target, unless `hpaMetrics` is set.
    #[serde(rename = "TargetCPUPercent")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 100))]
    pub target_cpu_percent: i64,

    /// Seconds for a cold start. Less than 120 means 120.
    #[serde(rename = "SpecializationTimeout")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub specialization_timeout: i64,

    /// The autoscaler's metrics, as in autoscaling/v2.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub hpa_metrics: Vec<Value>,

    /// The autoscaler's behaviour, as in autoscaling/v2.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub hpa_behavior: Value,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A secret or configmap whose keys become files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Mount {
    /// Empty, or the function's namespace.
    #[serde(deserialize_with = "null_as_default")]
    pub namespace: String,

    /// The object's name.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(length(max = 63), pattern(DNS_LABEL_OR_EMPTY))]
    pub name: String,

    /// A relative folder that replaces `<namespace>/<name>`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub mount_path: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Limits of a function with long responses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Streaming {
    /// `auto`, the default, `sse`, `chunked` or `websocket`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(extend("enum" = ["", "auto", "sse", "chunked", "websocket"]))]
    pub protocol: String,

    /// The longest silence. 0 means 60.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub idle_timeout_seconds: i64,

    /// The longest stream. 0 means no limit.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub max_duration_seconds: i64,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// How a function's versions are published and collected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Versioning {
    /// `auto`, the default, publishes each change. `manual` leaves that to you.
    #[schemars(extend("enum" = ["", "auto", "manual"]))]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub mode: String,

    /// How many of the newest versions to keep. 10 if absent.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retain: Option<i64>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// How a function stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct FunctionStatus {
    /// The last generation that the platform has acted on.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub observed_generation: i64,

    /// Instances that are ready.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub instances: i64,

    /// The sequence number of the revision that serves.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub revision: i64,

    /// The last generation of the package that the platform has acted on.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub observed_package_generation: i64,

    /// The last value of the annotation `fissile/load-request` that the platform has acted on.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub observed_load_request: String,

    /// Warm instances that count towards `provisionedTarget`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub provisioned_ready: i64,

    /// How many instances are to be warm now.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub provisioned_target: i64,

    /// How many are to be warm while no window is open.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub provisioned_spec_target: i64,

    /// `Ready`, `UpToDate`, `PackageReady` and `Provisioned`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// The ways to run a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExecutorType {
    /// Specializes instances from the environment's warm pool.
    Poolmgr,
    /// Keeps its own scaled set of instances.
    Newdeploy,
    /// Runs the user's own image.
    Container,
}

impl ExecutorType {
    /// As in `ExecutorType`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Poolmgr => "poolmgr",
            Self::Newdeploy => "newdeploy",
            Self::Container => "container",
        }
    }

    /// The inverse of [`Self::as_str`].
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Poolmgr, Self::Newdeploy, Self::Container]
            .into_iter()
            .find(|executor| executor.as_str() == text)
    }
}

impl Function {
    /// The label with the function's name, on its versions, aliases and revisions.
    pub const NAME_LABEL: &str = "fission.io/function-name";
    /// The label with the function's UID, on its versions and revisions.
    pub const UID_LABEL: &str = "fission.io/function-uid";
    /// The label with a version's name, on that version's pods.
    pub const VERSION_LABEL: &str = "fission.io/function-version";

    /// The condition that says whether the function's present code and spec are what serves.
    pub const UP_TO_DATE: &str = "UpToDate";

    /// A new value of this annotation has the function loaded at once, unless it has an up-to-date instance.
    pub const LOAD_REQUEST: &str = "fissile/load-request";
    /// A client that changes a package and then its function sets this annotation to
    /// `<package's UID>/<package's generation>`, so that the function waits for that write of the package.
    pub const PACKAGE_WRITE: &str = "fissile/package-write";
    /// A rollback sets this annotation to `<sequence of the revision>/<any unique text>`.
    pub const RESTORES: &str = "fissile/restores";
    /// The annotations that clients set as they deploy. They are no part of what is deployed.
    pub const DEPLOY_ANNOTATIONS: [&str; 3] = [Self::LOAD_REQUEST, Self::PACKAGE_WRITE, Self::RESTORES];

    /// The annotation that says how long streams outlive an update, as a duration.
    pub const STREAM_DRAIN: &str = "fissile/stream-drain";

    const CONCURRENCY_ENFORCEMENT: &str = "fission.io/concurrency-enforcement";

    /// Whether `requestsPerPod` must hold across all routers together.
    pub fn is_strict(&self) -> bool {
        self.annotation(Self::CONCURRENCY_ENFORCEMENT) == Some("strict")
    }

    /// The annotations that affect how it runs. Revisions and versions keep these with the spec.
    pub fn setting_annotations(&self) -> BTreeMap<String, String> {
        let mut annotations = self.metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|key, _| Self::is_setting(key));
        annotations
    }

    /// Replaces the [setting annotations](Self::setting_annotations) with those among `annotations`.
    pub fn set_setting_annotations(&mut self, annotations: &BTreeMap<String, String>) {
        let own = self.metadata.annotations.get_or_insert_default();
        own.retain(|key, _| !Self::is_setting(key));
        let settings = annotations.iter().filter(|(key, _)| Self::is_setting(key));
        own.extend(settings.map(|(key, value)| (key.clone(), value.clone())));
    }

    fn is_setting(key: &str) -> bool {
        // `spec apply` keeps its own records under the longer prefix.
        let is_bookkeeping = key.starts_with("fissile/applied-") || Self::DEPLOY_ANNOTATIONS.contains(&key);
        (key.starts_with("fissile/") && !is_bookkeeping) || key == Self::CONCURRENCY_ENFORCEMENT
    }

    /// The metadata of an object that belongs to this function, and is deleted with it.
    pub fn dependent_metadata(&self, name: &str) -> ObjectMeta {
        // A label's value is shorter than a name may be.
        let short_name = self.name()[..self.name().floor_char_boundary(63)].trim_end_matches(['-', '.']);
        let labels = [(Self::NAME_LABEL, short_name), (Self::UID_LABEL, self.uid())];
        let owner = OwnerReference {
            api_version: Self::KIND.api_version.into(),
            kind: Self::KIND.name.into(),
            name: self.name().into(),
            uid: self.uid().into(),
            ..OwnerReference::default()
        };
        ObjectMeta {
            namespace: Some(self.namespace().into()),
            name: Some(name.into()),
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        }
    }
}

impl Versioning {
    /// Whether each change is published.
    pub fn is_automatic(&self) -> bool {
        self.mode != "manual"
    }

    /// How many of the newest versions to keep.
    pub fn effective_retain(&self) -> usize {
        positive_or(self.retain.unwrap_or(0), 10) as usize
    }
}

impl FunctionSpec {
    /// Removes `state`, whatever it holds.
    pub fn remove_state(&mut self) {
        self.state = None;
        self.extra.shift_remove(&crate::unreadable::key_for("state"));
    }

    /// The executor. Validation refuses an unknown one, which reads as poolmgr here.
    pub fn executor(&self) -> ExecutorType {
        ExecutorType::parse(&self.invoke_strategy.execution.executor_type).unwrap_or(ExecutorType::Poolmgr)
    }

    /// The time for one request.
    pub fn effective_timeout(&self) -> Duration {
        seconds_or(self.function_timeout, 60)
    }

    /// How long an instance may be idle.
    pub fn effective_idle_timeout(&self) -> Duration {
        let default = if self.executor() == ExecutorType::Container { 60 } else { 120 };
        seconds_or(self.idle_timeout.unwrap_or(default), 0)
    }

    /// The time for a cold start.
    pub fn effective_specialization_timeout(&self) -> Duration {
        seconds_or(self.invoke_strategy.execution.specialization_timeout.max(120), 120)
    }

    /// The most instances, under poolmgr.
    pub fn effective_concurrency(&self) -> u32 {
        positive_or(self.concurrency, 500)
    }

    /// Requests that one instance serves at a time, under poolmgr.
    pub fn effective_requests_per_pod(&self) -> u32 {
        positive_or(self.requests_per_pod, 1)
    }

    /// Idle instances to keep.
    pub fn effective_retain_pods(&self) -> u32 {
        positive_or(self.retain_pods, 0)
    }

    /// The fewest and most instances, under newdeploy and container.
    pub fn effective_scale(&self) -> std::ops::RangeInclusive<u32> {
        let min = positive_or(self.invoke_strategy.execution.min_scale, 0);
        min..=positive_or(self.invoke_strategy.execution.max_scale, 1).max(min)
    }
}

impl Mount {
    /// Mounts this object at its default place.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    /// Its folder under `/secrets` or `/configs`, for a function in `namespace`.
    pub fn folder(&self, namespace: &str) -> String {
        if self.mount_path.is_empty() {
            format!("{namespace}/{}", self.name)
        } else {
            self.mount_path.clone()
        }
    }
}

impl Streaming {
    /// The longest silence.
    pub fn effective_idle_timeout(&self) -> Duration {
        seconds_or(self.idle_timeout_seconds, 60)
    }

    /// The longest stream, if there is a limit.
    pub fn effective_max_duration(&self) -> Option<Duration> {
        Some(seconds_or(self.max_duration_seconds, 0)).filter(|limit| !limit.is_zero())
    }
}
