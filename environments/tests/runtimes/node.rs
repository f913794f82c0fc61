//! Fission's Node.js functions, unchanged.

use std::io::Write;
use std::time::Duration;

use fissile_environments::Runtime::Node;
use fissile_test_wait::until_true;
use serde_json::{Value, json};

use crate::support::{Host, request, saying, write_files};

#[tokio::test]
async fn the_request_is_expresss_with_its_body_parsed() {
    let source = "module.exports = async ({ request: r }) => ({ status: 200, body: {
        body: r.body ?? null, query: r.query, path: r.path, url: r.originalUrl, host: r.hostname,
        id: r.get('X-Fission-Params-Id') } })";
    let host = Host::start_with(Node, false, &[("BODY_PARSER_LIMIT", "1kb")]).await;
    host.load_file(source, "").await.ok();
    let post = async |content_type: &str, body: &str| {
        let headers = [("content-type", content_type), ("x-fission-params-id", "7")];
        host.send(request("POST", "/p?a=1&a=2", &headers, body)).await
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
    let host = Host::start_many(Node).await;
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
    let host = Host::start_many(Node).await;
    for (n, (entry_point, files)) in packages.into_iter().enumerate() {
        let loaded = host.load_folder(files, entry_point, &n.to_string()).await;
        assert_eq!(loaded.status, 202, "{files:?}: {}", loaded.text);
        assert_eq!(host.select(&n.to_string()).await.ok(), "ok", "{files:?}");
    }
}

#[tokio::test]
async fn a_load_failure_shows_only_the_functions_frames() {
    let host = Host::start(Node).await;
    for (source, expected) in [
        ("\nlet let = ;", &["deployarchive:2", "SyntaxError"][..]),
        ("export default 1;\nlet let = ;", &["deployarchive:2", "SyntaxError"]),
        ("\n\nrequire('absent')", &["Cannot find module 'absent'", "deployarchive:3"]),
        ("import 'absent'", &["Cannot find package 'absent'"]),
        ("throw 7", &["7"]),
        ("exports.a = exports.b = () => {}", &["no function as its default export", "exports: b, a"]),
    ] {
        let text = host.load_file(source, "").await.failure(expected);
        assert!(!text.contains("node:") && !text.contains("modules.js"), "{text}");
    }
    let files = [("a.js", "require('./b')"), ("b.js", "\nnull.x")];
    let text = host.load_folder(&files, "a", "").await.failure(&["TypeError", "(b.js:2:", "(a.js:1:"]);
    assert_eq!(text.lines().count(), 3, "{text}");
    host.load_folder(&[("a.mjs", "\nlet let = ;")], "a", "").await.failure(&["a.mjs:2", "SyntaxError"]);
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
    let host = Host::running(Node, source).await;
    host.get("/later").await.ok();
    until_true("both errors to be logged", async || {
        host.log().contains("Error: timer") && host.log().contains("Error: stray")
    })
    .await;
    for path in ["/throw", "/reject", "/status", "/string"] {
        host.get(path).await.failure(&["Internal server error"]);
    }
}

/// A host with these variables that has run `script` through `--require`. `options` joins `NODE_OPTIONS`.
async fn preloading(script: &str, options: &str, env: &[(&str, &str)]) -> Host {
    let mut file = tempfile::Builder::new().suffix(".cjs").tempfile().unwrap();
    file.write_all(script.as_bytes()).unwrap();
    let options = format!("--require {} {options}", file.path().display());
    Host::start_with(Node, false, &[env, &[("NODE_OPTIONS", &options)]].concat()).await
}

/// Logs a line for each request of the warm-up, and then blocks for `PAUSE_MS`.
const LOG_SAMPLES: &str = "
    require('node:diagnostics_channel').subscribe('http.server.request.start', ({ request }) => {
        if (request.headers['user-agent'] !== 'fissile') return;
        require('node:fs').writeSync(1, 'sample\\n');
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, Number(process.env.PAUSE_MS));
    })";
