//! `examples/orders`, used as its README says.

use std::fs;

use fissile_tests::{Platform, Reply, assert_has, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::examples::apply;

/// Places an order by the route, and gives its run's id.
async fn order(platform: &Platform, key: &str, item: &str, quantity: i32, card: &str) -> String {
    let body = json!({"item": item, "quantity": quantity, "card": card}).to_string();
    let reply = until("the order to be accepted", async || {
        let request = platform.request(Method::POST, "/orders").header("idempotency-key", key);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let reply = Reply::of(request.body(body.clone())).await;
        if reply.status == 202 { Ok(reply) } else { Err(reply) }
    })
    .await;
    reply.json()["runId"].as_str().unwrap().to_owned()
}

/// Waits until a run's status has this field.
async fn status_with(platform: &Platform, run: &str, field: &str) -> Value {
    until(field, async || {
        let status = platform.json(&format!("workflow runs describe --name {run}")).await;
        if status[field].is_null() { Err(status) } else { Ok(status) }
    })
    .await
}

async fn decide(platform: &Platform, run: &str, approved: bool) {
    let data = json!({"approved": approved});
    platform.ok(&format!("workflow runs signal --name {run} --signal approval --data '{data}'")).await;
}

async fn is_cancelled(platform: &Platform, run: &str, cause: &str) {
    let status = status_with(platform, run, "finishedAt").await;
    assert_eq!(status["errorType"], "OrderCancelled", "{status}");
    assert_eq!(status["cause"]["errorType"], cause, "{status}");
}

async fn stock(platform: &Platform, item: &str) -> Value {
    serde_json::from_str(&platform.ok(&format!("fn state get --name reserve-stock --key {item}")).await)
        .unwrap()
}

#[tokio::test]
async fn an_order_is_shipped_and_charged_once_or_its_stock_is_released() {
    let mut platform = apply("orders").await;
    let small =
        r#"workflow run --name order --input '{"item": "tea", "quantity": 3, "card": "good"}' --wait"#;
    assert_has(&platform.ok(small).await, &["shipped"]);
    assert_eq!(stock(&platform, "tea").await, json!({"available": 97, "reserved": {}}));

    let approved = order(&platform, "cart-1", "kettle", 2, "good").await;
    assert_eq!(order(&platform, "cart-1", "kettle", 2, "good").await, approved);
    let rejected = order(&platform, "cart-2", "kettle", 5, "good").await;
    for run in [&approved, &rejected] {
        assert_eq!(status_with(&platform, run, "signals").await["signals"], json!(["approval"]));
    }
    assert_eq!(stock(&platform, "kettle").await["available"], 93);
    platform.restart().await;
    decide(&platform, &approved, true).await;
    decide(&platform, &rejected, false).await;
    assert_eq!(status_with(&platform, &approved, "finishedAt").await["output"]["charge"]["amount"], 120);
    is_cancelled(&platform, &rejected, "Rejected").await;

    let declined = order(&platform, "cart-3", "tea", 1, "declined").await;
    is_cancelled(&platform, &declined, "CardDeclined").await;
    let flaky = order(&platform, "cart-4", "tea", 1, "flaky").await;
    assert_eq!(status_with(&platform, &flaky, "finishedAt").await["phase"], "Succeeded");
    assert_has(
        &platform.ok(&format!("workflow runs history --name {flaky}")).await,
        &["Fission.FunctionError"],
    );
    for (quantity, error) in [(1000, "OutOfStock"), (-1, "InvalidOrder")] {
        let run = order(&platform, error, "tea", quantity, "good").await;
        assert_eq!(status_with(&platform, &run, "finishedAt").await["errorType"], error);
    }

    let spec = fs::read_to_string(platform.path("specs/workflow.yaml")).unwrap();
    platform.write("specs/workflow.yaml", spec.replace("timeout: 48h", "timeout: 100ms"));
    platform.ok("spec apply --wait").await;
    let forgotten = order(&platform, "cart-5", "kettle", 3, "good").await;
    is_cancelled(&platform, &forgotten, "Fission.Timeout").await;

    assert_eq!(stock(&platform, "tea").await, json!({"available": 96, "reserved": {}}));
    assert_eq!(stock(&platform, "kettle").await, json!({"available": 98, "reserved": {}}));
    assert_eq!(platform.ok("fn state list --name charge-card").await.lines().count(), 3);
    platform.ok("spec destroy").await;
}
