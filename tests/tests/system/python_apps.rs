//! The Python applications in `examples/apps`, deployed unchanged behind a prefix.

use std::path::Path;
use std::process::Command;

use fissile_tests::{Output, Platform, Reply, assert_has, soon, until};
use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::body;

/// Serves the example as the function `app`, at `/app`.
async fn deploy(example: &str, runtime: &str, flags: &str) -> Platform {
    let platform = Platform::start().await;
    let mut copy = Command::new("cp");
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/apps").join(example);
    copy.arg("-R").arg(project).arg(platform.path("app"));
    assert!(Output::of(copy).await.status.success());
    let images = format!("--image fission/{runtime}-env --builder fission/{runtime}-builder");
    platform.ok(&format!("env create --name py {images}")).await;
    platform.ok(&format!("fn create --name app --env py --src 'app/*' {flags} --wait")).await;
    route(&platform, "app").await;
    platform
}

async fn route(platform: &Platform, name: &str) {
    platform.ok(&format!("route create --name {name} --function {name} --prefix /{name} --method ANY")).await;
}

fn origin(platform: &Platform) -> String {
    format!("http://{}", platform.address("router"))
}

/// Where a redirect leads, whether or not the client has followed it.
async fn destination(platform: &Platform, request: reqwest::RequestBuilder) -> String {
    let response = request.send().await.unwrap();
    let url = match response.headers().get("location") {
        Some(location) => response.url().join(location.to_str().unwrap()).unwrap(),
        None => response.url().clone(),
    };
    url.as_str().strip_prefix(&origin(platform)).unwrap_or_else(|| panic!("{url}")).to_owned()
}

