use fissile_durable::Write;
use fissile_work::calls::Lane;
use tokio::sync::Notify;

use super::*;

fn failing() -> Arc<RecordingInvoker> {
    RecordingInvoker::scripted(|_, _| Err(InvokeError::failed("answered 500")))
}

#[tokio::test(start_paused = true)]
async fn an_event_is_delivered_at_once_with_its_headers_and_answered_under_its_key() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture
        .create(|trigger| {
            trigger.spec.polling_interval = Some(30);
            trigger.spec.content_type = "text/csv".into();
        })
        .await;
    fixture.lead(recorder.clone());
    sleep_seconds(100.5).await;
    assert!(fixture.condition("Ready").await.is_true());

    let typed = EventHeader { content_type: "image/png".into(), key: "k".into() };
    let write = topics::append(&fixture.work, "default", "in", &typed, "a".into());
    topics::commit(&fixture.work, vec![write]).await.unwrap();
    fixture.publish(&["b"]).await;
    sleep_seconds(0.001).await;

    let calls = recorder.calls();
    let headers = ["topic", "resptopic", "errortopic", "sequence", "key", "attempt"];
    assert_eq!(headers.map(|name| header(&calls[0], name)), ["in", "out", "bad", "1", "k", "1"]);
    assert_eq!(calls[0].headers["content-type"], "image/png");
    assert_eq!(calls[1].headers["content-type"], "text/csv");
    assert_ne!(header(&calls[0], "message-id"), header(&calls[1], "message-id"));
    assert_eq!(fixture.bodies("out").await, ["a", "b"]);
    assert_eq!(EventHeader::of(&fixture.events("out").await[0]), typed);
}

