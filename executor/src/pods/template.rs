//! The specs of function pods.
//!
//! Our own parts are built as `k8s-openapi` structs. They become JSON where users' containers and
//! podspecs are merged in, since those must keep the fields that our version of `k8s-openapi` doesn't know.

use std::path::Path;

use fissile_resources::{Environment, Function, Mount, Resource};
use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, ConfigMapVolumeSource, Container, ContainerPort, DownwardAPIVolumeFile,
    DownwardAPIVolumeSource, EmptyDirVolumeSource, EnvFromSource, EnvVar, HTTPGetAction, Lifecycle,
    LifecycleHandler, LocalObjectReference, ObjectFieldSelector, PodSpec, Probe, SecretEnvSource,
    SecretVolumeSource, SecurityContext, SleepAction, TCPSocketAction, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::config::Config;
use super::merge::merge;
use super::security::{mounts_token, unprivileged_context};
use crate::fetcher::{self, CONFIGS_FOLDER, FetcherConnector, RUNTIME_PORT, SECRETS_FOLDER};
use crate::{EnvironmentPlan, Fault, Reason, state};

/// The name of the fetcher's container, in function pods and builder pods.
pub const FETCHER_CONTAINER: &str = "fetcher";
pub(super) const USER_CODE_FOLDER: &str = "/userfunc";
/// The name of the runtime's port, and of a Service's.
pub(super) const PORT_NAME: &str = "http-env";

// Merging keeps the order of containers, so ours stay at these places.
pub(super) const MAIN_INDEX: usize = 0;
const FETCHER_INDEX: usize = 1;

/// Makes the end of a failed container's log show in the pod's status.
const TERMINATION_MESSAGE_POLICY: &str = "FallbackToLogsOnError";
const FETCHER_PROBE_SECONDS: i32 = 2;
const CONTAINER_GRACE_SECONDS: i64 = 90;
/// How long a container function may take to open its port.
const CONTAINER_STARTUP_SECONDS: i32 = 600;
/// Between the deletion of a container function's pod and its SIGTERM, for routers to hear of it.
const CONTAINER_NOTICE_SECONDS: i64 = 5;

/// The spec of a pod with a runtime and its fetcher. `function` is given if the pod is that function's own.
pub(super) fn runtime_pod_spec(
    plan: &EnvironmentPlan,
    function: Option<&Function>,
    config: &Config,
    fetchers: &FetcherConnector,
) -> Result<Value, Fault> {
    let environment = &*plan.resource;
    let runtime_name = runtime_container_name(environment);
    let mut pod_spec = json!(base_runtime_pod_spec(plan, &runtime_name));

    // Another image than ours ignores the variables that come with a load, so its pod starts with these.
    // A pool's pod may come to run any function.
    let may_have_state = !plan.shared && function.is_none_or(|function| state::keyspace(function).is_some());
    if let Some(calls) = &config.calls
        && may_have_state
        && !plan.bundled
    {
        let variables = state::variables(calls, Path::new(SECRETS_FOLDER)).map(|(name, value)| EnvVar {
            name: name.into(),
            value: Some(value),
            value_from: None,
        });
        merge(&mut pod_spec["containers"][MAIN_INDEX], &json!({"env": variables}));
    }

    // Each layer overrides those before it: the chart's, the environment's, and the function's.
    merge(&mut pod_spec, &config.runtime_podspec);

    let runtime = &mut pod_spec["containers"][MAIN_INDEX];
    merge(runtime, &json!({"resources": environment.spec.resources}));
    merge(runtime, &environment.spec.runtime.container);
    runtime["name"] = runtime_name.as_str().into();
    add_pull_secret(&mut pod_spec, environment);
    let overlay = rename_containers(&environment.spec.runtime.podspec, &[environment.name()], &runtime_name);
    merge(&mut pod_spec, &overlay);

    if let Some(function) = function {
        let aliases = [environment.name(), function.name()];
        merge(&mut pod_spec, &rename_containers(&function.spec.podspec, &aliases, &runtime_name));
        add_function_settings(&mut pod_spec["containers"][MAIN_INDEX], function);
    }

    // Only a function's Service needs the probe. The daemon knows when it has loaded a function.
    let readiness_probe = function.map(|_| Probe {
        http_get: Some(get_from_fetcher(fetcher::READY_PATH)),
        period_seconds: Some(FETCHER_PROBE_SECONDS),
        ..Probe::default()
    });
    let fetcher = Container {
        env: Some(fetchers.container_variables(plan.namespace_of_pods(), USER_CODE_FOLDER, plan.shared)),
        ports: Some(vec![container_port("http-fetcher", fetcher::PORT)]),
        volume_mounts: Some(shared_mounts_and(mount("fetcher-state", fetcher::STATE_FOLDER))),
        readiness_probe,
        ..Container::default()
    };
    install_fetcher(&mut pod_spec, fetcher, config);

    let wait_until_drained = LifecycleHandler {
        http_get: Some(get_from_fetcher(fetcher::DRAINED_PATH)),
        ..LifecycleHandler::default()
    };
    finish(pod_spec, Some(wait_until_drained), config)
}

