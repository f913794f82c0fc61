//! What the platform gives a Python function: variables, its file's name, and ways to call other functions.

use fissile_environments::Runtime::Python;
use fissile_test_wait::soon;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::builds::build;
use crate::python_apps::load_with;
use crate::support::{Host, request};

/// Stands in for the router. It answers each request with the request's own head, in lower case.
async fn mirror() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        loop {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
            let length = head.len();
            let head = head.to_lowercase();
            let reply =
                format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{head}");
            stream.write_all(reply.as_bytes()).await.unwrap();
            // The client closes first, so that a body which is still unread doesn't reset the connection.
            soon(tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.unwrap();
        }
    });
    address
}

#[tokio::test]
async fn the_platforms_variables_are_set_first_and_under_the_functions_own() {
    let source = "import os\nSEEN = f\"{os.getenv('A')} {os.getenv('B')}\"\ndef main(): return SEEN";
    let header = [("x-fissile-variables", r#"{"A": "caf\u00e9", "B": "platform"}"#)];
    let host = Host::start(Python).await;
    assert_eq!(load_with(&host, source, &[("x-fissile-variables", "{")]).await.status, 400);
    let load_request = json!({"filepath": host.path("deployarchive"), "variables": {"B": "own"}});
    host.send(request("POST", "/v3/specialize", &header, &load_request.to_string())).await.ok();
    assert_eq!(host.get("/").await.ok(), "café own");

    let many = Host::start_many(Python).await;
    load_with(&many, source, &header).await.ok();
    assert_eq!(many.get("/").await.ok(), "None None");
}

#[tokio::test]
async fn tracebacks_name_the_users_file_and_show_its_lines() {
    let header = [("x-fissile-file-name", "my%20boom.py")];
    let host = Host::start(Python).await;
    load_with(&host, "\nimport absent", &header)
        .await
        .failure(&["File \"my boom.py\", line 2", "import absent"]);
    load_with(&host, "def main(:", &header).await.failure(&["File \"my boom.py\", line 1", "def main(:"]);
    load_with(&host, "def main():\r\n    return 1 / 0\r\n", &header).await.ok();
    assert_eq!(host.get("/").await.status, 500);
    let log = host.log();
    assert!(log.contains("my boom.py\", line 2, in main\n    return 1 / 0"), "{log}");
    assert!(!log.contains("deployarchive"), "{log}");
}

#[tokio::test]
async fn a_call_by_name_carries_the_token_and_the_requests_context() {
    let handler = "
import fissile
def main(): return fissile.call('other:live', '/a b', params={'c': 'd&e', 'f': None}, data={'g': 1}).text";
    let application = "
import fissile
async def app(scope, receive, send):
    assert scope['type'] == 'http'
    reply = await fissile.call_async('other:live', '/a b', params={'c': 'd&e'}, json=[1])
    await send({'type': 'http.response.start', 'status': reply.status})
    await send({'type': 'http.response.body', 'body': reply.body})";
    let url = format!("http://{}/call", mirror().await);
    let variables = json!({"FISSILE_CALL_URL": url, "FISSILE_CALL_TOKEN": "t0ken"}).to_string();
    for source in [handler, application] {
        let host = Host::start(Python).await;
        load_with(&host, source, &[("x-fissile-variables", &variables)]).await.ok();
        let context = [("x-fission-request-id", "r1"), ("traceparent", "p1"), ("tracestate", "s1")];
        let head = host.send(request("GET", "/", &context, "")).await.ok();
        assert!(head.starts_with("post /call/other:live/a%20b?c=d%26e http/1.1"), "{head}");
        for (name, value) in context.into_iter().chain([("x-fissile-token", "t0ken")]) {
            assert!(head.contains(&format!("{name}: {value}\r\n")), "{head}");
        }
        assert!(!host.get("/").await.ok().contains("traceparent"));
    }
}

#[tokio::test]
async fn a_packages_own_fissile_module_comes_first() {
    let host = Host::start(Python).await;
    let files =
        [("main.py", "import fissile\ndef main(): return fissile.WORD"), ("fissile.py", "WORD = 'own'")];
    host.load_folder(&files, "", "").await.ok();
    assert_eq!(host.get("/").await.ok(), "own");
}

#[tokio::test]
async fn every_client_reaches_the_router_by_its_name() {
    let source = "
import asyncio, sys, urllib.request
import aiohttp, httplib2, httpx, requests, uvloop
URL = 'http://router.fission/inner'
# The name must never reach a resolver.
def forbid_lookups(event, arguments):
    assert event != 'socket.getaddrinfo' or 'fission' not in str(arguments[0])
sys.addaudithook(forbid_lookups)
async def from_a_loop():
    async with httpx.AsyncClient() as client, aiohttp.ClientSession() as session:
        texts = [(await client.get(URL)).text, await (await session.get(URL)).text()]
    reader, writer = await asyncio.open_connection('router.fission.svc.cluster.local', 80)
    writer.write(b'GET /inner HTTP/1.1\\r\\n\\r\\n')
    texts.append((await reader.readuntil(b'/inner')).decode())
    writer.close()
    return texts
def main():
    texts = [requests.get(URL).text, urllib.request.urlopen(URL).read().decode(), httpx.get(URL).text]
    texts.append(httplib2.Http().request(URL)[1].decode())
    texts += asyncio.run(from_a_loop()) + uvloop.run(from_a_loop())
    return str(sum('get /inner' in text for text in texts))";
    let host = Host::start_with(Python, false, &[("FISSILE_ROUTER_ADDRESS", &mirror().await)]).await;
    host.write(&[("source/requirements.txt", "aiohttp\nhttpx\n"), ("source/main.py", source)]);
    host.load(&build(Python, &host.path("source")).await, "", "").await.ok();
    assert_eq!(host.get("/").await.text, "10", "{}", host.log());
}
