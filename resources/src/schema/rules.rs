//! The rules of [`validate`](crate::validate), as far as a cluster's API server can check them.
//!
//! CEL gives the plainest messages, but OpenAPI's keywords do the work in two places. In a list without
//! a key, a rule can't see the old value. And on strings in a list of any length, the server finds a
//! rule too costly, and refuses the CRD.

use serde_json::{Value, json};

use super::{node::Node, structural::schema_of};
use crate::{
    Kind, StateSpec,
    kinds::{RESERVED_PATHS, ROOT_NEEDS_PREFIX},
};

const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const DURATION: &str = r"^(\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+))?$";
const DIGEST: &str = "sha256:[0-9a-f]{64}";
const TOPIC_OR_EMPTY: &str = "^[-a-zA-Z0-9._]{0,249}$";
const HTTP_TOKEN: &str = r"^[-!#$%&'*+.^_`|~0-9A-Za-z]+$";
/// A path's segment other than `..`.
const SEGMENT: &str = r"([^/.][^/]*|\.([^/.][^/]*)?|\.\.[^/]+)";
const REQUIRED: &str = "is required";
const NOT_IN_A_POD: &str = "is not allowed in a function's pod";

pub(super) fn add(kind: Kind, object: &mut Node<'_>) {
    object.at("status.conditions").keyed_by("type");
    let spec = &mut object.at("spec");
    match kind {
        Kind::ENVIRONMENT => environment(spec),
        Kind::PACKAGE => package(spec),
        Kind::FUNCTION => function(spec),
        Kind::FUNCTION_VERSION => version(spec),
        Kind::FUNCTION_REVISION => snapshot(spec),
        Kind::FUNCTION_ALIAS => alias(spec),
        Kind::HTTP_TRIGGER => http_trigger(spec),
        Kind::ACCESS_POLICY => access_policy(spec),
        Kind::TENANT => tenant(spec),
        Kind::TIME_TRIGGER => time_trigger(spec),
        Kind::MESSAGE_QUEUE_TRIGGER => message_queue_trigger(spec),
        Kind::KUBERNETES_WATCH_TRIGGER => watch_trigger(spec),
        Kind::CANARY_CONFIG => canary(spec),
        Kind::RECORDER => recorder(spec),
        Kind::WORKFLOW => workflow(spec),
        Kind::WORKFLOW_RUN => workflow_run(spec),
        _ => {}
    }
}

/// CEL for the string at a dotted path, or `''` if it is absent.
fn cel_string(path: &str) -> String {
    let step = |key| match key {
        // CEL reserves these words, and Kubernetes 1.30 takes them only in this form.
        "function" | "package" => format!(".?__{key}__"),
        _ => format!(".?{key}"),
    };
    format!("self{}.orValue('')", path.split('.').map(step).collect::<String>())
}

/// CEL for whether the string at a dotted path is there and not empty.
fn is_set(path: &str) -> String {
    format!("{} != ''", cel_string(path))
}

/// A DNS label, or unset.
fn dns_label(node: &mut Node<'_>) {
    node.set("maxLength", 63).set("pattern", format!("^({LABEL})?$"));
}

fn duration(node: &mut Node<'_>) {
    node.set("maxLength", 256);
    node.scalar_rule(&format!("self.matches(r'{DURATION}')"), "must be a duration such as 30s or 2m");
}

fn subdomain() -> String {
    format!(r"{LABEL}(\.{LABEL})*")
}

fn environment(spec: &mut Node<'_>) {
    for role in ["runtime", "builder"] {
        let role = &mut spec.at(role);
        container(&mut role.at("container"));
        podspec(&mut role.at("podspec"));
    }
}

/// Containers have no list key, because one without a name means the runtime.
fn podspec(spec: &mut Node<'_>) {
    for key in ["hostNetwork", "hostPID", "hostIPC"] {
        spec.declare(key, schema_of::<bool>()).scalar_rule("!self", NOT_IN_A_POD);
    }
    for key in ["serviceAccountName", "serviceAccount"] {
        spec.declare(key, schema_of::<String>()).scalar_rule("self == ''", NOT_IN_A_POD);
    }
    let mut volumes = spec.declare("volumes", schema_of::<Vec<Value>>());
    volumes.keyed_by("name");
    volumes.at("*").declare("hostPath", schema_of::<Value>());
    volumes.at("*").rule("hostPath", "!has(self.hostPath)", NOT_IN_A_POD);
    for key in ["containers", "initContainers", "ephemeralContainers"] {
        container(&mut spec.declare(key, schema_of::<Vec<Value>>()).at("*"));
    }
}

