//! The manifest of a build's pod.
//!
//! Our own parts are built as `k8s-openapi` structs. The spec is JSON while users' containers and
//! podspecs are merged into it, since each of those may set any part of any field.

use std::collections::BTreeMap;
use std::fmt::Display;

use fissile_executor::fetcher::{self, FetcherConnector};
use fissile_executor::pods::{
    Config, FETCHER_CONTAINER, add_pull_secret, inherited_annotations, install_fetcher, merge, mounts_token,
    restrict,
};
use fissile_resources::{Environment, Package, Resource, Validate};
use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, Pod, PodSpec, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use crate::backend::launch_command;
use crate::{BuildError, BuildRequest};

pub(super) const BUILDER_CONTAINER: &str = "builder";
/// Fission's own builders have the second label too, and are not ours to delete.
pub(super) const BUILD_POD_SELECTOR: &str = "app.kubernetes.io/managed-by=fissile,owner=buildermgr";

// Merging keeps the order of containers, so ours stay at these places.
const BUILDER_INDEX: usize = 0;
const FETCHER_INDEX: usize = 1;

const PACKAGES_VOLUME: &str = "packages";
const PACKAGES_FOLDER: &str = "/packages";
const FETCHER_STATE_VOLUME: &str = "fetcher-state";
/// How much of the package's name is in the pod's.
const NAME_STEM_LENGTH: usize = 40;
/// How long after its time limit a pod stops by itself, should no daemon be there to stop it.
const DEADLINE_SLACK_SECONDS: i64 = 60;
/// Keeps `activeDeadlineSeconds` within the 32 bits that the API server allows.
const MAX_TIME_LIMIT_SECONDS: u64 = 1 << 30;

/// With `restricted`, the pod meets that level of Pod Security.
pub(super) fn build_pod_manifest(
    request: &BuildRequest,
    namespace: &str,
    config: &Config,
    fetchers: &FetcherConnector,
    restricted: bool,
) -> Result<Pod, BuildError> {
    // The cluster has checked only the schema. This check is what denies the pod access to its node.
    request.environment.validate().map_err(invalid_environment)?;

    let mut spec = customized_spec(&request.environment, config)?;
    let fetcher = Container {
        env: Some(fetchers.container_variables(namespace, PACKAGES_FOLDER, false)),
        volume_mounts: Some(vec![
            mount(PACKAGES_VOLUME, PACKAGES_FOLDER),
            mount(FETCHER_STATE_VOLUME, fetcher::STATE_FOLDER),
        ]),
        ..Container::default()
    };
    install_fetcher(&mut spec, fetcher, config);
    set_build_command(&mut spec["containers"][BUILDER_INDEX], request);
    merge(&mut spec, &json!(enforced_settings(request)));

    if restricted {
        restrict(&mut spec, true);
    }
    if mounts_token(&spec) {
        return Err(invalid_environment("it may not mount a service-account token"));
    }

    let spec = serde_json::from_value(spec).map_err(invalid_environment)?;
    Ok(Pod { metadata: metadata(request, namespace), spec: Some(spec), status: None })
}

/// Our own spec, with the chart's podspec laid over it, and then the environment's container and podspec.
fn customized_spec(environment: &Environment, config: &Config) -> Result<Value, BuildError> {
    let settings = &environment.spec.builder;
    let builder = Container {
        name: BUILDER_CONTAINER.into(),
        image: Some(settings.image.clone()),
        image_pull_policy: Some(config.runtime_pull_policy.clone()),
        volume_mounts: Some(vec![mount(PACKAGES_VOLUME, PACKAGES_FOLDER)]),
        ..Container::default()
    };
    let fetcher_placeholder = Container { name: FETCHER_CONTAINER.into(), ..Container::default() };
    let mut spec = json!(PodSpec {
        containers: vec![builder, fetcher_placeholder],
        volumes: Some(vec![empty_volume(PACKAGES_VOLUME), empty_volume(FETCHER_STATE_VOLUME)]),
        enable_service_links: Some(false),
        ..PodSpec::default()
    });

    merge(&mut spec, &config.builder_podspec);
    let builder = &mut spec["containers"][BUILDER_INDEX];
    merge(builder, &settings.container);
    builder["name"] = BUILDER_CONTAINER.into();
    add_pull_secret(&mut spec, environment);
    merge(&mut spec, &settings.podspec);

    let containers = &spec["containers"];
    if !containers[BUILDER_INDEX].is_object() || !containers[FETCHER_INDEX].is_object() {
        return Err(invalid_environment("its builder's container and podspec must be objects"));
    }
    Ok(spec)
}

/// Has the builder's container run the build, in place of its image's entry point.
fn set_build_command(builder: &mut Value, request: &BuildRequest) {
    let variables = request.path_variables(PACKAGES_FOLDER).map(|(name, path)| EnvVar {
        name: name.into(),
        value: Some(path),
        value_from: None,
    });
    // Kubernetes expands `$(NAME)` in a command, and takes `$$` for a plain dollar sign.
    let command = launch_command(&request.command).iter().map(|word| word.replace('$', "$$")).collect();
    let overlay = Container { command: Some(command), env: Some(variables.into()), ..Container::default() };
    merge(builder, &json!(overlay));

    // These were written for the image's own server, which doesn't run.
    for field in ["args", "livenessProbe", "readinessProbe", "startupProbe"] {
        builder[field] = Value::Null;
    }
}

/// What no podspec may change.
fn enforced_settings(request: &BuildRequest) -> PodSpec {
    let time_limit = request.time_limit.as_secs().min(MAX_TIME_LIMIT_SECONDS).cast_signed();
    PodSpec {
        restart_policy: Some("Never".into()),
        automount_service_account_token: Some(false),
        termination_grace_period_seconds: Some(1),
        active_deadline_seconds: Some(time_limit + DEADLINE_SLACK_SECONDS),
        ..PodSpec::default()
    }
}

fn metadata(request: &BuildRequest, namespace: &str) -> ObjectMeta {
    let package = &request.package;
    let environment = &*request.environment;

    let stem: String = package.name().replace('.', "-").chars().take(NAME_STEM_LENGTH).collect();
    let random_suffix = request.source_file_name.trim_start_matches("source-");

    // The environment's own labels are left out, because a Service or a policy that selects on them
    // means its runtimes.
    let labels = BTreeMap::from([
        ("app.kubernetes.io/managed-by".into(), "fissile".into()),
        ("owner".into(), "buildermgr".into()),
        ("envName".into(), environment.name().into()),
        ("envNamespace".into(), environment.namespace().into()),
    ]);
    let mut annotations = inherited_annotations(environment);
    if environment.spec.allow_access_to_external_network {
        annotations.insert("sidecar.istio.io/inject".into(), "false".into());
    }

    let owner = OwnerReference {
        api_version: Package::KIND.api_version.into(),
        kind: Package::KIND.name.into(),
        name: package.name().into(),
        uid: package.uid().into(),
        // `kubectl drain` refuses a pod that has no controller.
        controller: Some(true),
        block_owner_deletion: None,
    };
    ObjectMeta {
        name: Some(format!("{stem}-build-{random_suffix}")),
        labels: Some(labels),
        annotations: Some(annotations),
        // Kubernetes would delete a pod whose owner is in another namespace.
        owner_references: (namespace == package.namespace()).then(|| vec![owner]),
        ..ObjectMeta::default()
    }
}

fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}

fn empty_volume(name: &str) -> Volume {
    Volume { name: name.into(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() }
}

fn invalid_environment(cause: impl Display) -> BuildError {
    BuildError::Build(format!("the environment can't be used: {cause}"))
}
