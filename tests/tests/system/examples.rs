//! The projects in `examples/`, deployed as their README says.

use std::{path::Path, process::Command};

use fissile_tests::{Output, Platform, Reply, assert_has, until};
use reqwest::Method;

pub(crate) async fn apply(folder: &str) -> Platform {
    let platform = Platform::start().await;
    let mut copy = Command::new("cp");
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../examples/{folder}/."));
    copy.arg("-R").arg(project).arg(platform.path(""));
    assert!(Output::of(copy).await.status.success());
    let applied = platform.run("spec apply --wait").await;
    assert!(applied.status.success() && !applied.stderr.contains("arning"), "{applied:#?}");
    assert_eq!(platform.ok("spec apply --wait").await, "Everything up to date.\n");
    platform
}

/// For a project that is built from source.
async fn deploy(language: &str) -> Platform {
    let platform = apply(language).await;
    assert_has(&platform.ok("pkg list").await, &["succeeded"]);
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

#[tokio::test]
async fn uploads() {
    let platform = apply("uploads").await;
    until("an upload to be accepted", async || {
        let upload =
            platform.request(Method::POST, "/uploads/poem").body("one two three four five six seven eight");
        let reply = Reply::of(upload).await;
        if reply.status == 202 { Ok(()) } else { Err(reply) }
    })
    .await;
    platform.serves("/uploads/poem", "one two three four five six...\n").await;
    assert_eq!(platform.get("/uploads/other").await.status, 404);
    assert_eq!(platform.ok("fn state get --name upload --key uploads").await.trim(), "1");
    until("the event", async || {
        let events = platform.ok("topic peek --topic thumbnails").await;
        if events.contains("poem") { Ok(()) } else { Err(events) }
    })
    .await;

    assert_eq!(Reply::of(platform.request(Method::POST, "/uploads/caf%C3%A9").body("tea")).await.status, 202);
    platform.serves("/uploads/caf%C3%A9", "tea\n").await;
    assert_eq!(platform.ok("fn state list --name upload --prefix thumbnail/c").await, "thumbnail/café\n");
}
