//! Events that have become dead letters, and are delivered by a dispatcher.

use fissile_durable::Write;
use fissile_work::calls;
use serde_json::{Value, json};

use super::*;
use crate::testing::dispatcher;

impl Fixture {
    /// Has the trigger make a dead letter of each event that has been published.
    async fn fail_all(&self) {
        self.create(|trigger| trigger.spec.error_topic.clear()).await;
        let leader = self.lead(RecordingInvoker::scripted(|_, _| Err(InvokeError::failed("500"))));
        sleep_seconds(60.0).await;
        leader.abort();
    }

    async fn ask_dlq(&self, method: &str, target: &str, body: Value) -> Value {
        let request = http::Request::builder().method(method).uri(format!("/v1/async/dlq/{target}"));
        let request = request.extension(Caller::Administrator).body(axum::body::Body::from(body.to_string()));
        let response = calls::routes(self.work.clone()).oneshot(request.unwrap()).await.unwrap();
        serde_json::from_slice(&axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap())
            .unwrap()
    }

    async fn redrive_all(&self) {
        self.ask_dlq("POST", "redrive", json!({"all": true})).await;
    }
}

#[tokio::test(start_paused = true)]
async fn redriven_events_run_one_at_a_time_and_are_answered_under_their_keys() {
    let fixture = Fixture::new();
    let header = EventHeader { content_type: "text/csv".into(), key: "müller".into() };
    for body in ["a", "b", "c"] {
        let write = topics::append(&fixture.work, "default", "in", &header, body.into());
        topics::commit(&fixture.work, vec![write]).await.unwrap();
    }
    fixture.fail_all().await;
    let listed = fixture.ask_dlq("GET", "list?function=f", Value::Null).await;
    assert_eq!(listed["messages"][2]["source"], "mqtrigger/t");

    let recorder = RecordingInvoker::new();
    dispatcher(&fixture.work, slow(&recorder, |_| 1.0));
    fixture.redrive_all().await;
    sleep_seconds(1.5).await;
    assert_eq!(called(&recorder), ["a", "b"]);
    sleep_seconds(10.0).await;
    assert_eq!(fixture.bodies("out").await, ["a", "b", "c"]);
    assert_eq!(EventHeader::of(&fixture.events("out").await[0]), header);
    assert_eq!(fixture.dead_letters().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_redrive_of_several_batches_keeps_the_topics_order_whatever_that_of_the_ids() {
    for names_ids in [false, true] {
        // Like a real clock, this one never gives two transactions the same time.
        let ticks = std::sync::atomic::AtomicU64::new(0);
        let clock = Clock::following_tokio(Timestamp::now());
        let clock = Clock::new(move || {
            clock.now() + Duration::from_micros(ticks.fetch_add(1, std::sync::atomic::Ordering::SeqCst))
        });
        let resources = fissile_resources::Store::in_memory();
        let fixture =
            Fixture { work: Work::new(Store::in_memory(clock).unwrap(), resources, Settings::default()) };

        let bodies: Vec<String> = (0..510).map(|number| number.to_string()).collect();
        let mut writes = Vec::new();
        for (body, id) in bodies.iter().zip((0..510u128).rev()) {
            let request = Invocation { body: body.clone().into(), ..Invocation::new("default", "f") };
            let mut letter = calls::dead_letter("t", &request, None, "overflow", "", 0);
            letter.id.0 = id.to_be_bytes();
            writes.push(Write::Enqueue(letter));
        }
        fixture.work.store().commit(writes).await.unwrap();

        let recorder = RecordingInvoker::new();
        dispatcher(&fixture.work, recorder.clone());
        let ids: Vec<_> = fixture.dead_letters().await.iter().map(|job| job.id.to_string()).collect();
        let selection = if names_ids { json!({"ids": ids}) } else { json!({"all": true}) };
        assert_eq!(fixture.ask_dlq("POST", "redrive", selection).await["count"], 510);
        sleep_seconds(10.0).await;
        assert_eq!(called(&recorder), bodies);
    }
}

#[tokio::test(start_paused = true)]
async fn responses_wait_in_order_for_a_full_topic_without_more_calls() {
    let fixture = Fixture::with(|settings| settings.namespace_quota_bytes = 20_000);
    fixture.publish(&["a", "b", "c"]).await;
    fixture.fail_all().await;
    // This trigger doesn't run, so it keeps `out` full.
    fixture
        .create(|trigger| {
            trigger.metadata.name = Some("next".into());
            trigger.spec.topic = "out".into();
        })
        .await;
    fixture.publish_to("out", "", vec![0; 9800]).await;

    // The last call ends just after the topic has got room, when the others' responses still wait.
    let recorder = RecordingInvoker::new();
    dispatcher(&fixture.work, slow(&recorder, |call| if call.body == "c" { 100.001 } else { 0.0 }));
    fixture.redrive_all().await;
    sleep_seconds(100.0).await;
    assert_eq!(fixture.events("out").await.len(), 1);
    fixture.post("purge?topic=out").await;
    sleep_seconds(60.0).await;
    assert_eq!(fixture.bodies("out").await, ["a", "b", "c"]);
    assert_eq!(called(&recorder), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_too_large_makes_a_dead_letter_again() {
    let fixture = Fixture::new();
    fixture.publish_to("in", "", vec![0; topics::MAX_PAYLOAD_BYTES + 1]).await;
    fixture.fail_all().await;
    let recorder = RecordingInvoker::new();
    dispatcher(&fixture.work, recorder.clone());
    fixture.redrive_all().await;
    sleep_seconds(60.0).await;

    assert_eq!(recorder.calls().len(), 1);
    assert_eq!(fixture.events("out").await, []);
    let listed = fixture.ask_dlq("GET", "list", Value::Null).await;
    assert_eq!(listed["messages"][0]["reason"], "response refused");
}