const SAMPLE_REQUESTS: usize = 72;

async fn get_json(host: &Host) -> Value {
    serde_json::from_str(&host.get("/").await.ok()).unwrap()
}

#[tokio::test]
async fn an_idle_host_warms_up_without_loading_a_function() {
    let host = preloading(LOG_SAMPLES, "", &[("PAUSE_MS", "0")]).await;
    host.get("/healthz").await.ok();
    until_true("the warm-up to end", async || host.log() == "sample\n".repeat(SAMPLE_REQUESTS)).await;
    host.get("/").await.failure(&["not loaded"]);
    host.load_file(&saying(Node, "real"), "").await.ok();
    assert_eq!(host.get("/").await.ok(), "real");
}

#[tokio::test]
async fn a_load_request_ends_the_warm_up() {
    let host = preloading(LOG_SAMPLES, "", &[("PAUSE_MS", "200")]).await;
    // The first of these requests loads a sample, and the second calls it.
    until_true("the warm-up to begin", async || host.log().lines().count() >= 2).await;
    host.get("/").await.failure(&["not loaded"]);
    host.load_file(&saying(Node, "real"), "").await.ok();
    assert_eq!(host.get("/").await.ok(), "real");

    let log = host.log();
    assert!(log.lines().count() < SAMPLE_REQUESTS && log.lines().all(|line| line == "sample"), "{log}");
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(host.get("/").await.ok(), "real");
    assert_eq!(host.log(), log);
}

#[tokio::test]
async fn a_failed_warm_up_leaves_the_host_working() {
    let host = Host::start_with(Node, false, &[("BODY_PARSER_LIMIT", "1b")]).await;
    until_true("the warning", async || host.log().contains("can't warm up")).await;
    host.load_file(&saying(Node, "real"), "").await.ok();
    assert_eq!(host.get("/").await.ok(), "real");
}

#[tokio::test]
async fn v8_accepts_the_code_cache() {
    let record = "const vm = require('node:vm');
        globalThis.rejected = {};
        vm.Script = class extends vm.Script {
            constructor(source, options) {
                super(source, options);
                rejected[options.filename.split('/').slice(-2).join('/')] = this.cachedDataRejected;
            }
        }";
    let host = preloading(record, "", &[]).await;
    host.load_file("module.exports = () => ({ status: 200, body: rejected })", "").await.ok();
    let rejected = get_json(&host).await;
    assert_eq!(rejected["express/index.js"], false, "{rejected}");
    assert!(rejected.as_object().unwrap().values().all(|value| value == false), "{rejected}");
}

#[tokio::test]
async fn each_instance_has_its_own_randomness() {
    let source =
        "module.exports = () => ({ status: 200, body: [Math.random(), require('crypto').randomUUID()] })";
    let first = get_json(&Host::running(Node, source).await).await;
    let second = get_json(&Host::running(Node, source).await).await;
    assert_ne!(first[0], second[0]);
    assert_ne!(first[1], second[1]);
}

#[tokio::test]
async fn an_instance_obeys_its_variables() {
    let modules = tempfile::tempdir().unwrap();
    write_files(modules.path(), &[("extra.js", "module.exports = 'found'")]);
    let env =
        [("NODE_ENV", "production"), ("TZ", "Asia/Tokyo"), ("NODE_PATH", modules.path().to_str().unwrap())];
    let options = "--max-old-space-size=100 --max-semi-space-size=1 --enable-source-maps";
    let host = preloading("globalThis.preloaded = true", options, &env).await;
    let source = "module.exports = ({ request }) => ({ status: 200, body: {
        preloaded, mode: request.app.get('env'), hour: new Date(0).getHours(), extra: require('extra'),
        smallHeap: require('v8').getHeapStatistics().heap_size_limit < 110 * 2 ** 20,
        views: request.app.get('views') } })";
    host.load_file(source, "").await.ok();
    let expected = json!({
        "preloaded": true, "mode": "production", "hour": 9, "extra": "found", "smallHeap": true,
        "views": host.path("").canonicalize().unwrap().join("views"),
    });
    assert_eq!(get_json(&host).await, expected);
}

