//! Function: code, an environment, and how to scale them.

use std::time::Duration;

use serde_json::Value;

use super::{Condition, Reference, positive_or, seconds_or};
use crate::Resource;

resource! {
    /// Code, the environment that runs it, and how to scale it.
    Function, FUNCTION, FunctionSpec, FunctionStatus
}

record! {
    /// What a function runs, and within which limits.
    struct FunctionSpec {
        /// The environment that runs it. Empty for a container function.
        present "environment" environment: Reference,
        /// Its code.
        present "package" package: FunctionPackage,
        /// How its instances are started.
        present "InvokeStrategy" invoke_strategy: InvokeStrategy,
        /// Secrets that it finds as files.
        optional "secrets" secrets: Vec<Mount>,
        /// Configmaps that it finds as files.
        optional "configmaps" configmaps: Vec<Mount>,
        /// Kubernetes resource requirements. Ignored by poolmgr.
        optional "resources" resources: Value,
        /// Seconds for one request. 0 means 60.
        optional "functionTimeout" function_timeout: i64,
        /// Seconds before an idle instance stops. 120 if absent, or 60 for a container function.
        optional "idletimeout" idle_timeout: Option<i64>,
        /// The most instances, under poolmgr. 0 means 500.
        optional "concurrency" concurrency: i64,
        /// Requests that one instance serves at a time, under poolmgr. 0 means 1.
        optional "requestsPerPod" requests_per_pod: i64,
        /// Gives each request a new instance.
        optional "onceOnly" once_only: bool,
        /// Idle instances to keep.
        optional "retainPods" retain_pods: i64,
        /// A Kubernetes PodSpec. Required for a container function.
        optional "podspec" podspec: Value,
        /// Replaces `functionTimeout` with limits for long responses.
        optional "streaming" streaming: Option<Streaming>,
        /// Kubernetes environment variables. Not for poolmgr.
        optional "env" env: Vec<Value>,
        /// Kubernetes sources of environment variables. Not for poolmgr.
        optional "envFrom" env_from: Vec<Value>,
    }

    /// A package and the entry point in it.
    struct FunctionPackage {
        /// The package.
        optional "packageref" package_ref: PackageReference,
        /// The entry point, in the runtime's own notation.
        optional "functionName" function_name: String,
    }

    /// Names a package.
    struct PackageReference {
        /// Empty, or the function's namespace.
        present "namespace" namespace: String,
        /// The package's name.
        optional "name" name: String,
        /// The package's version when the function was written. The newest is always used.
        optional "resourceversion" resource_version: String,
    }

    /// How instances are started.
    struct InvokeStrategy {
        /// The executor and its settings.
        present "ExecutionStrategy" execution: ExecutionStrategy,
        /// `execution`, or empty.
        optional "StrategyType" strategy_type: String,
    }

    /// An executor and its settings.
    struct ExecutionStrategy {
        /// `poolmgr`, the default, `newdeploy` or `container`.
        optional "ExecutorType" executor_type: String,
        /// The fewest instances, under newdeploy and container.
        optional "MinScale" min_scale: i64,
        /// The most instances, under newdeploy and container.
        optional "MaxScale" max_scale: i64,
        /// The autoscaler's CPU target, unless `hpaMetrics` is set.
        optional "TargetCPUPercent" target_cpu_percent: i64,
        /// Seconds for a cold start. Less than 120 means 120.
        optional "SpecializationTimeout" specialization_timeout: i64,
        /// The autoscaler's metrics, as in autoscaling/v2.
        optional "hpaMetrics" hpa_metrics: Vec<Value>,
        /// The autoscaler's behaviour, as in autoscaling/v2.
        optional "hpaBehavior" hpa_behavior: Value,
    }

    /// A secret or configmap whose keys become files.
    struct Mount {
        /// Empty, or the function's namespace.
        present "namespace" namespace: String,
        /// The object's name.
        present "name" name: String,
        /// A relative folder that replaces `<namespace>/<name>`.
        optional "mountPath" mount_path: String,
    }

    /// Limits of a function with long responses.
    struct Streaming {
        /// `auto`, the default, `sse`, `chunked` or `websocket`.
        optional "protocol" protocol: String,
        /// The longest silence. 0 means 60.
        optional "idleTimeoutSeconds" idle_timeout_seconds: i64,
        /// The longest stream. 0 means no limit.
        optional "maxDurationSeconds" max_duration_seconds: i64,
    }

    /// How a function stands.
    struct FunctionStatus {
        /// The last generation that the platform has acted on.
        optional "observedGeneration" observed_generation: i64,
        /// Instances that are ready.
        optional "instances" instances: i64,
        /// `Ready` and `PackageReady`.
        optional "conditions" conditions: Vec<Condition>,
    }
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
        [Self::Poolmgr, Self::Newdeploy, Self::Container].into_iter().find(|it| it.as_str() == text)
    }
}

impl Function {
    /// Whether `requestsPerPod` must hold across all routers together.
    pub fn is_strict(&self) -> bool {
        self.annotation("fission.io/concurrency-enforcement") == Some("strict")
    }
}

impl FunctionSpec {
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
