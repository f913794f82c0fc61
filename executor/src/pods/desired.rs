//! The Deployment, Service and autoscaler that a plan calls for.

use std::sync::Arc;

use fissile_resources::{
    DEFAULT_CONTAINER, Environment, ExecutorType, Faults, Function, Kind, Resource, Validate,
};
use k8s_openapi::Resource as _;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::autoscaling::v2::{
    ContainerResourceMetricSource, CrossVersionObjectReference, HorizontalPodAutoscalerSpec, MetricSpec,
    MetricTarget,
};
use k8s_openapi::api::core::v1::{PodTemplateSpec, Secret, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{DynamicObject, TypeMeta};
use serde_json::{Value, json};

use super::call_token::add_call_variables;
use super::config::Config;
use super::labels::{
    EXECUTOR_TYPE_LABEL, FINGERPRINT_LABEL, GROUP_LABEL, MANAGED_BY_LABEL, MANAGED_LABEL,
    RESTRICTED_ANNOTATION, SERVICE_LABEL, StringMap, annotations_from, identity_labels,
    inherited_annotations, inherited_labels, owner_reference, value_of,
};
use super::names::GroupNames;
use super::security::restrict;
use super::template;
use crate::calls::container_makes_calls;
use crate::fetcher::{FetcherConnector, RUNTIME_PORT};
use crate::plan::{H2C, PROTOCOL, speaks_http2};
use crate::{Dedicated, DedicatedRole, EnvironmentPlan, Fault, Name, Reason};

pub(super) const SERVICE_PORT: u16 = 80;
const DEFAULT_CPU_PERCENT: i64 = 80;

/// An object as we want it to be.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Manifest {
    pub(super) metadata: ObjectMeta,
    /// This is JSON because users' pod specs and autoscaler settings are part of it, and must keep the
    /// fields that our version of `k8s-openapi` doesn't know.
    pub(super) spec: Value,
}

impl Manifest {
    /// The body that creates it, as an object of kind `K`.
    pub(super) fn to_object<K: kube::Resource<DynamicType = ()>>(&self) -> DynamicObject {
        DynamicObject {
            types: Some(TypeMeta::resource::<K>()),
            metadata: self.metadata.clone(),
            data: json!({"spec": self.spec}),
        }
    }
}

/// The objects that a group should have.
pub(super) struct DesiredGroup {
    /// The name of the Deployment and the autoscaler.
    pub(super) name: Name,
    /// The name of the Service, and of the group that keeps it.
    pub(super) service_name: Name,
    pub(super) plan: Arc<EnvironmentPlan>,
    /// It has no `replicas`, which follow demand.
    pub(super) deployment: Manifest,
    /// Set if this is the group that serves a function.
    pub(super) service: Option<Manifest>,
    pub(super) autoscaler: Option<Manifest>,
    /// Set if the pods' spec refers to it.
    pub(super) token_secret: Option<Secret>,
}

/// The environment or function that a group's objects belong to.
pub(super) struct GroupOwner<'a> {
    pub(super) kind: Kind,
    pub(super) name: Name,
    pub(super) uid: &'a str,
}

impl DesiredGroup {
    pub(super) fn new(
        plan: &Arc<EnvironmentPlan>,
        name: Name,
        config: &Config,
        fetchers: &FetcherConnector,
    ) -> Result<Self, Fault> {
        let environment = &*plan.resource;
        let function = plan.dedicated.as_ref().map(|dedicated| &*dedicated.function);
        let executor = function.map_or(ExecutorType::Poolmgr, |function| function.spec.executor());

        // Nothing has checked what kubectl wrote, and these pods are made with the daemon's rights.
        if let Some(function) = function {
            function.validate().map_err(invalid_spec)?;
        }
        let mut pod = match function {
            Some(function) if executor == ExecutorType::Container => {
                PodTemplate::container(function, config)?
            }
            _ => {
                environment.validate().map_err(invalid_spec)?;
                PodTemplate::runtime(plan, function, config, fetchers)?
            }
        };

        let mut token_secret = None;
        if let Some(function) = function
            && container_makes_calls(function)
            && let Some(calls) = &config.calls
        {
            let container = &mut pod.spec["containers"][template::MAIN_INDEX];
            let mut secret = add_call_variables(container, function, calls);
            secret.metadata.owner_references.take_if(|_| plan.pod_namespace.is_some());
            token_secret = Some(secret);
        }

        let service_name = GroupNames::of(plan).plain;
        let owner;
        let mut selector = StringMap::new();
        if let Some(function) = function {
            owner = owner_reference(function);
            pod.add_function_metadata(function, environment);
        } else {
            owner = owner_reference(environment);
            selector.insert(MANAGED_LABEL.into(), "true".into());
        }
        selector.insert(GROUP_LABEL.into(), name.name.to_string());
        if name != service_name {
            pod.labels.insert(SERVICE_LABEL.into(), service_name.name.to_string());
        }
        if let Some(version) = plan.dedicated.as_ref().and_then(|dedicated| dedicated.version.clone()) {
            pod.labels.insert(Function::VERSION_LABEL.into(), version);
        }

        pod.labels.extend(selector.clone());
        pod.labels.insert(MANAGED_BY_LABEL.into(), "fissile".into());
        pod.labels.insert(EXECUTOR_TYPE_LABEL.into(), executor.as_str().into());
        let metadata = ObjectMeta {
            name: Some(name.name.to_string()),
            labels: Some(pod.labels.clone()),
            owner_references: Some(if plan.pod_namespace.is_some() { Vec::new() } else { vec![owner] }),
            ..ObjectMeta::default()
        };
        let manifest = |spec| Manifest { metadata: metadata.clone(), spec };

        let mut service = None;
        let mut autoscaler = None;
        if let Some(dedicated) = &plan.dedicated
            && dedicated.role == DedicatedRole::Serving
        {
            let mut manifest_of_service = manifest(service_spec(selector.clone(), pod.port));
            manifest_of_service.metadata.name = Some(service_name.name.to_string());
            service = Some(manifest_of_service);
            if dedicated.autoscaled {
                let container_name = template::main_container_name(&pod.spec);
                autoscaler = Some(manifest(autoscaler_spec(&name.name, dedicated, container_name)));
            }
        }
        let deployment = manifest(deployment_spec(plan, selector, pod));

        Ok(Self { name, service_name, plan: plan.clone(), deployment, service, autoscaler, token_secret })
    }

