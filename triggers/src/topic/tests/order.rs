use std::collections::HashMap;

use parking_lot::Mutex;

use super::*;

#[tokio::test(start_paused = true)]
async fn parallelism_bounds_the_calls_in_flight_and_a_key_has_one_at_a_time() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(parallelism(4)).await;
    for (key, body) in [("x", "x1"), ("x", "x2"), ("", "a"), ("", "b"), ("y", "y1"), ("", "c")] {
        fixture.publish_to("in", key, body).await;
    }
    fixture.lead(slow(&recorder, |_| 10.0));
    sleep_seconds(5.0).await;
    assert_eq!(called(&recorder), ["x1", "a", "b", "y1"]);
    sleep_seconds(10.0).await;
    assert_eq!(recorder.calls().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn the_others_go_on_far_beyond_a_slow_key_and_a_crash_repeats_only_that() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(parallelism(50)).await;
    fixture.publish_to("in", "slow", "first").await;
    fixture.publish_to("in", "slow", "second").await;
    let quick = topics::append(&fixture.work, "default", "in", &EventHeader::default(), "quick".into());
    topics::commit(&fixture.work, vec![quick; 2500]).await.unwrap();
    let leader = fixture.lead(slow(&recorder, |call| if call.body == "quick" { 0.1 } else { 1000.0 }));
    sleep_seconds(100.0).await;
    assert_eq!(fixture.events("out").await.len(), 2500);

    leader.abort();
    let successor = RecordingInvoker::new();
    fixture.lead(successor.clone());
    sleep_seconds(1.0).await;
    assert_eq!(called(&successor), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn the_window_is_bounded() {
    let fixture = Fixture::new();
    let recorder = RecordingInvoker::new();
    fixture.create(parallelism(2)).await;
    let keyed = EventHeader { key: "slow".into(), ..EventHeader::default() };
    let write = topics::append(&fixture.work, "default", "in", &keyed, "slow".into());
    topics::commit(&fixture.work, vec![write; 1002]).await.unwrap();
    fixture.publish(&["beyond"]).await;
    fixture.lead(slow(&recorder, |_| 10.0));
    sleep_seconds(5.0).await;
    assert_eq!(called(&recorder), ["slow"]);
    sleep_seconds(10.0).await;
    assert_eq!(called(&recorder), ["slow", "slow", "beyond"]);
}

#[tokio::test(start_paused = true)]
async fn each_key_stays_in_order_and_each_event_has_one_outcome_whatever_crashes() {
    let mut all_repeats = 0;
    for seed in 0..12 {
        all_repeats += run_with_crashes(seed).await;
    }
    assert!(all_repeats > 0, "no crash came during a call");
}

/// Returns how many deliveries the crashes have repeated.
async fn run_with_crashes(seed: u64) -> usize {
    const EVENTS: usize = 120;
    const CRASHES: usize = 8;
    let mut random = fastrand::Rng::with_seed(seed);
    let width = [1, 3, 16][seed as usize % 3];
    let fixture = Fixture::new();
    fixture
        .create(|trigger| {
            trigger.spec.max_retries = 1;
            parallelism(width)(trigger);
        })
        .await;

    // Every tenth event fails, and each call takes a time of its own.
    let recorder = RecordingInvoker::scripted(|call, _| {
        if call.body.ends_with(b"0") { Err(InvokeError::failed("500")) } else { Ok(()) }
    });
    let durations = Mutex::new(random.fork());
    let invoker = slow(&recorder, move |_| durations.lock().f64());

    let mut leader = fixture.lead(invoker.clone());
    for number in 1..=EVENTS {
        fixture.publish_to("in", ["", "a", "b", "c", "d"][random.usize(..5)], number.to_string()).await;
        if number % (EVENTS / CRASHES) == 0 {
            sleep_seconds(random.f64() * 3.0).await;
            // This sets the crash among the steps of reading and committing, and not only during calls.
            fixture.publish_to("unrelated", "", "").await;
            leader.abort();
            leader = fixture.lead(invoker.clone());
        }
    }
    sleep_seconds(600.0).await;
    leader.abort();

    let mut outcomes: Vec<usize> = Vec::new();
    for topic in ["out", "bad"] {
        outcomes.extend(fixture.bodies(topic).await.iter().map(|body| body.parse::<usize>().unwrap()));
    }
    outcomes.sort_unstable();
    assert_eq!(outcomes, Vec::from_iter(1..=EVENTS), "seed {seed}");

    let calls = recorder.calls();
    let mut last_by_key = HashMap::new();
    for call in &calls {
        let key = if width == 1 { "all".into() } else { header(call, "key") };
        let sequence: u64 = header(call, "sequence").parse().unwrap();
        let last = last_by_key.insert(key.clone(), sequence).unwrap_or(0);
        assert!(key.is_empty() || last <= sequence, "seed {seed}: {sequence} came after {last}");
    }

    let repeats = calls.iter().filter(|call| header(call, "attempt") == "1").count() - EVENTS;
    assert!(repeats <= CRASHES * width, "seed {seed}: {repeats} repeats");
    repeats
}