fn container(container: &mut Node<'_>) {
    let mut security = container.declare("securityContext", schema_of::<Value>());
    for key in ["privileged", "allowPrivilegeEscalation"] {
        // A null fits no enum, so it is dropped.
        security.declare(key, schema_of::<bool>()).set("enum", [false]).set("nullable", false);
    }
    let mut capabilities = security.declare("capabilities", schema_of::<Value>());
    capabilities.declare("add", schema_of::<Vec<String>>()).at("*").set("enum", ["NET_BIND_SERVICE"]);
    // A variable's value gets no type: server-side apply couldn't read, and so couldn't mend, a stored
    // number.
    container.declare("env", named_items());
}

/// A list of free-form objects that have a name.
fn named_items() -> Value {
    let mut list = schema_of::<Vec<Value>>();
    list["items"]["required"] = json!(["name"]);
    list["items"]["properties"]["name"] = json!({"type": "string", "minLength": 1});
    list
}

fn package(spec: &mut Node<'_>) {
    spec.at("environment").rule("name", &is_set("name"), REQUIRED);
    for key in ["source", "deployment"] {
        let archive = &mut spec.at(key);
        archive.at("type").one_of(&["literal", "url", "oci"]);
        archive.at("literal").set("pattern", r"^[A-Za-z0-9+/\r\n]*[=\r\n]*$");
        archive.at("checksum.type").one_of(&["sha256"]);
        archive.at("checksum.sum").set("pattern", "^([0-9a-f]{64})?$");
        archive.at("oci").declare("image", json!({"type": "string", "minLength": 1}));
        let forms = ["literal", "url", "oci.image"].map(|form| format!("({} ? 1 : 0)", is_set(form)));
        archive.rule("", &format!("{} <= 1", forms.join(" + ")), "may have only one of literal, url and oci");
    }
    spec.at("source.oci").rule("", "!has(self.image)", "is only for the deployment archive");
}

fn function(spec: &mut Node<'_>) {
    let executor = cel_string("InvokeStrategy.ExecutionStrategy.ExecutorType");
    for field in ["environment.name", "package.packageref.name"] {
        spec.rule(field, &format!("{executor} == 'container' || {}", is_set(field)), REQUIRED);
    }
    spec.rule(
        "podspec",
        &format!("{executor} != 'container' || has(self.podspec)"),
        "is required for a container function",
    );
    spec.rule(
        "podspec.containers",
        &format!(
            "{executor} != 'container' || !has(self.podspec) || (has(self.podspec.containers) \
             && size(self.podspec.containers) > 0 && has(self.podspec.containers[0].ports) \
             && size(self.podspec.containers[0].ports) == 1)"
        ),
        "the first must have exactly one port",
    );
    spec.rule(
        "provisionedConcurrency",
        &format!("{executor} in ['', 'poolmgr'] || !has(self.provisionedConcurrency)"),
        "is only for poolmgr; other executors have MinScale",
    );
    spec.at("provisionedConcurrency.windows").keyed_by("name");
    spec.at("provisionedConcurrency.windows.*").rule("name", "self.name != ''", REQUIRED);
    duration(&mut spec.at("provisionedConcurrency.windows.*.duration"));
    podspec(&mut spec.at("podspec"));
    spec.at("podspec.containers.*").declare("ports", schema_of::<Vec<Value>>());
    spec.at("env").keyed_by("name");

    spec.at("InvokeStrategy.StrategyType").one_of(&["execution"]);
    let is_pooled = format!("{} in ['', 'poolmgr']", cel_string("ExecutorType"));
    spec.at("InvokeStrategy.ExecutionStrategy")
        .rule("MinScale", &format!("{is_pooled} || self.?MinScale.orValue(0) >= 0"), "must not be negative")
        .rule(
            "MaxScale",
            &format!("{is_pooled} || (self.?MaxScale.orValue(0) >= 1 && self.MaxScale >= self.?MinScale.orValue(0))"),
            "must be at least 1, and at least MinScale",
        );
    for key in ["secrets", "configmaps"] {
        // The key is Fission's, so the field owners that it recorded stay right after a migration.
        let mut mounts = spec.at(key);
        mounts.keyed_by("name");
        mounts.at("*").rule("name", "self.name != ''", REQUIRED);
        mounts.at("*.mountPath").set("pattern", format!("^({SEGMENT}(/{SEGMENT}?)*)?$"));
    }
    spec.at("streaming.idleTimeoutSeconds").set("minimum", 0);
    spec.at("streaming.maxDurationSeconds").set("minimum", 0);
    invocation(&mut spec.at("invocation"));
    state(&mut spec.at("state"));
}

