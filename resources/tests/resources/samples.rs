//! One set of good and bad objects, for our own validation and for the CRDs' rules.

use std::fmt;

use fissile_resources::{Archive, Kind};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expected {
    Good,
    /// Both refuse it.
    Bad,
    /// A CRD can't state the rule.
    BadToFissile,
    /// Two items of a list have the same key.
    BadOnACluster,
}

pub(crate) struct Sample {
    pub(crate) kind: Kind,
    pub(crate) object: Value,
    pub(crate) expected: Expected,
    /// Where the fault is.
    pub(crate) field: String,
    change: Value,
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} with {:.200}", self.kind, self.change.to_string())
    }
}

/// `valid` itself, and a copy for each change. A change is a dotted path, the value to put there, and the
/// rest of the path to the fault, if that lies deeper.
fn variants(kind: Kind, mut valid: Value, changes: Value) -> Vec<Sample> {
    if valid["metadata"].is_null() {
        valid["metadata"] = json!({"name": "x", "namespace": "default"});
    }
    let unchanged = valid.clone();
    let mut samples = vec![Sample {
        kind,
        object: unchanged,
        expected: Expected::Good,
        field: String::new(),
        change: Value::Null,
    }];
    for (key, expected) in [
        ("good", Expected::Good),
        ("bad", Expected::Bad),
        ("bad to Fissile", Expected::BadToFissile),
        ("bad on a cluster", Expected::BadOnACluster),
    ] {
        for change in changes[key].as_array().into_iter().flatten() {
            let path = change[0].as_str().unwrap();
            let mut object = valid.clone();
            *path.split('.').fold(&mut object, |value, key| &mut value[key]) = change[1].clone();
            let field = format!("{path}{}", change[2].as_str().unwrap_or_default());
            samples.push(Sample { kind, object, expected, field, change: change.clone() });
        }
    }
    samples
}

pub(crate) fn all() -> Vec<Sample> {
    let sets = [
        environments,
        packages,
        functions,
        container_functions,
        invocations,
        states,
        versions,
        workflows,
        http_triggers,
        triggers,
        topic_triggers,
        access_policies,
        tenants,
        others,
    ];
    sets.into_iter().flat_map(|set| set()).collect()
}

fn environments() -> Vec<Sample> {
    let secured = |context: Value| json!([{"name": "a", "securityContext": context}]);
    let good = json!([
        ["spec.runtime.podspec", {"containers": null, "volumes": null, "hostNetwork": false, "serviceAccountName": ""}],
        ["spec.runtime.podspec", {"hostPID": null, "volumes": [{"name": "a", "hostPath": null, "emptyDir": {}}]}],
        ["spec.runtime.podspec.containers", [{"env": [{"name": "A", "value": "1"}, {"name": "A"}]}]],
        ["spec.runtime.podspec.containers", secured(json!({"privileged": false, "capabilities": null}))],
        ["spec.builder.container.securityContext.capabilities", {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}],
    ]);
    let bad = json!([
        ["metadata.name", "Big"], ["metadata.labels", {"a": "b c"}, ".a"],
        ["spec.version", 4], ["spec.version", "3"], ["spec.poolsize", -1],
        ["spec.allowedFunctionsPerContainer", "two"], ["spec.terminationGracePeriod", -1],
        ["spec.runtime.podspec.hostPID", true], ["spec.runtime.podspec.hostIPC", true],
        ["spec.builder.podspec.hostNetwork", true], ["spec.runtime.podspec.serviceAccount", "admin"],
        ["spec.builder.podspec.serviceAccountName", "admin"],
        ["spec.runtime.podspec.volumes", [{"name": "a"}, {"name": "b", "hostPath": {"path": "/"}}], "[1].hostPath"],
        ["spec.runtime.podspec.initContainers", secured(json!({"privileged": true})), "[0].securityContext.privileged"],
        ["spec.builder.podspec.containers", secured(json!({"privileged": true})), "[0].securityContext.privileged"],
        ["spec.builder.container.securityContext.allowPrivilegeEscalation", true],
        ["spec.runtime.container.securityContext.capabilities.add", ["NET_BIND_SERVICE", "SYS_ADMIN"], "[1]"],
        ["spec.runtime.container.env", [{"value": "1"}], "[0].name"],
    ]);
    let changes = json!({
        "good": good,
        "bad": bad,
        "bad to Fissile": [
            ["spec.runtime.image", ""], ["spec.runtime.container.env", [{"name": "PORT", "value": 80}], "[0].value"],
        ],
        "bad on a cluster": [["spec.runtime.podspec.volumes", [{"name": "a"}, {"name": "a"}]]],
    });
    variants(Kind::ENVIRONMENT, json!({"spec": {"version": 3, "runtime": {"image": "i"}}}), changes)
}

