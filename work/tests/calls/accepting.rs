//! Options, duplicates, tickets and quotas.

use fissile_protocol::feed::Submission;
use fissile_work::Settings;
use serde_json::json;

use crate::fixture::{Fixture, answer, pass, submission};

const KEY: &str = "x-fission-dedup-key";

#[tokio::test(start_paused = true)]
async fn simultaneous_duplicates_are_one_call_and_keys_belong_to_their_function() {
    let fixture = Fixture::new(json!({})).await;
    fixture.function("g", json!({})).await;
    let key = "k".repeat(5000);
    let send = |function| fixture.submit(submission(function, "", &[(KEY, &key)]));
    let (first, second, other) = tokio::join!(send("f"), send("f"), send("g"));
    assert_eq!(first.id(), second.id());
    assert_eq!(first.json(), json!({"invocationId": first.id()}));
    let is_duplicate = [&first, &second, &other].map(|reply| reply.header("x-fissile-duplicate") == "true");
    assert!(matches!(is_duplicate, [false, true, false] | [true, false, false]), "{is_duplicate:?}");

    for _ in 0..2 {
        fixture.submit(submission("g", "", &[(KEY, "")])).await.id();
    }
    assert_eq!(fixture.counts("f").await, [1, 0, 0, 0]);
    assert_eq!(fixture.counts("g").await, [3, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn only_success_keeps_a_key_and_only_for_its_window() {
    let fixture = Fixture::new(json!({})).await;
    let _daemon = fixture.start();
    let send = async || {
        fixture.submit(submission("f", "", &[(KEY, "k"), ("x-fissile-dedup-window", "1m")])).await.id()
    };
    fixture.router.script(|_| answer(400));
    let failed = send().await;
    pass(1.0).await;
    fixture.router.script(|_| answer(200));
    let succeeded = send().await;
    assert_ne!(failed, succeeded);
    pass(59.0).await;
    assert_eq!(send().await, succeeded);
    pass(2.0).await;
    assert_ne!(send().await, succeeded);
}

#[tokio::test(start_paused = true)]
async fn only_the_same_request_learns_the_first_ones_ticket() {
    let fixture = Fixture::new(json!({})).await;
    let public = |digest: &'static str| Submission {
        request_digest: digest.into(),
        ..submission("f", "", &[(KEY, "k")])
    };
    let original = public("mine");
    let first = fixture.submit(original.clone()).await;
    let location = first.header("location");
    assert!(location.starts_with(&format!("/_fissile/invocations/{}/", &first.id()[9..])), "{location}");

    for (request, expected) in [
        (original, [location, ""]),
        (public("mine"), [location, "true"]),
        (public("another"), ["", "true"]),
        // A function or an administrator has keys of its own.
        (public(""), ["", ""]),
        (public(""), ["", "true"]),
    ] {
        let reply = fixture.submit(request).await;
        assert_eq!([reply.header("location"), reply.header("x-fissile-duplicate")], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_option_is_named() {
    let fixture = Fixture::new(json!({})).await;
    for (name, value) in [
        ("X-Fissile-Delay", "soon"),
        ("X-Fissile-Delay", "-1s"),
        ("X-Fissile-Delay", "721h"),
        ("X-Fissile-Delay", "2031-01-01T00:00:00Z"),
        ("X-Fissile-Delay", "2030-01-01T09:00:00"),
        ("X-Fissile-Dedup-Window", "25h"),
        ("X-Fissile-Dedup-Window", "60"),
    ] {
        let reply = fixture.submit(submission("f", "", &[(&name.to_lowercase(), value)])).await;
        assert!(reply.status == 400 && reply.text.contains(name) && reply.text.contains(value), "{reply:?}");
    }
    assert_eq!(fixture.submit(submission("gone", "", &[])).await.status, 404);
    assert_eq!(fixture.counts("f").await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_does_not_count_towards_the_maximum_age() {
    let fixture = Fixture::new(json!({"maxAge": "10s"})).await;
    let _daemon = fixture.start();
    for delay in ["1h", "2030-01-01T01:02:00+01:00", "2020-01-01T00:00:00Z"] {
        fixture.submit(submission("f", "", &[("x-fissile-delay", delay)])).await.id();
    }
    pass(3601.0).await;
    assert_eq!(fixture.router.seconds(), [0, 120, 3600]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_calls_and_leaves_room_for_other_functions() {
    let mut settings = Settings::default();
    settings.namespace_quota_bytes = 100_000;
    let fixture = Fixture::with_settings(json!({}), settings).await;
    fixture.function("g", json!({})).await;
    let body = "x".repeat(30_000);
    fixture.call("f", &body).await;
    let refused = fixture.submit(submission("f", &body, &[])).await;
    assert_eq!(
        (refused.status, refused.text.trim()),
        (429, "the function's queue is full: it may hold 50000 bytes")
    );
    fixture.call("g", &body).await;
}

#[tokio::test(start_paused = true)]
async fn public_callers_leave_a_quarter_of_each_quota_and_delay_only_up_to_the_maximum_age() {
    let mut settings = Settings::default();
    settings.namespace_quota_bytes = 100_000;
    let fixture = Fixture::with_settings(json!({"maxAge": "1h"}), settings).await;
    let public = async |function, bytes, delay| {
        let request = submission(function, &"x".repeat(bytes), &[("x-fissile-delay", delay)]);
        fixture.submit(Submission { request_digest: "digest".into(), ..request }).await
    };
    let late = public("f", 0, "61m").await;
    assert!(late.status == 400 && late.text.contains("--async-max-age"), "{late:?}");
    assert!(public("f", 0, "7d").await.text.contains("168h"));

    for name in ["g", "h"] {
        fixture.function(name, json!({})).await;
    }
    public("f", 35_000, "1h").await.id();
    assert_eq!(public("f", 5000, "").await.status, 429);
    public("g", 35_000, "").await.id();
    assert_eq!(public("h", 5000, "").await.status, 429);
    for name in ["f", "h"] {
        fixture.call(name, &"x".repeat(10_000)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_says_what_can_never_fit_and_that_dead_letters_count() {
    let mut settings = Settings::default();
    settings.namespace_quota_bytes = 100_000;
    let fixture = Fixture::with_settings(json!({}), settings).await;
    assert_eq!(fixture.submit(submission("f", &"x".repeat(49_990), &[])).await.status, 413);

    fixture.router.script(|_| answer(400));
    let _daemon = fixture.start();
    let body = "x".repeat(30_000);
    fixture.call("f", &body).await;
    pass(1.0).await;
    let refused = fixture.submit(submission("f", &body, &[])).await;
    assert!(refused.status == 429 && refused.text.contains("dead letters"), "{refused:?}");
}
