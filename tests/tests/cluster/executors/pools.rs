use fissile_tests::{Cluster, until};
use serde_json::{Value, json};

use super::{PYTHON, WHERE, answer, count, environment, name, shows};

const SURROUNDINGS: &str = r#"
import os, requests
def main():
    call = lambda method, path: requests.request(method, "http://127.0.0.1:8000" + path).status_code
    return {
        "variables": [os.environ["FROM_CONTAINER"], os.environ["FROM_POD"]],
        "scratch": os.path.isdir("/scratch"),
        "token": os.path.exists("/var/run/secrets/kubernetes.io"),
        "namespace": open("/etc/podinfo/namespace").read(),
        "fetcher": [call("GET", "/wsevent/start"), call("POST", "/v1/load"), call("GET", "/v1/state")],
    }
"#;

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_pool_honours_its_podspec_refills_and_is_cleaned_up() {
    let cluster = Cluster::shared("pool").await;
    let container = json!({
        "name": "python",
        "env": [{"name": "FROM_POD", "value": "b"}],
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    });
    let runtime = json!({
        "image": PYTHON,
        "container": {"env": [{"name": "FROM_CONTAINER", "value": "a"}]},
        "podspec": {"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}]},
    });
    let resources = json!({"requests": {"memory": "20Mi"}});
    let spec = json!({"version": 3, "poolsize": 1, "runtime": runtime, "resources": resources, "imagepullsecret": "pull"});
    cluster.apply(environment("python", spec)).await;
    let generic = count(&cluster, "pods -l managed=true", 1).await.remove(0);
    assert_eq!(generic["spec"]["containers"][0]["resources"], resources);
    assert_eq!(generic["spec"]["imagePullSecrets"][0]["name"], "pull");
    // A call that comes while this pod is starting has another started, which may be ready first.
    cluster.kubectl(&format!("wait --for=condition=Ready --timeout=120s pod/{}", name(&generic))).await;

    cluster.write("look.py", SURROUNDINGS);
    cluster.function("look", "--env python --code look.py").await;
    let seen: Value = serde_json::from_str(&answer(&cluster, "look").await).unwrap();
    let expected = json!({
        "variables": ["a", "b"],
        "scratch": true,
        "token": false,
        "namespace": cluster.namespace,
        "fetcher": [200, 401, 401],
    });
    assert_eq!(seen, expected);
    let specialized = count(&cluster, "pods -l functionName=look,managed=false", 1).await;
    assert_eq!(name(&specialized[0]), name(&generic));
    count(&cluster, "pods -l managed=true", 1).await;
    shows(&cluster, "function look", ".status.instances", "1").await;

    cluster.ok("fn delete --name look").await;
    cluster.ok("env delete --name python").await;
    // Well inside the grace period of 90 s, so the pods were not left to wait that out.
    cluster.kubectl("wait --for=delete --timeout=60s pods,deployments --all").await;
}

/// A runtime that is not ours, and answers with what it was told and the code that it found.
const FOREIGN: &str = r#"
import http.server, json, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
told = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        code = open(order.get("filepath", "/userfunc/user")).read()
        told.extend([self.path, order.get("filepath", "-"), str(order.get("envVersion", "-")), code])
        self.do_GET()
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join(told).encode())
http.server.HTTPServer(("", 8888), Handler).serve_forever()
"#;

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn another_runtime_works_at_each_protocol_version() {
    let cluster = Cluster::shared("versions").await;
    cluster.write("code.txt", "the code");
    for (version, pool, expected) in [
        (1, 3, "/specialize - - the code"),
        (2, 3, "/v2/specialize /userfunc/deployarchive 2 the code"),
        (3, 0, "/v2/specialize /userfunc/deployarchive 3 the code"),
    ] {
        let name = format!("v{version}");
        let runtime = json!({"image": PYTHON, "container": {"command": ["python3", "-c", FOREIGN]}});
        cluster
            .apply(environment(&name, json!({"version": version, "poolsize": 0, "runtime": runtime})))
            .await;
        cluster.function(&name, &format!("--env {name} --code code.txt")).await;
        cluster.serves(&name, expected).await;
        count(&cluster, &format!("pods -l environmentName={name},managed=true"), pool).await;
        cluster.kubectl(&format!("delete environment {name}")).await;
    }
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn secrets_and_configmaps_appear_as_files_and_roll_the_pods() {
    let cluster = Cluster::shared("secrets").await;
    let secret = |value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": value}});
    cluster.apply(secret("one")).await;
    cluster.kubectl("create configmap c --from-literal key=plain").await;
    cluster.environment("python", "--poolsize 1").await;
    let namespace = &cluster.namespace;
    let files =
        format!("open('/secrets/{namespace}/s/key').read() + open('/configs/{namespace}/c/key').read()");
    cluster.write("read.py", format!("def main():\n    return {files}\n"));
    cluster.function("read", "--env python --code read.py --secret s --configmap c").await;
    cluster.serves("read", "oneplain").await;
    let old = count(&cluster, "pods -l functionName=read", 1).await.remove(0);

    cluster.apply(secret("two")).await;
    cluster.serves("read", "twoplain").await;
    count(&cluster, &format!("pods --field-selector metadata.name={}", name(&old)), 0).await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn an_infinite_environment_runs_its_functions_in_one_pod() {
    let cluster = Cluster::shared("infinite").await;
    let spec = json!({"version": 3, "poolsize": 1, "runtime": {"image": PYTHON}, "allowedFunctionsPerContainer": "infinite"});
    cluster.apply(environment("python", spec)).await;
    cluster.write("where.py", WHERE);
    cluster.write("other.py", crate::answering("v1"));
    cluster.function("where", "--env python --code where.py").await;
    cluster.function("other", "--env python --code other.py").await;
    let pod = answer(&cluster, "where").await;
    cluster.serves("other", "v1").await;

    cluster.write("other.py", crate::answering("v2"));
    cluster.ok("fn update --name other --code other.py").await;
    cluster.serves("other", "v2").await;
    assert_eq!(answer(&cluster, "where").await, pod);
    assert_eq!(name(&count(&cluster, "pods", 1).await[0]), pod);
    until("the old version to be unloaded", async || {
        let files = cluster.kubectl(&format!("exec {pod} -c python -- ls /userfunc")).await;
        if files.lines().count() == 2 { Ok(()) } else { Err(files) }
    })
    .await;
}
