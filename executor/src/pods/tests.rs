//! The objects that plans call for, and what is read from pods. The cluster suite covers the rest.

use std::sync::Arc;

use fissile_resources::{Environment, Function, Resource};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Config;
use super::desired::DesiredGroup;
use super::group::{Group, GroupPod};
use super::summary::PodSummary;
use crate::fetcher::FetcherConnector;
use crate::{Dedicated, EnvironmentPlan, Fault, Fingerprint, Name, Reason};

pub(super) fn desired_group(runtime: Value, function: Option<Value>) -> Result<DesiredGroup, Fault> {
    desired_group_over(Value::Null, runtime, function)
}

fn desired_group_over(
    chart_podspec: Value,
    runtime: Value,
    function: Option<Value>,
) -> Result<DesiredGroup, Fault> {
    let metadata = json!({"name": "py", "namespace": "team", "uid": "1234-abcd-5678"});
    let mut environment =
        json!({"metadata": metadata, "spec": {"version": 3, "runtime": {"image": "python"}}});
    super::merge(&mut environment["spec"]["runtime"], &runtime);
    let dedicated = function.map(|spec| {
        let function = Function::from_json(&json!({"metadata": metadata, "spec": spec})).unwrap();
        Dedicated {
            function: Arc::new(function),
            version: None,
            role: crate::DedicatedRole::Serving,
            min: 0,
            max: 4,
            autoscaled: true,
        }
    });
    let plan = EnvironmentPlan {
        bundled: false,
        pod_namespace: None,
        fault: None,
        variables: Default::default(),
        max_pool_size: 0,
        name: Name::new("team", "py"),
        fingerprint: Fingerprint::of(["one"]),
        dedicated,
        pool_size: 1,
        shared: false,
        sandboxed: false,
        resource: Arc::new(Environment::from_json(&environment).unwrap()),
    };
    desired_group_of(plan, chart_podspec)
}

/// It needs a Tokio runtime, for the client in `Config`.
pub(super) fn desired_group_of(plan: EnvironmentPlan, chart_podspec: Value) -> Result<DesiredGroup, Fault> {
    let client = kube::Client::new(axum::Router::new(), "fission");
    let mut config = Config::new(client, Default::default(), "secret", "fissile");
    config.runtime_podspec = chart_podspec;
    let fetchers = FetcherConnector::new(&config.secret, Default::default()).unwrap();
    let name = super::names::GroupNames::of(&plan).plain;
    DesiredGroup::new(&Arc::new(plan), name, &config, &fetchers)
}

pub(super) fn template(desired: &DesiredGroup) -> &Value {
    &desired.deployment.spec["template"]
}

pub(super) fn summarize(pod: &Value) -> PodSummary {
    PodSummary::of(&serde_json::from_value(pod.clone()).unwrap())
}

#[tokio::test]
async fn a_podspec_is_merged_but_cannot_take_over_the_fetcher() {
    let runtime = json!({
        "container": {"name": "", "image": "", "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "1"}]},
        "podspec": {
            "automountServiceAccountToken": true,
            "containers": [
                {"name": "py", "env": [{"name": "B", "value": "2"}], "resources": null},
                {"name": "fetcher", "image": "mine", "command": ["sh"], "resources": {"limits": {"cpu": "1"}}},
                {"name": "proxy", "image": "envoy"},
            ],
        },
    });
    let desired = desired_group(runtime, None).unwrap();
    let pod = &template(&desired)["spec"];
    let [runtime, fetcher, proxy] = [0, 1, 2].map(|index| &pod["containers"][index]);
    assert_eq!(&*desired.name.name, "poolmgr-py-team-1234abcd");
    assert_eq!(
        [runtime, fetcher, proxy].map(|container| &container["image"]),
        ["python", "fissile", "envoy"]
    );
    assert_eq!(runtime["env"], json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]));
    assert_eq!(fetcher["command"], json!(["/usr/local/bin/fissile-fetcher"]));
    assert_eq!(fetcher["resources"]["limits"]["cpu"], "1");
    assert_eq!(pod["automountServiceAccountToken"], false);
}

