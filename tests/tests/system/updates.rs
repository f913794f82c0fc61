//! Changes to a function while it is being called.

use fissile_resources::Archive;
use fissile_tests::{Load, Platform, Reply, assert_has, until};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{body, with_shell};

const SHOW: &str = "cat $FISSION_SECRETS_DIR/default/key/value";

#[tokio::test]
async fn a_hundred_updates_and_applies_never_collide_with_the_platforms_own_writes() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo 0");
    platform.ok("fn create --name direct --env sh --code f.sh --url /direct").await;
    platform.ok("spec init").await;
    platform.ok("fn create --spec --name applied --env sh --code f.sh --url /applied").await;
    platform.ok("spec apply").await;
    let mut loads = Vec::new();
    for path in ["/direct", "/applied"] {
        platform.serves(path, "0\n").await;
        loads.push(Load::start(platform.request(Method::GET, path), 1));
    }
    for version in 1..=100 {
        platform.write("f.sh", format!("echo {version}"));
        tokio::join!(platform.ok("fn update --name direct --code f.sh"), platform.ok("spec apply"));
    }
    for load in loads {
        load.sees(1, "100\n").await;
        assert!(load.finish().await.iter().map(|body| body.trim().parse::<u32>().unwrap()).is_sorted());
    }
}

#[tokio::test]
async fn a_secret_changes_under_load_and_a_name_can_be_used_again_at_once() {
    let platform = with_shell().await;
    platform.ok("secret create --name key --from-literal value=one").await;
    platform.write("f.sh", SHOW);
    platform.ok("fn create --name f --env sh --code f.sh --secret key --url /f").await;
    platform.serves("/f", "one").await;
    let load = Load::start(platform.request(Method::GET, "/f"), 1);
    load.sees(3, "one").await;
    platform.ok("secret update --name key --from-literal value=two").await;
    load.sees(3, "two").await;
    assert!(load.finish().await.is_sorted());

    platform.write("g.sh", "echo second");
    platform.write("h.sh", "echo third");
    platform.ok("fn delete --name f").await;
    platform.ok("fn create --name f --env sh --code g.sh").await;
    platform.ok("fn update --name f --code h.sh").await;
    platform.serves("/f", "third\n").await;
}

#[tokio::test]
async fn a_local_apply_warns_of_what_only_pods_act_on() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo 0");
    platform.ok("spec init").await;
    platform.ok("env create --spec --name small --image fission/binary-env --maxmemory 64").await;
    platform.ok("fn create --spec --name f --env small --code f.sh").await;
    let warnings = platform.run("spec apply").await.stderr;
    assert_has(&warnings, &["spec.resources", "no effect on the local platform"]);
    assert_eq!(warnings.matches("Warning").count(), 1, "{warnings}");
}

/// Python that runs `prelude` as it is imported, and answers with `text`.
fn python(prelude: &str, text: &str) -> String {
    format!("import time\n{prelude}\ndef main():\n    time.sleep(0.02)\n    return {text:?}\n")
}

async fn with_python(flags: &str) -> Platform {
    let platform = Platform::start().await;
    platform.ok("env create --name py --image fission/python-env --poolsize 2").await;
    platform.write("f.py", python("", "one"));
    platform
        .ok(&format!(
            "fn create --name f --env py --code f.py --url /f --method POST --method GET --wait {flags}"
        ))
        .await;
    platform.serves("/f", "one").await;
    platform
}