/// What a runtime's pod has before anyone's podspec is merged in.
fn base_runtime_pod_spec(plan: &EnvironmentPlan, runtime_name: &str) -> PodSpec {
    let environment = &plan.resource.spec;
    let mut variables = Vec::new();
    if plan.shared {
        let name = "FISSILE_MANY_FUNCTIONS".into();
        variables.push(EnvVar { name, value: Some("1".into()), value_from: None });
    }
    let runtime = Container {
        name: runtime_name.into(),
        image: Some(environment.runtime.image.clone()),
        ports: Some(vec![container_port(PORT_NAME, RUNTIME_PORT)]),
        env: Some(variables),
        volume_mounts: Some(shared_mounts_and(mount("podinfo", "/etc/podinfo"))),
        ..Container::default()
    };
    let fetcher_placeholder = Container { name: FETCHER_CONTAINER.into(), ..Container::default() };

    let grace_seconds = environment.effective_grace_period().as_secs();
    PodSpec {
        containers: vec![runtime, fetcher_placeholder],
        volumes: Some(vec![
            empty_volume("userfunc", None),
            empty_volume("secrets", Some("Memory")),
            empty_volume("configmaps", None),
            empty_volume("fetcher-state", Some("Memory")),
            pod_info_volume(),
        ]),
        termination_grace_period_seconds: Some(grace_seconds.try_into().unwrap_or(i64::MAX)),
        enable_service_links: Some(false),
        ..PodSpec::default()
    }
}

/// Replaces the second container of a pod's spec with the fetcher. Of what podspecs have merged into
/// that container, only its resources and its security context are kept.
///
/// `specifics` has what differs between pods, such as variables and mounts.
pub fn install_fetcher(pod_spec: &mut Value, specifics: Container, config: &Config) {
    let security_context =
        SecurityContext { read_only_root_filesystem: Some(true), ..unprivileged_context() };
    let mut fetcher = json!(Container {
        name: FETCHER_CONTAINER.into(),
        image: Some(config.fetcher_image.clone()),
        image_pull_policy: Some(config.fetcher_pull_policy.clone()),
        command: Some(vec!["/usr/local/bin/fissile-fetcher".into()]),
        termination_message_policy: Some(TERMINATION_MESSAGE_POLICY.into()),
        security_context: Some(security_context),
        ..specifics
    });
    fetcher["resources"] = config.fetcher_resources.clone();

    let placeholder = &mut pod_spec["containers"][FETCHER_INDEX];
    let overrides =
        json!({"resources": placeholder["resources"], "securityContext": placeholder["securityContext"]});
    merge(&mut fetcher, &overrides);
    *placeholder = fetcher;
}

/// Adds the environment's image pull secret to a pod's spec, if it has one.
pub fn add_pull_secret(pod_spec: &mut Value, environment: &Environment) {
    let name = environment.spec.image_pull_secret.clone();
    if !name.is_empty() {
        merge(pod_spec, &json!({"imagePullSecrets": [LocalObjectReference { name }]}));
    }
}