#[tokio::test]
async fn ways_out_of_a_pod_are_refused() {
    for podspec in [
        json!({"hostNetwork": true}),
        json!({"serviceAccountName": "admin"}),
        json!({"containers": [{"name": "fetcher", "securityContext": {"privileged": true}}]}),
        json!({"volumes": [{"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}]}),
    ] {
        assert_eq!(
            desired_group(json!({"podspec": podspec}), None).err().unwrap().reason,
            Reason::InvalidSpec
        );
    }
}

#[tokio::test]
async fn a_container_function_gets_its_port_secrets_and_autoscaler() {
    let function = json!({
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container", "MaxScale": 4, "TargetCPUPercent": 50}},
        "podspec": {"containers": [{"name": "web", "image": "web", "ports": [{"name": "grpc", "containerPort": 90}]}]},
        "secrets": [{"name": "keys", "mountPath": "own"}],
    });
    let desired = desired_group(Value::Null, Some(function)).unwrap();
    let service = &desired.service.as_ref().unwrap().spec;
    let autoscaler = &desired.autoscaler.as_ref().unwrap().spec;
    assert_eq!(service["ports"][0]["targetPort"], 90);
    assert_eq!([&autoscaler["minReplicas"], &autoscaler["maxReplicas"]], [1, 4]);
    assert_eq!(autoscaler["metrics"][0]["containerResource"]["target"]["averageUtilization"], 50);

    let mut pod = template(&desired).clone();
    assert_eq!(pod["spec"]["containers"][0]["envFrom"], json!([{"secretRef": {"name": "keys"}}]));
    assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"], "/secrets/own");
    pod["status"] = json!({"podIP": "fd00::1", "conditions": [{"type": "Ready", "status": "True"}]});
    let pod = summarize(&pod);
    assert!(pod.usable && pod.http2);
    assert_eq!(pod.endpoint("", true).address, "[fd00::1]:90");
}

#[test]
fn a_pod_says_why_it_is_not_starting() {
    let start_fault = |status: Value| summarize(&json!({"status": status})).start_fault;
    let waiting = |reason: &str| {
        let last = json!({"terminated": {"exitCode": 3, "reason": "Error", "message": "no such module\n"}});
        start_fault(
            json!({"containerStatuses": [{"name": "py", "state": {"waiting": {"reason": reason}}, "lastState": last}]}),
        )
    };
    assert_eq!(waiting("ContainerCreating"), None);
    assert_eq!(waiting("ImagePullBackOff").unwrap().reason, Reason::ImagePullFailed);
    let crash = Fault::new(Reason::CrashLoop, "container \"py\" exited with code 3 (Error)\nno such module");
    assert_eq!(waiting("CrashLoopBackOff"), Some(crash));
    let unscheduled = json!({"conditions": [{"type": "PodScheduled", "status": "False"}]});
    assert_eq!(start_fault(unscheduled).unwrap().reason, Reason::Unschedulable);
}

#[tokio::test]
async fn a_pool_starts_a_few_pods_at_a_time_for_each_node_but_shows_all_that_find_no_room() {
    let desired = Arc::new(desired_group(json!({}), None).unwrap());
    let mut group = Group::new(Instant::now());
    drop(group.set_desired(desired.clone()));
    group.pending_claims = 40;
    let mut replicas_with = |name: &str, node: Option<&str>| {
        let scheduled =
            json!({"type": "PodScheduled", "status": if node.is_some() { "True" } else { "False" }});
        let mut pod = template(&desired).clone();
        pod["spec"]["nodeName"] = node.into();
        pod["status"] = json!({"conditions": [scheduled]});
        group.pods.insert(name.into(), GroupPod::new(summarize(&pod)));
        group.desired_replicas(&desired, Instant::now())
    };
    assert_eq!(replicas_with("a", Some("one")), 6);
    assert_eq!(replicas_with("b", Some("one")), 6);
    assert_eq!(replicas_with("c", Some("two")), 12);
    assert_eq!(replicas_with("d", None), 13);
}

#[test]
fn an_endpoint_says_how_to_avoid_a_pod_that_inherits_its_address() {
    use fissile_protocol::feed::{Identity, endpoint::AddressCheck};

    let check = |executor: &str, variable: &str| {
        let spec = json!({"containers": [{"name": "fetcher", "env": [{"name": variable}]}]});
        let labels = json!({"executorType": executor, "fissile/group": "group"});
        let metadata = json!({"uid": "pod-uid", "namespace": "team", "labels": labels});
        summarize(&json!({"metadata": metadata, "spec": spec, "status": {"podIP": "fd00::7"}}))
            .endpoint("", false)
            .address_check
    };
    let identity = Identity { address: "[fd00::7]:8000".into(), expected: "pod-uid".into() };
    assert_eq!(check("poolmgr", "FETCHER_TLS_CERTIFICATE"), Some(AddressCheck::Identity(identity)));
    assert_eq!(check("poolmgr", "FETCHER_PUBLIC_KEY"), None);
    assert_eq!(check("container", "OTHER"), Some(AddressCheck::Service("group.team.svc:80".into())));
}

#[tokio::test]
async fn the_charts_podspec_lies_under_the_environments() {
    let variables = json!([{"name": "A", "value": "chart"}, {"name": "B", "value": "chart"}]);
    let chart = json!({
        "nodeSelector": {"pool": "functions", "disk": "slow"},
        "containers": [{"env": variables}, {"name": "fetcher", "securityContext": {"runAsUser": 7}}],
    });
    let runtime = json!({
        "container": {"env": [{"name": "B", "value": "own"}]},
        "podspec": {"nodeSelector": {"disk": "fast"}},
    });
    let desired = desired_group_over(chart, runtime, None).unwrap();
    let pod = &template(&desired)["spec"];
    assert_eq!(pod["nodeSelector"], json!({"pool": "functions", "disk": "fast"}));
    assert_eq!(
        pod["containers"][0]["env"],
        json!([{"name": "A", "value": "chart"}, {"name": "B", "value": "own"}])
    );
    assert_eq!(pod["containers"][1]["securityContext"]["runAsUser"], 7);
}

#[tokio::test]
async fn the_function_is_found_behind_a_mesh_proxy() {
    let function = json!({
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container", "MaxScale": 4}},
        "podspec": {"containers": [{"name": "web", "image": "web", "ports": [{"containerPort": 90}]}]},
    });
    let mut pod = template(&desired_group(Value::Null, Some(function)).unwrap()).clone();
    let proxy = json!({"name": "linkerd-proxy", "ports": [{"containerPort": 4143}]});
    pod["spec"]["containers"].as_array_mut().unwrap().insert(0, proxy);
    let statuses = json!([{"name": "linkerd-proxy", "restartCount": 0}, {"name": "web", "restartCount": 2}]);
    pod["status"] = json!({"podIP": "10.0.0.1", "containerStatuses": statuses});
    let pod = summarize(&pod);
    assert_eq!((&*pod.endpoint("", false).address, pod.restarts), ("10.0.0.1:90", 2));
}

#[tokio::test]
async fn every_daemon_makes_the_same_deployment() {
    let [first, second] = [(); 2].map(|()| desired_group(json!({}), None).unwrap());
    assert_eq!(first.deployment, second.deployment);
    assert_eq!(first.service, second.service);
    assert_eq!(first.autoscaler, second.autoscaler);
}

#[test]
fn a_container_functions_endpoint_id_changes_with_its_restarts_and_its_readiness() {
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2030-01-02T03:04:05Z"});
    let pod = summarize(&json!({
        "metadata": {"uid": "pod-uid", "labels": {"executorType": "container"}},
        "spec": {"containers": [{"name": "web"}]},
        "status": {"conditions": [ready], "containerStatuses": [{"name": "web", "restartCount": 2}]},
    }));
    assert_eq!(pod.endpoint("", false).id, "pod-uid-2-20300102030405");
}
