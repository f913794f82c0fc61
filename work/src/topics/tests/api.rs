use fissile_durable::CollectionKind;
use serde_json::json;

use super::*;
use crate::calls::Lane;

#[tokio::test(start_paused = true)]
async fn what_is_published_can_be_peeked_at() {
    let fixture = Fixture::new();
    assert_eq!(fixture.ok("GET peek?topic=orders").await, json!({"head": 0, "events": []}));
    let reply = fixture.request("POST publish?topic=orders&key=m%C3%BCller+1&mqtype=statestore", "hi").await;
    assert_eq!(serde_json::from_str::<Value>(&reply.1).unwrap(), json!({"published": true, "seq": 1}));

    let at = fixture.work.store().clock().now();
    let event = json!({"seq": 1, "type": "text/plain", "key": "müller 1", "payload": "aGk=", "at": at});
    assert_eq!(fixture.ok("GET peek?topic=orders").await, json!({"head": 1, "events": [event]}));

    fixture.publish("orders", 119).await;
    for (query, expected) in [
        ("", 111..121),
        ("&limit=2", 119..121),
        ("&limit=999", 21..121),
        ("&from=5&limit=3", 5..8),
        ("&from=18446744073709551615", 0..0),
    ] {
        let peeked = fixture.ok(&format!("GET peek?topic=orders{query}")).await;
        assert_eq!(sequences(&peeked), Vec::from_iter(expected), "{query}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_payload_may_have_a_mebibyte_and_a_peek_stays_within_a_message() {
    let fixture = Fixture::new();
    assert_eq!(fixture.request("POST publish?topic=a", vec![0; (1 << 20) + 1]).await.0, 413);
    for _ in 0..18 {
        assert_eq!(fixture.request("POST publish?topic=a", vec![0; 1 << 20]).await.0, 200);
    }
    assert_eq!(sequences(&fixture.ok("GET peek?topic=a&limit=100").await), Vec::from_iter(4..=18));
    assert_eq!(sequences(&fixture.ok("GET peek?topic=a&limit=100&from=1").await), Vec::from_iter(1..=15));
}

#[tokio::test(start_paused = true)]
async fn bad_requests_name_their_cause() {
    let fixture = Fixture::new();
    fixture.add_trigger("t", "a").await;
    let long_key = format!("POST publish?topic=a&key={}", "k".repeat(257));
    for (request, status, cause) in [
        ("POST publish?", 400, "`topic` is missing"),
        ("POST publish?topic=a/b", 400, "not the name of a topic"),
        ("POST publish?topic=a&key=x%0D%0Ay", 400, "control character"),
        ("POST publish?topic=a&key=x+", 400, "ends with a space"),
        (&long_key, 400, "257 bytes"),
        ("POST publish?topic=a&mqtype=redis", 400, "no such broker"),
        ("POST publish?topic=.a&mqtype=kafka", 400, "letter or digit"),
        ("GET peek?topic=a&mqtype=kafka", 400, "only on topics of the type statestore"),
        ("GET peek?topic=a&limit=many", 400, "expected a number"),
        ("POST replay?from=start", 400, "`trigger` is missing"),
        ("POST replay?trigger=u&from=start", 404, "no message queue trigger"),
        ("POST replay?trigger=t&from=yesterday", 400, "expected an event's number"),
        ("POST replay?trigger=t&from=2", 400, "its newest is 0"),
    ] {
        let reply = fixture.request(request, "").await;
        assert!(reply.0 == status && reply.1.contains(cause), "{request}: {reply:?}");
    }
    assert_eq!(fixture.bounds("a").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_function_may_publish_and_peek_in_its_own_namespace_only() {
    let fixture = Fixture::new();
    let function = Caller::Function { namespace: "shop".into(), name: "f".into() };
    for (request, status) in [
        ("POST publish?topic=a", 200),
        ("GET peek?topic=a", 200),
        ("POST publish?topic=a&namespace=bank", 403),
        ("GET peek?topic=a&namespace=bank", 403),
        ("GET list", 403),
        ("POST replay?trigger=t&from=end", 403),
        ("POST purge?topic=a", 403),
    ] {
        assert_eq!(fixture.request_as(function.clone(), request, "").await.0, status, "{request}");
        let anonymous = fixture.request_as(Caller::Anybody, request, "").await.0;
        assert!(matches!(anonymous, 401 | 403), "{request}");
    }
    assert_eq!(fixture.bounds("a").await, (0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_event_for_kafka_is_queued_within_a_quota() {
    let fixture = Fixture::with_quota(4000);
    assert_eq!(fixture.try_publish("a&mqtype=kafka").await, (200, r#"{"published":true}"#.into()));
    assert_eq!(fixture.try_publish("a&mqtype=kafka").await.0, 429);
    let queue = Lane::Publication { queue_type: "kafka".into(), topic: "a".into() }.queue("shop");
    assert_eq!(fixture.work.store().collection(CollectionKind::Queue, &queue).await.unwrap().pending(), 1);
    assert_eq!(fixture.bounds("a").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_list_has_topics_with_events_or_triggers_and_a_purge_empties_one() {
    let fixture = Fixture::new();
    let trigger = fixture.add_trigger("t", "a").await;
    fixture.add_trigger("u", "b").await;
    fixture.publish("a", 5).await;
    fixture.consume_through(&trigger, 2).await;

    let a = json!({"namespace": "shop", "topic": "a", "head": 5, "first": 1, "events": 5, "bytes": 5000,
        "triggers": [{"name": "t", "cursor": 2, "lag": 3}]});
    let b = json!({"namespace": "shop", "topic": "b", "head": 0, "first": 0, "events": 0, "bytes": 0,
        "triggers": [{"name": "u", "cursor": 0, "lag": 0}]});
    assert_eq!(fixture.ok("GET list?").await, json!({"topics": [a, b]}));
    assert_eq!(fixture.ok("GET list?token=shop/a").await, json!({"topics": [b]}));

    assert_eq!(fixture.ok("POST purge?topic=a").await, json!({"count": 5}));
    let listed = fixture.ok("GET list?").await;
    assert_eq!(listed["topics"].as_array().unwrap().len(), 2);
    assert_eq!(listed["topics"][0]["triggers"], json!([{"name": "t", "cursor": 5, "lag": 0}]));
}

#[tokio::test(start_paused = true)]
async fn a_replay_starts_at_a_number_a_time_or_an_end() {
    let fixture = Fixture::new();
    let trigger = fixture.add_trigger("t", "a").await;
    let mut times = Vec::new();
    for _ in 0..9 {
        times.push(fixture.work.store().clock().now().to_string());
        fixture.publish("a", 1).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    fixture.work.store().trim(&log_of("shop", "a"), 2).await.unwrap();

    let mut cases = vec![("start", 3), ("end", 10), ("1", 3), ("7", 7), ("2999-01-01T00:00:00Z", 10)];
    cases.extend(times.iter().zip(1..).map(|(time, sequence)| (time.as_str(), sequence.max(3))));
    for (from, expected) in cases {
        let reply = fixture.ok(&format!("POST replay?trigger=t&from={from}")).await;
        assert_eq!(reply, json!({"from": expected, "head": 9}), "{from}");
        assert_eq!(fixture.cursor(&trigger).await.progress.floor(), expected - 1);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replay_wakes_a_consumer_on_another_daemon() {
    let postgres = fissile_test_postgres::Postgres::start();
    let url = postgres.url().parse().unwrap();
    let fixture = Fixture::on(Store::connect(&url, Clock::system()).await.unwrap(), 2 << 30);
    let leader = Store::connect(&url, Clock::system()).await.unwrap();
    fixture.add_trigger("t", "a").await;
    let change_log = crate::topics::change_log("shop");

    let mut wakeups = leader.subscribe();
    for _ in 0..3 {
        fixture.ok("POST replay?trigger=t&from=start").await;
        fissile_test_wait::soon(wakeups.of_log(&change_log)).await;
    }
    assert_eq!(Bounds::read(&leader, &change_log).await.unwrap(), Bounds { trimmed: 3, head: 3 });
    assert_eq!(leader.events(&change_log, 0, 10).await.unwrap(), []);
}