/// The spec of a container function's pod, which has no fetcher.
pub(super) fn container_pod_spec(function: &Function, config: &Config) -> Result<Value, Fault> {
    let port = container_function_port(function)?;
    let mut pod_spec = json!(PodSpec {
        termination_grace_period_seconds: Some(CONTAINER_GRACE_SECONDS),
        enable_service_links: Some(false),
        ..PodSpec::default()
    });
    // The function's containers are taken as they are, and not merged with one another by name.
    pod_spec["containers"] = Value::Null;
    merge(&mut pod_spec, &function.spec.podspec);

    let main = &mut pod_spec["containers"][MAIN_INDEX];
    if main["name"].as_str().is_none_or(str::is_empty) {
        main["name"] = "function".into();
    }
    // Without any probe, the pod would be ready before its port is open.
    if main["readinessProbe"].is_null() && main["startupProbe"].is_null() {
        main["startupProbe"] = json!(Probe {
            tcp_socket: Some(TCPSocketAction { host: None, port: IntOrString::Int(port) }),
            period_seconds: Some(1),
            failure_threshold: Some(CONTAINER_STARTUP_SECONDS),
            ..Probe::default()
        });
    }

    add_secrets_and_configmaps(&mut pod_spec, function);
    add_function_settings(&mut pod_spec["containers"][MAIN_INDEX], function);

    let grace_seconds = pod_spec["terminationGracePeriodSeconds"].as_i64().unwrap_or(0);
    let notice_seconds = grace_seconds.min(CONTAINER_NOTICE_SECONDS);
    let wait_for_routers = (notice_seconds > 0).then(|| LifecycleHandler {
        sleep: Some(SleepAction { seconds: notice_seconds }),
        ..LifecycleHandler::default()
    });
    finish(pod_spec, wait_for_routers, config)
}

/// The first port of a container function's first container.
pub(super) fn container_function_port(function: &Function) -> Result<i32, Fault> {
    let main = &function.spec.podspec["containers"][MAIN_INDEX];
    let Some(port) = main["ports"][0]["containerPort"].as_u64() else {
        return Err(Fault::new(Reason::InvalidSpec, "the first container declares no port"));
    };
    // The API server refuses a port that is out of range, and says why.
    Ok(port.try_into().unwrap_or(i32::MAX))
}

/// The name of the container that runs the function.
pub(super) fn main_container_name(pod_spec: &Value) -> &str {
    pod_spec["containers"][MAIN_INDEX]["name"].as_str().unwrap_or_default()
}

/// A container function gets each secret and configmap as variables, and also as files if it has a
/// `mountPath`. The volumes are numbered across both lists.
fn add_secrets_and_configmaps(pod_spec: &mut Value, function: &Function) {
    let secrets = &function.spec.secrets;
    for (index, secret) in secrets.iter().enumerate() {
        let name = &secret.name;
        let variables = SecretEnvSource { name: name.clone(), optional: None };
        add_variables(pod_spec, EnvFromSource { secret_ref: Some(variables), ..EnvFromSource::default() });

        let files = SecretVolumeSource { secret_name: Some(name.clone()), ..SecretVolumeSource::default() };
        let volume = Volume { secret: Some(files), ..numbered_volume(index) };
        add_files(pod_spec, volume, SECRETS_FOLDER, secret);
    }

    for (index, configmap) in function.spec.configmaps.iter().enumerate() {
        let name = &configmap.name;
        let variables = ConfigMapEnvSource { name: name.clone(), optional: None };
        add_variables(
            pod_spec,
            EnvFromSource { config_map_ref: Some(variables), ..EnvFromSource::default() },
        );

        let files = ConfigMapVolumeSource { name: name.clone(), ..ConfigMapVolumeSource::default() };
        let volume = Volume { config_map: Some(files), ..numbered_volume(secrets.len() + index) };
        add_files(pod_spec, volume, CONFIGS_FOLDER, configmap);
    }
}

fn add_variables(pod_spec: &mut Value, source: EnvFromSource) {
    merge(&mut pod_spec["containers"][MAIN_INDEX], &json!({"envFrom": [source]}));
}