async fn condition(platform: &Platform, type_: &str) -> Value {
    let function = platform.json("fn getmeta --name f -o json").await;
    let mut conditions = function["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).cloned().unwrap_or_default()
}

#[tokio::test]
async fn a_broken_update_fails_no_request_even_after_a_crash_of_the_daemon() {
    let mut platform = with_python("").await;
    let load = Load::start(platform.request(Method::POST, "/f"), 3);
    platform.write("f.py", python("import nosuchmodule", "two"));
    let error = platform.fails("fn update --name f --code f.py --wait").await;
    assert_has(&error, &["nosuchmodule", "revision 1 keeps serving"]);
    load.sees(10, "one").await;
    load.finish().await;

    platform.restart().await;
    assert_eq!(body(&platform, "/f").await, "one");
    assert_has(&platform.fails("fn wait --name f").await, &["nosuchmodule"]);
    assert_eq!(condition(&platform, "Ready").await["status"], "True");

    platform.write("f.py", python("", "three"));
    platform.ok("fn update --name f --code f.py --wait").await;
    assert_eq!(condition(&platform, "UpToDate").await["message"], "revision 2 serves");
    platform.serves("/f", "three").await;
}

#[tokio::test]
async fn the_old_code_serves_for_as_long_as_the_new_takes_to_load() {
    let platform = with_python("--requestsperpod 4").await;
    // The import lasts until the test answers this connection.
    let gate = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = gate.local_addr().unwrap().port();
    let prelude = format!("import socket\nsocket.create_connection(('127.0.0.1', {port})).recv(1)");
    let load = Load::start(platform.request(Method::POST, "/f"), 2);
    platform.write("f.py", python(&prelude, "two"));
    platform.ok("fn update --name f --code f.py").await;

    let (importing, _) = gate.accept().await.unwrap();
    load.sees(20, "one").await;
    assert_eq!(condition(&platform, "UpToDate").await["reason"], "Loading");
    drop(importing);
    load.sees(5, "two").await;
    load.finish().await;
}

#[tokio::test]
async fn provisioned_instances_start_without_a_request_and_outlast_the_idle_timeout() {
    let platform = with_python("--idletimeout 1 --provisioned-concurrency 3").await;
    let becomes = async |reason: &str| {
        until(reason, async || {
            let condition = condition(&platform, "Provisioned").await;
            if condition["reason"] == reason { Ok(condition) } else { Err(condition) }
        })
        .await
    };
    assert_eq!(becomes("ProvisionedSatisfied").await["message"], "3 of 3 instances are warm");

    let window = "'name=always;start=* * * * *;duration=1h;target=5'";
    platform
        .ok(&format!(
            "fn update --name f --concurrency 4 --provisioned-concurrency 0 --provisioned-schedule {window}"
        ))
        .await;
    becomes("ProvisionedClamped").await;
    let instances = async |expected: Value| {
        until("the instances", async || {
            let found = platform.json("fn getmeta --name f -o json").await["status"]["instances"].clone();
            if found == expected { Ok(()) } else { Err(found) }
        })
        .await;
    };
    instances(4.into()).await;
    platform.ok("fn update --name f --provisioned-concurrency 0").await;
    instances(Value::Null).await;
}

/// A script that prints `code`, and the variable that is deployed with it.
fn script_with_variable(code: u32) -> String {
    format!("echo {code} $PAIR")
}

async fn with_pair() -> Platform {
    let platform = with_shell().await;
    platform.write("f.sh", script_with_variable(0));
    platform.ok("fn create --name f --pkg code --env sh --code f.sh --env-var PAIR=0 --url /f").await;
    platform.serves("/f", "0 0\n").await;
    platform
}

async fn assert_no_mixture(load: Load) {
    for body in load.finish().await {
        let (code, variable) = body.trim().split_once(' ').unwrap();
        assert_eq!(code, variable);
    }
}

#[tokio::test]
async fn code_and_settings_change_together_in_an_update_and_a_rollback() {
    let platform = with_pair().await;
    let load = Load::start(platform.request(Method::GET, "/f"), 2);
    for step in 1..=10 {
        platform.write("f.sh", script_with_variable(step));
        platform.ok(&format!("fn update --name f --code f.sh --env-var PAIR={step} --wait")).await;
    }
    for revision in 7..=11 {
        platform.ok(&format!("fn rollback --name f --to {revision} --wait")).await;
    }
    load.sees(1, "10 10\n").await;
    assert_no_mixture(load).await;
    assert_eq!(condition(&platform, "UpToDate").await["message"], "revision 16 serves");
}

#[tokio::test]
async fn code_and_settings_change_together_in_an_apply() {
    let platform = with_shell().await;
    platform.write("f.sh", script_with_variable(0));
    platform.ok("spec init").await;
    platform.ok("fn create --spec --name f --env sh --code f.sh --env-var PAIR=step-0 --url /f").await;
    let spec = std::fs::read_to_string(platform.path("specs/function-f.yaml")).unwrap();
    platform.write("specs/function-f.yaml", spec.replace("step-0", "'$(var.step)'"));
    platform.ok("spec apply --set step=0 --wait").await;
    let load = Load::start(platform.request(Method::GET, "/f"), 2);
    for step in 1..=10 {
        platform.write("f.sh", script_with_variable(step));
        platform.ok(&format!("spec apply --set step={step} --wait")).await;
    }
    load.sees(1, "10 10\n").await;
    assert_no_mixture(load).await;
    assert_eq!(condition(&platform, "UpToDate").await["message"], "revision 11 serves");
    platform.ok("spec diff --set step=10").await;
}

#[tokio::test]
async fn code_does_not_serve_if_the_settings_that_came_with_it_fail() {
    let platform = with_pair().await;
    platform.write("f.sh", script_with_variable(1));
    let error =
        platform.fails("fn update --name f --code f.sh --env-var PAIR=1 --secret absent --wait").await;
    assert_has(&error, &["absent", "revision 1 keeps serving"]);
    assert_eq!(body(&platform, "/f").await, "0 0");
}

/// Makes the first of a deploy's writes, as a command does that is then interrupted.
async fn write_package_alone(platform: &Platform, code: u32) {
    let path = "/apis/fission.io/v1/namespaces/default/packages/code";
    let package = Reply::of(platform.api(Method::GET, path)).await.json();
    let generation = package["metadata"]["generation"].as_i64().unwrap();
    let patch = json!({
        "metadata": {"annotations": {"fissile/awaited-functions": format!("{}:f", generation + 1)}},
        "spec": {"deployment": Archive::from_literal(script_with_variable(code).as_bytes())},
    });
    let request = platform.api(Method::PATCH, path).header("content-type", "application/merge-patch+json");
    assert_eq!(Reply::of(request.body(patch.to_string())).await.status, 200);
}

#[tokio::test]
async fn an_interrupted_update_takes_no_effect_until_it_is_run_again_or_rolled_back() {
    let mut platform = with_pair().await;
    write_package_alone(&platform, 1).await;
    assert_has(&platform.fails("fn publish --name f").await, &["has yet to change the function"]);
    assert_has(
        &platform.fails("fn update --name f --fntimeout 9 --wait").await,
        &["run it again or roll back"],
    );
    platform.restart().await;
    assert_eq!(body(&platform, "/f").await, "0 0");

    let load = Load::start(platform.request(Method::GET, "/f"), 2);
    platform.write("f.sh", script_with_variable(1));
    platform.ok("fn update --name f --code f.sh --env-var PAIR=1 --wait").await;
    load.sees(1, "1 1\n").await;

    write_package_alone(&platform, 2).await;
    platform.ok("fn rollback --name f --wait").await;
    load.sees(5, "1 1\n").await;
    assert_no_mixture(load).await;
    assert_eq!(condition(&platform, "UpToDate").await["message"], "revision 2 serves");
}
