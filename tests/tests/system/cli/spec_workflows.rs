//! Workflows in a spec directory.

use fissile_tests::{Platform, Reply, assert_has, until};
use reqwest::Method;
use serde_json::json;

use super::{mistakes::CONFIG, specs::UP_TO_DATE};

const API: &str = "/apis/fission.io/v1/namespaces/default";
const FILE: &str = "specs/workflow-order.yaml";
const ORDER: &str = "\
apiVersion: fission.io/v1
kind: Workflow
metadata: {name: order}
spec:
  startAt: Fan
  states:
    Fan:
      type: Parallel
      end: true
      outputPath: $[0]
      branches:
        - startAt: Build
          states:
            Build:
              type: Pass
              end: true
              parameters: {SKU.$: $.sku, name: 7, args: x, none: null, rows: [{Value: 1, labels: {a: 2}}]}
";

#[tokio::test]
async fn a_workflow_is_applied_as_it_is_written_run_and_destroyed() {
    let platform = Platform::start().await;
    platform.write("specs/config.yaml", CONFIG);
    let task = "type: Task\n              function: {name: absent}";
    platform.write(FILE, ORDER.replace("type: Pass", task));
    let state = r#"state "Build" in branch 0 of "Fan""#;
    let warning =
        format!("workflow-order.yaml:16: {state}: function: function \"absent\" is not in the specs");
    assert_has(&platform.fails("spec validate --strict").await, &[&warning]);

    platform.write(FILE, ORDER.replace("              end: true", "              next: Pay"));
    let fault = format!("workflow-order.yaml:16: {state}: next: there is no state \"Pay\"");
    assert_has(&platform.fails("spec apply").await, &[&fault]);
    platform.write(FILE, "kind: WorkflowRun\nmetadata: {name: r}\nspec: {workflowRef: order}\n");
    assert_has(&platform.fails("spec apply").await, &["can't hold a WorkflowRun", "fissile workflow run"]);

    platform.write(FILE, ORDER);
    platform.ok("spec apply --wait --strict").await;
    assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);

    let get = async |path| Reply::of(platform.api(Method::GET, &format!("{API}/{path}"))).await;
    let run = json!({"metadata": {"name": "r"}, "spec": {"workflowRef": "order", "input": {"sku": "tea"}}});
    let create = platform.api(Method::POST, &format!("{API}/workflowruns"));
    let created = Reply::of(create.header("content-type", "application/json").body(run.to_string())).await;
    assert_eq!(created.status, 201, "{created:?}");
    let status = until("the run's end", async || match get("workflowruns/r").await.json()["status"].take() {
        status if status["phase"] == "Succeeded" => Ok(status),
        status => Err(status),
    })
    .await;
    let rows = json!([{"Value": 1, "labels": {"a": 2}}]);
    assert_eq!(status["output"], json!({"SKU": "tea", "name": 7, "args": "x", "none": null, "rows": rows}));

    assert_has(&platform.ok("spec list").await, &["Workflow", "order", "True"]);
    platform.ok("spec destroy").await;
    assert_eq!(get("workflows/order").await.status, 404);
    assert_eq!(get("workflowruns/r").await.status, 200);
}
