//! Updates that fail, a function's revisions, and going back to an earlier one.

use std::fs;

use fissile_tests::{Load, Platform, assert_has, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::with_shell;

const CREATE: &str = "fn create --name f --pkg p --env sh --code f.sh --url /f --wait";

/// Gives the function `f` code that answers with this word, and waits until that serves.
async fn ship(platform: &Platform, word: &str) {
    platform.write("f.sh", format!("printf {word}"));
    platform.ok("fn update --name f --code f.sh --wait").await;
}

/// A platform whose function `f` has had a revision for each word.
async fn with_revisions(words: &[&str]) -> Platform {
    let platform = with_shell().await;
    platform.write("f.sh", format!("printf {}", words[0]));
    platform.ok(CREATE).await;
    platform.serves("/f", words[0]).await;
    for word in &words[1..] {
        ship(&platform, word).await;
    }
    platform
}

async fn function(platform: &Platform) -> Value {
    platform.json("fn getmeta --name f").await
}

#[tokio::test]
async fn a_broken_update_fails_whatever_waits_for_it_and_costs_callers_nothing() {
    let platform = Platform::start().await;
    platform.ok("env create --name python --image fission/python-env --poolsize 1").await;
    platform.write("good.py", "def main(): return 'good'");
    platform.write("bad.py", "import nosuchmodule");
    let failure = platform.fails("fn create --name other --env python --code bad.py --wait").await;
    assert_has(&failure, &["No module named 'nosuchmodule'"]);

    platform.ok("fn create --name f --env python --code good.py --url /f --wait").await;
    platform.serves("/f", "good").await;
    let load = Load::start(platform.request(Method::GET, "/f"), 2);

    for command in ["fn update --name f --code bad.py --wait", "fn wait --name f"] {
        assert_has(&platform.fails(command).await, &["No module named 'nosuchmodule'"]);
    }
    platform.ok("fn wait --name f --for condition=Ready").await;
    assert_has(&platform.ok("fn describe --name f").await, &["Revision:     1", "Update:       Failed"]);
    load.sees(3, "good").await;

    assert_has(&platform.ok("fn rollback --name f --wait").await, &["revision 1"]);
    platform.ok("fn wait --name f").await;
    assert_eq!(platform.ok("fn get --name f").await, "def main(): return 'good'");
    assert!(load.finish().await.iter().all(|body| body == "good"));
}

#[tokio::test]
async fn each_rollback_goes_further_back_under_load() {
    let platform = with_revisions(&["one", "two", "three"]).await;
    let load = Load::start(platform.request(Method::GET, "/f"), 2);
    for word in ["two", "one"] {
        platform.ok("fn rollback --name f --wait").await;
        assert_eq!(platform.get("/f").await.body, word);
    }
    assert_has(&platform.fails("fn rollback --name f").await, &["no earlier revision"]);
    assert_has(&platform.fails("fn rollback --name f --to 9").await, &["no revision 9"]);
    platform.ok("fn rollback --name f --to 3 --wait").await;
    load.sees(3, "three").await;
    load.finish().await;

    let table = platform.ok("fn revisions --name f").await;
    let changes = ["created", "code", "code", "rollback to 2", "rollback to 1", "rollback to 3"];
    assert_eq!(table.lines().count(), changes.len() + 1, "{table}");
    for (line, change) in table.lines().skip(1).zip(changes) {
        assert!(line.ends_with(change), "{table}");
        assert_eq!(line.contains("yes"), change == "rollback to 3", "{table}");
    }
}

#[tokio::test]
async fn a_rollback_restores_settings_but_not_versioning() {
    let platform = with_revisions(&["one"]).await;
    platform.write("f.sh", "printf two");
    platform.ok("fn update --name f --code f.sh --fntimeout 5 --versioning manual --wait").await;
    assert_has(&platform.ok("fn revisions --name f").await, &["code, functionTimeout"]);

    platform.ok("fn rollback --name f --wait").await;
    let spec = function(&platform).await["spec"].take();
    assert_eq!(spec["functionTimeout"], 60);
    assert_eq!(spec["versioning"], json!({"mode": "manual"}));
    assert_eq!(platform.get("/f").await.body, "one");
}

#[tokio::test]
async fn a_rollback_builds_nothing_and_ends_a_build_that_is_under_way() {
    let platform = Platform::start().await;
    platform.ok("env create --name sh --image fission/binary-env --builder fission/binary-builder").await;
    let builds = platform.path("builds");
    let write_source = |word: &str, step: &str| {
        platform.write("src/run", format!("printf {word}"));
        let script =
            format!("#!/bin/sh\necho {word} >> '{}'\n{step}\ncp -r $SRC_PKG $DEPLOY_PKG", builds.display());
        platform.write("src/build.sh", script);
    };

    write_source("one", "");
    let code = "--src 'src/*' --buildcmd ./build.sh --entrypoint run";
    platform.ok(&format!("fn create --name f --pkg p --env sh --url /f {code} --wait")).await;
    write_source("two", "");
    platform.ok(&format!("fn update --name f {code} --wait")).await;
    write_source("three", "sleep 600");
    platform.ok(&format!("fn update --name f {code} --fntimeout 5")).await;
    let started =
        async || fs::read_to_string(&builds).ok().filter(|log| log.contains("three")).ok_or("not yet");
    until("the third build to start", started).await;

    for word in ["two", "one"] {
        platform.ok("fn rollback --name f --wait").await;
        platform.ok("pkg wait --name p").await;
        platform.serves("/f", word).await;
        let package = platform.json("pkg info --name p").await;
        assert_eq!(package["status"]["buildstatus"], "succeeded");
        assert!(package["spec"]["source"].is_object());
    }
    assert_eq!(fs::read_to_string(&builds).unwrap(), "one\ntwo\nthree\n");

    let revisions = platform.json("fn revisions --name f").await;
    assert_eq!(revisions.as_array().unwrap().len(), 3, "{revisions:#}");
    assert_eq!(revisions[2]["spec"]["restores"], 1);
    assert_eq!(revisions[2]["spec"]["package"], revisions[0]["spec"]["package"]);
}

#[tokio::test]
async fn a_rollback_leaves_a_shared_package_alone_and_makes_a_deleted_one_again() {
    let platform = with_revisions(&["one", "two"]).await;
    platform.ok("fn create --name g --pkg p --url /g").await;
    platform.ok("fn rollback --name f --wait").await;
    assert_eq!(platform.get("/f").await.body, "one");
    assert_eq!(platform.ok("fn get --name g").await, "printf two");

    platform.ok("fn delete --name g").await;
    platform.ok("pkg delete --name p").await;
    assert_has(&platform.ok("fn rollback --name f --to 2 --wait").await, &["Package 'p' created"]);
    assert_eq!(platform.get("/f").await.body, "two");
}

#[tokio::test]
async fn a_rollback_warns_that_a_spec_directory_will_undo_it() {
    let platform = with_shell().await;
    platform.write("f.sh", "printf one");
    platform.ok("spec init").await;
    platform.ok("fn create --spec --name f --env sh --code f.sh --url /f").await;
    for word in ["one", "two"] {
        platform.write("f.sh", format!("printf {word}"));
        platform.ok("spec apply --wait").await;
        platform.serves("/f", word).await;
    }
    assert_has(&platform.run("fn rollback --name f --wait").await.stderr, &["`fissile spec apply`"]);
    assert_eq!(platform.get("/f").await.body, "one");
}

#[tokio::test]
async fn an_alias_goes_back_through_the_versions_that_it_has_had() {
    let platform = with_revisions(&["v1"]).await;
    platform.ok("fn publish --name f").await;
    platform.ok("alias create --name prod --function f --version f-v1 --wait").await;
    for version in ["v2", "v3"] {
        ship(&platform, version).await;
        platform.ok("fn publish --name f").await;
        platform.ok(&format!("alias update --name prod --version f-{version} --wait")).await;
    }
    assert_eq!(platform.ok("fn get --name f --version 1").await, "printf v1");
    assert_has(&platform.ok("fn describe --name f --version v2").await, &["Version:      f-v2", "f-v2-pkg"]);

    for version in ["v2", "v1"] {
        platform.ok("fn rollback --name f --alias prod --wait").await;
        assert_eq!(platform.ok("fn test --name f --alias prod").await, version);
    }
    assert_has(&platform.fails("fn rollback --name f --alias prod").await, &["no version earlier than f-v1"]);
    assert_has(&platform.fails("fn rollback --name f --alias prod --to 7").await, &["no version 'f-v7'"]);
    assert_eq!(platform.get("/f").await.body, "v3");
}
