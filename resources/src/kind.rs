//! The names under which the Kubernetes API knows a kind.

use std::fmt;

/// A kind of object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Kind {
    /// `<group>/<version>`, or `v1` for the core group.
    pub api_version: &'static str,
    /// As in an object's `kind`.
    pub name: &'static str,
    /// As in URLs.
    pub plural: &'static str,
    /// Abbreviations that `kubectl` takes.
    pub short_names: &'static [&'static str],
}

const FISSION: &str = "fission.io/v1";

impl Kind {
    /// [`Environment`](crate::Environment).
    pub const ENVIRONMENT: Self = Self::new(FISSION, "Environment", "environments");
    /// [`Package`](crate::Package).
    pub const PACKAGE: Self = Self::new(FISSION, "Package", "packages").short(&["pkg"]);
    /// [`Function`](crate::Function).
    pub const FUNCTION: Self = Self::new(FISSION, "Function", "functions").short(&["fn"]);
    /// [`FunctionVersion`](crate::FunctionVersion).
    pub const FUNCTION_VERSION: Self = Self::new(FISSION, "FunctionVersion", "functionversions");
    /// [`FunctionAlias`](crate::FunctionAlias).
    pub const FUNCTION_ALIAS: Self = Self::new(FISSION, "FunctionAlias", "functionaliases");
    /// [`FunctionRevision`](crate::FunctionRevision).
    pub const FUNCTION_REVISION: Self = Self::new(FISSION, "FunctionRevision", "functionrevisions");
    /// [`HttpTrigger`](crate::HttpTrigger).
    pub const HTTP_TRIGGER: Self = Self::new(FISSION, "HTTPTrigger", "httptriggers");
    /// [`AccessPolicy`](crate::AccessPolicy).
    pub const ACCESS_POLICY: Self = Self::new(FISSION, "AccessPolicy", "accesspolicies");
    /// [`FissionTenant`](crate::FissionTenant).
    pub const TENANT: Self = Self::new(FISSION, "FissionTenant", "fissiontenants").short(&["tenant"]);
    /// [`TimeTrigger`](crate::TimeTrigger).
    pub const TIME_TRIGGER: Self = Self::new(FISSION, "TimeTrigger", "timetriggers");
    /// [`MessageQueueTrigger`](crate::MessageQueueTrigger).
    pub const MESSAGE_QUEUE_TRIGGER: Self = Self::new(FISSION, "MessageQueueTrigger", "messagequeuetriggers");
    /// [`KubernetesWatchTrigger`](crate::KubernetesWatchTrigger).
    pub const KUBERNETES_WATCH_TRIGGER: Self =
        Self::new(FISSION, "KubernetesWatchTrigger", "kuberneteswatchtriggers");
    /// [`CanaryConfig`](crate::CanaryConfig).
    pub const CANARY_CONFIG: Self = Self::new(FISSION, "CanaryConfig", "canaryconfigs");
    /// [`Recorder`](crate::Recorder).
    pub const RECORDER: Self = Self::new(FISSION, "Recorder", "recorders");
    /// [`Workflow`](crate::Workflow).
    pub const WORKFLOW: Self = Self::new(FISSION, "Workflow", "workflows").short(&["wf"]);
    /// [`WorkflowRun`](crate::WorkflowRun).
    pub const WORKFLOW_RUN: Self = Self::new(FISSION, "WorkflowRun", "workflowruns").short(&["wfr"]);
    /// [`Secret`](crate::Secret).
    pub const SECRET: Self = Self::new("v1", "Secret", "secrets");
    /// [`ConfigMap`](crate::ConfigMap).
    pub const CONFIG_MAP: Self = Self::new("v1", "ConfigMap", "configmaps").short(&["cm"]);
    /// Pods, as JSON. The local API shows instances as these.
    pub const POD: Self = Self::new("v1", "Pod", "pods").short(&["po"]);
    /// Services, as JSON.
    pub const SERVICE: Self = Self::new("v1", "Service", "services").short(&["svc"]);
    /// Namespaces, as JSON.
    pub const NAMESPACE: Self = Self::new("v1", "Namespace", "namespaces").short(&["ns"]);

    /// The kinds that the platform is configured with.
    pub const STORED: [Self; 18] = [
        Self::ENVIRONMENT,
        Self::PACKAGE,
        Self::FUNCTION,
        Self::FUNCTION_VERSION,
        Self::FUNCTION_ALIAS,
        Self::FUNCTION_REVISION,
        Self::HTTP_TRIGGER,
        Self::ACCESS_POLICY,
        Self::TENANT,
        Self::TIME_TRIGGER,
        Self::MESSAGE_QUEUE_TRIGGER,
        Self::KUBERNETES_WATCH_TRIGGER,
        Self::CANARY_CONFIG,
        Self::RECORDER,
        Self::WORKFLOW,
        Self::WORKFLOW_RUN,
        Self::SECRET,
        Self::CONFIG_MAP,
    ];

    /// Describes any other namespaced kind.
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { api_version, name, plural, short_names: &[] }
    }

    const fn short(mut self, names: &'static [&'static str]) -> Self {
        self.short_names = names;
        self
    }

    /// The API group, empty for the core one.
    pub fn group(self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The API version without its group.
    pub(crate) fn version(self) -> &'static str {
        self.api_version.split_once('/').map_or(self.api_version, |(_, version)| version)
    }

    /// Whether its objects are in namespaces. The stores ignore the namespace that is given for any other.
    pub fn is_namespaced(self) -> bool {
        self != Self::TENANT && self != Self::NAMESPACE
    }

    /// Whether this is one of the `fission.io` kinds, which have a generation and a status
    /// subresource.
    pub fn is_fission(self) -> bool {
        self.api_version == FISSION
    }
}

/// The name in lower case, as messages use it.
impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name.to_ascii_lowercase())
    }
}
