//! The three executors, on real pods.

mod deployments;
mod faults;
mod pools;
mod revisions;
mod scaling;
mod surroundings;

use fissile_tests::{Cluster, until};
use serde_json::{Value, json};

const PYTHON: &str = "localhost/fissile/python-env:test";
/// Answers with its pod's name, after as many seconds as `?sleep` says.
const WHERE: &str = "import socket, time\nfrom flask import request\ndef main():\n    print('called', flush=True)\n    \
                     time.sleep(float(request.args.get('sleep', 0)))\n    return socket.gethostname()\n";

fn environment(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "fission.io/v1", "kind": "Environment", "metadata": {"name": name}, "spec": spec})
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// The body of the first 200.
async fn answer(cluster: &Cluster, path: &str) -> String {
    until(path, async || match cluster.get(path).await {
        reply if reply.status == 200 => Ok(reply.body),
        reply => Err(reply),
    })
    .await
}

/// Waits until `kubectl get` lists this many objects, not counting those that are being deleted.
async fn count(cluster: &Cluster, what: &str, expected: usize) -> Vec<Value> {
    until(&format!("{expected} of {what}"), async || {
        let found = cluster.live(what).await;
        if found.len() == expected { Ok(found) } else { Err(found.len()) }
    })
    .await
}

/// Waits until an object's field, as a JSONPath, reads like this.
async fn shows(cluster: &Cluster, object: &str, path: &str, expected: &str) {
    until(&format!("{path} of {object} to be {expected:?}"), async || {
        let found = cluster.try_kubectl(&format!("get {object} -o 'jsonpath={{{path}}}'")).await.stdout;
        if found == expected { Ok(()) } else { Err(found) }
    })
    .await;
}

/// Waits until a request is inside a pod that runs [`WHERE`], which has had `earlier` ones.
async fn entered(cluster: &Cluster, pod: &str, earlier: usize) {
    until("the request to arrive", async || {
        let log = cluster.kubectl(&format!("logs {pod}")).await;
        if log.matches("called").count() > earlier { Ok(()) } else { Err(log) }
    })
    .await;
}