    pub(super) fn owner(&self) -> GroupOwner<'_> {
        if let Some(dedicated) = &self.plan.dedicated {
            let function = &*dedicated.function;
            return GroupOwner { kind: Function::KIND, name: Name::of(function), uid: function.uid() };
        }
        let environment = &*self.plan.resource;
        GroupOwner { kind: Environment::KIND, name: Name::of(environment), uid: environment.uid() }
    }
}

fn invalid_spec(faults: Faults) -> Fault {
    Fault::new(Reason::InvalidSpec, faults)
}

/// The parts of a Deployment's pod template.
struct PodTemplate {
    labels: StringMap,
    annotations: StringMap,
    spec: Value,
    /// Where the function listens.
    port: i32,
}

impl PodTemplate {
    fn container(function: &Function, config: &Config) -> Result<Self, Fault> {
        Ok(Self {
            labels: StringMap::new(),
            annotations: StringMap::new(),
            spec: template::container_pod_spec(function, config)?,
            port: template::container_function_port(function)?,
        })
    }

    fn runtime(
        plan: &EnvironmentPlan,
        function: Option<&Function>,
        config: &Config,
        fetchers: &FetcherConnector,
    ) -> Result<Self, Fault> {
        let environment = &*plan.resource;

        let mut labels = inherited_labels(environment);
        labels.extend(identity_labels("environment", environment));
        if plan.shared {
            labels.insert(Environment::SHARED.into(), "true".into());
        }
        if plan.sandboxed {
            labels.insert(Environment::SANDBOXED.into(), "true".into());
        }

        let annotations = annotations_from(environment, plan.sandboxed);
        let spec = template::runtime_pod_spec(plan, function, config, fetchers)?;
        Ok(Self { labels, annotations, spec, port: RUNTIME_PORT.into() })
    }

    fn add_function_metadata(&mut self, function: &Function, environment: &Environment) {
        self.labels.extend(inherited_labels(function));
        self.labels.extend(identity_labels("function", function));

        self.annotations.extend(inherited_annotations(function));
        if speaks_http2(function, environment) {
            self.annotations.insert(PROTOCOL.into(), H2C.into());
        }
    }
}

fn deployment_spec(plan: &EnvironmentPlan, selector: StringMap, mut pod: PodTemplate) -> Value {
    pod.labels.insert(FINGERPRINT_LABEL.into(), plan.fingerprint.to_string());
    pod.annotations.insert(DEFAULT_CONTAINER.into(), template::main_container_name(&pod.spec).into());
    let pod_metadata =
        ObjectMeta { labels: Some(pod.labels), annotations: Some(pod.annotations), ..ObjectMeta::default() };

    // All pods may be replaced at once. A pool's have no requests, and a function's update gets a Deployment
    // of its own. That leaves an upgrade of the platform, when `preStop` hooks wait for running requests.
    let all_pods = IntOrString::String("100%".into());
    let strategy = DeploymentStrategy {
        type_: Some("RollingUpdate".into()),
        rolling_update: Some(RollingUpdateDeployment {
            max_surge: Some(all_pods.clone()),
            max_unavailable: Some(all_pods),
        }),
    };

    let mut spec = json!(DeploymentSpec {
        selector: LabelSelector { match_labels: Some(selector), match_expressions: None },
        template: PodTemplateSpec { metadata: Some(pod_metadata), spec: None },
        strategy: Some(strategy),
        revision_history_limit: Some(0),
        ..DeploymentSpec::default()
    });
    spec["template"]["spec"] = pod.spec;
    spec
}

