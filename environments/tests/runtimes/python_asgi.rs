//! The Python runtime's ASGI server, with its compiled modules and without them.

use std::time::Duration;

use fissile_environments::REQUESTS_PER_POD_HEADER;
use fissile_environments::Runtime::Python;
use fissile_test_wait::{soon, until_true};
use http_body_util::BodyExt;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::python_apps::{MOUNTED, REDIRECTS, load_with, parsed};
use crate::support::{Host, Reply, request};
use crate::websocket::{Client, TEXT};

const APPLICATION: &str = r#"
import asyncio, json, os

async def wait_for(name):
    print("waiting for", name)
    while not os.path.exists(name):
        await asyncio.sleep(0.01)

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        if os.path.exists("slow"):
            await wait_for("started")
        scope["state"]["word"] = "kept"
        await send({"type": "lifespan.startup.complete"})
        await receive()
        print("shut down")
        return await send({"type": "lifespan.shutdown.complete"})
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            await send({"type": "websocket.send", "text": message["text"].upper()})
        return print("closed with", message["code"])

    path = scope["path"].removeprefix(scope["root_path"])
    headers = {name.decode(): value.decode() for name, value in scope["headers"]}
    async def piece(body, more=False):
        await send({"type": "http.response.body", "body": body, "more_body": more})
    if path == "/raise":
        raise ValueError("on purpose")
    if path == "/wait":
        await wait_for("go")
    await send({"type": "http.response.start", "status": 200, "headers": [(b"location", headers.get("to", "").encode())]})
    if path == "/echo":
        while (message := await receive())["more_body"]:
            await piece(message["body"], True)
        await piece(message["body"])
    elif path == "/listen":
        await piece(b"first", True)
        while (await receive())["type"] != "http.disconnect":
            pass
        await wait_for("go")
    elif path == "/endless":
        try:
            while True:
                await piece(b"more", True)
        except OSError:
            print("the stream ended")
    else:
        seen = {key: scope[key] for key in ("scheme", "root_path", "path", "state")}
        await piece(json.dumps({**seen, "client": scope["client"][0], "headers": headers}).encode())
        if path == "/background":
            await wait_for("go")
"#;

const WITHOUT_COMPILED_MODULES: &str = "import sys; sys.modules.update(httptools=None, uvloop=None)";

/// Long enough for a request to start, or a connection to close, if nothing held it back.
const PAUSE: Duration = Duration::from_millis(250);

async fn hosts(headers: &[(&str, &str)]) -> Vec<Host> {
    let mut hosts = Vec::new();
    for preamble in ["", WITHOUT_COMPILED_MODULES] {
        let host = Host::start(Python).await;
        load_with(&host, &format!("{preamble}{APPLICATION}"), headers).await.ok();
        hosts.push(host);
    }
    hosts
}

async fn logs(host: &Host, text: &str) {
    until_true(text, async || host.log().contains(text)).await;
}