#[tokio::test]
async fn a_function_can_fork_and_start_workers() {
    let main = "const { once } = require('events');
        module.exports = async () => {
            const [forked] = await once(require('child_process').fork(`${__dirname}/child.js`), 'message');
            const [worked] = await once(new (require('worker_threads').Worker)(`${__dirname}/worker.js`), 'message');
            return { status: 200, body: [forked, worked] };
        }";
    let files = [
        ("main.js", main),
        ("child.js", "process.send(`child ${typeof require('express')}`)"),
        (
            "worker.js",
            "require('worker_threads').parentPort.postMessage(`worker ${typeof require('express')}`)",
        ),
    ];
    let host = Host::start(Node).await;
    host.load_folder(&files, "main", "").await.ok();
    assert_eq!(get_json(&host).await, json!(["child function", "worker function"]));
}

#[tokio::test]
async fn a_function_shares_the_runtimes_express() {
    let host = Host::start_many(Node).await;
    for (name, start) in [
        ("required", "const { response } = require('express'); module.exports ="),
        ("imported", "import { response } from 'express'; export default"),
    ] {
        let function = "(context) => ({ status: 200, body: response.isPrototypeOf(context.response) })";
        host.write(&[(name, &format!("{start} {function}"))]);
        host.load(&host.path(name), "", name).await.ok();
        assert_eq!(host.select(name).await.ok(), "true", "{name}");
    }
}

#[tokio::test]
async fn the_parts_of_express_that_load_on_first_use_work() {
    let source = "const app = require('express')()
            .get('/id/:id', (request, response) => response.send(request.params.id))
            .get('/accepts', (request, response) => response.send(request.accepts('png', 'csv')))
            .get('/status', (_, response) => response.sendStatus(202))
            .get('/file', (_, response) => response.cookie('a', 'b').download('a.css', { root: '.' }));
        module.exports = ({ request, response }) => { app(request, response) }";
    let host = Host::running(Node, source).await;
    host.write(&[("a.css", "p {}")]);
    assert_eq!(host.get("/id/7").await.ok(), "7");
    assert_eq!(host.send(request("GET", "/accepts", &[("accept", "text/csv")], "")).await.ok(), "csv");
    assert_eq!(host.get("/status").await.ok(), "Accepted");
    assert!(host.get("/absent").await.text.contains("Cannot GET /absent"));

    let file = host.get("/file").await;
    assert_eq!(file.text, "p {}");
    assert_eq!(file.headers["content-type"], "text/css; charset=utf-8");
    assert_eq!(file.headers["set-cookie"], "a=b; Path=/");
    assert!(file.headers["content-disposition"].to_str().unwrap().contains("a.css"));

    let headers = [("content-type", "text/plain"), ("content-encoding", "gzip")];
    let refused = host.send(request("POST", "/", &headers, "not gzip")).await;
    assert_eq!(refused.text, "invalid request body: incorrect header check");
}

#[tokio::test]
async fn the_usual_content_types_are_those_of_mime_types() {
    let source = "const types = ['text/html', 'text/plain', 'application/json']
            .flatMap((type) => [type, `${type}; charset=utf-8`])
            .concat('html', 'bin', 'json', 'application/octet-stream');
        module.exports = ({ response }) => ({ status: 200, body: {
            ours: types.map((type) => response.set('Content-Type', type).get('Content-Type')),
            theirs: types.map((type) => require('mime-types').contentType(type)) } })";
    let types = get_json(&Host::running(Node, source).await).await;
    assert_eq!(types["ours"][0], "text/html; charset=utf-8");
    assert_eq!(types["ours"], types["theirs"]);
}
