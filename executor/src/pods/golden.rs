//! Pins the objects that plans call for. Kubernetes replaces a Deployment's pods at any change to its
//! template, so a change to `golden.json` means that an upgrade replaces running pods.

use std::sync::Arc;

use fissile_resources::{Environment, Function, Resource};
use fissile_storage::Digest;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use super::config::Config;
use super::desired::{detach_patch, restrict_deployment};
use super::template::runtime_pod_spec;
use super::tests::desired_group_of;
use crate::fetcher::FetcherConnector;
use crate::{CallAccess, Dedicated, EnvironmentPlan, Fingerprint, Name};

fn plain_environment() -> Value {
    json!({
        "metadata": {"name": "py", "namespace": "team", "uid": "1234-abcd-5678"},
        "spec": {"version": 3, "runtime": {"image": "python"}},
    })
}

/// It has every setting that reaches a pod, and fields that no Kubernetes version knows yet.
fn customized_environment() -> Value {
    json!({
        "metadata": {
            "name": "snake",
            "namespace": "team",
            "uid": "1234-abcd-5678",
            "labels": {"team": "shop", "managed": "no", "fission.io/tool": "x"},
            "annotations": {"note": "kept", "fissile/unloads": "true", "kubectl.kubernetes.io/tool": "x"},
        },
        "spec": {
            "version": 3,
            "allowAccessToExternalNetwork": true,
            "imagepullsecret": "pull",
            "terminationGracePeriod": 30,
            "resources": {"requests": {"cpu": "10m"}},
            "runtime": {
                "image": "python",
                "container": {"name": "", "env": [{"name": "A", "value": "1"}], "futureContainerField": 1},
                "podspec": {
                    "futurePodField": {"on": true},
                    "containers": [
                        {"name": "snake", "imagePullPolicy": "Always"},
                        {"name": "fetcher", "image": "mine", "resources": {"limits": {"cpu": "1"}}},
                        {"name": "proxy", "image": "envoy"},
                    ],
                },
            },
        },
    })
}

