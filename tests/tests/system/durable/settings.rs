//! `spec.invocation` and `spec.state` in flags, in specs, and in what the last release has stored.

use std::fs;

use fissile_resources::{Kind, Store, store::Mode};
use fissile_tests::{Platform, Project, assert_has};
use serde_json::{Value, json};

use crate::with_shell;

const CREATE: &str = "fn create --name f --env sh --code f.sh";

async fn spec_of(platform: &Platform, function: &str) -> Value {
    platform.json(&format!("fn getmeta --name {function}")).await["spec"].take()
}

#[tokio::test]
async fn flags_become_fields_or_are_refused() {
    let project = Project::default();
    project.write("f.sh", "echo");
    let flags = "--state --state-ttl 90m --state-sticky-source header --state-sticky-name X-User \
                 --async-retry-max-attempts 100 --async-on-success g --async-on-failure-topic failed";
    let yaml = project.ok(&format!("{CREATE} --dry {flags}")).await;
    assert_has(&yaml, &["defaultTTL: 90m", "name: X-User", "maxAttempts: 100", "name: g", "topic: failed"]);
    assert_has(&project.ok("fn runc --dry --name c --image i --state").await, &["state: {}"]);
    let route = project.ok("route create --dry --url /f --function f --invocation-mode async").await;
    assert_has(&route, &["invocationMode: async"]);
    let trigger = "mqt create --dry --function f --mqtype statestore";
    assert_has(&project.ok(&format!("{trigger} --topic t --parallelism 8")).await, &["parallelism: \"8\""]);

    for (flags, expected) in [
        ("--state-max-keys 5", "need --state"),
        ("--state --state-sticky-name a", "--state-sticky-source"),
        ("--state --state-keyspace Big", "spec.state.keyspace"),
        ("--async-max-age 169h", "at most 168h"),
        ("--async-max-age 1d", "a duration such as"),
        ("--async-retry-backoff-base 2s --async-retry-backoff-cap 1s", "at least backoffBase"),
        ("--async-on-success g --async-on-success-topic t", "cannot be used with"),
        ("--async-on-failure-topic a/b", "spec.invocation.onFailure.topic.topic"),
    ] {
        assert_has(&project.fails(&format!("{CREATE} --dry {flags}")).await, &[expected]);
    }
    assert_has(&project.fails(&format!("{trigger} --topic 'a b'")).await, &["spec.topic"]);
    let kafka = project.fails("mqt create --dry --function f --topic t --parallelism 2").await;
    assert_has(&kafka, &["--mqtype statestore"]);
}

#[tokio::test]
async fn updates_merge_and_a_rollback_restores_the_policy_but_keeps_the_state() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo");
    let created = platform.run(&format!("{CREATE} --wait --state --async-on-success next")).await;
    assert!(created.status.success(), "{created:#?}");
    assert_has(&created.stderr, &["function 'next' does not exist"]);
    assert_eq!(spec_of(&platform, "f").await["state"], json!({}));

    platform.ok("fn update --name f --wait --state-max-keys 5 --state-ttl 90m --async-max-age 1h").await;
    assert_has(
        &platform.ok("fn describe --name f").await,
        &["3 attempts, waits from 1s to 5m; max age 1h", "function next", "5 keys", "keys last 1h30m"],
    );
    platform.ok("fn rollback --name f --wait").await;
    let spec = spec_of(&platform, "f").await;
    assert_eq!(spec["invocation"], json!({"onSuccess": {"function": {"type": "name", "name": "next"}}}));
    assert_eq!(spec["state"], json!({"defaultTTL": "90m", "maxKeys": 5}));

    platform.ok("fn update --name f --state=false --async-on-success ''").await;
    let spec = spec_of(&platform, "f").await;
    assert!(spec["state"].is_null() && spec["invocation"].is_null(), "{spec}");
}

#[tokio::test]
async fn an_empty_state_counts_in_specs() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo");
    platform.ok("spec init").await;
    platform.ok(&format!("{CREATE} --spec --state --async-on-failure alert")).await;
    let warning = "spec.invocation.onFailure.function: function \"alert\" is n";
    for command in ["spec validate", "spec apply"] {
        let output = platform.run(command).await;
        assert!(output.status.success(), "{output:#?}");
        assert_has(&output.stderr, &[warning]);
    }
    assert_eq!(spec_of(&platform, "f").await["state"], json!({}));
    assert_eq!(platform.ok("spec diff").await, "");

    let file = "specs/function-f.yaml";
    let with_state = fs::read_to_string(platform.path(file)).unwrap();
    let without_state = with_state.replace("  state: {}\n", "");
    for (text, change, state) in
        [(without_state, "-  state: {}", Value::Null), (with_state, "+  state: {}", json!({}))]
    {
        platform.write(file, text);
        assert_has(&platform.run("spec diff").await.stdout, &[change]);
        assert_has(&platform.ok("spec apply").await, &["1 function updated"]);
        assert_eq!(spec_of(&platform, "f").await["state"], state);
    }
}

#[tokio::test]
async fn deploy_keeps_an_empty_state() {
    let platform = Platform::start().await;
    for (code, flags) in [("'a'", "--state"), ("'b'", "")] {
        platform.write("app/main.py", format!("def main():\n    return {code}\n"));
        platform.ok(&format!("deploy app {flags}")).await;
        assert_eq!(spec_of(&platform, "app").await["state"], json!({}));
    }

    platform.write("shop/main.py", "def main():\n    return 'a'\n");
    for (flags, has_state) in
        [("", false), ("--state", true), ("--fntimeout 5", true), ("--state=false", false)]
    {
        platform.ok(&format!("deploy shop --spec {flags}")).await;
        let files = fs::read_dir(platform.path("shop/specs")).unwrap();
        let text: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        assert_eq!(text.contains("  state: {}\n"), has_state, "after {flags:?}:\n{text}");
    }
}

#[tokio::test]
async fn a_stored_function_serves_whatever_these_fields_hold() {
    let mut platform = with_shell().await;
    platform.write("f.sh", "echo served");
    platform.ok(&format!("{CREATE} --url /f")).await;
    platform.process.kill();
    {
        let store = Store::open(&platform.home().join("store.redb")).unwrap();
        let mut function = store.raw().get(Kind::FUNCTION, "default", "f").await.unwrap();
        function["spec"]["state"] = "active".into();
        function["spec"]["invocation"] = json!({"retry": {"maxAttempts": 500}});
        store.raw().replace(Kind::FUNCTION, function, Mode::Commit).await.unwrap();
    }
    platform.restart().await;

    platform.serves("/f", "served\n").await;
    assert_eq!(spec_of(&platform, "f").await["state"], "active");
    assert_has(&platform.fails("fn update --name f --fntimeout 5").await, &["spec.state"]);
    platform.ok("fn update --name f --state=false --async-retry-max-attempts 0").await;
    assert!(spec_of(&platform, "f").await["state"].is_null());
}
