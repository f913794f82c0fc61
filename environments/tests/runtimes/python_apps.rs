//! How the Python runtime finds and imports an application, and how it serves a WSGI one.

use fissile_environments::Runtime::Python;
use serde_json::{Value, json};

use crate::builds::build;
use crate::support::{Host, Reply, request};

/// What the router sends for `https://shop.test/my%20shop/...`, behind a trusted proxy.
pub(crate) const MOUNTED: [(&str, &str); 4] = [
    ("x-forwarded-prefix", "/my%20shop"),
    ("x-forwarded-host", "shop.test"),
    ("x-forwarded-proto", "https"),
    ("x-forwarded-for", "192.0.2.1, 192.0.2.2, 192.0.2.3"),
];

/// Redirects under that mount, each with what it must become.
pub(crate) const REDIRECTS: [(&str, &str); 6] = [
    ("/login", "/my%20shop/login"),
    ("/my%20shopping", "/my%20shop/my%20shopping"),
    ("/my%20shop/login", "/my%20shop/login"),
    ("/my%20shop?a", "/my%20shop?a"),
    ("//other.test/a", "//other.test/a"),
    ("next", "next"),
];

const WSGI: &str = "
def app(environ, start_response):
    start_response('200 OK', [])
    return [b'wsgi']
def create_app(): return app
";

pub(crate) async fn load_with(host: &Host, source: &str, headers: &[(&str, &str)]) -> Reply {
    host.write(&[("deployarchive", source)]);
    let load_request = json!({"filepath": host.path("deployarchive")}).to_string();
    host.send(request("POST", "/v2/specialize", headers, &load_request)).await
}

pub(crate) fn parsed(reply: Reply) -> Value {
    serde_json::from_str(&reply.ok()).unwrap()
}

#[tokio::test]
async fn every_form_of_entry_point_finds_the_application() {
    for (file, entry_point) in [
        ("main.py", ""),
        ("app.py", ""),
        ("main.py", "main.app"),
        ("server.py", "server:app"),
        ("app/main.py", "app.main:app"),
        ("src/notes/main.py", "notes.main:app"),
        ("flask.py", "flask:create_app()"),
    ] {
        let host = Host::start(Python).await;
        host.load_folder(&[(file, WSGI)], entry_point, "").await.ok();
        assert_eq!(host.get("/healthz").await.ok(), "wsgi", "{file} {entry_point}");
    }
    let host = Host::running(Python, &format!("{WSGI}def main(): return 'handler'")).await;
    assert_eq!(host.get("/").await.ok(), "handler");
}

#[tokio::test]
async fn a_load_that_cannot_work_says_why() {
    let host = Host::start(Python).await;
    host.load_file("def make(): pass", "main:make()").await.failure(&["make() returned NoneType"]);
    host.load_file("x = 1", "").await.failure(&["no function 'main', nor an application 'app'"]);
    let many = Host::start_many(Python).await;
    many.load_file(WSGI, "").await.failure(&["can't run in an infinite environment"]);
}

#[tokio::test]
async fn an_application_sees_the_original_request_and_its_own_folder() {
    let source = "
from flask import Flask, redirect, request, url_for
app = Flask(__name__)
WORD = open('word').read()
@app.route('/page/', methods=['PATCH'])
def page(): return dict(url=request.url, link=url_for('page'), client=request.remote_addr, word=WORD)
@app.route('/go')
def go(): return redirect(request.headers['To'])
app.run()";
    let host = Host::start(Python).await;
    host.load_folder(&[("app.py", source), ("word", "here")], "", "").await.ok();
    assert!(host.log().contains("app.run() is skipped"), "{}", host.log());

    let page = parsed(host.send(request("PATCH", "/page/?a=b", &MOUNTED, "")).await);
    let url = "https://shop.test/my%20shop/page/?a=b";
    assert_eq!(page, json!({"url": url, "link": "/my shop/page/", "client": "192.0.2.2", "word": "here"}));
    let slashless = host.send(request("PATCH", "/page?a=b", &MOUNTED, "")).await;
    assert_eq!(slashless.headers["location"], url);
    for (given, expected) in REDIRECTS {
        let reply = host.send(request("GET", "/go", &[MOUNTED[0], ("to", given)], "")).await;
        assert_eq!(reply.headers["location"], expected);
    }
}

#[tokio::test]
async fn a_wsgi_application_streams_both_ways_and_survives_its_errors() {
    let source = "
def application(environ, start_response):
    if environ['PATH_INFO'] == '/raise': raise ValueError('on purpose')
    start_response('200 OK', [])
    return iter(lambda: environ['wsgi.input'].read(1000), b'')";
    let host = Host::running(Python, source).await;
    assert_eq!(host.get("/raise").await.status, 500);
    assert!(host.log().contains("ValueError: on purpose"));
    let body = "0123456789".repeat(5000);
    assert!(host.send(request("PUT", "/", &[("transfer-encoding", "chunked")], &body)).await.ok() == body);
}

#[tokio::test]
async fn an_application_gets_the_packages_flask_and_a_handler_the_runtimes() {
    // Flask 3 has no `Markup`.
    let application = "
import flask, jinja2, werkzeug
from flask import Markup
app = flask.Flask(__name__)
@app.get('/')
def index(): return flask.render_template_string(f'{flask.__version__} {werkzeug.__version__} {jinja2.__version__}')";
    let handler = "from flask import request\ndef main(): return request.path";
    let builder = Host::start(Python).await;
    builder.write(&[
        ("source/requirements.txt", "Flask==2.0.3\nWerkzeug==2.0.3\nJinja2==3.0.3\n"),
        ("source/site_app.py", application),
        ("source/main.py", handler),
        ("source/hidden.py", "import flask\napi = [flask.Flask('a')][0]"),
    ]);
    let package = build(Python, &builder.path("source")).await;
    for (entry_point, expected) in
        [("site_app:app", "2.0.3 2.0.3 3.0.3"), ("site_app.app", "2.0.3 2.0.3 3.0.3"), ("", "/")]
    {
        let host = Host::start(Python).await;
        host.load(&package, entry_point, "").await.ok();
        assert_eq!(host.get("/").await.ok(), expected);
    }
    builder.load(&package, "hidden.api", "").await.failure(&["write the entry point as hidden:api", "flask"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn workers_serve_a_wsgi_application() {
    let host = Host::start(Python).await;
    host.write(&[("code", WSGI)]);
    let load_request = json!({"filepath": host.path("code"), "workers": 2, "timeoutSeconds": 60});
    host.post_json("/v2/workers", &load_request).await.ok();
    assert_eq!(host.get("/healthz").await.ok(), "wsgi");
}
