//! Published versions, and the aliases and triggers that name them.

use fissile_tests::{Load, Platform, Reply, assert_has, until};
use reqwest::Method;
use serde_json::json;

use crate::{logged, with_shell};

const OBJECTS: &str = "/apis/fission.io/v1/namespaces/default";

/// Creates the function, and publishes versions that answer with their numbers.
async fn publish_versions(platform: &Platform, function: &str, count: u32) {
    for number in 1..=count {
        platform.write("f.sh", format!("printf {number}"));
        let verb = if number == 1 { "create" } else { "update" };
        platform.ok(&format!("fn {verb} --name {function} --env sh --code f.sh")).await;
        let published = platform.ok(&format!("fn publish --name {function}")).await;
        assert_eq!(published, format!("created {function}-v{number}\n"));
    }
}

async fn prints(platform: &Platform, command: &str, expected: &str) {
    until(command, async || {
        let printed = platform.ok(command).await;
        if printed == expected { Ok(()) } else { Err(printed) }
    })
    .await;
}

#[tokio::test]
async fn a_version_in_use_is_kept_whole_and_goes_with_its_function() {
    let platform = with_shell().await;
    publish_versions(&platform, "f", 4).await;
    assert_eq!(platform.ok("fn publish --name f").await, "unchanged f-v4\n");
    platform.ok("alias create --name prod --function f --version 1").await;
    platform.ok("timer create --name t --function f --function-version v2 --cron @daily").await;
    assert_has(&platform.ok("timer list").await, &["f:f-v2"]);
    assert_has(&platform.ok("fn versions --name f").await, &["ALIASED-BY", "prod"]);

    assert_eq!(platform.ok("fn gc-versions --name f --keep 1").await, "deleted 1, skipped 2, retained 1\n");
    assert_eq!(platform.ok("fn versions --name f -o name").await, "f-v1\nf-v2\nf-v4\n");
    platform.fails("fn gc-versions --name f --keep 0").await;
    let refusal = Reply::of(platform.api(Method::DELETE, &format!("{OBJECTS}/functionversions/f-v1"))).await;
    assert_eq!(refusal.status, 403);
    assert_has(&refusal.body, &["alias prod"]);
    let orphaning = platform.api(Method::DELETE, &format!("{OBJECTS}/functions/f"));
    assert_eq!(Reply::of(orphaning.json(&json!({"propagationPolicy": "Orphan"}))).await.status, 400);

    for command in ["delete --force", "update --code f.sh", "rebuild"] {
        assert_has(&platform.fails(&format!("package {command} --name f-v1-pkg")).await, &["version 'f-v1'"]);
    }
    for command in ["create --name g", "update --name f"] {
        assert_has(&platform.fails(&format!("fn {command} --pkg f-v1-pkg")).await, &["version 'f-v1'"]);
    }
    platform.ok("package delete --orphan").await;
    assert_has(&platform.ok("package getdeploy --name f-v1-pkg").await, &["printf 1"]);

    platform.ok("fn delete --name f").await;
    prints(&platform, "alias list -o json", "[]\n").await;
    platform.ok("package wait --name f-v1-pkg --for delete").await;
}

#[tokio::test]
async fn two_functions_each_have_an_alias_prod() {
    let platform = with_shell().await;
    publish_versions(&platform, "f", 1).await;
    publish_versions(&platform, "g", 2).await;
    assert_has(
        &platform.fails("alias create --name prod --function f --version 2").await,
        &["no version 'f-v2'"],
    );
    assert_has(&platform.fails("alias create --name prod --function f --version g-v1").await, &["g-v1"]);
    assert_has(&platform.ok("alias create --name prod --function f --version f-v1").await, &["'prod'"]);
    let split = "alias create --name prod --function g --version 1 --weight 90 --secondary-version 2";
    assert_has(&platform.ok(split).await, &["'g.prod'"]);
    assert_has(&platform.fails(split).await, &["already has an alias"]);

    for command in ["get", "delete", "wait", "update --version 1"] {
        assert_has(
            &platform.fails(&format!("alias {command} --name prod")).await,
            &["ambiguous", "--function"],
        );
    }
    platform.ok("alias update --name prod --function g --version 2").await;
    let promoted = platform.json("alias get --name g.prod").await;
    assert_eq!(promoted["spec"], json!({"functionName": "g", "version": "g-v2"}));

    platform.ok("route create --name r --url /g --function g --function-alias prod").await;
    assert_has(&platform.ok("route get --name r").await, &["g:prod"]);
    platform.ok("route update --name r --function-version 1").await;
    assert_has(&platform.ok("route get --name r").await, &["g:g-v1"]);
    platform.fails("route update --name r --function f,g --weight 50,50 --function-alias prod").await;

    platform.ok("env update --name sh --poolsize 2").await;
    let impact = platform.json("env impact --name sh").await;
    assert_eq!([&impact[0]["targetVersion"], &impact[0]["drift"]], ["f-v1", "True"]);

    platform.ok("alias delete --name prod --function g").await;
    platform.fails("alias delete --name prod --function g").await;
    assert_eq!(platform.json("alias get --name prod").await["spec"]["functionName"], "f");
    assert_has(
        &platform.ok("alias create --dry --name next --function f --version 9").await,
        &["version: f-v9"],
    );
}