#[tokio::test(start_paused = true)]
async fn a_failing_event_is_retried_with_one_id_and_then_reaches_the_error_topic() {
    let fixture = Fixture::new();
    let recorder = failing();
    fixture.create(|trigger| trigger.spec.max_retries = 2).await;
    fixture.publish(&["a", "b"]).await;
    fixture.lead(recorder.clone());
    sleep_seconds(10.0).await;

    let calls = recorder.calls();
    assert_eq!(called(&recorder), ["a", "a", "a", "b", "b", "b"]);
    assert_eq!([0, 1, 2].map(|index| header(&calls[index], "attempt")), ["1", "2", "3"]);
    assert_eq!(header(&calls[0], "message-id"), header(&calls[2], "message-id"));
    assert_eq!(fixture.bodies("bad").await, ["a", "b"]);
    assert_eq!(fixture.bodies("out").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn by_default_a_failing_event_gets_three_retries_and_becomes_a_dead_letter() {
    let fixture = Fixture::new();
    let recorder = failing();
    fixture.create(|trigger| trigger.spec.error_topic.clear()).await;
    fixture.publish(&["a"]).await;
    fixture.lead(recorder.clone());
    sleep_seconds(10.0).await;

    assert_eq!(recorder.calls().len(), 4);
    let [letter] = &fixture.dead_letters().await[..] else { panic!("expected one dead letter") };
    assert_eq!(letter.queue, Lane::TopicTrigger("t".into()).queue("default"));
    assert_eq!(letter.attempts, 4);
    assert_eq!(fixture.work.store().job_body(letter.id).await.unwrap().unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn the_platforms_faults_use_no_retries() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::scripted(|_, number| match number {
        0..10 => Err(InvokeError::NotFound("no function".into())),
        10..20 => Err(InvokeError::NotRun("no router".into())),
        20..30 => Err(InvokeError::Interrupted("reset".into())),
        _ => Ok(()),
    });
    fixture.create(|_| {}).await;
    fixture.publish(&["a"]).await;
    fixture.lead(recorder.clone());
    sleep_seconds(10.0).await;
    assert_eq!(fixture.condition("Delivering").await.reason, "FunctionUnavailable");

    sleep_seconds(300.0).await;
    assert_eq!(fixture.bodies("out").await, ["a"]);
    assert_eq!(header(&recorder.calls()[30], "attempt"), "1");
    assert!(fixture.condition("Delivering").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_too_large_is_a_failure_with_a_cause() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(|trigger| trigger.spec.error_topic.clear()).await;
    fixture.publish_to("in", "", vec![0; topics::MAX_PAYLOAD_BYTES + 1]).await;
    fixture.lead(recorder.clone());
    sleep_seconds(10.0).await;

    assert_eq!(recorder.calls().len(), 1);
    assert_eq!(fixture.events("out").await, []);
    assert!(text(&fixture.dead_letters().await[0].outcome).contains("the response is larger than"));
}

#[tokio::test(start_paused = true)]
async fn a_full_response_topic_holds_responses_up_without_more_calls_and_lets_failures_pass() {
    let fixture = Fixture::with(|settings| settings.namespace_quota_bytes = 20_000);
    fixture.create(parallelism(4)).await;
    // This trigger can't work, so it keeps `out` full.
    fixture
        .create(|trigger| {
            trigger.metadata.name = Some("next".into());
            trigger.spec.topic = "out".into();
        })
        .await;
    fixture.publish_to("out", "", vec![0; 9800]).await;
    fixture.publish(&["a", "b", "fail"]).await;
    let recorder = RecordingInvoker::scripted(|call, _| {
        if call.body == "fail" { Err(InvokeError::failed("500")) } else { Ok(()) }
    });
    fixture.lead(recorder.clone());
    sleep_seconds(600.0).await;

    let status = fixture.condition("Delivering").await;
    assert!(status.reason == "PublishFailed" && status.message.contains("\"out\" is full"), "{status:?}");
    assert_eq!(fixture.bodies("bad").await, ["fail"]);

    fixture.post("purge?topic=out").await;
    sleep_seconds(10.0).await;
    assert_eq!(fixture.bodies("out").await, ["a", "b"]);
    assert_eq!(recorder.calls().len(), 3);
    assert!(fixture.condition("Delivering").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_times_out_repeats_neither_the_call_nor_the_response() {
    let fixture = Fixture::new();
    let was_called = Arc::new(Notify::new());
    let recorder = RecordingInvoker::scripted({
        let was_called = was_called.clone();
        move |_, _| {
            was_called.notify_one();
            Ok(())
        }
    });
    fixture.create(|_| {}).await;
    fixture.lead(recorder.clone());

    // The clock jumps past the store's timeout, at a different point of the commit each time.
    let mut timeouts = 0;
    for round in 0..40 {
        sleep_seconds(10.0).await;
        fixture.publish(&["a"]).await;
        was_called.notified().await;
        for _ in 0..round % 4 {
            tokio::task::yield_now().await;
        }
        tokio::time::advance(Duration::from_secs(11)).await;
        sleep_seconds(0.05).await;
        timeouts += usize::from(fixture.condition("Ready").await.reason == "StoreUnavailable");
    }
    sleep_seconds(10.0).await;

    assert!(timeouts > 0, "no commit timed out");
    assert_eq!(recorder.calls().len(), 40);
    assert_eq!(fixture.events("out").await.len(), 40);
    assert!(fixture.condition("Ready").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn a_stuck_trigger_neither_fills_the_topic_nor_loses_an_event() {
    let fixture = Fixture::with(|settings| settings.namespace_quota_bytes = 200_000);
    let is_deployed = CancellationToken::new();
    let recorder = RecordingInvoker::scripted({
        let is_deployed = is_deployed.clone();
        move |call, _| match call.function == "f" && !is_deployed.is_cancelled() {
            true => Err(InvokeError::NotFound("no function".into())),
            false => Ok(()),
        }
    });
    fixture.create(|trigger| trigger.spec.response_topic.clear()).await;
    fixture
        .create(|trigger| {
            trigger.metadata.name = Some("quick".into());
            trigger.spec.function_ref = FunctionReference::named("quick");
            trigger.spec.response_topic.clear();
        })
        .await;
    fixture.lead(recorder.clone());
    for _ in 0..40 {
        fixture.publish_to("in", "", vec![0; 4000]).await;
        sleep_seconds(1.0).await;
    }
    let calls_while_stuck = recorder.calls().len();
    is_deployed.cancel();
    sleep_seconds(60.0).await;

    let dead = fixture.dead_letters().await.len();
    let delivered: Vec<_> =
        recorder.calls()[calls_while_stuck..].iter().map(|it| header(it, "sequence")).collect();
    assert!(dead >= 16);
    assert_eq!(delivered, Vec::from_iter((dead + 1..=40).map(|sequence| sequence.to_string())));
    assert_eq!(recorder.calls().iter().filter(|call| call.function == "quick").count(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_holds_a_dead_letter_up() {
    let fixture = Fixture::with(|settings| settings.namespace_quota_bytes = 20_000);
    let queue = Lane::TopicTrigger("t".into()).queue("default");
    let backlog = fissile_durable::Enqueue::new(&queue, "", vec![0; 9800]);
    fixture.work.store().write(Write::Enqueue(backlog.clone())).await.unwrap();
    fixture.create(|trigger| trigger.spec.error_topic.clear()).await;
    fixture.publish(&["a"]).await;
    let recorder = failing();
    fixture.lead(recorder.clone());
    sleep_seconds(60.0).await;
    assert!(fixture.condition("Delivering").await.message.contains("the trigger's queue is full"));

    fixture.work.store().write(Write::Cancel(queue, backlog.id, Default::default())).await.unwrap();
    sleep_seconds(10.0).await;
    assert_eq!(fixture.dead_letters().await.len(), 1);
    assert_eq!(recorder.calls().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn triggers_that_cannot_work_say_why() {
    type Edit = fn(&mut MessageQueueTrigger);
    let edits: [(Edit, &str); 6] = [
        (|trigger| trigger.spec.response_topic = "in".into(), "respTopic is the trigger's own topic"),
        (|trigger| trigger.spec.error_topic = "in".into(), "errorTopic is the trigger's own topic"),
        (|trigger| trigger.spec.topic = "orders.*".into(), "not the name of a topic"),
        (|trigger| parallelism(0)(trigger), "from 1 to 1000"),
        (|trigger| parallelism(1001)(trigger), "from 1 to 1000"),
        (|_| {}, "PostgreSQL database"),
    ];
    for (edit, cause) in edits {
        let fixture = Fixture::with(|settings| settings.refuses_work = cause.contains("database"));
        let recorder = RecordingInvoker::new();
        fixture.create(edit).await;
        fixture.publish(&["a"]).await;
        fixture.lead(recorder.clone());
        sleep_seconds(1.0).await;
        let ready = fixture.condition("Ready").await;
        assert!(!ready.is_true() && ready.message.contains(cause), "{ready:?}");
        assert_eq!(recorder.calls().len(), 0);
    }
}
