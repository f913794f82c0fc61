//! Node.js applications that a script exports.

use std::time::Duration;

use fissile_environments::REQUESTS_PER_POD_HEADER;
use fissile_environments::Runtime::Node;
use fissile_test_wait::{soon, until_true};
use http_body_util::BodyExt;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::support::{Host, Reply, request};

/// Loads the single file `deployarchive`, with these headers on the load request.
pub(crate) async fn load_with(host: &Host, source: &str, headers: &[(&str, &str)]) -> Reply {
    host.write(&[("deployarchive", source)]);
    let body = json!({"filepath": host.path("deployarchive")}).to_string();
    host.send(request("POST", "/v2/specialize", headers, &body)).await
}

pub(crate) fn json_of(reply: Reply) -> Value {
    serde_json::from_str(&reply.ok()).unwrap()
}

/// Reads from a connection until this text has come.
async fn read_until(stream: &mut UnixStream, expected: &str) {
    let mut seen = Vec::new();
    while !seen.ends_with(expected.as_bytes()) {
        let byte = soon(stream.read_u8()).await;
        seen.push(byte.unwrap_or_else(|_| panic!("no {expected:?} in {}", String::from_utf8_lossy(&seen))));
    }
}

#[tokio::test]
async fn every_way_to_export_an_application_works() {
    let applications = [
        "require('express')().get('/', (_, response) => response.send('ok'))",
        "require('express4')().get('/', (_, response) => response.send('ok'))",
        "new (require('hono').Hono)().get('/', (c) => c.text('ok'))",
        "({ text: 'ok', fetch() { return new Response(this.text) } })",
        "require('http').createServer((request, response) => response.end(request.query ?? 'ok'))",
    ];
    let esm = "import { createRequire } from 'module'; const require = createRequire(import.meta.url);";
    let forms = [
        ("", "a.js", "module.exports = APP".to_owned()),
        ("", "a.js", "exports.__esModule = true; exports.default = APP".to_owned()),
        ("", "a.js", "exports.helper = () => {}; exports.app = APP".to_owned()),
        ("a.api", "a.js", "exports.api = APP".to_owned()),
        ("", "a.mjs", format!("{esm} export default APP")),
        ("", "a.mjs", format!("{esm} export const app = APP")),
    ];
    let host = Host::start_many(Node).await;
    for application in applications {
        for (entry_point, file, form) in &forms {
            let source = form.replace("APP", application);
            host.load_folder(&[(file, &source)], entry_point, &source).await.ok();
            assert_eq!(host.select(&source).await.ok(), "ok", "{source}");
        }
    }
    assert_eq!(host.log(), "");
}

#[tokio::test]
async fn a_handler_that_exports_a_helper_called_fetch_is_still_a_handler() {
    let source = "export const fetch = () => 1; export default () => ({ status: 200, body: 'handler' })";
    assert_eq!(Host::running(Node, source).await.get("/").await.ok(), "handler");
}

/// Each echoes `/echo` as it comes, sets two cookies there, and logs when `/wait` is cancelled.
const STREAMING: [&str; 4] = [
    "module.exports = require('express')()
        .post('/echo', (request, response) => request.pipe(response.cookie('a', '1').cookie('b', '2')))
        .get('/wait', (_, response) => { response.on('close', () => console.log('cancelled')); console.log('in') })",
    "module.exports = require('express4')()
        .post('/echo', (request, response) => request.pipe(response.cookie('a', '1').cookie('b', '2')))
        .get('/wait', (_, response) => { response.on('close', () => console.log('cancelled')); console.log('in') })",
    "import { Hono } from 'hono'; import { setCookie } from 'hono/cookie';
     export default new Hono()
        .post('/echo', (c) => { setCookie(c, 'a', '1'); setCookie(c, 'b', '2'); return c.body(c.req.raw.body) })
        .get('/wait', (c) => new Promise((done) => {
            c.req.raw.signal.onabort = () => { console.log('cancelled'); done(c.text('')) };
            console.log('in');
        }))",
    "const headers = [['set-cookie', 'a=1; Path=/'], ['set-cookie', 'b=2; Path=/']];
     export default { async fetch(request) {
        if (request.url.endsWith('/echo')) return new Response(new Request(request).body, { headers });
        await new Promise((done) => { request.signal.onabort = done; console.log('in') });
        console.log('cancelled');
        return new Response();
     } }",
];

#[tokio::test]
async fn a_body_is_left_unread_and_streams_both_ways() {
    for source in STREAMING {
        let host = Host::running(Node, source).await;
        let mut stream = host.connect().await;
        let head =
            "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked";
        stream.write_all(format!("{head}\r\n\r\n5\r\nfirst\r\n").as_bytes()).await.unwrap();
        read_until(&mut stream, "first").await;
        stream.write_all(b"6\r\nsecond\r\n0\r\n\r\n").await.unwrap();
        read_until(&mut stream, "second\r\n0\r\n\r\n").await;

        let large = "{".repeat(3_000_000);
        let reply =
            host.send(request("POST", "/echo", &[("content-type", "application/json")], &large)).await;
        let cookies: Vec<_> = reply.headers.get_all("set-cookie").iter().collect();
        assert_eq!(cookies, ["a=1; Path=/", "b=2; Path=/"], "{source}");
        assert!(reply.ok() == large, "{source}");
    }
}

