//! How `spec apply` treats canaries, aliases, versions and loads.

use std::fs;

use fissile_resources::{CanaryConfig, Function};
use fissile_tests::{Platform, Project, Reply, assert_has};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    mistakes::CONFIG,
    specs::{UP_TO_DATE, project},
};

const API: &str = "/apis/fission.io/v1/namespaces/default";
const ALIAS: &str = "kind: FunctionAlias\nmetadata: {name: f.prod}\nspec: {functionName: f, version: f-v1}\n";
/// Its functions don't exist, so it never moves the route itself.
const CANARY: &str =
    "kind: CanaryConfig\nmetadata: {name: c}\nspec: {trigger: r, oldfunction: old, newfunction: new}\n";

async fn get(platform: &Platform, path: &str) -> Value {
    Reply::of(platform.api(Method::GET, &format!("{API}/{path}"))).await.json()
}

async fn patch(platform: &Platform, path: &str, patch: Value) {
    let request = platform.api(Method::PATCH, &format!("{API}/{path}"));
    let request = request.header("content-type", "application/merge-patch+json").body(patch.to_string());
    let reply = Reply::of(request).await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

fn weights(new: i64) -> Value {
    json!({"old": 100 - new, "new": new})
}

fn write_route(platform: &Platform, url: &str, new: i64) {
    let spec = json!({"method": "GET", "relativeurl": url, "functionref": {"functionweights": weights(new)}});
    platform.write("specs/config.yaml", CONFIG);
    platform.write("specs/route.yaml", format!("kind: HTTPTrigger\nmetadata: {{name: r}}\nspec: {spec}"));
}

/// Writes to the route as a canary does.
async fn step(platform: &Platform, new: i64, before_canary: Option<i64>) {
    let annotations = json!({CanaryConfig::BEFORE_CANARY: before_canary.map(|new| weights(new).to_string())});
    let spec = json!({"functionref": {"functionweights": weights(new)}});
    patch(platform, "httptriggers/r", json!({"metadata": {"annotations": annotations}, "spec": spec})).await;
}

async fn new_weight(platform: &Platform) -> Value {
    get(platform, "httptriggers/r").await["spec"]["functionref"]["functionweights"]["new"].clone()
}

#[tokio::test]
async fn a_canarys_weights_stay_until_the_file_changes_them() {
    let platform = Platform::start().await;
    write_route(&platform, "/a", 0);
    platform.ok("spec apply").await;
    step(&platform, 40, Some(0)).await;
    assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);

    write_route(&platform, "/b", 0);
    assert_eq!(platform.ok("spec apply").await, "1 httptrigger updated: r\n");
    assert_eq!(platform.ok("spec diff").await, "");
    assert_eq!(new_weight(&platform).await, 40);

    write_route(&platform, "/b", 10);
    platform.ok("spec apply").await;
    assert_eq!(new_weight(&platform).await, 10);
    let route = get(&platform, "httptriggers/r").await;
    assert_eq!(route["metadata"]["annotations"].get(CanaryConfig::BEFORE_CANARY), None);
}

#[tokio::test]
async fn a_canary_of_an_earlier_release_keeps_its_weights_too() {
    for before_canary in [None, Some(20)] {
        let platform = Platform::start().await;
        write_route(&platform, "/a", 0);
        platform.write("specs/canary.yaml", CANARY);
        platform.ok("spec apply").await;
        let as_applied_earlier = json!({"metadata": {"annotations": {"fissile/applied-weights": null}}});
        patch(&platform, "httptriggers/r", as_applied_earlier).await;
        step(&platform, 60, before_canary).await;

        assert_has(&platform.run("spec apply").await.stderr, &["the route keeps its live weights"]);
        assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);
        assert_eq!(new_weight(&platform).await, 60);

        write_route(&platform, "/a", 10);
        platform.ok("spec apply").await;
        assert_eq!(new_weight(&platform).await, 10);
    }
}

