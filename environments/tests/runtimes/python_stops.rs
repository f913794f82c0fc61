//! What becomes of an ASGI application's background tasks when the Python runtime is stopped.

use std::time::Duration;

use fissile_environments::Runtime::Python;
use fissile_test_wait::{soon, until_true};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Host, Reply, request};
use crate::websocket::Client;

/// After its response, a call goes on until the file `go` exists. Under `/block` it blocks the event loop.
const APPLICATION: &str = r#"
import asyncio, os, time

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        print("shut down")
        return await send({"type": "lifespan.shutdown.complete"})
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        return print("closed with", (await receive())["code"])
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})
    while not os.path.exists("go"):
        time.sleep(60) if scope["path"] == "/block" else await asyncio.sleep(0.01)
    print("task done")
"#;

const LOAD_PATHS: &[&str] =
    if cfg!(target_os = "linux") { &["/v2/specialize", "/v2/workers"] } else { &["/v2/specialize"] };

async fn start(load_path: &str, finish_seconds: &str) -> (Host, Reply) {
    let host = Host::start(Python).await;
    host.write(&[("code", APPLICATION)]);
    let body = json!({"filepath": host.path("code"), "workers": 2, "timeoutSeconds": 60}).to_string();
    let headers = [("x-fissile-finish-seconds", finish_seconds)];
    let reply = host.send(request("POST", load_path, &headers, &body)).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    (host, reply)
}

fn terminate(host: &Host) {
    let pid = Pid::from_raw(host.process.id().unwrap().try_into().unwrap()).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
}

async fn final_log(mut host: Host) -> String {
    assert!(soon(host.process.wait()).await.unwrap().success());
    host.log()
}

#[tokio::test]
async fn sigterm_lets_a_task_finish_before_the_shutdown() {
    for load_path in LOAD_PATHS {
        let (host, _) = start(load_path, "600").await;
        host.get("/").await.ok();
        terminate(&host);
        until_true("the stop to begin", async || host.log().contains("up to 600 s")).await;
        // This is longer than a runtime may take when it has no calls to finish.
        tokio::time::sleep(Duration::from_millis(2500)).await;
        host.write(&[("go", "")]);
        let log = final_log(host).await;
        assert!(log.ends_with("task done\nshut down\n"), "{load_path}: {log}");
    }
}

#[tokio::test]
async fn a_task_that_lasts_too_long_is_cut_off_and_logged_once() {
    for load_path in LOAD_PATHS {
        for (finish_seconds, path, shuts_down) in
            [("", "/a%0Ab", true), ("1", "/a", true), ("1", "/block", false)]
        {
            let (host, _) = start(load_path, finish_seconds).await;
            host.get(&format!("{path}?secret")).await.ok();
            terminate(&host);
            let log = final_log(host).await;
            assert_eq!(log.matches(&format!("cuts off GET {path} or its")).count(), 1, "{load_path}: {log}");
            assert_eq!(log.ends_with("shut down\n"), shuts_down, "{load_path}: {log}");
        }
    }
}

#[tokio::test]
async fn an_open_websocket_does_not_hold_up_a_stop() {
    let (host, _) = start("/v2/specialize", "600").await;
    let _client = Client::join(&host).await;
    terminate(&host);
    assert!(final_log(host).await.ends_with("closed with 1012\nshut down\n"));
}

#[tokio::test]
async fn the_finish_path_answers_once_the_tasks_have_ended() {
    let (host, loaded) = start("/v2/specialize", "").await;
    let finish_path = loaded.headers["x-fissile-finish-path"].to_str().unwrap();
    host.get("/").await.ok();
    let mut finishing = std::pin::pin!(host.send(request("POST", finish_path, &[], "")));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut finishing).await.is_err());
    host.write(&[("go", "")]);
    finishing.await.ok();
    assert_eq!(host.log(), "task done\n");

    let handler = Host::start(Python).await.load_file("def main(): pass", "").await;
    assert!(handler.status == 200 && !handler.headers.contains_key("x-fissile-finish-path"));
}
