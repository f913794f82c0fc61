//! Functions in pods that call one another by name.

use fissile_tests::{Cluster, assert_has, until};

/// Calls the function that the query names, and answers with the status and the body.
const RELAY: &str = r#"
import os, urllib.error, urllib.request

def relay(target):
    headers = {"X-Fissile-Token": os.environ["FISSILE_CALL_TOKEN"]}
    request = urllib.request.Request(os.environ["FISSILE_CALL_URL"] + "/" + target, headers=headers)
    try:
        response = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    return f"{response.status} {response.read().decode()}"
"#;
const HANDLER: &str =
    "def main():\n    import flask\n    return relay(flask.request.query_string.decode())\n";
const SERVER: &str = r#"
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(relay(self.path.partition("?")[2]).encode())

HTTPServer(("", 9000), Handler).serve_forever()
"#;

/// With the function `who`, which has no route, and answers with its caller's name.
async fn with_callee(label: &str) -> Cluster {
    let cluster = Cluster::shared(label).await;
    cluster.environment("python", "--poolsize 1").await;
    cluster
        .write("who.py", "import flask\ndef main():\n    return flask.request.headers['X-Fissile-Caller']\n");
    cluster.ok("fn create --name who --env python --code who.py").await;
    cluster
}

async fn assert_no_workload_shows_a_token(cluster: &Cluster) {
    let objects = cluster.kubectl("get deployments,replicasets,pods,functions,events -o json").await;
    assert!(!objects.contains("fissile1:"), "{objects}");
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn pooled_newdeploy_and_worker_pods_call_their_own_namespace_only() {
    let cluster = with_callee("calls").await;
    cluster.write("relay.py", format!("{RELAY}{HANDLER}"));
    for (name, flags) in [
        ("pooled", ""),
        ("dedicated", "--executortype newdeploy"),
        ("workers", "--annotation fissile/workers=2"),
    ] {
        cluster.function(name, &format!("--env python --code relay.py {flags}")).await;
        cluster.serves(&format!("{name}?who"), &format!("200 {name}")).await;
    }
    assert_has(&cluster.get("pooled?missing").await.body, &["404 ", "no function", &cluster.namespace]);
    assert_no_workload_shows_a_token(&cluster).await;

    // This is where a runtime that ignores the load's header has the same values.
    cluster.write("file.py", "def main():\n    return open('/secrets/.fissile/file').read()\n");
    cluster.function("file", "--env python --code file.py").await;
    let file = until("the file", async || {
        let reply = cluster.get("file").await;
        if reply.status == 200 { Ok(reply.json()) } else { Err(reply) }
    })
    .await;
    let url = format!("http://router-calls.fission.svc:8892/fission-function/{}", cluster.namespace);
    assert_eq!(file["FISSILE_CALL_URL"], url);

    // The same token, sent to another namespace's address.
    let elsewhere = RELAY.replace(r#"os.environ["FISSILE_CALL_URL"]"#, &format!("{:?}", url + "-other"));
    cluster.write("elsewhere.py", elsewhere + HANDLER);
    cluster.function("elsewhere", "--env python --code elsewhere.py").await;
    until("the refusal", async || {
        let reply = cluster.get("elsewhere?who").await;
        if reply.body.starts_with("403 ") { Ok(()) } else { Err(reply) }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_container_function_that_asks_gets_its_token_from_a_secret() {
    let cluster = with_callee("container-calls").await;
    let container = serde_json::json!({
        "name": "box",
        "image": "localhost/fissile/python-env:test",
        "command": ["python3", "-c", format!("{RELAY}{SERVER}")],
        "ports": [{"containerPort": 9000}],
    });
    let strategy = serde_json::json!({"ExecutorType": "container", "MinScale": 1, "MaxScale": 1});
    cluster
        .apply(serde_json::json!({
            "apiVersion": "fission.io/v1",
            "kind": "Function",
            "metadata": {"name": "box", "annotations": {"fissile/calls": "true"}},
            "spec": {
                "environment": {"name": "", "namespace": ""},
                "package": {"packageref": {"name": "", "namespace": ""}},
                "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": strategy},
                "podspec": {"containers": [container], "terminationGracePeriodSeconds": 1},
            },
        }))
        .await;
    cluster.ok(&format!("route create --name box --function box --url /{}/box", cluster.namespace)).await;
    cluster.serves("box?who", "200 box").await;
    assert_no_workload_shows_a_token(&cluster).await;

    let secrets = "secrets -l functionName=box";
    assert_eq!(cluster.live(secrets).await.len(), 1);
    cluster.ok("fn delete --name box").await;
    until("the Secret to go", async || {
        cluster.live(secrets).await.is_empty().then_some(()).ok_or("it is there")
    })
    .await;
}