fn packages() -> Vec<Sample> {
    let literal = |size| Archive::from_literal(&vec![0; size]).literal;
    let changes = json!({
        "good": [
            ["spec.deployment.literal", literal(262_144)], ["spec.deployment.literal", "aG\r\nk=\n"],
            ["spec.source", {"type": "url", "url": "http://a", "literal": "", "oci": {}}],
            ["spec.source.checksum", {"type": "sha256", "sum": "0a".repeat(32)}],
            ["spec.deployment", {"type": "oci", "oci": {"image": "i"}}],
        ],
        "bad": [
            ["spec.environment.name", ""], ["spec.deployment.type", "tar"], ["spec.deployment.literal", "!"],
            ["spec.deployment.literal", literal(262_147)], ["spec.source", {"literal": "aGk=", "url": "http://a"}],
            ["spec.deployment", {"oci": {"image": "i"}, "url": "http://a"}],
            ["spec.deployment", {"oci": {"image": ""}}, ".oci.image"],
            ["spec.source.checksum.sum", "AB"], ["spec.source.checksum.type", "md5"], ["spec.source.oci", {"image": "i"}],
        ],
        "bad to Fissile": [["spec.environment.namespace", "other"], ["spec.deployment.literal", literal(262_145)]],
    });
    let spec =
        json!({"environment": {"name": "e"}, "source": {"checksum": {}}, "deployment": {"literal": "aGk="}});
    variants(Kind::PACKAGE, json!({"spec": spec}), changes)
}

