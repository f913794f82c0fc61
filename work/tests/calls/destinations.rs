//! Results that go on to functions and topics.

use fissile_durable::{Append, Name, Write};
use fissile_invoke::{FunctionResponse, InvokeError};
use fissile_work::{Settings, calls, topics};
use serde_json::{Value, json};

use crate::fixture::{Fixture, answer, not_run, pass};

fn to_function(name: &str) -> Value {
    json!({"function": {"type": "name", "name": name}})
}

fn to_topic(queue_type: &str) -> Value {
    json!({"topic": {"messageQueueType": queue_type, "topic": "results"}})
}

async fn events(fixture: &Fixture) -> Vec<Value> {
    let events = fixture.work.store().events(&topics::log_of("shop", "results"), 0, 100).await.unwrap();
    events.iter().filter_map(|event| serde_json::from_slice(&event.body).ok()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_function_gets_fissions_result_document() {
    let fixture =
        Fixture::new(json!({"onSuccess": to_function("next"), "onFailure": to_function("gone")})).await;
    fixture.function("next", json!({})).await;
    fixture.router.script(|call| answer(if call.body == "bad" { 400 } else { 200 }));
    let _daemon = fixture.start();
    fixture.call("f", "bad").await;
    let id = fixture.call("f", "hi").await;
    pass(1.0).await;

    let [_, _, next] = &fixture.router.calls()[..] else { panic!() };
    assert_eq!(next.function, "next");
    assert_eq!(next.headers["content-type"], "application/json");
    assert_eq!(next.headers["x-fission-invocation-depth"], "1");
    let context = json!({"invocationId": id, "functionRef": "shop/f", "condition": "Success", "attempts": 1, "depth": 0});
    let expected = json!({
        "version": "1.0",
        "requestContext": context,
        "requestPayload": "aGk=",
        "responseContext": {"statusCode": 200},
        "responsePayload": "c2FpZCAyMDA=",
    });
    assert_eq!(serde_json::from_slice::<Value>(&next.body).unwrap(), expected);
    assert_eq!(fixture.counts("f").await, [0, 0, 1, 1]);
    assert_eq!(fixture.counts("gone").await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_destinations_ends_at_depth_three() {
    let fixture = Fixture::new(json!({"onSuccess": to_function("f")})).await;
    let _daemon = fixture.start();
    fixture.call("f", "").await;
    pass(1.0).await;
    assert_eq!(fixture.counts("f").await, [0, 0, 0, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_hears_of_failures_with_large_payloads_left_out_or_cut() {
    let fixture = Fixture::new(json!({"maxAge": "1m", "onFailure": to_topic("statestore")})).await;
    fixture.call("f", &"e".repeat(30_000)).await;
    pass(61.0).await;
    fixture.router.script(|_| {
        Err(InvokeError::answered(FunctionResponse::new(http::StatusCode::GONE, vec![0; 70_000])))
    });
    let _daemon = fixture.start();
    pass(1.0).await;
    fixture.call("f", &"x".repeat(65_537)).await;
    pass(1.0).await;

    let [expired, refused] = &events(&fixture).await[..] else { panic!() };
    assert_eq!(expired["requestContext"]["condition"], "EventAgeExceeded");
    assert_eq!(expired["responseContext"], json!({"statusCode": 0}));
    assert_eq!(expired["requestPayload"].as_str().unwrap().len(), 40_000);
    assert_eq!(refused["requestPayloadOmitted"], true);
    assert_eq!(refused["responseContext"], json!({"statusCode": 410, "truncated": true}));
    assert_eq!(refused["responsePayload"].as_str().unwrap().len(), 65_536_usize.div_ceil(3) * 4);
}

#[tokio::test(start_paused = true)]
async fn a_result_waits_for_a_full_topic_and_is_published_once() {
    let mut settings = Settings::default();
    settings.namespace_quota_bytes = 100_000;
    let fixture = Fixture::with_settings(json!({"onSuccess": to_topic("statestore")}), settings).await;
    // A log that topics may not trim has taken all of the namespace's room.
    let other = Name::new("shop", "timer/other");
    let filler =
        Append { log: other.clone(), header: "{}".into(), body: vec![0; 100_000].into(), quota: None };
    fixture.work.store().write(Write::Append(filler)).await.unwrap();
    let _daemon = fixture.start();
    let ids = [fixture.call("f", "").await, fixture.call("f", "").await];
    pass(100.0).await;
    assert_eq!(fixture.counts("f").await, [0, 0, 0, 2]);
    assert!(events(&fixture).await.is_empty());

    fixture.work.store().trim(&other, 1).await.unwrap();
    pass(60.0).await;
    let events = events(&fixture).await;
    assert_eq!(events.len(), 2);
    assert!(ids.iter().all(|id| events.iter().any(|event| event["requestContext"]["invocationId"] == *id)));
    assert_eq!(fixture.router.calls().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_away_is_waited_for() {
    let fixture = Fixture::new(json!({"onSuccess": to_topic("kafka")})).await;
    fixture.router.script(|call| if call.namespace == "kafka" { not_run() } else { answer(200) });
    let _daemon = fixture.start();
    fixture.call("f", "").await;
    pass(100.0).await;
    fixture.router.script(|_| answer(200));
    pass(6.1).await;
    let queues = fixture.admin("GET /v1/async/queues").await.json();
    let expected = json!({"namespace": "shop", "kind": "publication", "name": "kafka/results", "pending": 0, "running": 0, "dead": 0, "finished": 1, "bytes": 0});
    assert_eq!(queues["queues"][1], expected);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_a_broker_refuses_is_a_dead_letter_of_its_own_queue() {
    let fixture = Fixture::new(json!({})).await;
    fixture
        .router
        .script(|call| if call.body == "bad" { Err(InvokeError::failed("too large")) } else { answer(200) });
    let header = topics::EventHeader { content_type: "text/plain".into(), key: "ключ".into() };
    let writes = ["bad", "good"]
        .map(|body| Write::Enqueue(calls::publication("shop", "kafka", "results", &header, body.into())));
    fixture.work.store().commit(writes.into()).await.unwrap();
    let _daemon = fixture.start();
    pass(30.0).await;
    assert_eq!(fixture.router.bodies(), ["bad", "bad", "bad", "good"]);
    assert_eq!(fixture.router.seconds(), [0, 10, 20, 20]);

    assert_eq!(fixture.admin("GET /v1/async/dlq/list").await.json()["messages"], Value::Null);
    let listed = fixture.admin("GET /v1/async/dlq/list?queue=mq-egress-kafka").await.json();
    assert_eq!(listed["messages"][0]["topic"], "results");
    let id = listed["messages"][0]["id"].as_str().unwrap();
    let shown = fixture.admin(&format!("GET /v1/async/dlq/show?queue=mq-egress-kafka&id={id}")).await.json();
    assert_eq!(shown["egressJob"]["key"], "ключ");
    assert_eq!(shown["egressJob"]["payload"], "YmFk");
}
