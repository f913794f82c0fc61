use super::*;

#[tokio::test(start_paused = true)]
async fn a_new_trigger_gets_the_events_since_its_creation_though_no_leader_ran() {
    let fixture = Fixture::starting_at(Timestamp::now() - DAY, |_| {});
    fixture.publish(&["old", "old", "old"]).await;
    fixture.create(|_| {}).await;
    tokio::time::sleep(2 * DAY).await;
    fixture.publish(&["a", "b"]).await;

    let recorder = RecordingInvoker::new();
    fixture.lead(recorder.clone());
    sleep_seconds(1.0).await;
    assert_eq!(called(&recorder), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_repeats_nothing_and_keeps_the_order() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(|_| {}).await;
    fixture.publish(&["a", "b", "c"]).await;
    fixture.lead(slow(&recorder, |_| 10.0));
    sleep_seconds(15.0).await;

    let edit = |trigger: &mut MessageQueueTrigger| trigger.spec.function_ref = FunctionReference::named("g");
    fixture.work.resources().update("default", "t", edit).await.unwrap();
    sleep_seconds(4.0).await;
    assert_eq!(called(&recorder), ["a", "b"], "the new spec waits for the call in flight");
    sleep_seconds(60.0).await;
    assert_eq!(called(&recorder), ["a", "b", "c"]);
    assert_eq!(recorder.calls()[2].function, "g");
    assert_eq!(fixture.bodies("out").await, ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_is_made_again_gets_what_was_published_meanwhile() {
    // Every event here is older than both triggers, so only the cursor can lead to "b".
    let fixture = Fixture::starting_at(Timestamp::now() - DAY, |_| {});
    let recorder = RecordingInvoker::new();
    fixture.create(|_| {}).await;
    fixture.lead(recorder.clone());
    sleep_seconds(1.0).await;
    fixture.publish(&["a"]).await;
    sleep_seconds(1.0).await;

    fixture.work.resources().delete::<MessageQueueTrigger>("default", "t").await.unwrap();
    sleep_seconds(1.0).await;
    fixture.publish(&["b"]).await;
    sleep_seconds(1.0).await;
    assert_eq!(called(&recorder), ["a"]);
    fixture.create(|_| {}).await;
    sleep_seconds(1.0).await;
    assert_eq!(called(&recorder), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_reaches_an_idle_trigger_at_once_and_one_that_is_down_later() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(|_| {}).await;
    fixture.publish(&["a", "b", "c"]).await;
    let leader = fixture.lead(recorder.clone());
    sleep_seconds(100.5).await;

    fixture.post("replay?trigger=t&from=2").await;
    sleep_seconds(0.01).await;
    assert_eq!(called(&recorder), ["a", "b", "c", "b", "c"]);
    assert_eq!(header(&recorder.calls()[1], "message-id"), header(&recorder.calls()[3], "message-id"));

    leader.abort();
    sleep_seconds(1.0).await;
    fixture.post("replay?trigger=t&from=3").await;
    fixture.lead(recorder.clone());
    sleep_seconds(1.0).await;
    assert_eq!(called(&recorder)[5..], ["c"]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_during_a_call_is_not_undone_by_its_outcome() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(|_| {}).await;
    fixture.publish(&["a", "b"]).await;
    fixture.lead(slow(&recorder, |_| 10.0));
    sleep_seconds(15.0).await;
    fixture.post("replay?trigger=t&from=start").await;
    sleep_seconds(60.0).await;
    assert_eq!(called(&recorder), ["a", "b", "a", "b"]);
    assert_eq!(fixture.bodies("out").await, ["a", "a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_or_a_purge_frees_a_trigger_from_events_that_never_end() {
    for remedy in ["replay?trigger=t&from=end", "purge?topic=in"] {
        let fixture = Fixture::new();
        let recorder = RecordingInvoker::scripted(|call, _| {
            if call.body == "stuck" { Err(InvokeError::Interrupted("reset".into())) } else { Ok(()) }
        });
        fixture.create(|_| {}).await;
        fixture.publish(&["stuck", "skipped"]).await;
        fixture.lead(recorder.clone());
        sleep_seconds(60.0).await;

        fixture.post(remedy).await;
        fixture.publish(&["a"]).await;
        sleep_seconds(0.01).await;
        assert_eq!(fixture.bodies("out").await, ["a"], "{remedy}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leader_cannot_commit_an_outcome() {
    let fixture = Fixture::new();
    let deposed = RecordingInvoker::new();
    let elected = RecordingInvoker::new();
    fixture.create(|_| {}).await;
    fixture.publish(&["a", "b"]).await;
    fixture.lead(slow(&deposed, |_| 2.0));
    sleep_seconds(1.0).await;
    fixture.lead(slow(&elected, |_| 2.0));
    sleep_seconds(10.0).await;

    assert_eq!(called(&deposed), ["a"]);
    assert_eq!(called(&elected), ["a", "b"]);
    assert_eq!(fixture.bodies("out").await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_lets_the_call_in_flight_finish_and_starts_no_other() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(|_| {}).await;
    fixture.publish(&["a", "b"]).await;
    let stop = CancellationToken::new();
    let leader = tokio::spawn(run_topics(fixture.work.clone(), slow(&recorder, |_| 2.0), stop.clone()));
    sleep_seconds(1.0).await;
    stop.cancel();
    leader.await.unwrap();
    assert_eq!(called(&recorder), ["a"]);
    assert_eq!(fixture.bodies("out").await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_is_woken_after_another_of_its_topic_has_gone_and_after_missed_wakeups() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(|_| {}).await;
    fixture.create(|trigger| trigger.metadata.name = Some("other".into())).await;
    fixture.lead(recorder.clone());
    sleep_seconds(1.0).await;
    fixture.work.resources().delete::<MessageQueueTrigger>("default", "other").await.unwrap();
    sleep_seconds(10.0).await;
    fixture.publish(&["a"]).await;
    sleep_seconds(0.01).await;
    assert_eq!(called(&recorder), ["a"]);

    // The store keeps fewer wake-ups than these, so that of `in` is lost.
    let names = (0..1100).map(|number| format!("z{number}")).chain(["in".to_owned()]);
    let append =
        |topic: String| topics::append(&fixture.work, "default", &topic, &EventHeader::default(), "b".into());
    topics::commit(&fixture.work, names.rev().map(append).collect()).await.unwrap();
    sleep_seconds(0.01).await;
    assert_eq!(called(&recorder), ["a", "b"]);
}