fn functions() -> Vec<Sample> {
    let mount = |name, path| json!({"name": name, "mountPath": path});
    let window = |start, duration| json!({"name": "w", "start": start, "duration": duration, "target": 2});
    let execution = "spec.InvokeStrategy.ExecutionStrategy";
    let good = json!([
        ["spec.secrets", [mount("a", ""), mount("b", "./x/..y//.z/"), mount("c", "...")]], ["spec.env", []],
        ["spec.env", [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]],
        ["spec.envFrom", [{"prefix": "DB_", "secretRef": {"name": "a"}}]], ["spec.versioning", {}],
        ["spec.provisionedConcurrency", {"target": 0, "windows": [window("0 8 * * 1-5", "1h30m")]}],
        [execution, {"ExecutorType": "poolmgr", "MinScale": 3, "MaxScale": 0}],
        [execution, {"ExecutorType": "newdeploy", "MaxScale": 1}],
    ]);
    let bad = json!([
        ["spec.environment.name", ""], ["spec.package", null, ".packageref.name"], ["spec.concurrency", -1],
        ["spec.InvokeStrategy.StrategyType", "other"],
        [execution, {"ExecutorType": "lambda"}, ".ExecutorType"],
        [execution, {"TargetCPUPercent": 101}, ".TargetCPUPercent"],
        [execution, {"ExecutorType": "newdeploy"}, ".MaxScale"],
        [execution, {"ExecutorType": "newdeploy", "MinScale": 3, "MaxScale": 2}, ".MaxScale"],
        [execution, {"ExecutorType": "newdeploy", "MinScale": -1, "MaxScale": 2}, ".MinScale"],
        ["spec.secrets", [mount("a", "x/../../y")], "[0].mountPath"], ["spec.secrets", [mount("a", "/etc")], "[0].mountPath"],
        ["spec.configmaps", [{"namespace": ""}], "[0].name"],
        ["spec.provisionedConcurrency.target", -1], ["spec.versioning.mode", "off"], ["spec.versioning.retain", 0],
        ["spec.provisionedConcurrency.windows", [window("0 8 * * *", "long")], "[0].duration"],
        ["spec.env", [{"name": "A"}, {"name": "A"}], "[1].name"],
        ["spec.streaming.protocol", "quic"], ["spec.streaming.idleTimeoutSeconds", -1],
        ["spec.streaming.maxDurationSeconds", -1], ["spec.podspec.hostNetwork", true],
    ]);
    let changes = json!({
        "good": good,
        "bad": bad,
        "bad to Fissile": [
            ["spec.package.packageref.namespace", "other"],
            ["spec.secrets", [{"name": "a", "namespace": "other"}], "[0].namespace"],
            ["spec.configmaps", [mount("a", "x"), mount("b", "./x/")], "[1].mountPath"],
            ["spec.env", [{"name": "LD_PRELOAD"}], "[0].name"], ["spec.env", [{"name": "FISSION_X"}], "[0].name"],
            ["spec.env", [{"name": "A=B"}], "[0].name"], ["spec.env", [{"name": "A", "value": 1}], "[0].value"],
            ["spec.env", [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}], "[0].valueFrom"],
            ["spec.envFrom", [{"prefix": "A"}], "[0]"],
            ["spec.provisionedConcurrency.windows", [window("often", "1h")], "[0].start"],
        ],
        "bad on a cluster": [["spec.secrets", [mount("a", "x"), mount("a", "y")]]],
    });
    let spec = json!({"environment": {"name": "e"}, "package": {"packageref": {"name": "p"}}});
    variants(Kind::FUNCTION, json!({"spec": spec}), changes)
}

fn invocations() -> Vec<Sample> {
    let function = json!({"type": "name", "name": "g"});
    let topic = |kind, name| json!({"topic": {"messageQueueType": kind, "topic": name}});
    let on_success = "spec.invocation.onSuccess";
    let good = json!([
        ["spec.invocation", {}], ["spec.invocation", {"maxAge": "168h0m0s", "maxConcurrency": 1000}],
        ["spec.invocation.retry", {"maxAttempts": 100, "backoffBase": "2s", "backoffCap": "0s", "jitter": false}],
        [on_success, {"function": {"name": "g", "alias": "prod"}}], [on_success, topic("statestore", "_a.b-C")],
        ["spec.invocation.onFailure", topic("kafka", "a_1")],
    ]);
    let bad = json!([
        ["spec.invocation.retry.maxAttempts", 0], ["spec.invocation.retry.maxAttempts", 101],
        ["spec.invocation.retry.backoffBase", "-1s"], ["spec.invocation.maxConcurrency", 1001],
        ["spec.invocation.maxAge", "0s"], ["spec.invocation.maxAge", "169h"], ["spec.invocation.maxAge", "1d"],
        [on_success, {}], [on_success, {"function": function, "topic": {"topic": "t"}}],
        [on_success, {"function": {"name": ""}}, ".function.name"],
        [on_success, {"function": {"type": "function-weights", "functionweights": {"a": 1}}}, ".function.type"],
        [on_success, topic("nats", "t"), ".topic.messageQueueType"],
        [on_success, topic("statestore", "a/b"), ".topic.topic"], [on_success, topic("kafka", ""), ".topic.topic"],
    ]);
    let changes = json!({
        "good": good,
        "bad": bad,
        "bad to Fissile": [
            ["spec.invocation.retry", {"backoffBase": "2s", "backoffCap": "1s"}, ".backoffCap"],
            [on_success, topic("kafka", "_a"), ".topic.topic"],
        ],
    });
    let spec = json!({"environment": {"name": "e"}, "package": {"packageref": {"name": "p"}}});
    variants(Kind::FUNCTION, json!({"spec": spec}), changes)
}