async fn begin(host: &Host, target: &str, headers: &str) -> UnixStream {
    let mut stream = host.connect().await;
    let head = format!("GET {target} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{headers}\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn read_until(stream: &mut UnixStream, ending: &str) -> String {
    let mut text = Vec::new();
    while !text.ends_with(ending.as_bytes()) {
        text.push(soon(stream.read_u8()).await.unwrap());
    }
    String::from_utf8(text).unwrap()
}

async fn read_to_end(mut stream: UnixStream) -> String {
    let mut text = String::new();
    soon(stream.read_to_string(&mut text)).await.unwrap();
    text
}

#[tokio::test]
async fn the_scope_has_the_original_request_and_the_state_of_the_lifespan() {
    for mut host in hosts(&[]).await {
        let headers = [&MOUNTED[..], &[("x-fissile-may-decline", "7e57")]].concat();
        let scope = parsed(host.send(request("GET", "/caf%C3%A9", &headers, "")).await);
        let mut seen_headers = json!({"host": "shop.test"});
        for (name, value) in MOUNTED {
            seen_headers[name] = value.into();
        }
        let expected = json!({
            "scheme": "https", "root_path": "/my shop", "path": "/my shop/café", "state": {"word": "kept"},
            "client": "192.0.2.2", "headers": seen_headers,
        });
        assert_eq!(scope, expected);
        let repeated = [("x-forwarded-for", "192.0.2.4"), ("x-forwarded-for", "192.0.2.5")];
        let scope = parsed(host.send(request("GET", "/", &repeated, "")).await);
        assert_eq!([&scope["client"], &scope["headers"]["x-forwarded-for"]], ["192.0.2.4", "192.0.2.5"]);
        assert_eq!(parsed(host.get("/healthz").await)["path"], "/healthz");
        assert!(
            host.raw("GET /é?é HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").await.contains(r"/\u00e9")
        );
        assert_eq!(load_with(&host, APPLICATION, &[]).await.status, 400);
        for (given, expected) in REDIRECTS {
            let reply = host.send(request("GET", "/", &[MOUNTED[0], ("to", given)], "")).await;
            assert_eq!(reply.headers["location"], expected);
        }

        let pid = Pid::from_raw(host.process.id().unwrap().try_into().unwrap()).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        assert!(soon(host.process.wait()).await.unwrap().success());
        assert_eq!(host.log(), "shut down\n");
    }
}

#[tokio::test]
async fn a_failed_startup_fails_the_load_and_a_missing_one_does_not() {
    let failing = "
async def app(scope, receive, send):
    await receive()
    await send({'type': 'lifespan.startup.failed', 'message': 'no database'})";
    let host = Host::start(Python).await;
    host.load_file(failing, "").await.failure(&["startup failed", "no database"]);

    let without = "
async def app(scope, receive, send):
    assert scope['type'] == 'http'
    await send({'type': 'http.response.start', 'status': 204})
    await send({'type': 'http.response.body'})";
    assert_eq!(Host::running(Python, without).await.get("/").await.status, 204);
}

#[tokio::test]
async fn connections_that_are_open_during_the_load_lose_nothing() {
    let host = Host::start(Python).await;
    host.write(&[("slow", ""), ("code", APPLICATION)]);
    let mut idle = host.client().await;
    let mut loader = host.client().await;
    let load_request = json!({"filepath": host.path("code")}).to_string();
    let loading = loader.send_request(request("POST", "/v2/specialize", &[], &load_request));
    logs(&host, "waiting for started").await;
    let mut partial = host.connect().await;
    partial.write_all(b"POST /echo HTTP/1.1\r\nHost: a\r\nConnection: close\r\n").await.unwrap();
    tokio::time::sleep(PAUSE).await;
    host.write(&[("started", "")]);
    Reply::read(soon(loading).await.unwrap()).await.ok();

    partial.write_all(b"Content-Length: 5\r\n\r\nwhole").await.unwrap();
    assert!(read_to_end(partial).await.contains("whole"));
    let large = "x".repeat(300_000);
    for (client, body) in [(&mut idle, "small"), (&mut loader, &large)] {
        for _ in 0..2 {
            soon(client.ready()).await.unwrap();
            let response = soon(client.send_request(request("POST", "/echo", &[], body))).await.unwrap();
            assert!(Reply::read(response).await.ok() == body);
        }
    }
}

#[tokio::test]
async fn bodies_stream_both_ways() {
    for host in hosts(&[]).await {
        let mut stream = host.connect().await;
        let head = "POST /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
        stream.write_all(format!("{head}3\r\none\r\n").as_bytes()).await.unwrap();
        read_until(&mut stream, "one\r\n").await;
        stream.write_all(b"3\r\ntwo\r\n0\r\nA: b\r\n\r\n").await.unwrap();
        assert_eq!(read_until(&mut stream, "0\r\n\r\n").await, "3\r\ntwo\r\n0\r\n\r\n");

        let large = "0123456789".repeat(500_000);
        assert!(host.send(request("POST", "/echo", &[], &large)).await.ok() == large);
        let offer = [("connection", "upgrade"), ("upgrade", "h2c")];
        assert_eq!(host.send(request("POST", "/echo", &offer, "body")).await.ok(), "body");
    }
}

#[tokio::test]
async fn a_connection_survives_unread_bodies_and_errors_and_refuses_nonsense() {
    let body = "x".repeat(200_000);
    for host in hosts(&[]).await {
        let reply = host
            .raw(&format!(
                "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n{body}\
                 GET /raise HTTP/1.1\r\nHost: a\r\n\r\n\
                 HEAD / HTTP/1.1\r\nHost: a\r\n\r\n\
                 GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
            ))
            .await;
        let counts = ["HTTP/1.1 200", "HTTP/1.1 500", "root_path"].map(|part| reply.matches(part).count());
        assert_eq!(counts, [3, 1, 2], "{reply}");
        assert!(host.log().contains("ValueError: on purpose"));
        for bad in ["nonsense\r\n\r\n", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n"] {
            assert!(host.raw(bad).await.starts_with("HTTP/1.1 400"), "{bad}");
        }
    }
}

#[tokio::test]
async fn a_hang_up_reaches_the_application_and_the_connection_waits_for_it() {
    for host in hosts(&[]).await {
        let mut stream = begin(&host, "/listen", "").await;
        read_until(&mut stream, "first\r\n").await;
        stream.shutdown().await.unwrap();
        logs(&host, "waiting for go").await;
        assert!(tokio::time::timeout(PAUSE, stream.read(&mut [0])).await.is_err(), "it closed too soon");
        host.write(&[("go", "")]);
        assert_eq!(read_to_end(stream).await, "");

        let mut endless = host.open(request("GET", "/endless", &[], "")).await;
        soon(endless.frame()).await.unwrap().unwrap();
        drop(endless);
        logs(&host, "the stream ended").await;
    }
}

#[tokio::test]
async fn a_background_task_keeps_its_slot_and_others_are_declined_or_wait() {
    for host in hosts(&[(REQUESTS_PER_POD_HEADER, "1")]).await {
        host.get("/background").await.ok();
        let mut declined = begin(&host, "/raise", "X-Fissile-May-Decline: 7e57\r\n").await;
        let head = read_until(&mut declined, "\r\n\r\n").await;
        assert!(head.starts_with("HTTP/1.1 503") && head.contains("X-Fissile-Declined: 7e57\r\n"), "{head}");
        let mut leaver = begin(&host, "/raise", "").await;
        let mut waiter = begin(&host, "/", "").await;
        assert!(tokio::time::timeout(PAUSE, waiter.read(&mut [0])).await.is_err(), "it didn't wait");
        leaver.shutdown().await.unwrap();
        assert!(tokio::time::timeout(PAUSE, declined.read(&mut [0])).await.is_err(), "it ended too soon");
        // A WebSocket takes no slot.
        Client::join(&host).await;

        host.write(&[("go", "")]);
        assert_eq!(read_to_end(declined).await, "");
        assert_eq!(read_to_end(leaver).await, "");
        assert!(read_to_end(waiter).await.starts_with("HTTP/1.1 200"));
        assert!(!host.log().contains("on purpose"), "{}", host.log());
    }
}

async fn check_websocket(host: &Host) {
    let mut client = Client::join(host).await;
    // One message in two frames, with a ping between them.
    client.send(0x01, b"hel").await;
    client.send(0x89, b"?").await;
    client.expect(0x8a, b"?").await;
    client.send(0x80, b"lo").await;
    client.expect(TEXT, b"HELLO").await;
    client.send(0x88, &1001_u16.to_be_bytes()).await;
    client.expect(0x88, &1001_u16.to_be_bytes()).await;
    logs(host, "closed with 1001").await;
}

#[tokio::test]
async fn a_websocket_carries_messages_and_its_close_code() {
    for host in hosts(&[]).await {
        check_websocket(&host).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn workers_serve_an_asgi_application() {
    let host = Host::start(Python).await;
    host.write(&[("code", APPLICATION)]);
    let load_request = json!({"filepath": host.path("code"), "workers": 2, "timeoutSeconds": 60});
    host.post_json("/v2/workers", &load_request).await.ok();
    let waiting = begin(&host, "/wait", "").await;
    logs(&host, "waiting for go").await;
    for _ in 0..3 {
        assert_eq!(parsed(host.get("/healthz").await)["state"]["word"], "kept");
    }
    check_websocket(&host).await;
    host.write(&[("go", "")]);
    assert!(read_to_end(waiting).await.starts_with("HTTP/1.1 200"));
}
