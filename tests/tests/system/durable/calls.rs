//! Asynchronous calls through a real router, to real functions.

use fissile_tests::{Platform, Reply, assert_has, until};
use reqwest::{Method, RequestBuilder};

use crate::with_shell;

async fn create(platform: &Platform, name: &str, script: &str, flags: &str) {
    platform.write(&format!("{name}.sh"), script);
    platform.ok(&format!("fn create --name {name} --env sh --code {name}.sh {flags}")).await;
}

/// Sends an asynchronous request until its route exists, and gives the `Location`.
async fn enqueue(request: RequestBuilder) -> String {
    let request = request.header("X-Fission-Invoke-Mode", "async");
    let reply = until("the route", async || {
        let reply = Reply::of(request.try_clone().unwrap()).await;
        if reply.status == 404 { Err(reply) } else { Ok(reply) }
    })
    .await;
    assert_eq!(reply.status, 202, "{reply:?}");
    reply.headers["location"].to_str().unwrap().to_owned()
}

async fn result(platform: &Platform, location: &str) -> Reply {
    until("the call to end", async || {
        let reply = platform.get(&format!("{location}/result")).await;
        if reply.status == 202 { Err(reply) } else { Ok(reply) }
    })
    .await
}

#[tokio::test]
async fn a_function_sees_the_same_request_whether_or_not_it_was_queued() {
    let platform = with_shell().await;
    create(&platform, "f", r#"printf '%s' "$REQUEST_METHOD $REQUEST_URI $HTTP_X_NOTE $(wc -c)""#, "").await;
    platform.ok("route create --name f --function f --prefix /f/ --method PUT").await;

    let request = || {
        platform
            .request(Method::PUT, "/f/a%2Fb/it's/%41?q=%27+x&r=../..")
            .header("X-Note", "hi")
            .body(vec![b'x'; 10 << 20])
    };
    let location = enqueue(request()).await;
    let queued = result(&platform, &location).await;
    let direct = Reply::of(request()).await;
    assert_has(&direct.body, &["PUT /a%2Fb/it's/", "?q=%27+x&r=../.. hi 10485760"]);
    assert_eq!(queued.body, direct.body);
    assert_eq!(queued.headers["x-fissile-status"], "200");
    assert_has(
        &platform.metrics().await,
        &["fissile_async_accepted_total{", "fissile_async_wait_seconds_count{"],
    );
}

#[tokio::test]
async fn a_call_that_keeps_failing_reaches_its_destination_and_can_be_redriven() {
    let platform = with_shell().await;
    let mended = platform.path("mended");
    let report = platform.path("report");
    create(&platform, "report", &format!("cat > {report:?}"), "").await;
    let script = format!("test -e {mended:?} && printf \"attempt $HTTP_X_FISSION_INVOCATION_ATTEMPT\"");
    create(&platform, "f", &script, "--url /f --async-retry-backoff-base 10ms --async-on-failure report")
        .await;

    let location = enqueue(platform.request(Method::GET, "/f")).await;
    assert_eq!(result(&platform, &location).await.headers["x-fissile-status"], "500");
    let document: serde_json::Value = until("the destination", async || {
        serde_json::from_slice(&std::fs::read(&report).unwrap_or_default())
    })
    .await;
    assert_eq!(document["requestContext"]["condition"], "RetriesExhausted");
    assert_eq!(document["requestContext"]["attempts"], 3);
    let counted = r#"condition="RetriesExhausted""#;
    until("the metrics", async || {
        let metrics = platform.metrics().await;
        let is_one = |part| {
            metrics.lines().any(|line| line.contains(part) && line.contains(r#""f""#) && line.ends_with(" 1"))
        };
        if is_one("fissile_async_dead{") && is_one(counted) { Ok(()) } else { Err(metrics) }
    })
    .await;

    platform.write("mended", "");
    platform.ok("fn dlq redrive --all").await;
    assert_eq!(result(&platform, &location).await.body, "attempt 1");
}

#[tokio::test]
async fn a_delayed_call_and_its_ticket_outlast_a_kill() {
    let mut platform = with_shell().await;
    create(&platform, "f", "cat", "--url /f --method POST").await;
    let location =
        enqueue(platform.request(Method::POST, "/f").header("X-Fissile-Delay", "3s").body("kept")).await;
    assert_eq!(platform.get(&location).await.json()["state"], "pending");
    platform.restart().await;
    assert_eq!(result(&platform, &location).await.body, "kept");
}

/// `/fission-function/shop/f/` can also be read as the path `/f/` of the function `shop` in `default`.
#[tokio::test]
async fn a_deleted_functions_call_never_goes_to_a_function_named_like_its_namespace() {
    let platform = with_shell().await;
    platform.ok("env create -n shop --name sh --image fission/binary-env --poolsize 1").await;
    create(&platform, "shop", "printf stranger", "").await;
    create(&platform, "f", "printf f", "-n shop --url /f").await;
    let location = enqueue(platform.request(Method::GET, "/f").header("X-Fissile-Delay", "5s")).await;
    platform.ok("fn delete -n shop --name f").await;

    let reply = result(&platform, &location).await;
    assert_eq!((reply.status, reply.body.trim()), (409, "the call has ended with no response: http_4xx"));
}
