//! What a Node.js application learns of its caller and its mount point.

use fissile_environments::Runtime::Node;
use fissile_test_wait::soon;
use serde_json::json;

use crate::node_apps::json_of;
use crate::support::{Host, Reply, request};

/// A request as the router sends it for `https://shop.test:8443/shop<path>`.
async fn get_mounted(host: &Host, path: &str) -> Reply {
    let full_url = format!("/shop{path}");
    let headers = [
        ("x-forwarded-prefix", "/shop"),
        ("x-forwarded-host", "shop.test:8443"),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x-fission-full-url", &full_url),
    ];
    let target = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    host.send(request("GET", &target, &headers, "")).await
}

const REPORT: &str = "[r.protocol, r.get('host'), r.hostname, r.ip, r.baseUrl, r.originalUrl, r.path]";

#[tokio::test]
async fn express_sees_the_original_request_whether_or_not_it_trusts_proxies() {
    for express in ["express", "express4"] {
        for trust in ["false", "true", "1", "'loopback'"] {
            let source = format!(
                "module.exports = require('{express}')().set('trust proxy', {trust})
                    .use('/api', (r, response) => response.json({REPORT}))"
            );
            let seen = json_of(get_mounted(&Host::running(Node, &source).await, "/api/a?b").await);
            let expected = json!([
                "https",
                "shop.test:8443",
                "shop.test",
                "192.0.2.1",
                "/shop/api",
                "/shop/api/a?b",
                "/a"
            ]);
            assert_eq!(seen, expected, "{express}, {trust}");
        }
    }
}

#[tokio::test]
async fn a_handler_sees_none_of_that() {
    let source = format!("module.exports = ({{ request: r }}) => ({{ status: 200, body: {REPORT} }})");
    let seen = json_of(get_mounted(&Host::running(Node, &source).await, "/a").await);
    assert_eq!(seen, json!(["http", "function.test", "function.test", "127.0.0.1", "", "/a", "/a"]));
}

#[tokio::test]
async fn each_request_of_a_connection_keeps_its_own_caller() {
    let source = "const all = [];
        module.exports = require('express')().use((request, response) => {
            all.push(request);
            response.json(all.map((r) => `${r.protocol} ${r.hostname} ${r.ip}`));
        })";
    let host = Host::running(Node, source).await;
    let mut client = host.client().await;
    let mut seen = json!(null);
    for headers in [
        &[("x-forwarded-for", "192.0.2.1"), ("x-forwarded-proto", "https")][..],
        &[
            ("x-forwarded-for", "192.0.2.9, 192.0.2.2"),
            ("forwarded", "host=\"a.test:1\";proto=https, host=b;"),
        ],
        &[],
    ] {
        soon(client.ready()).await.unwrap();
        let response = soon(client.send_request(request("GET", "/", headers, ""))).await.unwrap();
        seen = json_of(Reply::read(response).await);
    }
    let expected =
        ["https function.test 192.0.2.1", "https a.test 192.0.2.2", "http function.test 127.0.0.1"];
    assert_eq!(seen, json!(expected));
}

#[tokio::test]
async fn static_files_redirect_under_the_mount() {
    for express in ["express", "express4"] {
        let source = format!(
            "const express = require('{express}'); module.exports = express().use(express.static('public'))"
        );
        let files = [("a.js", &source[..]), ("public/index.html", "top"), ("public/docs/index.html", "docs")];
        let host = Host::start(Node).await;
        host.load_folder(&files, "", "").await.ok();
        for (path, location) in [("", "/shop/"), ("?a", "/shop/?a"), ("/docs", "/shop/docs/")] {
            assert_eq!(get_mounted(&host, path).await.headers["location"], location, "{express}");
        }
        assert_eq!(get_mounted(&host, "/").await.ok(), "top");
        assert_eq!(get_mounted(&host, "/docs/").await.ok(), "docs");
    }
}

#[tokio::test]
async fn a_fetch_request_has_the_original_origin_and_the_path_below_the_mount() {
    for source in [
        "export default { fetch: (request) => new Response(`${request.url} ${request.headers.get('host')}`) }",
        "import { Hono } from 'hono'; export default new Hono().get('/a', (c) => c.text(`${c.req.url} ${c.req.header('host')}`))",
    ] {
        let reply = get_mounted(&Host::running(Node, source).await, "/a?b").await;
        assert_eq!(reply.ok(), "https://shop.test:8443/a?b shop.test:8443");
    }
}

#[tokio::test]
async fn redirects_stay_under_the_mount() {
    let plain = |headers: &str| {
        format!(
            "module.exports = require('http').createServer((r, response) => response.writeHead(302, {headers}).end())"
        )
    };
    let express = "module.exports = require('express')().use((r, response) => response.redirect(TO))";
    let fetch =
        "export default { fetch: (r) => new Response(null, { status: 302, headers: { Location: TO } }) }";
    let forms = ["{ location: TO }", "'Found', ['Location', TO]", "[['Location', TO]]"];
    for source in [express.to_owned(), fetch.to_owned()].into_iter().chain(forms.map(plain)) {
        let host = Host::running(Node, &source.replace("TO", "r.url.split('?to=')[1]")).await;
        let own = "https://shop.test:8443/login";
        for (given, expected) in [
            ("/login", "/shop/login"),
            ("/", "/shop/"),
            ("/shopping", "/shop/shopping"),
            ("/shop", "/shop"),
            ("/shop/a", "/shop/a"),
            ("/shop?a", "/shop?a"),
            ("next", "next"),
            ("//other.test/a", "//other.test/a"),
            ("https://shop.test/a", "https://shop.test/a"),
            (own, if source == express { own } else { "https://shop.test:8443/shop/login" }),
        ] {
            assert_eq!(
                get_mounted(&host, &format!("/?to={given}")).await.headers["location"],
                expected,
                "{source}"
            );
        }
        assert_eq!(host.get("/?to=/login").await.headers["location"], "/login");
    }
}
