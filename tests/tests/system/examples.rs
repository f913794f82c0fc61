//! The projects in `examples/`, deployed as their README says.

use std::{path::Path, process::Command};

use fissile_tests::{Output, Platform, assert_has};

async fn deploy(language: &str) -> Platform {
    let platform = Platform::start().await;
    let mut copy = Command::new("cp");
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../examples/{language}/."));
    copy.arg("-R").arg(project).arg(platform.path(""));
    assert!(Output::of(copy).await.status.success());
    let applied = platform.run("spec apply --wait").await;
    assert!(applied.status.success() && !applied.stderr.contains("arning"), "{applied:#?}");
    assert_has(&platform.ok("pkg list").await, &["succeeded"]);
    assert_eq!(platform.ok("spec apply --wait").await, "Everything up to date.\n");
    platform
}

#[tokio::test]
async fn python() {
    let platform = deploy("python").await;
    platform.serves("/python/size?bytes=3500000", "3.5 MB\n").await;
    assert_eq!(platform.get("/python/size?bytes=many").await.status, 400);
}

#[tokio::test]
async fn node() {
    let platform = deploy("node").await;
    platform.serves("/node/duration/90000", "1 minute, 30 seconds\n").await;
    assert_eq!(platform.get("/node/duration/long").await.status, 400);
}

#[tokio::test]
#[ignore = "needs go"]
async fn go() {
    let platform = deploy("go").await;
    platform.serves("/go/uuid?name=www.example.com", "2ed6657d-e927-568b-95e1-2665a8aea6a2\n").await;
    assert_eq!(platform.get("/go/uuid").await.status, 400);
}

#[tokio::test]
async fn binary() {
    deploy("binary").await.serves("/binary/port/https", "443\n").await;
}
