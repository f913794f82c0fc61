//! Function state, and the modules through which functions use it, queue calls and publish.

use fissile_tests::{Platform, Reply, assert_has, until};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{body, with_shell};

const PYTHON: &str = r#"
import time, fissile
from fissile import state
from flask import request

def main():
    if "X-Fission-Invocation-Id" in request.headers:
        return {"echo": request.get_json(), "q": request.args["q"]}
    if "add" in request.args:
        return str(state.update("total", lambda total: total + 1, 0))

    for key in [".", "..", "a/b c", "cas", "é"]:
        state.set(key, key, if_version=0)
    assert all(state.get(key) == key for key in [".", "..", "a/b c", "cas", "é"])
    state.delete("cas")
    codes = []
    for refused in [lambda: state.set(".", 1, if_version=0), lambda: state.set_bytes("big", bytes(30 << 20)),
                    lambda: fissile.enqueue("absent")]:
        try:
            refused()
        except fissile.Error as error:
            codes.append(error.status)

    queued = fissile.enqueue("f", params={"q": "é"}, json=[1])
    while (answer := fissile.result(queued)) is None:
        time.sleep(0.05)
    cancelled = fissile.cancel(fissile.enqueue("f", delay=3600))["state"]
    return [state.keys(), state.increment("n", 5), codes, answer.json(), fissile.status(queued)["state"], cancelled,
            fissile.publish("done", json={"by": "f"})]
"#;

const NODE: &str = r#"
const fissile = require("fissile");
const { state } = fissile;

module.exports = async ({ request }) => ({ status: 200, body: JSON.stringify(await answer(request)) });

async function answer(request) {
  if (request.headers["x-fission-invocation-id"]) return { echo: request.body, q: request.query.q };
  if ("add" in request.query) return state.update("total", (total) => total + 1, 0);

  for (const key of [".", "..", "a/b c", "cas", "é"]) await state.set(key, key, { ifVersion: 0 });
  for (const key of [".", "..", "a/b c", "cas", "é"]) require("assert").equal(await state.get(key), key);
  await state.delete("cas");
  const codes = [];
  for (const refused of [() => state.set(".", 1, { ifVersion: 0 }), () => state.setBytes("big", Buffer.alloc(1 << 20)),
                         () => fissile.enqueue("absent")]) {
    await refused().catch((error) => codes.push(error.status));
  }

  const queued = await fissile.enqueue("f", { params: { q: "é" }, json: [1] });
  let result;
  while (!(result = await fissile.result(queued))) await new Promise((done) => setTimeout(done, 50));
  const cancelled = (await fissile.cancel(await fissile.enqueue("f", { delay: 3600 }))).state;
  return [await state.keys(), await state.increment("n", 5), codes, await result.json(),
          (await fissile.status(queued)).state, cancelled, await fissile.publish("done", { json: { by: "f" } })];
}
"#;

/// Uses only what Fission gives a function. It sends a request to the key `k`, and shows what came of that.
const WRITTEN_FOR_FISSION: &str = r#"
import json, os, urllib.error, urllib.request

def ask(method, value=None, keyspace=None):
    with open(os.environ["FISSION_STATE_TOKEN_PATH"]) as file:
        credential = json.load(file)
    headers = {
        "Authorization": "Bearer " + credential["token"],
        "X-Fission-State-Namespace": credential["namespace"],
        "X-Fission-State-Keyspace": keyspace or credential["keyspace"],
    }
    sent = urllib.request.Request(os.environ["FISSION_STATE_URL"] + "/v1/state/k", value, headers, method=method)
    try:
        reply = urllib.request.urlopen(sent)
    except urllib.error.HTTPError as error:
        reply = error
    return {"keyspace": credential["keyspace"], "status": reply.status, "body": reply.read().decode(), "pid": os.getpid()}

def main():
    from flask import request
    return ask(request.method, request.get_data() or None, request.args.get("keyspace"))
"#;

async fn json_at(platform: &Platform, path: &str) -> Value {
    serde_json::from_str(&body(platform, path).await).unwrap()
}

async fn with_python() -> Platform {
    let platform = Platform::start().await;
    platform.ok("env create --name python --image fission/python-env --poolsize 1").await;
    platform
}

async fn uses_the_module(image: &str, file: &str, source: &str) {
    let mut platform = Platform::start().await;
    platform.ok(&format!("env create --name e --image {image} --poolsize 1")).await;
    platform.write(file, source);
    platform.ok(&format!("fn create --name f --env e --code {file} --state --url /f --concurrency 3")).await;

    let keys = [".", "..", "a/b c", "é"];
    let expected = json!([keys, 5, [412, 413, 404], {"echo": [1], "q": "é"}, "succeeded", "cancelled", 1]);
    assert_eq!(json_at(&platform, "/f").await, expected);
    assert_has(&platform.ok("topic peek --topic done").await, &["\"by\""]);

    join_all((0..20).map(|_| body(&platform, "/f?add"))).await;
    platform.restart().await;
    assert_eq!(body(&platform, "/f?add").await, "21");
}