#[tokio::test]
async fn a_full_application_declines_and_a_hang_up_cancels_its_request() {
    for source in STREAMING {
        let host = Host::start(Node).await;
        load_with(&host, source, &[(REQUESTS_PER_POD_HEADER, "1")]).await.ok();
        let mut waiting = host.connect().await;
        waiting.write_all(b"GET /wait HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        until_true("the request to start", async || host.log().contains("in\n")).await;
        let declined = host.open(request("POST", "/echo", &[("x-fissile-may-decline", "7e57")], "")).await;
        assert_eq!(declined.headers()["x-fissile-declined"], "7e57", "{source}");

        waiting.shutdown().await.unwrap();
        until_true("the cancellation", async || host.log().contains("cancelled")).await;
        soon(declined.collect()).await.unwrap();
        let headers = [("x-fissile-may-decline", "7e57"), ("expect", "100-continue")];
        for _ in 0..2 {
            assert_eq!(host.send(request("POST", "/echo", &headers, "free")).await.ok(), "free", "{source}");
        }
    }
}

#[tokio::test]
async fn a_mounted_application_gives_its_slot_back() {
    let source = "const express = require('express');
        module.exports = express().use('/inner', express().get('/', (_, response) => response.send('ok')))";
    let host = Host::start(Node).await;
    load_with(&host, source, &[(REQUESTS_PER_POD_HEADER, "1")]).await.ok();
    // The connection stays open, since closing it would free the slot too.
    let mut client = host.client().await;
    for _ in 0..3 {
        soon(client.ready()).await.unwrap();
        let response = soon(client.send_request(request("GET", "/inner", &[], ""))).await.unwrap();
        assert_eq!(Reply::read(response).await.ok(), "ok");
    }
}

#[tokio::test]
async fn a_fetch_applications_failures_are_logged_and_never_look_complete() {
    let source = "export default { fetch(request) {
        if (request.url.endsWith('/throw')) throw new Error('thrown');
        if (request.url.endsWith('/text')) return 'text';
        return new Response(new ReadableStream({ pull(stream) { stream.error(new Error('broken')) } }));
    } }";
    let host = Host::running(Node, source).await;
    host.get("/throw").await.failure(&["Internal server error"]);
    host.get("/text").await.failure(&["Internal server error"]);
    assert_eq!(host.raw("GET /stream HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").await, "");
    for message in ["Error: thrown", "must return a Response", "Error: broken"] {
        assert!(host.log().contains(message), "{}", host.log());
    }
}

#[tokio::test]
async fn an_application_owns_healthz_and_works_in_its_package_and_a_handler_does_not() {
    let source = "const text = require('fs').readFileSync('data.txt', 'utf8');
        module.exports = require('express')().use((_, response) => response.send(text + require('fs').readdirSync('.')))";
    let host = Host::start(Node).await;
    host.load_folder(&[("a.js", source), ("data.txt", "in ")], "", "").await.ok();
    assert_eq!(host.get("/healthz").await.ok(), "in a.js,data.txt");

    let host = Host::start(Node).await;
    let handler = "module.exports = () => ({ status: 200, body: require('fs').existsSync('log') })";
    host.load_folder(&[("a.js", handler)], "", "").await.ok();
    assert_eq!(host.get("/").await.ok(), "true");
}

#[tokio::test]
async fn an_applications_shutdown_hooks_get_a_brief_chance() {
    let source = "const server = require('express')().listen(3000);
        setInterval(() => {}, 1000);
        process.once('SIGTERM', () => server.close((error) => setTimeout(console.log, 20, 'closed', error)))";
    let mut host = Host::running(Node, source).await;
    let pid = Pid::from_raw(host.process.id().unwrap().try_into().unwrap()).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    let status = tokio::time::timeout(Duration::from_secs(10), host.process.wait()).await.unwrap().unwrap();
    assert!(status.success());
    assert_eq!(host.log(), "closed undefined\n");
}

#[tokio::test]
async fn a_handler_gets_the_bytes_of_a_parsed_body() {
    let source = "module.exports = ({ request }) => ({ status: 200, body: request.rawBody?.toString('hex') ?? 'none' })";
    for express in ["4", "5"] {
        let host = Host::start_with(Node, false, &[("FISSILE_EXPRESS", express)]).await;
        host.load_file(source, "").await.ok();
        for (content_type, body, expected) in [
            ("application/json", "\u{feff}{ }\r\n", "efbbbf7b207d0d0a"),
            ("application/x-www-form-urlencoded", "a=%41", "613d253431"),
            ("text/plain; charset=latin1", "é", "c3a9"),
            ("application/octet-stream", "\0", "00"),
            ("image/png", "a", "none"),
        ] {
            let reply = host.send(request("POST", "/", &[("content-type", content_type)], body)).await;
            assert_eq!(reply.ok(), expected, "{content_type}");
        }

        // `{}`, as a stored block of zlib's format.
        let deflated: &[u8] = b"\x78\x01\x01\x02\x00\xfd\xff{}\x01\x75\x00\xf9";
        let headers = [("content-type", "application/json"), ("content-encoding", "deflate")];
        let compressed = request("POST", "/", &headers, "").map(|_| deflated.into());
        assert_eq!(host.send(compressed).await.ok(), "7b7d");
    }
}