#[tokio::test]
async fn a_finished_canary_is_neither_undone_nor_restarted() {
    let platform = project().await;
    fs::remove_file(platform.path("specs/route-r.yaml")).unwrap();
    platform.write("new.sh", "echo two");
    for line in [
        "fn create --spec --name g --env sh --code new.sh",
        "route create --spec --name r --url /f --function f --weight 100 --function g --weight 0",
    ] {
        platform.ok(line).await;
    }
    let canary = |labels: &str| {
        let spec = "{trigger: r, oldfunction: f, newfunction: g, weightincrement: 100, duration: 1s, minimumCalls: 1}";
        format!("kind: CanaryConfig\nmetadata: {{name: c, labels: {{{labels}}}}}\nspec: {spec}")
    };
    platform.write("specs/canary.yaml", canary(""));
    platform.ok("spec apply").await;
    fissile_tests::until_true("the canary to succeed", async || {
        platform.get("/f").await;
        get(&platform, "canaryconfigs/c").await["status"]["status"] == "succeeded"
    })
    .await;

    assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);
    platform.write("specs/canary.yaml", canary("team: a"));
    assert_eq!(platform.ok("spec apply").await, "1 canaryconfig updated: c\n");
    let canary = get(&platform, "canaryconfigs/c").await;
    assert_eq!(
        (&canary["metadata"]["generation"], &canary["status"]["status"]),
        (&json!(1), &json!("succeeded"))
    );
    assert_eq!(platform.get("/f").await.body, "two\n");
}

#[tokio::test]
async fn an_alias_keeps_what_the_daemon_and_a_canary_add() {
    let platform = project().await;
    platform.write("specs/alias.yaml", ALIAS);
    let applied = platform.run("spec apply").await;
    assert_has(&applied.stdout, &["1 function created: f\n1 functionalias created: f.prod\n"]);
    assert_has(&applied.stderr, &["spec.version: functionversion \"f-v1\" is not in namespace"]);

    let uid = get(&platform, "functions/f").await["metadata"]["uid"].clone();
    let metadata = json!({
        "labels": {Function::NAME_LABEL: "f", Function::UID_LABEL: uid},
        "annotations": {CanaryConfig::BEFORE_CANARY: r#"{"version":"f-v1","functionName":"f"}"#},
        "ownerReferences": [{"apiVersion": "fission.io/v1", "kind": "Function", "name": "f", "uid": uid}],
    });
    let split = json!({"weight": 70, "secondaryVersion": "f-v2"});
    patch(&platform, "functionaliases/f.prod", json!({"metadata": metadata, "spec": split})).await;
    assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);

    platform.write("specs/alias.yaml", ALIAS.replace("f-v1", "f-v3"));
    assert_eq!(platform.ok("spec apply").await, "1 functionalias updated: f.prod\n");
    let alias = get(&platform, "functionaliases/f.prod").await;
    assert_eq!(alias["spec"], json!({"functionName": "f", "version": "f-v3"}));
    assert_eq!(alias["metadata"]["labels"], metadata["labels"]);
    assert_eq!(alias["metadata"]["ownerReferences"][0]["uid"], uid);
    assert_eq!(alias["metadata"]["annotations"].get(CanaryConfig::BEFORE_CANARY), None);

    fs::remove_file(platform.path("specs/alias.yaml")).unwrap();
    assert_eq!(platform.ok("spec apply --delete").await, "1 functionalias deleted: f.prod\n");
}

#[tokio::test]
async fn versions_revisions_and_twin_aliases_are_refused() {
    let project = Project::default();
    project.write("specs/config.yaml", CONFIG);
    for (spec, expected) in [
        ("kind: FunctionVersion".into(), "app.yaml:1: kind: specs can't hold a FunctionVersion; set"),
        ("kind: FunctionRevision".into(), "specs can't hold a FunctionRevision"),
        (format!("{ALIAS}---\n{}", ALIAS.replace("f.prod", "prod")), "the function already has this alias"),
    ] {
        project.write("specs/app.yaml", spec);
        assert_has(&project.fails("spec validate").await, &[expected]);
    }
}

