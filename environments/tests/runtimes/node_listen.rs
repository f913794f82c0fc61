//! Node.js applications that call `listen`.

use std::net::TcpListener;
use std::time::Duration;

use fissile_environments::Runtime::Node;
use fissile_test_wait::until_true;
use tokio::time::Instant;

use crate::builds::build;
use crate::support::{Host, request};
use crate::websocket::{Client, TEXT};

/// A port that no application could bind, for as long as the listener lives.
fn taken_port() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    (listener, port)
}

const EXPRESS: &str = "const app = require('express')();
    const route = () => app.get('/', (_, response) => response.send('ok'));
    const pause = () => new Promise((wake) => setTimeout(wake, 100));";

#[tokio::test]
async fn an_application_that_listens_is_served_and_takes_no_port() {
    let (_taken, port) = taken_port();
    for ending in [
        "route(); app.listen(process.env.PORT || TAKEN)",
        "route(); app.listen(process.env.UNSET)",
        "const server = app.listen('TAKEN', '127.0.0.1', () => server.listening && server.address().port == TAKEN && route())",
        "route(); require('http').createServer(app).listen({ port: TAKEN })",
        "pause().then(() => { route(); app.listen(TAKEN) })",
        "route(); setTimeout(() => app.listen(TAKEN), 3500)",
        "require('crypto').pbkdf2('a', 'b', 1e5, 8, 'sha1', () => { route(); app.listen(TAKEN) })",
        "module.exports = app; pause().then(() => { route(); app.listen(TAKEN) })",
        "route(); module.exports = app.listen(TAKEN)",
        "route(); module.exports = app; if (process.env.LOCAL) app.listen(TAKEN)",
        "route(); exports.helper = pause; if (require.main === module) app.listen(TAKEN)",
        "route(); require('http').createServer((_, response) => response.end('metrics')).listen(TAKEN); app.listen(TAKEN)",
        "route(); module.exports = app; require('http').createServer((_, response) => response.end('metrics')).listen(TAKEN)",
        "module.exports = (_, response) => response.end('ok'); require('http').createServer(module.exports).listen(TAKEN)",
        "require('@hono/node-server').serve({ fetch: () => new Response('ok'), port: TAKEN })",
        "app.get('/self', (_, response) => response.send('ok')).listen(TAKEN);
         app.get('/', async (_, response) => response.send(await (await fetch('http://localhost:TAKEN/self')).text()))",
    ] {
        let source = format!("{EXPRESS}\n{}", ending.replace("TAKEN", &port));
        let host = Host::start(Node).await;
        host.load_folder(&[("a.js", &source)], "", "").await.ok();
        assert_eq!(host.get("/").await.ok(), "ok", "{ending}");
        assert!(!host.log().contains("EADDRINUSE"), "{ending}: {}", host.log());
    }
}

#[tokio::test]
async fn a_module_may_await_its_own_listen() {
    let (_taken, port) = taken_port();
    let source = format!(
        "import express from 'express';
         const app = express();
         await new Promise((listening) => app.listen({port}, listening));
         app.get('/', (_, response) => response.send('ok'));"
    );
    assert_eq!(Host::running(Node, &source).await.get("/").await.ok(), "ok");
}

#[tokio::test]
async fn each_application_of_a_shared_host_gets_its_own_server() {
    let (_taken, port) = taken_port();
    let source = |text: &str, pause: u32| {
        format!(
            "const server = require('http').createServer((request, response) => response.end(`{text} ${{request.socket.remoteAddress}}`));
             setTimeout(() => server.listen({port}), {pause})"
        )
    };
    let handler = "module.exports = ({ request }) => ({ status: 200, body: request.ip })";
    let host = Host::start_many(Node).await;
    host.write(&[
        ("slow/a.js", &source("slow", 300)),
        ("quick", &source("quick", 100)),
        ("handler", handler),
    ]);
    let load = async |package: &str, selector: &str| host.load(&host.path(package), "", selector).await.ok();
    tokio::join!(load("quick", "quick"), load("slow", "slow"), load("handler", "handler"));
    load("slow", "twin").await;

    let call = |selector: &str, last: &str| {
        format!(
            "GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.1\r\nX-Fission-Function-Selector: {selector}\r\n{last}\r\n"
        )
    };
    let calls =
        [call("quick", ""), call("slow", ""), call("twin", ""), call("handler", "Connection: close\r\n")];
    let replies = host.raw(&calls.concat()).await;
    assert_eq!(replies.matches("quick 192.0.2.1").count(), 1, "{replies}");
    assert_eq!(replies.matches("slow 192.0.2.1").count(), 2, "{replies}");
    assert!(replies.ends_with("\r\n127.0.0.1"), "{replies}");
}