fn invocation(policy: &mut Node<'_>) {
    retry(&mut policy.at("retry"));
    duration(&mut policy.at("maxAge"));
    policy.at("maxAge").scalar_rule(
        &format!(
            "self == '' || !self.matches(r'{DURATION}') \
             || (duration(self) > duration('0s') && duration(self) <= duration('168h'))"
        ),
        "must be above 0, and at most 168h",
    );
    for key in ["onSuccess", "onFailure"] {
        let destination = &mut policy.at(key);
        // As a CEL rule, this refused every update of a stored function that breaks it.
        destination.set("minProperties", 1).set("maxProperties", 1);
        function_reference(&mut destination.at("function"), false);
        destination.at("topic").rule("topic", &is_set("topic"), REQUIRED);
        destination.at("topic.topic").set("pattern", TOPIC_OR_EMPTY);
        destination.at("topic.messageQueueType").one_of(&["statestore", "kafka"]);
    }
}

fn retry(retry: &mut Node<'_>) {
    duration(&mut retry.at("backoffBase"));
    duration(&mut retry.at("backoffCap"));
}

fn state(state: &mut Node<'_>) {
    state.at("keyspace").set("maxLength", 63).set("pattern", "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$");
    duration(&mut state.at("defaultTTL"));
    state.at("maxValueBytes").set("maximum", StateSpec::LARGEST_VALUE_BYTES);
    state.at("sticky.name").set("minLength", 1);
}

/// A stored function serves whatever its `invocation` and `state` hold, so its snapshots must take the same.
fn snapshot(spec: &mut Node<'_>) {
    for key in ["invocation", "state"] {
        spec.at("snapshot").declare(key, json!({"x-kubernetes-preserve-unknown-fields": true}));
    }
}

fn version(spec: &mut Node<'_>) {
    snapshot(spec);
    dns_label(&mut spec.at("functionName"));
    spec.at("packageDigest").set("pattern", format!("^{DIGEST}$"));
    spec.at("functionUID").set("maxLength", 63);
    // CEL can't be relied on to compare the snapshots, which hold free-form objects.
    for key in ["functionName", "functionUID", "sequence", "packageDigest"] {
        spec.at(key).immutable();
    }
}

fn alias(spec: &mut Node<'_>) {
    dns_label(&mut spec.at("functionName"));
    spec.at("functionName").set("minLength", 1).immutable();
    spec.at("packageDigest").set("pattern", format!("^({DIGEST})?$"));
    let has_one_target = format!("({}) != ({})", is_set("version"), is_set("packageDigest"));
    spec.rule("", &has_one_target, "must have exactly one of version and packageDigest");
    let secondary = cel_string("secondaryVersion");
    spec.rule(
        "secondaryVersion",
        &format!("!has(self.weight) || {secondary} != ''"),
        "is required with a weight",
    );
    for key in ["version", "secondaryVersion"] {
        spec.at(key).set("maxLength", 253);
    }
    spec.unbounded_rule(
        "secondaryVersion",
        "!has(self.version) || !has(self.secondaryVersion) || self.secondaryVersion == '' \
         || self.secondaryVersion != self.version",
        "must differ from the version",
    );
}

/// Only a trigger's reference may name a workflow.
fn function_ref(spec: &mut Node<'_>, may_be_weighted: bool) {
    let reference = &mut spec.at("functionref");
    function_reference(reference, may_be_weighted);
    let types: &[&str] =
        if may_be_weighted { &["name", "function-weights", "workflow"] } else { &["name", "workflow"] };
    reference.at("type").one_of(types);
}