fn states() -> Vec<Sample> {
    let changes = json!({
        "good": [
            ["spec.state", {}], ["spec.state.sticky", {"source": "header", "name": "X-User"}],
            ["spec.state", {"keyspace": "a.b-1", "defaultTTL": "1h0m0s", "maxValueBytes": 10_485_760, "maxKeys": 5}],
        ],
        "bad": [
            ["spec.state.keyspace", "Big"], ["spec.state.keyspace", "a."], ["spec.state.defaultTTL", "-1s"],
            ["spec.state.maxValueBytes", 10_485_761], ["spec.state.maxKeys", -1], ["spec.state.maxKeys", "many"],
            ["spec.state.sticky", {"source": "cookie", "name": "a"}, ".source"],
            ["spec.state.sticky", {"source": "header", "name": ""}, ".name"],
        ],
    });
    let spec = json!({"environment": {"name": "e"}, "package": {"packageref": {"name": "p"}}});
    variants(Kind::FUNCTION, json!({"spec": spec}), changes)
}

fn topic_triggers() -> Vec<Sample> {
    let changes = json!({
        "good": [["spec.mqtkind", "keda"], ["spec.metadata.parallelism", "1000"], ["spec.respTopic", "u_1"]],
        "bad": [["spec.topic", "a b"], ["spec.respTopic", "t"], ["spec.errorTopic", "a/b"]],
        "bad to Fissile": [["spec.metadata.parallelism", "0"], ["spec.metadata.parallelism", "1001"]],
    });
    let spec = json!({"messageQueueType": "statestore", "topic": "t", "functionref": {"name": "f"}});
    variants(Kind::MESSAGE_QUEUE_TRIGGER, json!({"spec": spec}), changes)
}

fn container_functions() -> Vec<Sample> {
    let changes = json!({
        "good": [["spec.env", [{"name": "A", "value": "1"}]], ["spec.environment", {"name": "", "namespace": ""}], ["spec.state", {}]],
        "bad": [
            ["spec.podspec", null], ["spec.podspec.containers", [{}], "[0].ports"],
            ["spec.podspec.containers", [{"ports": [{"containerPort": 1}, {"containerPort": 2}]}], "[0].ports"],
            ["spec.provisionedConcurrency", {"target": 1}],
        ],
    });
    let spec = json!({
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container", "MaxScale": 1}},
        "podspec": {"containers": [{"ports": [{"containerPort": 80}]}]},
    });
    variants(Kind::FUNCTION, json!({"spec": spec}), changes)
}

