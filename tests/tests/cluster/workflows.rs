//! Workflows and WorkflowRuns through `kubectl`. They need a database, so these are steps of the test in `durable.rs`.

use fissile_tests::{Cluster, assert_has, until};
use serde_json::{Value, json};

use crate::durable::prints;

const WORKFLOW: &str = "
apiVersion: fission.io/v1
kind: Workflow
metadata: {name: approve}
spec:
  startAt: approval
  states:
    approval: {type: Wait, signal: go, resultPath: $.approval, next: each}
    each:
      type: Map
      itemsPath: $.items
      end: true
      branches: [{startAt: wrap, states: {wrap: {type: Pass, parameters: {item.$: $}, end: true}}}]
";

async fn create_run(cluster: &Cluster, name: &str) {
    let spec = json!({"workflowRef": "approve", "input": {"items": [1, i64::MAX]}});
    let run = json!({"apiVersion": "fission.io/v1", "kind": "WorkflowRun", "metadata": {"name": name}, "spec": spec});
    cluster.apply(run).await;
}

async fn run_in_phase(cluster: &Cluster, name: &str, phase: &str) -> Value {
    until(phase, async || match cluster.list(&format!("wfr {name}")).await.remove(0) {
        run if run["status"]["phase"] == phase => Ok(run),
        run => Err(run),
    })
    .await
}

/// On a platform that has no durable store.
pub(crate) async fn apply_without_a_store(cluster: &Cluster) {
    cluster.apply(WORKFLOW).await;
    cluster.kubectl("wait --for=condition=Validated workflow/approve").await;
    create_run(cluster, "lasting").await;
    let run = run_in_phase(cluster, "lasting", "Pending").await;
    assert_has(run["status"]["conditions"][0]["message"].as_str().unwrap(), &["database"]);

    let edit =
        cluster.try_kubectl(r#"patch wfr lasting --type merge -p '{"spec":{"workflowRef":"other"}}'"#).await;
    assert_has(&edit.stderr, &["can't be changed"]);
}

/// Once the platform has a database, and before its leader is killed.
pub(crate) async fn start_runs(cluster: &Cluster) {
    for name in ["cancelled", "deleted"] {
        create_run(cluster, name).await;
    }
    for name in ["lasting", "cancelled", "deleted"] {
        run_in_phase(cluster, name, "Running").await;
    }
    assert_has(&cluster.kubectl("get wfr").await, &["WORKFLOW", "approve", "approval"]);
}

/// Under the next leader.
pub(crate) async fn end_runs(cluster: &Cluster) {
    cluster.kubectl("annotate wfr cancelled fission.io/cancel-requested=true").await;
    run_in_phase(cluster, "cancelled", "Cancelled").await;

    cluster.ok("workflow runs signal --name lasting --signal go").await;
    let run = run_in_phase(cluster, "lasting", "Succeeded").await;
    assert_eq!(run["status"]["output"], json!([{"item": 1}, {"item": i64::MAX}]));

    prints(cluster, "workflow runs list", "deleted").await;
    // Objects that Fission has made have its finalizer, which must not hold up their deletion.
    let finalizer = json!({"metadata": {"finalizers": ["fission.io/workflow-gc"]}});
    cluster.kubectl(&format!("patch wfr deleted --type merge -p '{finalizer}'")).await;
    cluster.kubectl("delete wfr deleted --timeout=60s").await;
    until("the run to be erased", async || match cluster.ok("workflow runs list").await {
        list if list.contains("deleted") => Err(list),
        _ => Ok(()),
    })
    .await;

    // The daemon deletes the objects of the runs that are beyond the count.
    cluster
        .kubectl(r#"patch wf approve --type merge -p '{"spec":{"historyRetention":{"maxCount":1}}}'"#)
        .await;
    cluster.kubectl("wait --for=delete wfr/cancelled --timeout=60s").await;
}