fn function_reference(reference: &mut Node<'_>, may_be_weighted: bool) {
    let is_weighted = format!("{} == 'function-weights'", cel_string("type"));
    reference.rule("name", &format!("{is_weighted} || {}", is_set("name")), REQUIRED);
    let pins = ["alias", "version"].map(|pin| format!("({} ? 1 : 0)", is_set(pin)));
    reference.rule(
        "",
        &format!("{} <= ({} in ['', 'name'] ? 1 : 0)", pins.join(" + "), cel_string("type")),
        "may have alias or version, not both, and only with type name",
    );
    if may_be_weighted {
        let weight = json!({"type": "integer", "format": "int64", "minimum": 0, "maximum": i32::MAX});
        reference.at("functionweights").set("additionalProperties", weight);
        reference.unbounded_rule(
            "functionweights",
            &format!(
                "!({is_weighted}) || (has(self.functionweights) \
                 && self.functionweights.exists(name, self.functionweights[name] > 0))"
            ),
            "needs a weight above 0",
        );
    } else {
        reference.at("type").one_of(&["name"]);
    }
}

fn http_trigger(spec: &mut Node<'_>) {
    function_ref(spec, true);
    spec.rule(
        "relativeurl",
        &format!("{} || {}.startsWith('/')", is_set("prefix"), cel_string("relativeurl")),
        "must start with '/', unless spec.prefix is set",
    );
    // A prefix wins, and then nothing reads the URL.
    let url_is_unused = format!("!has(self.relativeurl) || {}", is_set("prefix"));
    spec.unbounded_rule(
        "relativeurl",
        &format!("{url_is_unused} || self.relativeurl != '/'"),
        ROOT_NEEDS_PREFIX,
    );
    for (field, is_unused) in [("prefix", "!has(self.prefix)"), ("relativeurl", &url_is_unused)] {
        let is_reserved = format!(
            "self.{field} in {} || (self.{field} + '/').startsWith('/fission-function/')",
            json!(RESERVED_PATHS)
        );
        spec.unbounded_rule(field, &format!("{is_unused} || !({is_reserved})"), "is reserved for the router");
        let has_dot_dot = format!("(self.{field} + '/').contains('/../')");
        spec.unbounded_rule(field, &format!("{is_unused} || !{has_dot_dot}"), "must not have a '..' segment");
    }
    spec.at("host").set("maxLength", 253).set("pattern", format!("^({})?$", subdomain()));
    spec.at("ingressconfig.host").set("pattern", format!(r"^(\*|(\*\.)?{})?$", subdomain()));
    spec.at("ingressconfig.path").set("pattern", "^(/|$)");
    spec.at("invocationMode").one_of(&["async"]);
    spec.at("accessPolicy").set("maxLength", 253).set("pattern", format!("^({})?$", subdomain()));
    route_config(&mut spec.at("routeConfig"));
    cors(&mut spec.at("corsConfig"));
}

/// The daemon checks the rest, and a policy that it finds invalid lets nobody in.
fn access_policy(spec: &mut Node<'_>) {
    spec.at("tokens").rule("issuer", &is_set("issuer"), REQUIRED);
    spec.at("apiKeys").rule("secret", &is_set("secret"), REQUIRED);
    spec.at("rateLimit").rule("rate", &is_set("rate"), REQUIRED);
    spec.at("rateLimit.per").one_of(&["caller", "address"]);
}

fn tenant(spec: &mut Node<'_>) {
    spec.at("namespace").set("maxLength", 63).set("pattern", format!("^{LABEL}$")).immutable();
    dns_label(&mut spec.at("functionNamespace"));
    dns_label(&mut spec.at("builderNamespace"));
    for count in ["quota.instances", "quota.heldRequests"] {
        spec.at(count).set("minimum", 1).set("maximum", i32::MAX);
    }
}

fn route_config(config: &mut Node<'_>) {
    config.declare("provider", schema_of::<String>()).set("enum", ["ingress", "gateway"]);
    config.declare("tls", schema_of::<String>());
    config.declare("gateway", schema_of::<Value>()).declare("parentRefs", named_items());
    let is_gateway = format!("{} == 'gateway'", cel_string("provider"));
    config.rule(
        "gateway.parentRefs",
        &format!(
            "!({is_gateway}) || (has(self.gateway) && has(self.gateway.parentRefs) \
             && size(self.gateway.parentRefs) > 0)"
        ),
        "is required for the gateway provider",
    );
    config.rule(
        "tls",
        &format!("!({is_gateway} && {})", is_set("tls")),
        "belongs on the Gateway, not on its route",
    );
}