fn versions() -> Vec<Sample> {
    let digest = format!("sha256:{}", "0a".repeat(32));
    let aliases = json!({
        "good": [
            ["spec", {"functionName": "f", "packageDigest": digest}],
            ["spec", {"functionName": "f", "version": "f-v1", "weight": 0, "secondaryVersion": "f-v2"}],
            ["metadata.name", "f.prod"],
        ],
        "bad": [
            ["spec.functionName", ""], ["spec", {"functionName": "f"}], ["spec.secondaryVersion", "f-v1"],
            ["spec", {"functionName": "f", "version": "f-v1", "packageDigest": digest}],
            ["spec", {"functionName": "f", "packageDigest": "sha256:0"}, ".packageDigest"],
            ["spec", {"functionName": "f", "version": "f-v1", "weight": 5}, ".secondaryVersion"],
            ["spec", {"functionName": "f", "version": "f-v1", "weight": 101, "secondaryVersion": "f-v2"}, ".weight"],
        ],
        "bad to Fissile": [["metadata.name", "f-v3"], ["metadata.name", "g.prod"], ["spec.version", "g-v1"]],
    });
    let alias = json!({"spec": {"functionName": "f", "version": "f-v1"}});
    let mut samples = variants(Kind::FUNCTION_ALIAS, alias, aliases);

    let mut spec = json!({"functionName": "f", "functionUID": "u", "sequence": 1, "snapshot": {}});
    let revisions = json!({"bad": [["spec.sequence", 0]]});
    samples.extend(variants(Kind::FUNCTION_REVISION, json!({"spec": spec}), revisions));

    spec["packageDigest"] = digest.into();
    let versions = json!({
        "bad": [["spec.packageDigest", "md5:0"], ["spec.sequence", 0]],
        "bad to Fissile": [["metadata.name", "f-v2"]],
    });
    let version = json!({"metadata": {"name": "f-v1", "namespace": "default"}, "spec": spec});
    samples.extend(variants(Kind::FUNCTION_VERSION, version, versions));
    samples
}

fn http_triggers() -> Vec<Sample> {
    let weights =
        |weights: Value| json!({"type": "function-weights", "name": "", "functionweights": weights});
    let gateway = json!({"parentRefs": [{"name": "g"}]});
    let good = json!([
        ["spec.relativeurl", "/items/{item-id}/..a"], ["spec.prefix", "/fission-functions"], ["spec.prefix", ""],
        ["spec", {"prefix": "/", "functionref": {"name": "f"}}],
        ["spec", {"relativeurl": "/", "prefix": "/a", "functionref": {"name": "f"}}],
        ["spec.host", "a-1.example.test"], ["spec.functionref", weights(json!({"a": 0, "b": 100}))],
        ["spec.ingressconfig", {"host": "*", "path": "/a", "annotations": null}], ["spec.ingressconfig.host", "*.a.test"],
        ["spec.routeConfig", {}], ["spec.routeConfig", {"provider": "gateway", "gateway": gateway}],
        ["spec.corsConfig", {"allowOrigins": ["*", "http://[::1]:80"], "allowHeaders": ["*", "X-A"], "maxAge": "1h.5m"}],
    ]);
    let bad_paths = json!([
        ["spec.relativeurl", ""], ["spec.relativeurl", "a"], ["spec.relativeurl", "/"], ["spec.relativeurl", "/readyz"],
        ["spec.relativeurl", "/a/.."], ["spec.prefix", "/a/../b"], ["spec.prefix", "/fission-function/x"],
        ["spec.methods", ["GET", "get"], "[1]"], ["spec.host", "a_b"], ["spec.invocationMode", "later"],
        ["spec.functionref.name", ""], ["spec.functionref", weights(json!({"a": 0})), ".functionweights"],
        ["spec.functionref", weights(json!({"a": 1, "b": -1})), ".functionweights.b"],
        ["spec.functionref", {"name": "f", "alias": "a", "version": "v"}],
    ]);
    let bad_settings = json!([
        ["spec.ingressconfig.host", "a.*"], ["spec.ingressconfig.path", "a"],
        ["spec.corsConfig.allowOrigins", ["https://a.test:8443", "https://a.test/"], "[1]"],
        ["spec.corsConfig", {"allowOrigins": ["*"], "allowCredentials": true}, ".allowOrigins[0]"],
        ["spec.corsConfig.allowHeaders", ["A, B"], "[0]"], ["spec.corsConfig.maxAge", "5"],
        ["spec.routeConfig.provider", "mesh"], ["spec.routeConfig", {"provider": "gateway"}, ".gateway.parentRefs"],
        ["spec.routeConfig", {"provider": "gateway", "gateway": gateway, "tls": "a"}, ".tls"],
    ]);
    let changes = json!({
        "good": good,
        "bad": bad_paths,
        "bad to Fissile": [["spec.relativeurl", "/{"], ["spec.relativeurl", "/{a:[}"]],
    });
    let valid = json!({"spec": {"relativeurl": "/{url}", "functionref": {"type": "name", "name": "f"}}});
    let mut samples = variants(Kind::HTTP_TRIGGER, valid.clone(), changes);
    samples.extend(variants(Kind::HTTP_TRIGGER, valid, json!({"bad": bad_settings})));
    samples
}

