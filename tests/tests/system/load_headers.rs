//! What the platform tells a runtime at its start and at a load, beside the function's code.

use fissile_tests::{Platform, Reply, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::body;

/// Takes any load, and then answers each request with what it was told.
const RUNTIME: &str = r#"
import json, os
from http.server import BaseHTTPRequestHandler, HTTPServer

told = {"router": os.environ["FISSILE_ROUTER_ADDRESS"]}

class Runtime(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        told["file"] = self.headers["X-Fissile-File-Name"]
        told["variables"] = sorted(json.loads(self.headers["X-Fissile-Variables"]))
        self.do_GET()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(told).encode())

HTTPServer(("127.0.0.1", int(os.environ["RUNTIME_PORT"])), Runtime).serve_forever()
"#;

/// Gives the package `p` this code, in Base64, and this file name.
async fn write_package(platform: &Platform, literal: &str, file_name: &str) {
    let metadata = json!({"annotations": {"fissile/file-name": file_name}});
    let patch = json!({"metadata": metadata, "spec": {"deployment": {"literal": literal, "checksum": null}}});
    let request = platform.api(Method::PATCH, "/apis/fission.io/v1/namespaces/default/packages/p");
    let reply = Reply::of(request.header("content-type", "application/merge-patch+json").json(&patch)).await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

async fn told(platform: &Platform, path: &str) -> Value {
    serde_json::from_str(&body(platform, path).await).unwrap()
}

async fn is_told_file(platform: &Platform, path: &str, expected: Value) {
    until(&format!("{path} to be told {expected}"), async || {
        let told = told(platform, path).await;
        if told["file"] == expected { Ok(()) } else { Err(told) }
    })
    .await;
}

#[tokio::test]
async fn the_file_name_follows_its_code_into_versions_and_rollbacks() {
    let platform = Platform::start().await;
    platform.write("runtime.py", RUNTIME);
    platform.ok("env create --name own --local-command 'python3 runtime.py' --poolsize 1").await;
    platform.write("code", "0");
    platform.ok("pkg create --name p --env own --code code").await;
    write_package(&platform, "MQ==", "café 1.ts").await;
    platform.ok("fn create --name f --pkg p --url /f").await;

    let first = json!("caf%C3%A9%201.ts");
    let expected = json!({
        "router": platform.address("router").to_string(),
        "file": first,
        "variables": ["FISSILE_CALL_TOKEN", "FISSILE_CALL_URL"],
    });
    assert_eq!(told(&platform, "/f").await, expected);
    platform.ok("fn publish --name f").await;

    write_package(&platform, "Mg==", "../escape.py").await;
    is_told_file(&platform, "/f", Value::Null).await;
    platform.ok("route create --name v1 --function f --function-version f-v1 --url /v1").await;
    assert_eq!(told(&platform, "/v1").await["file"], first);

    until("the second revision", async || {
        let revisions = platform.json("fn revisions --name f").await;
        if revisions.as_array().unwrap().len() == 2 { Ok(()) } else { Err(revisions) }
    })
    .await;
    platform.ok("fn rollback --name f").await;
    is_told_file(&platform, "/f", first).await;
}