#[tokio::test]
async fn a_handlers_own_server_really_listens() {
    let server = "const server = http.createServer((_, response) => response.end('side'));
        const handler = async () => ({ status: 200, body: await (await fetch(`http://127.0.0.1:${server.address().port}`)).text() });";
    let awaited =
        "await new Promise((done) => server.listen(PORT, '127.0.0.1', done)); export default handler";
    for (start, ending) in [
        ("const http = require('http');", "server.listen(PORT, '127.0.0.1'); module.exports = handler"),
        ("import http from 'http';", awaited),
    ] {
        let (free, port) = taken_port();
        let address = free.local_addr().unwrap();
        drop(free);
        let source = format!("{start} {server} {ending}");
        let fixed = Host::running(Node, &source.replace("PORT", &port)).await;
        until_true("the port to open", async || tokio::net::TcpStream::connect(address).await.is_ok()).await;
        assert_eq!(fixed.get("/").await.ok(), "side");
        assert_eq!(Host::running(Node, &source.replace("PORT", "0")).await.get("/").await.ok(), "side");
    }
}

#[tokio::test]
async fn a_script_with_nothing_to_serve_fails_promptly() {
    let expected = ["exports no application, and did not call listen()", "it exports: helper"];
    for (source, limit) in [("setTimeout(() => {}, 50)", 2_500), ("setInterval(() => {}, 50)", 10_000)] {
        let host = Host::start(Node).await;
        let began = Instant::now();
        host.load_file(&format!("exports.helper = () => {{}}; {source}"), "").await.failure(&expected);
        assert!(began.elapsed() < Duration::from_millis(limit), "{source}");
        host.get("/healthz").await.ok();
    }
    let source = "(async () => { await new Promise(setImmediate); throw new Error('no database') })()";
    Host::start(Node).await.load_file(source, "").await.failure(&["Error: no database"]);
}

#[tokio::test]
async fn upgrades_reach_the_applications_server_or_else_are_ordinary_requests() {
    let (_taken, port) = taken_port();
    for options in ["server: app.listen(TAKEN)", "port: TAKEN"] {
        let source = format!(
            "{EXPRESS} route(); module.exports = app;
             new (require('ws').WebSocketServer)({{ {options} }}).on('connection', (ws, request) => ws.send(request.url))"
        );
        let host = Host::running(Node, &source.replace("TAKEN", &port)).await;
        assert_eq!(host.get("/").await.ok(), "ok");
        Client::join(&host).await.expect(TEXT, b"/").await;
    }

    let host = Host::running(Node, &format!("{EXPRESS} route(); module.exports = app")).await;
    let headers = [("connection", "upgrade"), ("upgrade", "websocket")];
    assert_eq!(host.send(request("GET", "/", &headers, "")).await.ok(), "ok");
}

#[tokio::test]
async fn fastify_koa_and_socket_io_run_unchanged() {
    let (_taken, port) = taken_port();
    let fastify =
        "const app = require('fastify')().get('/', async (request) => `${request.protocol} ${request.ip}`);";
    let koa = "const app = new (require('koa'))().use((c) => { c.body = `${c.protocol} ${c.ip}` });";
    let socket_io = "const app = require('express')().get('/', (request, response) => response.send(`${request.protocol} ${request.ip}`));
        const server = require('http').createServer(app);
        require('socket.io')(server).on('connection', (socket) => socket.emit('hello'));";
    let builder = Host::start(Node).await;
    builder.write(&[
        (
            "source/package.json",
            r#"{"dependencies": {"fastify": "4.29.1", "koa": "2.16.4", "socket.io": "4.8.4"}}"#,
        ),
        ("source/fastify-listens.js", &format!("{fastify} app.listen({{ port: {port} }})")),
        ("source/fastify-exports.js", &format!("{fastify} module.exports = app")),
        ("source/koa-listens.js", &format!("{koa} app.listen({port})")),
        ("source/koa-exports.js", &format!("{koa} module.exports = app")),
        ("source/chat.js", &format!("{socket_io} server.listen({port})")),
    ]);
    let package = build(Node, &builder.path("source")).await;

    for script in ["fastify-listens", "fastify-exports", "koa-listens", "koa-exports", "chat"] {
        let host = Host::start(Node).await;
        host.load(&package, script, "").await.ok();
        let headers = [("x-forwarded-for", "192.0.2.1"), ("x-forwarded-proto", "https")];
        assert_eq!(host.send(request("GET", "/", &headers, "")).await.ok(), "https 192.0.2.1", "{script}");
        assert_eq!(host.log(), "", "{script}");
    }

    builder.load(&package, "chat", "").await.ok();
    let polling = "/socket.io/?EIO=4&transport=polling";
    let handshake = builder.get(polling).await.ok();
    let session: serde_json::Value = serde_json::from_str(&handshake[1..]).unwrap();
    let session = format!("{polling}&sid={}", session["sid"].as_str().unwrap());
    builder.send(request("POST", &session, &[], "40")).await.ok();
    until_true("the greeting", async || builder.get(&session).await.ok().contains(r#"42["hello"]"#)).await;
    let upgrade = [
        ("connection", "upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ=="),
    ];
    let upgraded = builder.open(request("GET", &session.replace("polling", "websocket"), &upgrade, "")).await;
    assert_eq!(upgraded.status(), 101);
}
