//! Fission's Node.js functions, unchanged.

use fissile_environments::Runtime::Node;
use serde_json::{Value, json};

use crate::support::{Instance, eventually, request};

#[tokio::test]
async fn the_request_is_expresss_with_its_body_parsed() {
    let source = "module.exports = async ({ request: r }) => ({ status: 200, body: {
        body: r.body ?? null, query: r.query, path: r.path, url: r.originalUrl, host: r.hostname,
        id: r.get('X-Fission-Params-Id') } })";
    let instance = Instance::start_with(Node, false, &[("BODY_PARSER_LIMIT", "1kb")]).await;
    instance.load_file(source, "").await.ok();
    let post = async |content_type: &str, body: &str| {
        let headers = [("content-type", content_type), ("x-fission-params-id", "7")];
        instance.send(request("POST", "/p?a=1&a=2", &headers, body)).await
    };
    for (content_type, body, parsed) in [
        ("application/json", "{\"k\":1}", json!({"k": 1})),
        ("application/x-www-form-urlencoded", "k=v", json!({"k": "v"})),
        ("text/csv", "a,b", json!("a,b")),
        ("application/octet-stream", "a", json!({"type": "Buffer", "data": [97]})),
        ("image/png", "a", Value::Null),
    ] {
        let expected = json!({
            "body": parsed, "query": {"a": ["1", "2"]}, "path": "/p", "url": "/p?a=1&a=2",
            "host": "function.test", "id": "7",
        });
        assert_eq!(serde_json::from_str::<Value>(&post(content_type, body).await.ok()).unwrap(), expected);
    }
    assert_eq!(post("application/json", "{").await.status, 400);
    assert_eq!(post("text/plain", &"x".repeat(2000)).await.status, 413);
}

#[tokio::test]
async fn every_form_of_single_file_runs() {
    let host = Instance::start_many(Node).await;
    for (n, (entry_point, source)) in [
        ("", "module.exports = () => ({ status: 200, body: 'ok' })"),
        ("hello.js", "module.exports = (_, callback) => setTimeout(callback, 1, 200, 'ok', { 'X-A': 'b' })"),
        ("", "module.exports = ({ response }) => response.status(201).cookie('a', 'b').send('ok')"),
        ("", "module.exports = ({ response }) => { setTimeout(() => response.send('ok')) }"),
        ("ignored.named", "exports.named = async () => ({ status: 200, body: Buffer.from('ok') })"),
        ("", "require('pino'); require('minimist'); module.exports = (_, done) => done(200, 'ok')"),
        ("", "module.exports = async () => ({ status: 200, body: (await import('node:path')).basename('/ok') })"),
        ("", "import express from 'express';\nexport default () => ({ status: 200, body: express && 'ok' })"),
        ("a.named", "const body = await 'ok'; export const named = () => ({ status: 200, body })"),
    ]
    .into_iter()
    .enumerate()
    {
        let name = n.to_string();
        // An unrelated package.json nearby must not decide what kind of module the file is.
        host.write(&[(&name, source), ("package.json", r#"{"type": "module"}"#)]);
        host.load(&host.path(&name), entry_point, &name).await.ok();
        assert_eq!(host.select(&name).await.ok(), "ok", "{source}");
    }
    assert_eq!(host.log(), "");
}

#[tokio::test]
async fn every_form_of_package_runs() {
    const COMMON: &str = "module.exports = () => ({ status: 200, body: 'ok' })";
    const MODULE: &str = "export default () => ({ status: 200, body: 'ok' })";
    const TYPE_MODULE: (&str, &str) = ("package.json", r#"{"type": "module"}"#);
    let packages: [(&str, &[(&str, &str)]); 12] = [
        ("", &[("only.js", COMMON), ("._only.js", "\0")]),
        (
            "",
            &[("package.json", "\u{feff}{\"main\": \"lib/a\"}\r\n"), ("lib/a.js", COMMON), ("index.js", "")],
        ),
        ("", &[("index.mjs", MODULE), ("other.js", "")]),
        ("a", &[("a.cjs", COMMON), TYPE_MODULE]),
        ("a", &[("a.js", MODULE), TYPE_MODULE]),
        ("a.js", &[("a.js", MODULE)]),
        ("a.b", &[("a.b.js", COMMON)]),
        ("lib/a.f", &[("lib/a.js", "exports.f = require('../b')"), ("b.js", COMMON)]),
        ("a.f", &[("a.js", "await 0; export { default as f } from './b.js'"), ("b.js", MODULE), TYPE_MODULE]),
        (
            "a",
            &[
                ("a.js", "require('express'); module.exports = require('ws')"),
                ("node_modules/ws/index.js", COMMON),
            ],
        ),
        ("a", &[("a.mjs", "export { default } from 'dep'"), ("node_modules/dep/index.js", COMMON)]),
        (
            "a",
            &[
                ("a.js", "export { default } from './b.js'"),
                ("b.js", "import 'express'; export { default } from './c.js'"),
                ("c.js", MODULE),
                TYPE_MODULE,
            ],
        ),
    ];
    let host = Instance::start_many(Node).await;
    for (n, (entry_point, files)) in packages.into_iter().enumerate() {
        let loaded = host.load_folder(files, entry_point, &n.to_string()).await;
        assert_eq!(loaded.status, 202, "{files:?}: {}", loaded.text);
        assert_eq!(host.select(&n.to_string()).await.ok(), "ok", "{files:?}");
    }
}

#[tokio::test]
async fn a_load_failure_shows_only_the_functions_frames() {
    let instance = Instance::start(Node).await;
    for (source, expected) in [
        ("\nlet let = ;", &["deployarchive:2", "SyntaxError"][..]),
        ("export default 1;\nlet let = ;", &["deployarchive:2", "SyntaxError"]),
        ("\n\nrequire('absent')", &["Cannot find module 'absent'", "deployarchive:3"]),
        ("import 'absent'", &["Cannot find package 'absent'"]),
        ("throw 7", &["7"]),
        ("exports.a = exports.b = () => {}", &["no function as its default export", "exports: b, a"]),
    ] {
        let text = instance.load_file(source, "").await.failure(expected);
        assert!(!text.contains("node:") && !text.contains("modules.js"), "{text}");
    }
    let files = [("a.js", "require('./b')"), ("b.js", "\nnull.x")];
    let text = instance.load_folder(&files, "a", "").await.failure(&["TypeError", "(b.js:2:", "(a.js:1:"]);
    assert_eq!(text.lines().count(), 3, "{text}");
    instance.load_folder(&[("a.mjs", "\nlet let = ;")], "a", "").await.failure(&["a.mjs:2", "SyntaxError"]);
}

#[tokio::test]
async fn failures_stay_in_their_request() {
    let source = "module.exports = ({ request }) => ({
        '/throw': () => { throw new Error('thrown') },
        '/reject': () => Promise.reject(new Error('rejected')),
        '/status': () => ({ status: 'bad' }),
        '/string': () => 'text',
        '/later': () => { setTimeout(() => { throw new Error('timer') }); Promise.reject(new Error('stray')); return { status: 200 } },
    })[request.path]()";
    let instance = Instance::running(Node, source).await;
    instance.get("/later").await.ok();
    eventually(async || instance.log().contains("Error: timer") && instance.log().contains("Error: stray"))
        .await;
    for path in ["/throw", "/reject", "/status", "/string"] {
        instance.get(path).await.failure(&["Internal server error"]);
    }
}