#[tokio::test]
async fn auto_publishes_each_deploy_once_and_collects() {
    let platform = with_shell().await;
    publish_versions(&platform, "f", 1).await;
    let patch = platform.api(Method::PATCH, &format!("{OBJECTS}/functions/f"));
    let patch = patch.header("content-type", "application/merge-patch+json");
    assert_eq!(Reply::of(patch.body(r#"{"spec": {"versioning": {"retain": 1}}}"#)).await.status, 200);

    platform.write("f.sh", "printf 2");
    platform.ok("fn update --name f --code f.sh --fntimeout 7").await;
    prints(&platform, "fn versions --name f -o name", "f-v2\n").await;
    assert_eq!(platform.ok("fn publish --name f").await, "unchanged f-v2\n");
}

#[tokio::test]
async fn an_archive_that_only_a_version_uses_is_deleted_only_by_force() {
    let platform = with_shell().await;
    platform.write("f.sh", format!("printf 1\n#{}", "x".repeat(300_000)));
    platform.ok("fn create --name f --env sh --code f.sh").await;
    platform.ok("fn publish --name f").await;
    platform.write("f.sh", "printf 2");
    platform.ok("fn update --name f --code f.sh").await;

    let ids = platform.json("archive list").await;
    let delete = format!("archive delete --id {}", ids[0].as_str().unwrap());
    assert_has(&platform.fails(&delete).await, &["package default/f-v1-pkg", "--force"]);
    platform.ok(&format!("{delete} --force")).await;
}

#[tokio::test]
async fn traffic_follows_an_alias_with_no_failed_request() {
    let platform = with_shell().await;
    publish_versions(&platform, "f", 3).await;
    platform.ok("alias create --name prod --function f --version 1 --wait").await;
    platform.ok("route create --url /f --function f --function-alias prod").await;
    platform.serves("/f", "1").await;

    let load = Load::start(platform.request(Method::GET, "/f"), 1);
    platform.ok("alias update --name prod --weight 50 --secondary-version 2 --wait").await;
    load.sees(2, "2").await;
    load.sees(2, "1").await;
    platform.ok("alias update --name prod --version 2 --wait").await;
    load.sees(5, "2").await;
    load.finish().await;
    assert_has(&platform.ok("alias get --name prod").await, &["FORMER-VERSION", "f-v1"]);
}

#[tokio::test]
async fn traffic_logs_and_instances_can_be_chosen_by_version() {
    let platform = with_shell().await;
    for number in 1..=3 {
        platform.write(
            "f.py",
            format!("def main():\n    print('ran {number}', flush=True)\n    return '{number}'"),
        );
        if number == 1 {
            platform.ok("env create --name python --image fission/python-env --poolsize 1").await;
        }
        let verb = if number == 1 { "create" } else { "update" };
        platform.ok(&format!("fn {verb} --name f --env python --code f.py")).await;
        platform.ok("fn publish --name f").await;
    }
    platform.ok("alias create --name prod --function f --version 2 --wait").await;
    assert_eq!(platform.ok("fn test --name f --version 1").await, "1");
    assert_eq!(platform.ok("fn test --name f --alias prod").await, "2");
    platform.fails("fn test --name f --version 4").await;

    for source in ["daemon", "kubernetes"] {
        prints(&platform, &format!("fn log --name f --version v1 --dbtype {source}"), "ran 1\n").await;
        prints(&platform, &format!("fn log --name f --alias prod --dbtype {source}"), "ran 2\n").await;
    }
    assert_eq!(logged(&platform, "f").await, ["ran 1", "ran 2"]);
    let pods = platform.ok("fn pods --name f --alias prod").await;
    assert!(pods.contains("f-v2") && !pods.contains("f-v1"), "{pods}");
}

#[tokio::test]
async fn an_alias_update_without_wait_gives_its_traffic_a_moment_to_move() {
    let platform = with_shell().await;
    publish_versions(&platform, "f", 1).await;
    platform.ok("alias create --name prod --function f --version 1 --wait").await;
    let unpublished = format!("alias update --name prod --package-digest sha256:{}", "0".repeat(64));
    assert_has(&platform.run(&unpublished).await.stderr, &["has yet to move its traffic"]);
    let notes = platform.run("alias update --name prod --version 1").await.stderr;
    assert!(!notes.contains("has yet to") && !notes.contains("Warning"), "{notes}");
}