/// Makes a Deployment's pods meet Pod Security's `restricted` level.
pub(super) fn restrict_deployment(deployment: &mut Manifest) {
    // A container function's image may work only as its own user.
    let executor = value_of(&deployment.metadata.labels, EXECUTOR_TYPE_LABEL);
    let set_user = executor != Some(ExecutorType::Container.as_str());

    let template = &mut deployment.spec["template"];
    restrict(&mut template["spec"], set_user);
    template["metadata"]["annotations"][RESTRICTED_ANNOTATION] = "true".into();
}

fn service_spec(selector: StringMap, target_port: i32) -> Value {
    let port = ServicePort {
        name: Some(template::PORT_NAME.into()),
        port: SERVICE_PORT.into(),
        target_port: Some(IntOrString::Int(target_port)),
        ..ServicePort::default()
    };
    json!(ServiceSpec { selector: Some(selector), ports: Some(vec![port]), ..ServiceSpec::default() })
}

/// Resource metrics measure the function's container alone, because the fetcher's idle share would
/// lower a figure for the whole pod.
fn autoscaler_spec(deployment_name: &str, dedicated: &Dedicated, container_name: &str) -> Value {
    let execution = &dedicated.function.spec.invoke_strategy.execution;
    let at_least_one = |replicas: u32| i32::try_from(replicas.max(1)).unwrap_or(i32::MAX);
    let mut spec = json!(HorizontalPodAutoscalerSpec {
        scale_target_ref: CrossVersionObjectReference {
            api_version: Some(Deployment::API_VERSION.into()),
            kind: Deployment::KIND.into(),
            name: deployment_name.into(),
        },
        min_replicas: Some(at_least_one(dedicated.min)),
        max_replicas: at_least_one(dedicated.max),
        metrics: Some(vec![cpu_metric(execution.target_cpu_percent, container_name)]),
        behavior: None,
    });

    // The function's own metrics and behaviour are passed on as JSON, for the API server to check.
    if !execution.hpa_metrics.is_empty() {
        let metrics = execution.hpa_metrics.iter();
        spec["metrics"] = metrics.map(|metric| limit_to_container(metric, container_name)).collect();
    }
    spec["behavior"] = execution.hpa_behavior.clone();
    spec
}

fn cpu_metric(target_percent: i64, container_name: &str) -> MetricSpec {
    let percent = if target_percent > 0 { target_percent } else { DEFAULT_CPU_PERCENT };
    let target = MetricTarget {
        type_: "Utilization".into(),
        average_utilization: Some(percent.try_into().unwrap_or(i32::MAX)),
        ..MetricTarget::default()
    };
    let source =
        ContainerResourceMetricSource { container: container_name.into(), name: "cpu".into(), target };
    MetricSpec {
        type_: "ContainerResource".into(),
        container_resource: Some(source),
        ..MetricSpec::default()
    }
}

/// Turns a `Resource` metric into a `ContainerResource` one, and leaves any other as it is.
fn limit_to_container(metric: &Value, container_name: &str) -> Value {
    if metric["type"] != "Resource" || !metric["resource"].is_object() {
        return metric.clone();
    }
    let mut source = metric["resource"].clone();
    source["container"] = container_name.into();
    json!({"type": "ContainerResource", "containerResource": source})
}

/// The merge patch that takes a pod out of its pool. Kubernetes then deletes the pod with its `owner`, even
/// while the daemon is away.
pub(super) fn detach_patch(
    function: &Function,
    version: Option<&str>,
    address: &str,
    owner: Option<OwnerReference>,
) -> Value {
    let mut labels = identity_labels("function", function);
    labels.extend(version.map(|version| (Function::VERSION_LABEL.into(), version.into())));
    labels.insert(MANAGED_LABEL.into(), "false".into());
    labels.insert("fission.io/served".into(), "true".into());
    labels.insert("fission.io/function-generation".into(), function.generation().to_string());

    let annotations = StringMap::from([
        ("svcHost".into(), address.into()),
        ("functionResourceVersion".into(), function.resource_version().into()),
    ]);
    // `kubectl drain` and cluster autoscalers won't evict a pod that has no controller.
    let controller = owner.map(|owner| OwnerReference { controller: Some(true), ..owner });

    let metadata = ObjectMeta {
        labels: Some(labels),
        annotations: Some(annotations),
        owner_references: controller.map(|controller| vec![controller]),
        ..ObjectMeta::default()
    };
    json!({"metadata": metadata})
}