#[tokio::test]
async fn missing_aliases_and_sources_of_variables_are_warned_of() {
    let platform = project().await;
    let timer = |alias: &str| {
        let spec = format!("{{cron: '@yearly', functionref: {{name: f, alias: {alias}}}}}");
        format!("---\nkind: TimeTrigger\nmetadata: {{name: {alias}}}\nspec: {spec}\n")
    };
    let function = "---\nkind: Function\nmetadata: {name: g}\nspec:\n  environment: sh\n  \
        package: {packageref: {name: p}}\n  \
        env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: a}}}]\n  \
        envFrom: [{configMapRef: {name: flags}}, {secretRef: {name: extra, optional: true}}]\n";
    platform.ok("pkg create --spec --name p --env sh --code app/run").await;
    platform.write("specs/more.yaml", [ALIAS, &timer("prod"), &timer("beta"), function].concat());

    let warnings = platform.run("spec apply").await.stderr;
    assert_has(&warnings, &["functionalias \"f.beta\"", "secret \"db\"", "configmap \"flags\""]);
    assert!(!warnings.contains("f.prod") && !warnings.contains("extra"), "{warnings}");

    platform.write(
        "specs/more.yaml",
        "kind: FunctionAlias\nmetadata: {name: a}\nspec: {functionName: x, version: x-v1}",
    );
    assert_has(&platform.fails("spec apply --wait").await, &["function \"x\" is neither in the specs nor"]);
}

#[tokio::test]
async fn a_package_that_a_version_owns_is_not_pruned() {
    let platform = project().await;
    platform.ok("pkg create --spec --name copy --env sh --code app/run").await;
    platform.ok("spec apply").await;
    let function = get(&platform, "functions/f").await;
    let spec = json!({
        "functionName": "f",
        "functionUID": function["metadata"]["uid"],
        "sequence": 1,
        "snapshot": function["spec"],
        "packageDigest": format!("sha256:{}", "0".repeat(64)),
    });
    let version = json!({"apiVersion": "fission.io/v1", "kind": "FunctionVersion", "metadata": {"name": "f-v1"}, "spec": spec});
    let created =
        Reply::of(platform.api(Method::POST, &format!("{API}/functionversions")).json(&version)).await;
    let uid = &created.json()["metadata"]["uid"];
    let owner = json!({"apiVersion": "fission.io/v1", "kind": "FunctionVersion", "name": "f-v1", "uid": uid});
    patch(&platform, "packages/copy", json!({"metadata": {"ownerReferences": [owner]}})).await;

    fs::remove_file(platform.path("specs/package-copy.yaml")).unwrap();
    assert_eq!(platform.ok("spec apply --delete").await, UP_TO_DATE);
}

#[tokio::test]
async fn a_function_that_changes_with_its_package_is_marked() {
    let platform = project().await;
    platform.ok("spec apply").await;
    patch(&platform, "functions/f", json!({"metadata": {"annotations": {Function::LOAD_REQUEST: "1"}}}))
        .await;
    platform.write("app/run", "echo two");
    assert!(!platform.ok("spec apply").await.contains("function"));

    let file = fs::read_to_string(platform.path("specs/function-f.yaml")).unwrap();
    platform.write("specs/function-f.yaml", file.replace("functionName: run", "functionName: other"));
    platform.write("app/other", "echo six");
    assert_has(&platform.ok("spec apply").await, &["1 package updated", "1 function updated"]);
    assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);

    let package = &platform.json("pkg list").await[0]["metadata"];
    let mark = format!("{}/{}", package["uid"].as_str().unwrap(), package["generation"]);
    let annotations = &get(&platform, "functions/f").await["metadata"]["annotations"];
    assert_eq!(annotations[Function::PACKAGE_WRITE], mark);
    assert_eq!(annotations[Function::LOAD_REQUEST], "1");
}

#[tokio::test]
async fn wait_fails_with_each_function_that_does_not_load() {
    let platform = Platform::start().await;
    platform.ok("spec init").await;
    platform.ok("env create --spec --name py --image fission/python-env --poolsize 1").await;
    for name in ["a", "b", "c"] {
        platform.write(&format!("{name}.py"), "def main():\n    return 'one'\n");
        platform.ok(&format!("fn create --spec --name {name} --env py --code {name}.py --url /{name}")).await;
    }
    platform.ok("spec apply --wait").await;

    platform.write("a.py", "import no_such_a");
    platform.write("b.py", "import no_such_b");
    platform.write("c.py", "def main():\n    return 'two'\n");
    let errors = platform.fails("spec apply --wait").await;
    assert_has(
        &errors,
        &["function 'a' did not load", "no_such_a", "function 'b' did not load", "no_such_b"],
    );
    assert_eq!(platform.get("/a").await.body, "one");
    assert_eq!(platform.get("/c").await.body, "two");
}

