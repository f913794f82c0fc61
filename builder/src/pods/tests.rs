//! The manifest of a build's pod. The cluster suite covers the rest.

use std::time::Duration;

use fissile_executor::fetcher::FetcherConnector;
use fissile_executor::pods::Config;
use fissile_resources::{Environment, Package, Resource};
use serde_json::{Value, json};

use super::template::build_pod_manifest;
use crate::{BuildError, BuildRequest};

fn pod_spec(podspec: Value) -> Result<Value, BuildError> {
    let builder = json!({"image": "fission/go-builder", "command": "build -v", "podspec": podspec});
    let spec = json!({"version": 3, "runtime": {"image": "fission/go-env"}, "builder": builder});
    let mut pod = pod_of(&json!({"metadata": {"name": "go"}, "spec": spec}), false)?;
    Ok(pod["spec"].take())
}

/// It needs a Tokio runtime, for the client in `Config`.
fn pod_of(environment: &Value, restricted: bool) -> Result<Value, BuildError> {
    let environment = Environment::from_json(environment).unwrap();
    let package = Package::named("default", "my.app");
    let mut request = BuildRequest::new(package, environment.into(), Duration::from_secs(60))?;
    request.source_file_name = "source-abcdef".into();
    request.result_file_name = "source-abcdef-ghijkl".into();

    let client = kube::Client::new(axum::Router::new(), "fission");
    let mut config = Config::new(client, Default::default(), "secret", "ours");
    config.runtime_pull_policy = "Never".into();
    config.builder_podspec = json!({"nodeSelector": {"pool": "builds", "disk": "slow"}});
    let fetchers = FetcherConnector::new(&config.secret, Default::default()).unwrap();

    Ok(json!(build_pod_manifest(&request, request.package.namespace(), &config, &fetchers, restricted)?))
}

#[tokio::test]
async fn a_podspec_is_merged_but_keeps_our_command_and_fetcher() {
    let builder = json!({
        "name": "builder",
        "command": ["/builder"],
        "args": ["/packages"],
        "env": [{"name": "A", "value": "b"}],
    });
    let containers = json!([builder, {"name": "fetcher", "image": "theirs"}]);
    let spec = pod_spec(json!({"nodeSelector": {"disk": "fast"}, "containers": containers})).unwrap();

    let builder = &spec["containers"][0];
    let fetcher = &spec["containers"][1];
    assert_eq!(spec["nodeSelector"], json!({"pool": "builds", "disk": "fast"}));
    assert_eq!(fetcher["image"], "ours");
    assert_eq!(builder["env"][0]["value"], "b");
    assert_eq!(
        [&builder["command"][0], &builder["command"][4], &builder["command"][5]],
        ["/bin/sh", "build", "-v"]
    );
    assert!(builder["args"].is_null());
    assert_eq!(spec["automountServiceAccountToken"], false);
}

#[tokio::test]
async fn a_build_pod_has_its_environments_annotations_but_not_those_of_tools() {
    let annotations = json!({"team": "shop", "kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let spec = json!({
        "version": 3,
        "runtime": {"image": "fission/go-env"},
        "builder": {"image": "fission/go-builder", "command": "build"},
        "allowAccessToExternalNetwork": true,
    });
    let environment = json!({"metadata": {"name": "go", "annotations": annotations}, "spec": spec});
    assert_eq!(
        pod_of(&environment, false).unwrap()["metadata"]["annotations"],
        json!({"team": "shop", "sidecar.istio.io/inject": "false"})
    );
}

#[tokio::test]
async fn the_node_and_the_api_stay_out_of_reach() {
    let token = json!({"name": "t", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}});
    for podspec in [json!({"hostNetwork": true}), json!({"volumes": [token]}), json!({"containers": 1})] {
        assert!(matches!(pod_spec(podspec.clone()), Err(BuildError::Build(_))), "{podspec}");
    }
}

#[tokio::test]
async fn a_restricted_pod_has_exactly_these_settings() {
    let builder = json!({
        "image": "go-builder",
        "command": "build -v",
        "container": {"env": [{"name": "A", "value": "b"}], "args": ["serve"], "readinessProbe": {}},
        "podspec": {
            "tolerations": [{"key": "builds"}],
            "containers": [{"name": "fetcher", "image": "mine", "resources": {"limits": {"cpu": "1"}}}],
        },
    });
    let spec =
        json!({"version": 3, "runtime": {"image": "go"}, "builder": builder, "imagepullsecret": "pull"});
    let pod = pod_of(&json!({"metadata": {"name": "go"}, "spec": spec}), true).unwrap();

    let script = include_str!("../launch.sh").replace('$', "$$");
    let builder = json!({
        "name": "builder",
        "image": "go-builder",
        "imagePullPolicy": "Never",
        "command": ["/bin/sh", "-c", script, "builder", "build", "-v"],
        "env": [
            {"name": "A", "value": "b"},
            {"name": "SRC_PKG", "value": "/packages/source-abcdef"},
            {"name": "DEPLOY_PKG", "value": "/packages/source-abcdef-ghijkl"},
        ],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "packages", "mountPath": "/packages"}],
    });
    let fetchers = FetcherConnector::new(b"secret", Default::default()).unwrap();
    let fetcher = json!({
        "name": "fetcher",
        "image": "ours",
        "imagePullPolicy": "IfNotPresent",
        "command": ["/usr/local/bin/fissile-fetcher"],
        "env": fetchers.container_variables("default", "/packages", false),
        "resources": {"requests": {"cpu": "5m", "memory": "8Mi"}, "limits": {"cpu": "1"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "packages", "mountPath": "/packages"},
            {"name": "fetcher-state", "mountPath": "/var/run/fetcher"},
        ],
    });
    let expected_spec = json!({
        "activeDeadlineSeconds": 120,
        "automountServiceAccountToken": false,
        "containers": [builder, fetcher],
        "enableServiceLinks": false,
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"disk": "slow", "pool": "builds"},
        "restartPolicy": "Never",
        "securityContext": {
            "fsGroup": 10001,
            "runAsGroup": 10001,
            "runAsNonRoot": true,
            "runAsUser": 10001,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"key": "builds"}],
        "volumes": [{"name": "packages", "emptyDir": {}}, {"name": "fetcher-state", "emptyDir": {}}],
    });
    assert_eq!(pod["spec"], expected_spec);

    let expected_metadata = json!({
        "name": "my-app-build-abcdef",
        "annotations": {},
        "labels": {
            "app.kubernetes.io/managed-by": "fissile",
            "owner": "buildermgr",
            "envName": "go",
            "envNamespace": "default",
        },
        "ownerReferences": [
            {"apiVersion": "fission.io/v1", "kind": "Package", "name": "my.app", "uid": "", "controller": true},
        ],
    });
    assert_eq!(pod["metadata"], expected_metadata);
}