fn triggers() -> Vec<Sample> {
    let target = json!({"type": "name", "name": "f"});
    let weighted = json!({"type": "function-weights", "functionweights": {"a": 1}});
    let timers = json!({
        "good": [["spec.subpath", "/a..?up=/../"], ["spec.paused", true], ["spec.retry", {}]],
        "bad": [
            ["spec.cron", " "], ["spec.functionref", weighted, ".type"], ["spec.subpath", "/a/..?b"],
            ["spec.retry.maxAttempts", 101], ["spec.retry.backoffCap", "long"],
        ],
        "bad to Fissile": [["spec.cron", "61 * * * *"]],
    });
    let queues = json!({
        "good": [["spec.respTopic", ""], ["spec.errorTopic", "u"]],
        "bad": [
            ["spec.topic", ""], ["spec.mqtkind", "other"], ["spec.respTopic", "t"], ["spec.errorTopic", "t"],
            ["spec.functionref.name", "Big"], ["spec.podspec.hostPID", true],
        ],
    });
    let watches = json!({
        "bad": [["spec.type", "node"], ["spec.functionref.name", ""]],
        "bad to Fissile": [["spec.namespace", "other"], ["spec.labelselector", {"a": "b c"}, ".a"]],
    });
    let sets = [
        (Kind::TIME_TRIGGER, json!({"cron": "@hourly", "functionref": target}), timers),
        (Kind::MESSAGE_QUEUE_TRIGGER, json!({"topic": "t", "functionref": target}), queues),
        (Kind::KUBERNETES_WATCH_TRIGGER, json!({"type": "POD", "functionref": target}), watches),
    ];
    sets.into_iter()
        .flat_map(|(kind, spec, changes)| variants(kind, json!({"spec": spec}), changes))
        .collect()
}

/// `workflows.rs` has the rules of the graph.
fn workflows() -> Vec<Sample> {
    let inner = json!({"startAt": "b", "states": {"b": {"type": "Pass", "parameters": [1], "end": true}}});
    let choice = json!({"type": "Choice", "choices": [{"variable": "$", "numericEquals": 0.5, "next": "b"}]});
    let workflows = json!({
        "good": [
            ["spec.timeout", "1h30m"], ["spec.historyRetention", {"maxCount": 0, "maxAge": ""}],
            ["spec.states.a", {"type": "Parallel", "branches": [inner], "end": true}],
            ["spec.states", {"a": choice, "b": {"type": "Fail"}}],
        ],
        "bad": [
            ["spec.startAt", ""], ["spec.states", {}], ["spec.states.a.type", "Finish"], ["spec.timeout", "1d"],
            ["spec.defaultRetry.backoffBase", "soon"], ["spec.historyRetention.maxAge", "7d"],
            ["spec.historyRetention.maxCount", -1],
        ],
        "bad to Fissile": [
            ["spec.startAt", "b"], ["spec.timeout", "0s"], ["spec.retry", {}], ["spec.historyRetention.count", 1],
        ],
    });
    let runs = json!({
        "good": [["spec.input", "text"], ["spec.input", [{"a": null}]], ["spec.workflowGeneration", 3]],
        "bad": [["spec.workflowRef", ""], ["spec.workflowRef", "Order"]],
        "bad to Fissile": [["spec.input", "x".repeat(256 << 10)], ["spec.inputs", 1]],
    });
    let workflow = json!({"spec": {"startAt": "a", "states": {"a": {"type": "Succeed"}}}});
    let mut samples = variants(Kind::WORKFLOW, workflow, workflows);
    samples.extend(variants(Kind::WORKFLOW_RUN, json!({"spec": {"workflowRef": "order"}}), runs));
    samples
}

