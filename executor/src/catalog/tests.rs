use std::sync::Arc;

use fissile_resources::{
    Archive, ByteString, Environment, Event as WatchEvent, Function, Mount, Package, Resource, Secret,
};

use super::{Catalog, Update};
use crate::event::Event;
use crate::plan::FunctionPlan;
use crate::{Fingerprint, Reason};

fn function() -> Function {
    let mut function = Function::named("default", "f");
    function.spec.environment.name = "env".into();
    function.spec.package.package_ref.name = "code".into();
    function.spec.secrets = vec![Mount::new("default", "key")];
    function
}

fn put(function: Function) -> Update {
    Update::Function(WatchEvent::Applied(Arc::new(function)))
}

fn package(deployment: &str, status: &str) -> Update {
    let mut package = Package::named("default", "code");
    package.spec.source = Archive::from_literal(b"source");
    package.spec.deployment = Archive::from_literal(deployment.as_bytes());
    package.status.build_status = status.into();
    Update::Package(WatchEvent::Applied(Arc::new(package)))
}

fn secret(key: &str, value: &str) -> Update {
    let mut secret = Secret::named("default", "key");
    secret.data = Some([(key.to_owned(), ByteString(value.into()))].into());
    Update::Secret(WatchEvent::Applied(Arc::new(secret)))
}

fn plan(catalog: &mut Catalog, update: Update) -> Option<Arc<FunctionPlan>> {
    catalog.apply(update);
    catalog.flush().into_iter().find_map(|event| match event {
        Event::PutFunction(plan) => Some(plan),
        _ => None,
    })
}

fn fingerprint(catalog: &mut Catalog, update: Update) -> Result<Fingerprint, Reason> {
    plan(catalog, update)
        .unwrap()
        .wanted
        .workload
        .as_ref()
        .map(|workload| workload.fingerprint)
        .map_err(|fault| fault.reason)
}

/// Also checks that each missing part is named until it arrives.
fn complete() -> (Catalog, Fingerprint) {
    let mut catalog = Catalog::default();
    let environment =
        Update::Environment(WatchEvent::Applied(Arc::new(Environment::named("default", "env"))));
    assert_eq!(fingerprint(&mut catalog, put(function())), Err(Reason::EnvironmentNotFound));
    assert_eq!(fingerprint(&mut catalog, environment), Err(Reason::PackageNotFound));
    assert_eq!(fingerprint(&mut catalog, package("", "running")), Err(Reason::PackageNotBuilt));
    assert_eq!(fingerprint(&mut catalog, package("one", "succeeded")), Err(Reason::SecretNotFound));
    let fingerprint = fingerprint(&mut catalog, secret("token", "1")).unwrap();
    (catalog, fingerprint)
}

#[test]
fn fingerprints_follow_content_alone() {
    let (mut catalog, first) = complete();
    assert_eq!(complete().1, first);
    assert_ne!(fingerprint(&mut catalog, secret("token", "2")), Ok(first));
    assert_eq!(fingerprint(&mut catalog, secret("token", "1")), Ok(first));

    let mut restamped = function();
    restamped.status.instances = 3;
    restamped.metadata.resource_version = Some("9".into());
    assert!(plan(&mut catalog, put(restamped.clone())).is_none());
    restamped.spec.package.package_ref.resource_version = "8".into();
    assert_eq!(fingerprint(&mut catalog, put(restamped.clone())), Ok(first));
    restamped.metadata.uid = Some("made again".into());
    assert_ne!(fingerprint(&mut catalog, put(restamped)), Ok(first));
}

#[test]
fn a_port_named_grpc_means_http2() {
    let mut function = function();
    for (name, http2) in [("grpc", true), ("h2c", true), ("http-env", false)] {
        function.spec.podspec = serde_json::json!({"containers": [{"ports": [{"name": name}]}]});
        assert_eq!(crate::plan::speaks_http2(&function, &Environment::default()), http2);
    }
}

#[test]
fn a_new_listing_applies_missed_deletions() {
    let (mut catalog, _) = complete();
    let nothing = Update::Secret(WatchEvent::Listed(Vec::new()));
    assert_eq!(fingerprint(&mut catalog, nothing), Err(Reason::SecretNotFound));
    catalog.apply(Update::Function(WatchEvent::Listed(Vec::new())));
    assert!(matches!(catalog.flush()[..], [Event::RemoveFunction(_)]));
    assert!(catalog.function_references.users().next().is_none());
}

#[test]
fn what_cannot_run_is_refused_with_a_reason() {
    let (mut catalog, _) = complete();
    let mut odd = function();
    odd.spec.invoke_strategy.execution.executor_type = "container".into();
    assert_eq!(fingerprint(&mut catalog, put(odd.clone())), Err(Reason::Unsupported));
    odd.spec.invoke_strategy.execution.executor_type = "newdeploy".into();
    odd.metadata.annotations = Some([("fissile/target-latency".to_owned(), "soon".to_owned())].into());
    assert_eq!(fingerprint(&mut catalog, put(odd)), Err(Reason::InvalidAnnotation));
    catalog.apply(put(function()));
    assert_eq!(fingerprint(&mut catalog, secret("../../../key", "1")), Err(Reason::Unsupported));
}