fn cors(config: &mut Node<'_>) {
    config.at("allowOrigins.*").set("pattern", r"^(\*|[^/?#@]+://[^/?#@]+)$");
    config.unbounded_rule(
        "allowOrigins",
        "!(self.?allowCredentials.orValue(false) && has(self.allowOrigins) && '*' in self.allowOrigins)",
        "can't be '*' with allowCredentials",
    );
    for key in ["allowMethods", "allowHeaders", "exposeHeaders"] {
        config.at(key).at("*").set("pattern", HTTP_TOKEN);
    }
    duration(&mut config.at("maxAge"));
}

fn time_trigger(spec: &mut Node<'_>) {
    function_ref(spec, false);
    retry(&mut spec.at("retry"));
    spec.at("cron").scalar_rule("self.trim() != ''", REQUIRED);
    spec.at("subpath")
        .scalar_rule(r"!self.matches(r'^([^?]*/)?\.\.([/?]|$)')", "must not hold a '..' segment");
}

fn message_queue_trigger(spec: &mut Node<'_>) {
    function_ref(spec, false);
    spec.at("topic").scalar_rule("self.trim() != ''", REQUIRED);
    for field in ["respTopic", "errorTopic"] {
        spec.unbounded_rule(
            field,
            &format!("!has(self.{field}) || self.{field} == '' || self.{field} != self.topic"),
            "must differ from the topic, or messages loop",
        );
    }
    let is_on_a_broker = format!("{} != 'statestore'", cel_string("messageQueueType"));
    for field in ["topic", "respTopic", "errorTopic"] {
        spec.unbounded_rule(
            field,
            &format!("{is_on_a_broker} || !has(self.{field}) || self.{field}.matches(r'{TOPIC_OR_EMPTY}')"),
            "must be at most 249 letters, digits, '.', '_' and '-'",
        );
    }
    podspec(&mut spec.at("podspec"));
}

fn watch_trigger(spec: &mut Node<'_>) {
    function_ref(spec, false);
    spec.at("type").set("pattern", "^(?i:pod|service|replicationcontroller|job)$");
}

fn canary(spec: &mut Node<'_>) {
    for key in ["trigger", "newfunction", "oldfunction"] {
        dns_label(&mut spec.at(key));
        spec.at(key).set("minLength", 1);
    }
    spec.unbounded_rule(
        "newfunction",
        "self.newfunction != self.oldfunction",
        "must differ from the old function",
    );
    duration(&mut spec.at("duration"));
    duration(&mut spec.at("maxLatency"));
    spec.at("failureType").one_of(&["status-code"]);
}

fn recorder(spec: &mut Node<'_>) {
    dns_label(&mut spec.at("function"));
    spec.at("triggers.*").set("maxLength", 253).set("pattern", format!("^{}$", subdomain()));
    spec.rule(
        "function",
        &format!("{} || (has(self.triggers) && size(self.triggers) > 0)", is_set("function")),
        "is required, unless spec.triggers is set",
    );
}

/// The rules of the graph are beyond CEL. The daemon reports them in the condition `Validated`.
fn workflow(spec: &mut Node<'_>) {
    spec.rule("startAt", &is_set("startAt"), REQUIRED);
    spec.rule("states", "has(self.states)", REQUIRED);
    spec.at("states").set("minProperties", 1).set("maxProperties", 100);
    duration(&mut spec.at("timeout"));
    retry(&mut spec.at("defaultRetry"));
    duration(&mut spec.at("historyRetention.maxAge"));
    spec.at("historyRetention.maxCount").set("minimum", 0);
}

/// CEL can't see the input, which has no type. It is read only once, when the run starts.
fn workflow_run(spec: &mut Node<'_>) {
    spec.rule("workflowRef", &is_set("workflowRef"), REQUIRED);
    spec.at("workflowRef").set("maxLength", 253).set("pattern", format!("^({})?$", subdomain())).immutable();
    spec.at("workflowGeneration").immutable();
}