#[tokio::test]
async fn flask() {
    let platform = deploy("flask", "python", "").await;
    assert_has(&body(&platform, "/app/").await, &[r#"action="/app/guests""#, r#"href="/app/guests.txt""#]);
    let form = platform.request(Method::POST, "/app/guests").body("name=Ada");
    let form = form.header("content-type", "application/x-www-form-urlencoded");
    assert_eq!(destination(&platform, form).await, "/app/");
    assert_eq!(body(&platform, "/app/guests.txt").await, "Ada");
}

#[tokio::test]
async fn an_application_can_have_a_whole_host_or_all_that_is_left() {
    let platform = Platform::start().await;
    for (name, flags) in [("rest", "--prefix /"), ("site", "--host site.test"), ("part", "")] {
        let view = format!("app.get('/<path:_>')(app.get('/')(lambda _='': '{name} ' + request.url))");
        platform.write(
            &format!("{name}/app.py"),
            format!("from flask import *\napp = Flask(__name__)\n{view}\n"),
        );
        platform.ok(&format!("deploy {name} {flags}")).await;
    }

    for (host, path, function) in [
        ("site.test", "/", "site"),
        ("site.test", "/part/a?b=c", "site"),
        ("other.test", "/", "rest"),
        ("other.test", "/a/b", "rest"),
        ("other.test", "/part/a", "part"),
    ] {
        let reply = Reply::of(platform.request(Method::GET, path).header("host", host)).await;
        assert_eq!(reply.body, format!("{function} http://{host}{path}"));
    }
    assert_eq!(platform.get("/router-healthz").await.body, "");
    assert_eq!(platform.request(Method::POST, "/v2/specialize").send().await.unwrap().status(), 404);
}

#[tokio::test]
async fn django_by_either_interface() {
    let platform = deploy("django", "python", "--entrypoint mysite.wsgi:application").await;
    let function = platform.json("fn getmeta --name app").await;
    let package = function["spec"]["package"]["packageref"]["name"].as_str().unwrap();
    platform
        .ok(&format!("fn create --name async --env py --pkg {package} --entrypoint mysite.asgi:application"))
        .await;
    route(&platform, "async").await;
    for mount in ["/app", "/async"] {
        let page = body(&platform, &format!("{mount}/years/2024/")).await;
        assert_has(&page, &["2024 is a leap year", &format!(r#"href="{mount}/years/2025/""#)]);
        let slashless = platform.request(Method::GET, &format!("{mount}/years/2024"));
        assert_eq!(destination(&platform, slashless).await, format!("{mount}/years/2024/"));
        let home = destination(&platform, platform.request(Method::GET, mount)).await;
        assert!(home.starts_with(&format!("{mount}/years/")), "{home}");
    }
}

#[tokio::test]
async fn starlette_from_a_src_layout_with_only_a_pyproject() {
    let platform = deploy("starlette", "python", "--entrypoint notes.main:app").await;
    assert_eq!(body(&platform, "/app/notes/").await, "{}");
    let written = Reply::of(platform.request(Method::PUT, "/app/notes/milk").body("buy some")).await;
    assert_eq!(written.status, 204, "{written:?}");
    let link = format!("{}/app/notes/milk", origin(&platform));
    assert_eq!(platform.get("/app/notes/").await.json(), json!({"milk": link}));
    assert_eq!(body(&platform, "/app/notes/milk").await, "buy some");
    assert_eq!(destination(&platform, platform.request(Method::GET, "/app/notes")).await, "/app/notes/");
}

#[tokio::test]
async fn fastapi_with_its_docs_stream_and_websocket() {
    let platform = deploy("fastapi", "python-fastapi", "").await;
    assert_has(&body(&platform, "/app/docs").await, &["'/app/openapi.json'"]);
    assert_eq!(platform.get("/app/openapi.json").await.json()["servers"], json!([{"url": "/app"}]));
    let post = platform.request(Method::POST, "/app/tasks").header("content-type", "application/json");
    let created = Reply::of(post.body(r#"{"title": "Deploy"}"#)).await;
    assert_eq!(created.headers["location"], format!("{}/app/tasks/2", origin(&platform)));
    assert_has(&body(&platform, "/app/events").await, &["Read the docs", r#"data: {"title":"Deploy""#]);

    let mut socket = TcpStream::connect(platform.address("router")).await.unwrap();
    let handshake = "GET /app/live HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                     Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
    socket.write_all(handshake.as_bytes()).await.unwrap();
    read_until(&mut socket, b"\r\n\r\n").await;
    // A text frame, whose mask of zeros leaves it readable.
    socket.write_all(b"\x81\x84\0\0\0\0Rest").await.unwrap();
    read_until(&mut socket, b"3 tasks").await;
}

async fn read_until(socket: &mut TcpStream, ending: &[u8]) {
    let mut received = Vec::new();
    while !received.ends_with(ending) {
        received.push(soon(socket.read_u8()).await.unwrap());
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs user namespaces"]
async fn further_instances_are_forked_with_the_framework_imported() {
    for (example, flags, path, imported) in [
        ("fastapi", "--onceonly", "/app/tasks", "fastapi.responses, pydantic"),
        ("django", "--onceonly --entrypoint mysite.wsgi:application", "/app/years/1/", "django.core.wsgi"),
    ] {
        let platform = deploy(example, "python", flags).await;
        let first = body(&platform, path).await;
        until("the function's template", async || {
            assert_eq!(body(&platform, path).await, first);
            Some(platform.process.log()).filter(|log| log.contains(imported)).ok_or(platform.process.log())
        })
        .await;
        assert_eq!(body(&platform, path).await, first);
        let log = platform.process.log();
        assert!(!log.contains("importing fissile_runtime"), "{log}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_project_in_a_subfolder_of_a_wrapped_package_gets_a_template() {
    let application = "
import settings, slow, os
def create_app(stage):
    text = f'{stage} {settings.WHOSE} {open(\"word\").read()} {\"forked\" * slow.HAS_FORKED}'
    def app(environ, start_response):
        start_response('200 OK', [])
        return [text.encode()]
    return app";
    let slow = "
import os, time
HAS_FORKED = False
os.register_at_fork(after_in_child=lambda: globals().update(HAS_FORKED=True))
began = time.process_time()
while time.process_time() < began + 0.2: pass";
    let platform = Platform::start().await;
    for (name, text) in [
        ("web/web/wsgi.py", application),
        ("web/word", "here"),
        ("settings.py", "WHOSE = 'own'"),
        ("settings/__init__.py", "WHOSE = 'installed'"),
        ("slow.py", slow),
        ("slow-1.dist-info/RECORD", "slow.py,,\nsettings/__init__.py,,\n"),
    ] {
        platform.write(&format!("zip/repo-main/{name}"), text);
    }
    platform.ok("env create --name py --image fission/python-env").await;
    let flags = r#"--deploy 'zip/*' --onceonly --entrypoint "web//web.wsgi:create_app('prod')""#;
    platform.ok(&format!("fn create --name app --env py {flags}")).await;
    route(&platform, "app").await;
    platform.serves("/app", "prod own here forked").await;
}
