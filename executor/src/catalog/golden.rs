//! Fingerprints that released versions have written on running pods. If one of these moves, an upgrade
//! replaces every instance in every cluster.

use std::sync::Arc;

use fissile_resources::Event as WatchEvent;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Catalog, Update};
use crate::Workload;
use crate::event::Event;

/// An object named `name`, with these fields beside its metadata.
fn applied<T: DeserializeOwned>(name: &str, mut object: Value) -> WatchEvent<Arc<T>> {
    object["metadata"]["name"] = name.into();
    object["metadata"]["namespace"] = "shop".into();
    object["metadata"]["uid"] = format!("uid-of-{name}").into();
    WatchEvent::Applied(Arc::new(serde_json::from_value(object).unwrap()))
}

fn resolve(environment: Value, deployment: Value, mut function: Value) -> Arc<Workload> {
    function["spec"]["environment"]["name"] = "env".into();
    function["spec"]["package"]["packageref"] = json!({"name": "code", "resourceversion": "7"});
    let mut catalog = Catalog { dedicates_hosts: true, ..Catalog::default() };
    catalog.apply(Update::Environment(applied("env", environment)));
    catalog.apply(Update::Package(applied("code", json!({"spec": {"deployment": deployment}}))));
    catalog.apply(Update::Secret(applied("keys", json!({"data": {"token": "c2VjcmV0"}}))));
    let settings = json!({"data": {"mode": "fast"}, "binaryData": {"logo": "AAE="}});
    catalog.apply(Update::ConfigMap(applied("settings", settings)));
    catalog.apply(Update::Function(applied("f", function)));
    let mut events = catalog.flush();
    let Some(Event::PutFunction(plan)) = events.pop() else { panic!("the function has no plan") };
    plan.wanted.workload.clone().unwrap()
}

fn plain_environment() -> Value {
    json!({"spec": {"version": 3, "runtime": {"image": "fission/python-env"}}})
}

fn full_environment() -> Value {
    json!({
        "metadata": {"annotations": {"fissile/local-command": "python3 server.py"}},
        "spec": {
            "version": 2,
            "runtime": {
                "image": "acme/python:3",
                "container": {"name": "env", "env": [{"value": "é", "name": "A"}]},
                "podspec": {"nodeSelector": {"disk": "ssd"}},
                "fromALaterVersion": [1.5, null],
            },
            "allowedFunctionsPerContainer": "infinite",
            "resources": {"limits": {"memory": "128Mi"}},
            "terminationGracePeriod": 0,
            "keeparchive": true,
            "imagepullsecret": "registry",
        },
    })
}

fn literal() -> Value {
    json!({"literal": "aGk="})
}

#[test]
fn environments_keep_their_fingerprints() {
    let wasm = json!({"spec": {"version": 3, "runtime": {"image": "fissile/wasm-env"}}});
    let found = [plain_environment(), full_environment(), wasm]
        .map(|environment| resolve(environment, literal(), json!({})).environment.fingerprint.to_string());
    assert_eq!(
        found,
        [
            "9ab3715771274ae4f6fa329ec5b0b1cd",
            "4067b3c6274ed2659af0ab52a27e9111",
            "347cd9ced9b7d23ce772a080048137d4"
        ]
    );
}

#[test]
fn archives_keep_their_fingerprints() {
    let checked = json!({"url": "http://a/1", "checksum": {"type": "sha256", "sum": "0a1b"}});
    let found = [literal(), checked, json!({"url": "http://a/1"})]
        .map(|archive| resolve(plain_environment(), archive, json!({})).archive.to_string());
    assert_eq!(
        found,
        [
            "0200278897033629ea5a4635b01b9092",
            "22b024e0ebea6d584d7961cbe8275a71",
            "ff9b7d1066e06457d572e4e7984f05c3"
        ]
    );
}

#[test]
fn functions_keep_their_fingerprints() {
    let executor = |name: &str| json!({"ExecutionStrategy": {"ExecutorType": name, "MaxScale": 2}});
    let full = json!({
        "metadata": {"annotations": {"fissile/protocol": "h2c"}},
        "spec": {
            "package": {"functionName": "orders.handle"},
            "requestsPerPod": 5,
            "secrets": [{"name": "keys", "namespace": "shop"}],
            "configmaps": [{"name": "settings", "namespace": "shop", "mountPath": "app"}],
            "resources": {"limits": {"memory": "64Mi"}},
            "podspec": {"priorityClassName": "high"},
        },
    });
    let mut sandboxed = full.clone();
    sandboxed["metadata"]["annotations"] = json!({"fissile/allowed-hosts": "a.example, b.example"});
    let variables = json!([{"name": "B", "value": "2"}]);
    sandboxed["spec"]["env"] = variables.clone();
    let wasm = json!({"spec": {"version": 3, "runtime": {"image": "fissile/wasm-env"}}});
    let strict = json!({"metadata": {"annotations": {"fission.io/concurrency-enforcement": "strict"}}});
    let found = [
        (plain_environment(), json!({})),
        (plain_environment(), strict),
        (plain_environment(), json!({"spec": {"onceOnly": true}})),
        (plain_environment(), json!({"spec": {"InvokeStrategy": executor("newdeploy")}})),
        (plain_environment(), json!({"spec": {"InvokeStrategy": executor("container")}})),
        (plain_environment(), full.clone()),
        (full_environment(), full),
        (wasm, sandboxed),
        (plain_environment(), json!({"spec": {"InvokeStrategy": executor("newdeploy"), "env": variables}})),
    ]
    .map(|(environment, function)| resolve(environment, literal(), function).fingerprint.to_string());
    assert_eq!(
        found,
        [
            "269ffc03a10023867e1793167f13e8a8",
            "ae73c0ea681996c58acd41029880ad70",
            "0a1a160c8bdbe0d089a803378573a435",
            "b57380e8a98f9ec00f33ee14fe4c8321",
            "3fea4d4f45dcb9638b6c61dd70111481",
            "443893165682af75ebe53780a5e01a49",
            "c93e6cd8344548097696abd13d3cf5b3",
            "832cfce12c7858ea6311d8f53700f541",
            "d1855a6d15c95c20c434aa9be4347a76",
        ]
    );
}

#[test]
fn of_state_and_invocation_only_the_keyspace_is_in_a_fingerprint() {
    let of = |spec: Value| resolve(plain_environment(), literal(), json!({"spec": spec})).fingerprint;
    let with_state = of(json!({"state": {}}));
    assert_ne!(with_state, of(json!({})));
    assert_ne!(with_state, of(json!({"state": {"keyspace": "other"}})));

    let sticky = json!({"source": "header", "name": "X-User"});
    let tuned = json!({"keyspace": "f", "maxKeys": 5, "defaultTTL": "1h", "sticky": sticky});
    assert_eq!(of(json!({"state": tuned})), with_state);
    assert_eq!(of(json!({"invocation": {"retry": {"maxAttempts": 2}}})), of(json!({})));
}
