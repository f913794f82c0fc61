//! The Node.js applications in `examples/apps/`, deployed unchanged behind a prefix.

use std::{fs, path::Path, process::Command};

use fissile_tests::{Output, Platform, Reply, assert_has, until};
use reqwest::{Client, Method, redirect};
use serde_json::{Value, json};

/// A platform with a copy of the example in the folder `app`.
async fn with_example(name: &str) -> Platform {
    let platform = Platform::start().await;
    platform
        .ok("env create --name node --image fission/node-env --builder fission/node-builder --poolsize 1")
        .await;
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/apps").join(name);
    let mut copy = Command::new("cp");
    copy.arg("-R").arg(example).arg(platform.path("app"));
    assert!(Output::of(copy).await.status.success());
    platform
}

/// Deploys `app` under `/shop`, and waits until this path below it answers.
async fn deploy(platform: &Platform, path: &str) {
    // The examples keep their data in memory, so they get one instance.
    platform
        .ok("fn create --name app --env node --src 'app/*' --concurrency 1 --requestsperpod 10 --wait")
        .await;
    let methods = "--method GET --method POST --method PUT --method DELETE";
    platform.ok(&format!("route create --name app --function app --prefix /shop {methods}")).await;
    until("the application to answer", async || match platform.get(&format!("/shop{path}")).await {
        reply if reply.status == 200 => Ok(()),
        reply => Err(reply),
    })
    .await;
}

/// Calls the router, and follows no redirect.
async fn send(platform: &Platform, method: Method, path: &str, body: Option<Value>) -> Reply {
    let client = Client::builder().no_proxy().redirect(redirect::Policy::none()).build().unwrap();
    let mut request = client.request(method, url(platform, path));
    if let Some(body) = body {
        request = request.header("content-type", "application/json").body(body.to_string());
    }
    Reply::of(request).await
}

fn url(platform: &Platform, path: &str) -> String {
    format!("http://{}{path}", platform.address("router"))
}

async fn check_notes(platform: &Platform) {
    deploy(platform, "/notes").await;
    assert_has(&platform.get("/shop/").await.body, &["<h1>Notes</h1>"]);
    for path in ["/shop", "/shop/home"] {
        assert_eq!(send(platform, Method::GET, path, None).await.headers["location"], "/shop/", "{path}");
    }

    let mut events = platform.request(Method::GET, "/shop/notes/events").send().await.unwrap();
    let created = send(platform, Method::POST, "/shop/notes", Some(json!({"text": "milk"}))).await;
    assert_eq!(created.status, 201);
    assert_eq!(created.headers["location"], url(platform, "/shop/notes/1"));
    assert_eq!(events.chunk().await.unwrap().unwrap(), "data: {\"id\":1,\"text\":\"milk\"}\n\n");

    assert_eq!(platform.get("/shop/notes/1").await.json()["text"], "milk");
    assert_eq!(send(platform, Method::DELETE, "/shop/notes/1", None).await.status, 204);
    assert_eq!(platform.get("/shop/notes/1").await.status, 404);
}

#[tokio::test]
async fn express() {
    check_notes(&with_example("express").await).await;
}

#[tokio::test]
async fn express_4() {
    let platform = with_example("express").await;
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(platform.path("app/package.json")).unwrap()).unwrap();
    manifest["dependencies"]["express"] = json!("4.22.3");
    platform.write("app/package.json", manifest.to_string());
    fs::remove_file(platform.path("app/package-lock.json")).unwrap();
    check_notes(&platform).await;
    // Only Express 4 adds a charset to this type in capitals, which shows that the package's own copy runs.
    assert_eq!(platform.get("/shop/").await.headers["content-type"], "text/html; charset=UTF-8");
}

#[tokio::test]
async fn hono() {
    let platform = with_example("hono").await;
    deploy(&platform, "/links").await;
    assert_eq!(send(&platform, Method::GET, "/shop", None).await.headers["location"], "/shop/links");

    let link = json!({"url": "https://example.com/long"});
    let created = send(&platform, Method::PUT, "/shop/links/short", Some(link)).await;
    assert_eq!(created.status, 201);
    assert_eq!(created.headers["location"], url(&platform, "/shop/go/short"));

    let visit = send(&platform, Method::GET, "/shop/go/short", None).await;
    assert_eq!(visit.headers["location"], "https://example.com/long");
    assert_eq!(visit.headers.get_all("set-cookie").iter().count(), 2);
    assert_eq!(platform.get("/shop/links").await.json()["short"]["visits"], 1);
}