#[tokio::test]
async fn python_keeps_state_queues_calls_and_publishes() {
    uses_the_module("fission/python-env", "f.py", PYTHON).await;
}

#[tokio::test]
async fn node_keeps_state_queues_calls_and_publishes() {
    uses_the_module("fission/node-env", "f.js", NODE).await;
}

#[tokio::test]
async fn code_for_fission_reaches_its_own_keyspace_and_no_other() {
    let platform = with_python().await;
    platform.write("f.py", WRITTEN_FOR_FISSION);
    let create = "fn create --env python --code f.py --state --method GET --method PUT";
    platform.ok(&format!("{create} --name cart --url /cart")).await;
    platform.ok(&format!("{create} --name other --url /other --executortype newdeploy")).await;
    assert_eq!(json_at(&platform, "/cart").await["status"], 404);
    assert_eq!(Reply::of(platform.request(Method::PUT, "/cart").body("tea")).await.json()["status"], 204);
    assert_eq!(json_at(&platform, "/cart").await["body"], "tea");

    assert_eq!(json_at(&platform, "/other").await["status"], 404);
    assert_eq!(json_at(&platform, "/other?keyspace=cart").await["status"], 403);

    platform.ok("fn delete --name cart").await;
    platform.ok(&format!("{create} --name cart")).await;
    assert_eq!(platform.ok("fn state list --name cart").await, "");
}

#[tokio::test]
async fn only_a_new_keyspace_replaces_instances_and_every_version_follows_it() {
    let platform = with_python().await;
    platform.write("f.py", WRITTEN_FOR_FISSION);
    platform.ok("fn create --name f --env python --code f.py --url /f").await;
    platform.ok("fn publish --name f").await;
    platform.ok("route create --name old --function f --function-version f-v1 --url /old").await;
    let has_keyspace = async |path: &str, keyspace: &str| {
        until(&format!("{path} to use {keyspace}"), async || {
            let reply = platform.get(path).await;
            let shown: Value = serde_json::from_str(&reply.body).unwrap_or_default();
            if shown["keyspace"] == keyspace && shown["status"] == 404 { Ok(shown) } else { Err(reply) }
        })
        .await
    };

    platform.ok("fn update --name f --state --wait").await;
    let before = has_keyspace("/f", "f").await;
    let tuning = "--state-max-keys 5 --state-sticky-source header --state-sticky-name X-User --async-max-concurrency 2";
    platform.ok(&format!("fn update --name f --state {tuning} --wait")).await;
    assert_eq!(json_at(&platform, "/f").await["pid"], before["pid"]);

    platform.ok("fn update --name f --state --state-keyspace renamed --wait").await;
    has_keyspace("/f", "renamed").await;
    has_keyspace("/old", "renamed").await;
    platform.ok("fn rollback --name f").await;
    assert_eq!(platform.json("fn getmeta --name f").await["spec"]["state"]["keyspace"], "renamed");
}

#[tokio::test]
async fn a_runtime_that_ignores_the_loads_headers_starts_with_the_variables() {
    let runtime = r#"
from http.server import BaseHTTPRequestHandler, HTTPServer
class Runtime(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        if self.command == "GET" and self.path != "/healthz":
            self.wfile.write(b"%d" % ask("PUT", b"tea")["status"])
HTTPServer(("127.0.0.1", int(os.environ["RUNTIME_PORT"])), Runtime).serve_forever()
"#;
    let platform = Platform::start().await;
    platform.write("runtime.py", format!("{WRITTEN_FOR_FISSION}{runtime}"));
    platform.ok("env create --name own --local-command 'python3 runtime.py' --poolsize 1").await;
    platform.write("code", "0");
    platform.ok("fn create --name f --env own --code code --state --url /f").await;
    platform.serves("/f", "204").await;
    assert_eq!(platform.ok("fn state get --name f --key k").await.trim(), "tea");
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn neither_a_function_nor_a_build_can_open_the_store() {
    let platform = with_shell().await;
    let store = platform.home().join("durable.sqlite");
    assert!(store.exists());
    let look = format!("test -e {} || ls -l /proc/self/fd/ | grep sqlite || echo hidden", store.display());
    platform.write("look.sh", &look);
    platform.ok("fn create --name f --env sh --code look.sh --state --url /f").await;
    platform.serves("/f", "hidden\n").await;

    platform.ok("env create --name b --image fission/binary-env --builder fission/binary-builder").await;
    platform.write("src/build.sh", format!("{look}; touch $DEPLOY_PKG"));
    platform.ok("pkg create --name p --env b --src 'src/*' --buildcmd 'sh build.sh' --wait").await;
    let log = platform.json("pkg info --name p").await["status"]["buildlog"].take();
    assert_eq!(log.as_str().unwrap().lines().last(), Some("hidden"), "{log}");
}