#[test]
fn a_sandboxed_function_stays_loaded_and_is_reloaded_when_its_limits_change() {
    let (mut catalog, _) = complete();
    let mut environment = Environment::named("default", "env");
    environment.spec.runtime.image = "fissile/wasm-env".into();
    let first = plan(&mut catalog, Update::Environment(WatchEvent::Applied(Arc::new(environment)))).unwrap();
    assert_eq!((first.wanted.policy.min, first.wanted.policy.max), (1, 1));

    let mut function = function();
    function.metadata.annotations =
        Some([("fissile/allowed-hosts".into(), "a.test, b.test:81".into())].into());
    let second = plan(&mut catalog, put(function.clone())).unwrap().wanted.workload.clone().unwrap();
    assert_ne!(second.fingerprint, first.wanted.workload.as_ref().unwrap().fingerprint);
    let order = second.sandbox.as_ref().unwrap().order(None, None);
    assert_eq!(order["allowedHosts"], serde_json::json!(["a.test", "b.test:81"]));

    function.spec.resources = serde_json::json!({"limits": {"memory": "lots"}});
    assert_eq!(fingerprint(&mut catalog, put(function)), Err(Reason::Unsupported));
}

#[test]
fn a_change_of_strictness_or_of_the_protocol_replaces_the_instances() {
    let (mut catalog, first) = complete();
    let mut planned = |once_only, key: &str, value: &str| {
        let mut function = function();
        function.spec.once_only = once_only;
        function.metadata.annotations = Some([(key.into(), value.into())].into());
        let plan = plan(&mut catalog, put(function)).unwrap();
        let workload = plan.wanted.workload.as_ref().unwrap();
        (
            plan.wanted.policy.sharing != crate::plan::SlotSharing::Shared,
            workload.http2,
            workload.fingerprint == first,
        )
    };
    assert_eq!(planned(false, "other", ""), (false, false, true));
    assert_eq!(planned(true, "other", ""), (true, false, false));
    assert_eq!(planned(false, "fission.io/concurrency-enforcement", "strict"), (true, false, false));
    assert_eq!(planned(false, "fissile/protocol", "h2c"), (false, true, false));
}

#[test]
fn workers_apply_on_a_cluster_to_python_functions_that_take_one_request() {
    let workers = |on_cluster, image: &str, of_environment: &str, of_function: &str, requests_per_pod| {
        let annotate =
            |value: &str| (!value.is_empty()).then(|| [("fissile/workers".into(), value.into())].into());
        let (mut catalog, _) = complete();
        catalog.dedicates_hosts = on_cluster;
        let mut environment = Environment::named("default", "env");
        environment.spec.runtime.image = image.into();
        environment.metadata.annotations = annotate(of_environment);
        catalog.apply(Update::Environment(WatchEvent::Applied(Arc::new(environment))));
        let mut function = function();
        function.spec.requests_per_pod = requests_per_pod;
        function.metadata.annotations = annotate(of_function);
        let plan = plan(&mut catalog, put(function)).unwrap();
        let workload = plan.wanted.workload.clone().map_err(|fault| fault.message)?;
        Ok::<_, String>((workload.workers.map(|workers| workers.count), plan.wanted.policy.slots))
    };
    let python = "fissile/python-env";
    assert_eq!(workers(true, python, "", "", 1), Ok((None, 1)));
    assert_eq!(workers(true, python, "64", "", 1), Ok((Some(64), 64)));
    assert_eq!(workers(true, "acme/ml", "64", " 8 ", 1), Ok((Some(8), 8)));
    assert_eq!(workers(true, python, "64", "1", 1), Ok((None, 1)));
    assert_eq!(workers(true, python, "64", "", 5), Ok((None, 5)));
    assert_eq!(workers(false, python, "64", "", 1), Ok((None, 1)));
    for (refusal, cause) in [
        (workers(true, python, "", "8", 5), "requestsPerPod"),
        (workers(true, "fissile/node-env", "", "8", 1), "only Python"),
        (workers(false, python, "", "many", 1), "from 1 to 1024, not \"many\""),
        (workers(true, python, "0", "", 1), "from 1 to 1024"),
    ] {
        assert!(refusal.clone().unwrap_err().contains(cause), "{refusal:?}");
    }
}

#[test]
fn only_a_runtime_that_reports_its_handlers_end_is_told_of_hang_ups() {
    let is_told = |on_cluster: bool, image: &str, edit: fn(&mut Function)| {
        let mut catalog = Catalog { dedicates_hosts: on_cluster, ..Catalog::default() };
        let mut environment = Environment::named("default", "env");
        environment.spec.runtime.image = image.into();
        catalog.apply(Update::Environment(WatchEvent::Applied(Arc::new(environment))));
        let mut function = function();
        edit(&mut function);
        !plan(&mut catalog, put(function)).unwrap().wanted.routing.strict
    };
    assert!(is_told(false, "fission/node-env", |_| {}));
    assert!(is_told(true, "localhost/fissile/node-env:test", |_| {}));
    assert!(!is_told(true, "fission/node-env", |_| {}));
    assert!(!is_told(false, "fission/node-env", |function| function.spec.once_only = true));
    assert!(!is_told(false, "fission/go-env", |function| {
        function.metadata.annotations.get_or_insert_default().insert("fissile/protocol".into(), "h2c".into());
    }));
    // Here no limit depends on the handler's end.
    assert!(is_told(true, "fission/node-env", |function| {
        function.spec.invoke_strategy.execution.executor_type = "newdeploy".into();
    }));
}
