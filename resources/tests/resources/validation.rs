use fissile_resources::{Archive, Kind, validate_json};
use serde_json::{Value, json};

/// `valid` passes. With the value at a dotted path replaced, it has one fault, at or under that path.
fn check(kind: Kind, mut valid: Value, cases: Value) {
    valid["metadata"] = json!({"name": "x", "namespace": "shop"});
    assert_eq!(validate_json(kind, &valid), Ok(()));
    for case in cases.as_array().unwrap() {
        let (path, mut object) = (case[0].as_str().unwrap(), valid.clone());
        *path.split('.').fold(&mut object, |value, key| &mut value[key]) = case[1].clone();
        let Err(faults) = validate_json(kind, &object) else { panic!("{case} was accepted") };
        let field = format!("{path}{}", case[2].as_str().unwrap_or_default());
        assert_eq!(faults.0.iter().map(|it| &it.field).collect::<Vec<_>>(), [&field], "{faults}");
    }
}

#[test]
fn environments() {
    let cases = json!([
        ["metadata.name", "Big"], ["metadata.name", ""], ["metadata.namespace", "a.b"],
        ["metadata.labels", {"a": "b c"}, ".a"],
        ["spec.version", 4], ["spec.version", "3"], ["spec.poolsize", -1], ["spec.runtime.image", ""],
        ["spec.allowedFunctionsPerContainer", "two"], ["spec.terminationGracePeriod", -1],
        ["spec.runtime.podspec.hostPID", true], ["spec.builder.podspec.serviceAccountName", "admin"],
        ["spec.runtime.podspec.volumes", [{}, {"hostPath": {}}], "[1].hostPath"],
        ["spec.runtime.podspec.initContainers", [{"securityContext": {"privileged": true}}], "[0].securityContext.privileged"],
        ["spec.runtime.container.securityContext.capabilities.add", ["NET_BIND_SERVICE", "SYS_ADMIN"], "[1]"],
        ["spec.runtime.container.env", [{"name": "PORT", "value": 80}], "[0].value"],
    ]);
    check(Kind::ENVIRONMENT, json!({"spec": {"version": 3, "runtime": {"image": "i"}}}), cases);
}

#[test]
fn packages() {
    let literal = |size| Archive::from_literal(&vec![0; size]).literal;
    let cases = json!([
        ["spec.environment.namespace", "other"], ["spec.deployment.type", "tar"], ["spec.deployment.literal", "!"],
        ["spec.deployment.literal", literal(262_145)], ["spec.source", {"literal": "aGk=", "url": "http://a"}],
        ["spec.source.checksum.sum", "AB"], ["spec.source.checksum.type", "md5"], ["spec.source.oci", {"image": "i"}],
    ]);
    let spec = json!({"environment": {"name": "e"}, "source": {"checksum": {}}, "deployment": {"literal": literal(262_144)}});
    check(Kind::PACKAGE, json!({"spec": spec}), cases);
}

#[test]
fn functions() {
    let mount = |name, path| json!({"name": name, "mountPath": path});
    let cases = json!([
        ["spec.environment.name", ""], ["spec.package.packageref.namespace", "other"], ["spec.concurrency", -1],
        ["spec.InvokeStrategy.ExecutionStrategy.ExecutorType", "lambda"],
        ["spec.InvokeStrategy.ExecutionStrategy.TargetCPUPercent", 101],
        ["spec.InvokeStrategy.ExecutionStrategy", {"ExecutorType": "newdeploy", "MinScale": 3, "MaxScale": 2}, ".MaxScale"],
        ["spec.secrets", [mount("a", "x/../../y")], "[0].mountPath"], ["spec.secrets", [mount("a", "/etc")], "[0].mountPath"],
        ["spec.configmaps", [mount("a", "x"), mount("b", "./x/")], "[1].mountPath"],
        ["spec.secrets", [{"name": "a", "namespace": "other"}], "[0].namespace"],
        ["spec.env", [{"name": "A"}]], ["spec.streaming.protocol", "quic"],
    ]);
    let spec = json!({"environment": {"name": "e"}, "package": {"packageref": {"name": "p"}}});
    check(Kind::FUNCTION, json!({"spec": spec}), cases);

    let spec = json!({
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container", "MaxScale": 1}},
        "podspec": {"containers": [{"ports": [{"containerPort": 80}]}]},
    });
    let cases = json!([["spec.podspec", null], ["spec.podspec.containers", [{}], "[0].ports"]]);
    check(Kind::FUNCTION, json!({"spec": spec}), cases);
}

#[test]
fn http_triggers() {
    let cases = json!([
        ["spec.relativeurl", ""], ["spec.relativeurl", "a"], ["spec.relativeurl", "/"], ["spec.relativeurl", "/readyz"],
        ["spec.relativeurl", "/{"], ["spec.relativeurl", "/{a:[}"], ["spec.prefix", "/a/../b"],
        ["spec.prefix", "/fission-function/x"], ["spec.methods", ["GET", "get"], "[1]"], ["spec.host", "a_b"],
        ["spec.functionref", {"type": "function-weights", "functionweights": {"a": 0}}, ".functionweights"],
        ["spec.functionref", {"name": "f", "alias": "a", "version": "v"}],
        ["spec.corsConfig.allowOrigins", ["https://a.test:8443", "https://a.test/"], "[1]"],
        ["spec.corsConfig", {"allowOrigins": ["*"], "allowCredentials": true}, ".allowOrigins[0]"],
        ["spec.corsConfig.maxAge", "5"], ["spec.routeConfig", {"provider": "gateway"}, ".gateway.parentRefs"],
    ]);
    let spec = json!({"relativeurl": "/{url}", "functionref": {"type": "name", "name": "f"}});
    check(Kind::HTTP_TRIGGER, json!({"spec": spec}), cases);
}

#[test]
fn other_kinds() {
    let target = json!({"type": "name", "name": "f"});
    let weighted = json!({"type": "function-weights", "functionweights": {"a": 1}});
    let cases = json!([["spec.cron", " "], ["spec.functionref", weighted, ".type"]]);
    check(Kind::TIME_TRIGGER, json!({"spec": {"cron": "@hourly", "functionref": target}}), cases);
    let cases = json!([["spec.topic", ""], ["spec.mqtkind", "other"]]);
    check(Kind::MESSAGE_QUEUE_TRIGGER, json!({"spec": {"topic": "t", "functionref": target}}), cases);
    let cases = json!([["spec.type", "node"], ["spec.namespace", "other"]]);
    check(Kind::KUBERNETES_WATCH_TRIGGER, json!({"spec": {"type": "POD", "functionref": target}}), cases);
    let cases = json!([["spec.duration", "soon"], ["spec.failurethreshold", 101]]);
    check(
        Kind::CANARY_CONFIG,
        json!({"spec": {"trigger": "t", "newfunction": "a", "oldfunction": "b"}}),
        cases,
    );
    check(Kind::SECRET, json!({}), json!([["stringData", {"../x": ""}, ".../x"], ["data.a", "!"]]));
    check(Kind::CONFIG_MAP, json!({}), json!([["data", {"a": "x".repeat((1 << 20) + 1)}]]));
}