#[tokio::test]
async fn wait_ends_when_an_alias_of_a_new_function_serves() {
    let platform = project().await;
    let file = fs::read_to_string(platform.path("specs/function-f.yaml")).unwrap();
    let versioned = file.replace("  InvokeStrategy:", "  versioning: {mode: auto}\n  InvokeStrategy:");
    platform.write("specs/function-f.yaml", versioned);
    platform.write("specs/alias.yaml", ALIAS);
    platform.ok("spec apply --strict --wait").await;
    assert_eq!(get(&platform, "functionaliases/f.prod").await["status"]["resolvedVersion"], "f-v1");
    assert_eq!(platform.ok("spec diff --delete").await, "");

    platform.write("specs/alias.yaml", ALIAS.replace("f-v1", "f-v9"));
    assert_has(&platform.fails("spec apply --wait").await, &["alias 'prod' did not take effect"]);
}

#[tokio::test]
async fn an_update_after_a_rollback_that_never_served_is_no_rollback() {
    let platform = project().await;
    platform.ok("spec apply --wait").await;
    let package = platform.json("pkg list").await[0]["metadata"]["name"].take();
    let file = fs::read_to_string(platform.path("specs/function-f.yaml")).unwrap();
    let mark =
        async || get(&platform, "functions/f").await["metadata"]["annotations"][Function::RESTORES].take();

    for (command, path, text) in [
        ("spec apply".into(), "app/run", "echo two".into()),
        ("spec apply".into(), "specs/function-f.yaml", file.replace("spec:\n", "spec:\n  retainPods: 1\n")),
        (format!("pkg update --name {package} --deploy 'app/*'"), "app/run", "echo six".into()),
    ] {
        patch(&platform, "functions/f", json!({"metadata": {"annotations": {Function::RESTORES: "1/x"}}}))
            .await;
        assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);
        assert_eq!(mark().await, "1/x");

        platform.write(path, text);
        platform.ok(&command).await;
        platform.ok("fn wait --name f").await;
        assert_eq!(mark().await, Value::Null, "{command}");
    }
    let revisions = platform.ok("fn revisions --name f").await;
    assert!(revisions.lines().count() == 5 && !revisions.contains("rollback"), "{revisions}");
}

#[tokio::test]
async fn a_canary_is_applied_with_its_version_and_its_rollback_outlasts_an_apply() {
    let platform = project().await;
    let edit = |path: &str, old: &str, new: &str| {
        platform.write(path, fs::read_to_string(platform.path(path)).unwrap().replace(old, new));
    };
    edit("specs/function-f.yaml", "  InvokeStrategy:", "  versioning: {mode: auto}\n  InvokeStrategy:");
    fs::remove_file(platform.path("specs/route-r.yaml")).unwrap();
    platform.ok("route create --spec --name r --url /f --function f --function-alias prod").await;
    platform.write("specs/alias.yaml", ALIAS);
    platform.ok("spec apply --wait").await;
    assert_has(&platform.fails("fn rollback --name f --alias prod").await, &["--detach"]);

    platform.write("app/run", "echo two");
    let spec = "{trigger: r, oldfunction: f-v1, newfunction: f-v2, weightincrement: 100, duration: 1s, minimumCalls: 1}";
    platform.write("specs/canary.yaml", format!("kind: CanaryConfig\nmetadata: {{name: c}}\nspec: {spec}"));
    platform.ok("spec apply").await;
    fissile_tests::until_true("the canary to succeed", async || {
        platform.get("/f").await;
        get(&platform, "canaryconfigs/c").await["status"]["status"] == "succeeded"
    })
    .await;
    assert_eq!(platform.get("/f").await.body, "two\n");

    assert_has(&platform.ok("fn rollback --name f --alias prod --wait").await, &["rolled back to f-v1"]);
    assert_eq!(platform.ok("spec apply --wait").await, UP_TO_DATE);
    assert_eq!(platform.get("/f").await.body, "one\n");
}