fn access_policies() -> Vec<Sample> {
    let changes = json!({
        "good": [
            ["spec", {}], ["spec.allowAddresses", ["10.0.0.0/8", "::1"]], ["spec.maxBodySize", "1Mi"],
            ["spec.rateLimit", {"rate": "5/10s", "burst": 1, "per": "address"}], ["spec.apiKeys.secret", "keys"],
        ],
        "bad": [
            ["spec.tokens.issuer", ""], ["spec.apiKeys", {}, ".secret"], ["spec.rateLimit.rate", ""],
            ["spec.rateLimit.per", "user"],
        ],
        "bad to Fissile": [
            ["spec.tokens.audiences", []], ["spec.tokens.audiences", ["*"]], ["spec.tokens.issuer", "id.example.com"],
            ["spec.tokens.requiredClaims", [{"name": "groups"}], "[0].values"], ["spec.rateLimit.rate", "20"],
            ["spec.denyAddresses", ["10.0.0.0/33"], "[0]"], ["spec.authUrl", "ftp://a"], ["spec.maxBodySize", "big"],
            ["spec.allowAddresses", []], ["spec.authUrl", ""], ["spec.apiKey", {"secret": "keys"}], ["spec.tokens.requireClaims", ["a"]],
        ],
    });
    let tokens = json!({"issuer": "https://id.example.com", "audiences": ["shop"]});
    variants(Kind::ACCESS_POLICY, json!({"spec": {"tokens": tokens, "rateLimit": {"rate": "20/m"}}}), changes)
}

fn tenants() -> Vec<Sample> {
    let changes = json!({
        "good": [
            ["spec.reservations", ["*.example.com", "/shop"]], ["spec.functionNamespace", "pods"],
            ["spec.quota", {"instances": 1, "heldRequests": 10, "durableStorage": "500Mi"}],
        ],
        "bad": [["spec.namespace", "Shop"], ["spec.builderNamespace", "a.b"], ["spec.quota.instances", 0]],
        "bad to Fissile": [["spec.reservations", ["/"], "[0]"], ["spec.quota.durableStorage", "much"], ["spec.quota.maxInstances", 1]],
    });
    variants(Kind::TENANT, json!({"metadata": {"name": "x"}, "spec": {"namespace": "shop"}}), changes)
}

fn others() -> Vec<Sample> {
    let canaries = json!({
        "good": [["spec.duration", "1m30s"], ["spec.duration", ""]],
        "bad": [
            ["spec.duration", "soon"], ["spec.failurethreshold", 101], ["spec.trigger", ""], ["spec.newfunction", "b"],
            ["spec.failureType", "latency"],
        ],
    });
    let recorders = json!({
        "good": [["spec", {"triggers": ["a.b"]}]],
        "bad": [["spec.function", ""], ["spec.triggers", ["A"], "[0]"]],
    });
    let secrets = json!({"bad": [
        ["metadata.name", ""], ["metadata.namespace", "a.b"], ["stringData", {"../x": ""}, ".../x"], ["data.a", "!"],
    ]});
    let canary = json!({"spec": {"trigger": "t", "newfunction": "a", "oldfunction": "b"}});
    let sets = [
        (Kind::CANARY_CONFIG, canary, canaries),
        (Kind::RECORDER, json!({"spec": {"function": "f"}}), recorders),
        (Kind::SECRET, json!({}), secrets),
        (Kind::CONFIG_MAP, json!({}), json!({"bad": [["data", {"a": "x".repeat((1 << 20) + 1)}]]})),
    ];
    sets.into_iter().flat_map(|(kind, valid, changes)| variants(kind, valid, changes)).collect()
}
