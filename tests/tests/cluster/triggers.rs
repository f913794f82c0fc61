//! Event sources, with the chart's rights and through the router's internal Service.

use fissile_tests::{Cluster, until};

const REMEMBER: &str = r#"
from flask import request

seen = set()

def main():
    if request.method == "POST":
        seen.add(request.headers.get("X-Fission-Timer-Name") or request.headers["X-Kubernetes-Object-Type"])
    return " ".join(sorted(seen))
"#;

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn timers_and_watches_call_their_function() {
    let cluster = Cluster::shared("triggers").await;
    cluster.environment("python", "--poolsize 1").await;
    cluster.write("remember.py", REMEMBER);
    cluster.function("remember", "--env python --code remember.py --concurrency 1").await;
    cluster.ok("timer create --name tick --function remember --cron '@every 1s'").await;
    for type_ in ["pod", "service", "job", "replicationcontroller"] {
        cluster.ok(&format!("watch create --name {type_} --function remember --type {type_}")).await;
    }
    cluster.kubectl("create service clusterip shop --tcp 80").await;
    cluster.serves("remember", "Pod Service tick").await;
    until("every watch to be ready", async || {
        let output = cluster.try_kubectl("wait kuberneteswatchtriggers --all --for=condition=Ready").await;
        if output.status.success() { Ok(()) } else { Err(output) }
    })
    .await;
}
