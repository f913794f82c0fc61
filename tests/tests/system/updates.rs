//! Changes to a function while it is being called.

use fissile_tests::{Load, Platform, assert_has, until};
use reqwest::Method;
use serde_json::Value;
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