fn add_files(pod_spec: &mut Value, volume: Volume, root: &str, reference: &Mount) {
    if reference.mount_path.is_empty() {
        return;
    }
    let path = format!("{root}/{}", reference.mount_path);
    let volume_mount = VolumeMount { read_only: Some(true), ..mount(&volume.name, &path) };
    merge(pod_spec, &json!({"volumes": [volume]}));
    merge(&mut pod_spec["containers"][MAIN_INDEX], &json!({"volumeMounts": [volume_mount]}));
}

fn add_function_settings(container: &mut Value, function: &Function) {
    let spec = &function.spec;
    merge(container, &json!({"resources": spec.resources, "env": spec.env, "envFrom": spec.env_from}));
}

/// Keeps the API server's credentials out of the pod, and fills in what users have left open.
fn finish(mut pod_spec: Value, pre_stop: Option<LifecycleHandler>, config: &Config) -> Result<Value, Fault> {
    if mounts_token(&pod_spec) {
        let message = "a function's pod may not mount a service-account token";
        return Err(Fault::new(Reason::InvalidSpec, message));
    }
    pod_spec["automountServiceAccountToken"] = false.into();

    let main = &mut pod_spec["containers"][MAIN_INDEX];
    let mut defaults = Container {
        image_pull_policy: Some(config.runtime_pull_policy.clone()),
        termination_message_policy: Some(TERMINATION_MESSAGE_POLICY.into()),
        ..Container::default()
    };
    // A hook has exactly one action, so ours can't be merged with a user's.
    if pre_stop.is_some() && main["lifecycle"]["preStop"].is_null() {
        defaults.lifecycle = Some(Lifecycle { pre_stop, ..Lifecycle::default() });
    }
    let mut filled = json!(defaults);
    merge(&mut filled, main);
    *main = filled;
    Ok(pod_spec)
}

/// The environment's name, where a container may have it.
fn runtime_container_name(environment: &Environment) -> String {
    let name = environment.name();
    let is_allowed = name != FETCHER_CONTAINER && fissile_resources::is_dns_label(name);
    if is_allowed { name.into() } else { "runtime".into() }
}

/// A copy of a podspec in which the containers that are called by one of `aliases` have `new_name`.
fn rename_containers(podspec: &Value, aliases: &[&str], new_name: &str) -> Value {
    let mut podspec = podspec.clone();
    if let Some(Value::Array(containers)) = podspec.get_mut("containers") {
        for container in containers {
            let name = container["name"].as_str().unwrap_or_default();
            if aliases.contains(&name) {
                container["name"] = new_name.into();
            }
        }
    }
    podspec
}

/// The mounts that the runtime and the fetcher both have, and one more.
fn shared_mounts_and(own_mount: VolumeMount) -> Vec<VolumeMount> {
    vec![
        mount("userfunc", USER_CODE_FOLDER),
        mount("secrets", SECRETS_FOLDER),
        mount("configmaps", CONFIGS_FOLDER),
        own_mount,
    ]
}

fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}

fn empty_volume(name: &str, medium: Option<&str>) -> Volume {
    let source = EmptyDirVolumeSource { medium: medium.map(String::from), size_limit: None };
    Volume { name: name.into(), empty_dir: Some(source), ..Volume::default() }
}

fn numbered_volume(number: usize) -> Volume {
    Volume { name: format!("fissile-mount-{number}"), ..Volume::default() }
}

/// Holds the pod's name and namespace as files.
fn pod_info_volume() -> Volume {
    let file = |field: &str| DownwardAPIVolumeFile {
        path: field.into(),
        field_ref: Some(ObjectFieldSelector { field_path: format!("metadata.{field}"), api_version: None }),
        ..DownwardAPIVolumeFile::default()
    };
    let source =
        DownwardAPIVolumeSource { items: Some(vec![file("name"), file("namespace")]), default_mode: None };
    Volume { name: "podinfo".into(), downward_api: Some(source), ..Volume::default() }
}

fn container_port(name: &str, port: u16) -> ContainerPort {
    ContainerPort { name: Some(name.into()), container_port: port.into(), ..ContainerPort::default() }
}

fn get_from_fetcher(path: &str) -> HTTPGetAction {
    HTTPGetAction {
        path: Some(path.into()),
        port: IntOrString::Int(fetcher::PORT.into()),
        ..HTTPGetAction::default()
    }
}