fn function(spec: Value) -> Function {
    let metadata = json!({
        "name": "hello",
        "namespace": "team",
        "uid": "8765-dcba-4321",
        "generation": 2,
        "resourceVersion": "7",
        "labels": {"team": "till"},
        "annotations": {"owner": "payments"},
    });
    Function::from_json(&json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn newdeploy_function() -> Function {
    let target = json!({"type": "AverageValue", "averageValue": "1Gi"});
    let execution = json!({
        "ExecutorType": "newdeploy",
        "MaxScale": 4,
        "hpaMetrics": [
            {"type": "Resource", "resource": {"name": "memory", "target": target}},
            {"type": "Pods", "pods": {"metric": {"name": "queue"}, "target": target}},
        ],
        "hpaBehavior": {"scaleDown": {"stabilizationWindowSeconds": 5, "futureRule": 1}},
    });
    function(json!({
        "environment": {"name": "snake"},
        "package": {"packageref": {"name": "code"}},
        "InvokeStrategy": {"ExecutionStrategy": execution},
        "resources": {"limits": {"memory": "1Gi"}},
        "env": [{"name": "B", "value": "2"}],
        "podspec": {"containers": [{"name": "hello", "workingDir": "/tmp"}]},
    }))
}

fn container_function() -> Function {
    function(json!({
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container", "MaxScale": 4}},
        "podspec": {"containers": [{"image": "web", "ports": [{"name": "grpc", "containerPort": 90}]}]},
        "secrets": [{"name": "keys", "mountPath": "own"}, {"name": "variables"}],
        "configmaps": [{"name": "settings", "mountPath": "web"}],
    }))
}

fn plan(environment: &Value, function: Option<Function>) -> EnvironmentPlan {
    let dedicated = |function| Dedicated {
        function: Arc::new(function),
        version: None,
        role: crate::DedicatedRole::Serving,
        min: 0,
        max: 4,
        autoscaled: true,
    };
    EnvironmentPlan {
        bundled: false,
        pod_namespace: None,
        fault: None,
        variables: Default::default(),
        max_pool_size: 0,
        name: Name::new("team", "py"),
        fingerprint: Fingerprint::of(["one"]),
        dedicated: function.map(dedicated),
        pool_size: 1,
        shared: false,
        sandboxed: false,
        resource: Arc::new(Environment::from_json(environment).unwrap()),
    }
}

/// The Deployment, the Service and the autoscaler, as they are sent to the API server.
fn objects(plan: EnvironmentPlan, chart_podspec: Value, restricted: bool) -> Value {
    let mut desired = desired_group_of(plan, chart_podspec).unwrap();
    if restricted {
        restrict_deployment(&mut desired.deployment);
    }
    json!([
        desired.deployment.to_object::<Deployment>(),
        desired.service.map(|service| service.to_object::<Service>()),
        desired.autoscaler.map(|autoscaler| autoscaler.to_object::<HorizontalPodAutoscaler>()),
    ])
}

/// Keeps the fetcher's certificate and key out of `golden.json`, and pins them all the same.
fn replace_pem_with_digests(value: &mut Value) {
    match value {
        Value::String(text) if text.starts_with("-----BEGIN") => {
            *text = Digest::of(text.as_bytes()).to_string();
        }
        Value::Array(items) => items.iter_mut().for_each(replace_pem_with_digests),
        Value::Object(fields) => fields.values_mut().for_each(replace_pem_with_digests),
        _ => {}
    }
}

#[tokio::test]
async fn plans_call_for_the_same_objects_as_before() {
    let plain = plain_environment();
    let customized = customized_environment();
    let sandboxed = EnvironmentPlan { shared: true, sandboxed: true, ..plan(&plain, None) };
    let chart_podspec = json!({"nodeSelector": {"pool": "functions"}, "securityContext": {"runAsUser": 7}});

    let owner = super::labels::owner_reference(&newdeploy_function());

    let mut actual = json!({
        "pool": objects(plan(&plain, None), Value::Null, false),
        "restricted sandboxed pool": objects(sandboxed, chart_podspec.clone(), true),
        "newdeploy": objects(plan(&customized, Some(newdeploy_function())), chart_podspec, false),
        "restricted container": objects(plan(&plain, Some(container_function())), Value::Null, true),
        "detach patch": detach_patch(&newdeploy_function(), None, "10.0.0.1:8888", Some(owner)),
    });
    replace_pem_with_digests(&mut actual);

    let expected: Value = serde_json::from_str(include_str!("golden.json")).unwrap();
    for (case, actual) in actual.as_object().unwrap() {
        assert_eq!(actual, &expected[case], "{case}");
    }
}

#[tokio::test]
async fn only_a_pod_of_another_image_that_may_have_state_starts_with_its_variables() {
    let mut config =
        Config::new(kube::Client::new(axum::Router::new(), "fission"), Default::default(), "s", "i");
    config.calls = Some(CallAccess::new("http://calls:8892".parse().unwrap(), b"s"));
    let fetchers = FetcherConnector::new(&config.secret, Default::default()).unwrap();
    let variables = |plan: &EnvironmentPlan, function: Option<&Function>| {
        runtime_pod_spec(plan, function, &config, &fetchers).unwrap()["containers"][0]["env"].clone()
    };

    let stock = plan(&plain_environment(), None);
    let expected = json!([
        {"name": "FISSION_STATE_URL", "value": "http://calls:8892"},
        {"name": "FISSION_STATE_TOKEN_PATH", "value": "/secrets/.fissile/.state-token"},
    ]);
    assert_eq!(variables(&stock, None), expected);
    assert_eq!(variables(&stock, Some(&function(json!({"state": {}})))), expected);
    assert_eq!(variables(&stock, Some(&function(json!({})))), json!([]));
    assert_eq!(variables(&EnvironmentPlan { bundled: true, ..stock }, None), json!([]));
}
