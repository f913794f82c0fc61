//! Topics and their triggers, through the command line.

use base64::prelude::{BASE64_STANDARD, Engine};
use fissile_tests::{Platform, assert_has, until};

use crate::with_shell;

/// Answers with the event's key, number and payload, and fails for the payload `bad`.
const SHIP: &str = r#"#!/bin/sh
order=$(cat)
[ "$order" != bad ] || exit 1
printf '%s %s %s' "$HTTP_X_FISSION_MQTRIGGER_KEY" "$HTTP_X_FISSION_MQTRIGGER_SEQUENCE" "$order"
"#;

/// Waits until the topic `shipped` has this many events, and gives their payloads.
async fn shipped(platform: &Platform, count: usize) -> Vec<String> {
    until(&format!("{count} responses"), async || {
        let peeked = platform.json("topic peek --topic shipped --limit 100").await;
        let mut payloads = Vec::new();
        for event in peeked["events"].as_array().unwrap() {
            let payload = BASE64_STANDARD.decode(event["payload"].as_str().unwrap()).unwrap();
            payloads.push(String::from_utf8(payload).unwrap());
        }
        if payloads.len() >= count { Ok(payloads) } else { Err(payloads) }
    })
    .await
}

#[tokio::test]
async fn events_survive_a_kill_and_are_answered_once_in_order_and_can_be_replayed() {
    let mut platform = with_shell().await;
    platform
        .ok("mqt create --name ship --function ship --mqtype statestore --topic orders --resptopic shipped \
             --parallelism 4")
        .await;
    // The function doesn't exist yet, so these wait.
    for order in ["tea", "bad", "cake"] {
        platform.ok(&format!("topic publish --topic orders --key müller --data {order}")).await;
    }
    assert_has(&platform.ok("topic list").await, &["orders", "ship:3"]);

    platform.restart().await;
    platform.write("ship.sh", SHIP);
    platform.ok("fn create --name ship --env sh --code ship.sh").await;
    assert_eq!(shipped(&platform, 2).await, ["müller 1 tea", "müller 3 cake"]);
    assert_has(&platform.ok("fn dlq list").await, &["mqtrigger/ship", "retries exhausted"]);

    platform.restart().await;
    platform.ok("topic publish --topic orders --key a --data jam").await;
    assert_eq!(shipped(&platform, 3).await[2..], ["a 4 jam"]);
    platform.ok("topic replay --trigger ship --from 4").await;
    assert_eq!(shipped(&platform, 4).await[2..], ["a 4 jam", "a 4 jam"]);

    platform.ok("mqt wait --name ship").await;
    assert_has(
        &platform.metrics().await,
        &["fission_mqt_subscriptions 1", "fission_mqt_messages_processed_total", "fission_mqt_message_lag"],
    );
    assert_has(&platform.ok("topic purge --topic orders").await, &["4 events"]);
    assert_has(
        &platform.fails("topic publish --topic orders --mqtype kafka --data x").await.to_lowercase(),
        &["kafka"],
    );
}
