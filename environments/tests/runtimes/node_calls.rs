//! The platform's variables, and calls from a Node.js function to others.

use fissile_environments::Runtime::Node;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::node_apps::{json_of, load_with};
use crate::support::{Host, request};

const VARIABLES: &str = "x-fissile-variables";

/// Answers each request with its head, as a redirect if it is for `/moved`. It stops when the set is dropped.
async fn start_callee() -> (String, JoinSet<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let mut task = JoinSet::new();
    task.spawn(async move {
        loop {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            let status = if head.contains("/moved ") { "302 Found\r\nLocation: /other" } else { "200 OK" };
            let length = head.len();
            let reply =
                format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{head}");
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    (address, task)
}

#[tokio::test]
async fn the_platforms_variables_are_set_first_and_under_the_functions_own() {
    let source =
        "const { A, B, STALE } = process.env; module.exports = () => ({ status: 200, body: [A, B, STALE] })";
    let host = Host::start(Node).await;
    let refused = load_with(&host, source, &[(VARIABLES, r#"{"A": "secret"#)]).await;
    assert!(refused.status == 400 && !refused.text.contains("secret"), "{refused:?}");
    load_with(&host, "null.x", &[(VARIABLES, r#"{"STALE": "secret"}"#)]).await.failure(&["TypeError"]);

    host.write(&[("code", source)]);
    let body = json!({"filepath": host.path("code"), "variables": {"B": "own"}}).to_string();
    let headers = [(VARIABLES, r#"{"A": "caf\u00e9", "B": "secret"}"#)];
    host.send(request("POST", "/v3/specialize", &headers, &body)).await.ok();
    assert_eq!(json_of(host.get("/").await), json!(["café", "own", null]));
    assert!(!host.log().contains("secret"));

    let shared = Host::start_many(Node).await;
    load_with(&shared, source, &headers).await.ok();
    assert_eq!(json_of(shared.select("").await), json!([null, null, null]));
}

#[tokio::test]
async fn the_routers_names_lead_to_the_router() {
    let (address, _callee) = start_callee().await;
    let source = "const { text } = require('stream/consumers');
        module.exports = async ({ request }) => {
            const url = `http://${request.query.host}/route`;
            const viaHttp = await text(await new Promise((done) => require('http').get(url, done)));
            return { status: 200, body: viaHttp + await (await fetch(url)).text() };
        }";
    let host = Host::start_with(Node, false, &[("FISSILE_ROUTER_ADDRESS", &address)]).await;
    host.load_file(source, "").await.ok();
    for name in ["router.fission", "router.fission.svc", "router.fission.svc.cluster.local", &address] {
        let heads = host.get(&format!("/?host={name}")).await.ok().to_lowercase();
        assert_eq!(heads.matches(&format!("get /route http/1.1\r\nhost: {name}\r\n")).count(), 2, "{heads}");
    }
}

#[tokio::test]
async fn call_adds_the_credential_and_the_context_of_the_request_being_served() {
    let (address, _callee) = start_callee().await;
    let variables =
        json!({"FISSILE_CALL_URL": format!("http://{address}/call"), "FISSILE_CALL_TOKEN": "t0ken"});
    // Neither request calls until both have begun.
    let relay = "const waiting = [];
        const relay = async () => {
            await new Promise((go) => waiting.push(go) == 2 && waiting.forEach((go) => go()));
            return (await call('orders:prod/a?b', { method: 'DELETE', headers: { 'x-own': '1' } })).text();
        };";
    let handler = "async () => ({ status: 200, body: await relay() })";
    let app = "(request, response) => request.resume().on('end', async () => response.end(await relay()))";
    for (file, source) in [
        ("code", format!("const {{ call }} = require('fissile'); {relay} module.exports = {handler}")),
        ("code", format!("import {{ call }} from 'fissile'; {relay} export default {handler}")),
        ("code/a.mjs", format!("import {{ call }} from 'fissile'; {relay} export default {handler}")),
        (
            "code/a.js",
            format!(
                "const {{ call }} = require('fissile'); {relay} module.exports = require('express')().use({app})"
            ),
        ),
    ] {
        let host = Host::start(Node).await;
        host.write(&[(file, &source)]);
        let body = json!({"filepath": host.path("code")}).to_string();
        host.send(request("POST", "/v2/specialize", &[(VARIABLES, &variables.to_string())], &body))
            .await
            .ok();
        let check = async |id: &str| {
            let context = [("x-fission-request-id", id), ("traceparent", id), ("tracestate", id)];
            let head = host.send(request("POST", "/", &context, "body")).await.ok();
            assert!(head.starts_with("DELETE /call/orders:prod/a?b HTTP/1.1"), "{head}");
            for (name, value) in context.into_iter().chain([("x-fissile-token", "t0ken"), ("x-own", "1")]) {
                assert!(head.contains(&format!("{name}: {value}\r\n")), "{source}: {head}");
            }
        };
        tokio::join!(check("first"), check("second"));
    }
}

#[tokio::test]
async fn call_follows_no_redirect_and_explains_a_misuse() {
    let (address, _callee) = start_callee().await;
    let source = "const { call } = require('fissile');
        module.exports = async ({ request }) => ({ status: 200, body: await call(request.query.to).then(
            (reply) => `${reply.status} ${reply.headers.get('location')}`, (error) => error.message) })";
    let variables = json!({"FISSILE_CALL_URL": format!("http://{address}"), "FISSILE_CALL_TOKEN": "t0ken"});
    let host = Host::start(Node).await;
    load_with(&host, source, &[(VARIABLES, &variables.to_string())]).await.ok();
    assert_eq!(host.get("/?to=moved").await.ok(), "302 /other");
    for target in ["", "/a", "../a", &format!("http://{address}/a")] {
        assert!(host.get(&format!("/?to={target}")).await.ok().contains("must start with a function's name"));
    }
    assert!(Host::running(Node, source).await.get("/?to=a").await.ok().contains("no FISSILE_CALL_URL"));
}
