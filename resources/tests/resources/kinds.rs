use std::time::Duration;

use fissile_resources::{
    Condition, Environment, ExecutorType, Function, FunctionRevision, HttpTrigger, Kind, Resource,
    TimeTrigger, Validate, schema, validate_json,
};
use serde_json::json;

#[test]
fn reads_nulls_and_empties_as_unset() {
    let trigger = HttpTrigger::from_json(&json!({
        "metadata": {"name": "t", "creationTimestamp": null, "annotations": null},
        "spec": {
            "relativeurl": "/a", "prefix": "", "method": "PUT", "methods": ["PUT", "GET"], "corsConfig": null,
            "functionref": {"type": "name", "name": "f", "functionweights": null},
            "ingressconfig": {"annotations": null},
        },
        "status": null,
    }))
    .unwrap();
    assert_eq!((trigger.spec.path(), trigger.spec.is_prefix()), ("/a", false));
    assert_eq!(trigger.spec.effective_methods(), ["GET", "PUT"]);
    assert_eq!(trigger.spec.function_ref.targets(), [("f", 1)]);
}

#[test]
fn keeps_unknown_fields_at_any_depth() {
    let mut json = Function::named("default", "f").to_json();
    json["novel"] = 1.into();
    json["spec"]["InvokeStrategy"]["ExecutionStrategy"]["Burst"] = json!([{"a": 1}]);
    json["spec"]["secrets"] = json!([{"namespace": "", "name": "s", "optional": true}]);
    json["spec"]["podspec"] = json!({"containers": [{"novel": true}]});
    json["status"] = json!({"provisionedReady": 2});
    assert_eq!(Function::from_json(&json).unwrap().to_json(), json);
    assert_eq!(
        schema::unknown_fields(Kind::FUNCTION, &json),
        ["spec.InvokeStrategy.ExecutionStrategy.Burst", "spec.secrets[0].optional"]
    );
}

#[test]
fn a_stored_object_is_read_whole_whatever_its_durable_fields_hold() {
    for (key, value) in [
        ("state", json!("active")),
        ("state", json!({"maxKeys": "many"})),
        ("invocation", json!(7)),
        ("invocation", json!({"retry": {"maxAttempts": 500}, "onSuccess": {}})),
    ] {
        let mut function = Function::named("default", "f");
        function.spec.environment.name = "e".into();
        function.spec.package.package_ref.name = "p".into();
        let mut stored = function.to_json();
        stored["spec"][key] = value;

        let read = Function::from_json(&stored).unwrap();
        assert_eq!(read.to_json(), stored);
        assert!(read.spec.state.is_none() && read.validate().is_ok());
        let faults = validate_json(Kind::FUNCTION, &stored).unwrap_err();
        assert!(faults.0[0].field.starts_with(&format!("spec.{key}")), "{faults}");

        let revision = FunctionRevision::from_json(&json!({"spec": {"snapshot": stored["spec"]}})).unwrap();
        assert_eq!(revision.spec.snapshot, read.spec);
        assert_eq!(revision.to_json()["spec"]["snapshot"], stored["spec"]);
    }

    let timer = TimeTrigger::from_json(&json!({"spec": {"paused": "no", "retry": 3}})).unwrap();
    assert!(!timer.spec.paused && timer.spec.retry.is_none());
    assert_eq!(timer.to_json()["spec"]["retry"], 3);
    assert!(Function::from_json(&json!({"spec": {"state": 1, "concurrency": "many"}})).is_err());
}

#[test]
fn gives_the_values_in_effect() {
    let mut spec = Function::default().spec;
    assert_eq!(spec.executor(), ExecutorType::Poolmgr);
    assert_eq!((spec.effective_concurrency(), spec.effective_requests_per_pod()), (500, 1));
    assert_eq!((spec.effective_timeout().as_secs(), spec.effective_idle_timeout().as_secs()), (60, 120));
    spec.idle_timeout = Some(0);
    spec.invoke_strategy.execution.specialization_timeout = 5;
    assert_eq!(spec.effective_idle_timeout(), Duration::ZERO);
    assert_eq!(spec.effective_specialization_timeout().as_secs(), 120);

    let container = json!({"env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {}}]});
    let json = json!({"spec": {"version": 2, "poolsize": 9, "builder": {"container": container}}});
    let environment = Environment::from_json(&json).unwrap();
    assert_eq!(environment.spec.effective_pool_size(), 3);
    assert_eq!(environment.builder_variables(), [("A".into(), "1".into())]);
}

#[test]
fn a_condition_keeps_its_time_until_it_flips() {
    let then = "2020-01-01T00:00:00Z";
    let mut conditions =
        vec![Condition { last_transition_time: then.into(), ..Condition::new("Ready", true, "A", "", 1) }];
    Condition::new("Ready", true, "B", "", 2).set_in(&mut conditions);
    assert_eq!((conditions[0].reason.as_str(), conditions[0].last_transition_time.as_str()), ("B", then));
    Condition::new("Ready", false, "C", "", 2).set_in(&mut conditions);
    assert!(conditions.len() == 1 && conditions[0].last_transition_time.as_str() > then);
}
