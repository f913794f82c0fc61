//! What becomes of a keyspace when its functions go.

use fissile_durable::{Clock, Name, Store};
use fissile_test_postgres::Postgres;
use fissile_test_wait::until;
use fissile_work::state::erase_forever;
use fissile_work::{Settings, Work};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::{Daemon, HOUR};

fn retained(name: &str) -> Value {
    json!({"name": name, "namespace": "shop", "annotations": {"fission.io/state-retain": "true"}})
}

#[tokio::test(start_paused = true)]
async fn a_keyspace_is_erased_with_the_last_function_that_names_it() {
    let daemon = Daemon::start();
    daemon.function("cart", json!({})).await.put("a", "x").await.version();
    daemon.function("till", json!({"keyspace": "cart"})).await;
    daemon.delete("cart").await;
    assert_eq!(daemon.stored_keys("cart").await, ["a"]);
    daemon.delete("till").await;
    assert!(daemon.stored_keys("cart").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn data_that_is_left_on_purpose_is_never_erased() {
    let daemon = Daemon::start();
    tokio::spawn(erase_forever(daemon.work.clone()));
    daemon.create(retained("kept"), json!({})).await.put("a", "x").await.version();
    for (name, state) in [("renamed", json!({"keyspace": "new"})), ("removed", Value::Null)] {
        daemon.function(name, json!({})).await.put("a", "x").await.version();
        daemon.set_state(name, state).await;
        daemon.delete(name).await;
    }
    daemon.delete("kept").await;

    sleep(HOUR * 24 * 9).await;
    for keyspace in ["kept", "renamed", "removed"] {
        assert_eq!(daemon.stored_keys(keyspace).await, ["a"], "{keyspace}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_that_is_created_again_starts_empty_and_keeps_its_writes() {
    let daemon = Daemon::start();
    // It sees the same deletions, and must not erase a second time.
    let _second = Daemon::on(daemon.work.clone());
    let mut last_version = 0;
    for _ in 0..20 {
        let cart = daemon.function("cart", json!({})).await;
        tokio::task::yield_now().await;
        let version = cart.send("PUT /a", &[("if-match", "0")], "x").await.version();
        assert!(version > last_version);
        last_version = version;
        assert_eq!(daemon.stored_keys("cart").await, ["a"]);
        daemon.delete("cart").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyspace_whose_function_is_lost_waits_a_week_for_a_restore() {
    let daemon = Daemon::start();
    for name in ["lost", "restored", "stateless"] {
        daemon.function(name, json!({})).await.put("a", "x").await.version();
    }
    daemon.create(retained("kept"), json!({})).await.put("a", "x").await.version();

    let daemon = daemon.lose_resources();
    tokio::spawn(erase_forever(daemon.work.clone()));
    sleep(HOUR * (24 * 7 - 1)).await;
    assert_eq!(daemon.stored_keys("lost").await, ["a"]);
    assert_eq!(daemon.function("restored", json!({})).await.get("a").await.unwrap(), "x");
    daemon.function("stateless", Value::Null).await;

    sleep(HOUR * 4).await;
    assert!(daemon.stored_keys("lost").await.is_empty());
    for keyspace in ["restored", "stateless", "kept"] {
        assert_eq!(daemon.stored_keys(keyspace).await, ["a"], "{keyspace}");
    }

    daemon.delete("restored").await;
    assert!(daemon.stored_keys("restored").await.is_empty());
    sleep(HOUR * 24 * 8).await;
    let records = daemon.work.store().keys(&Name::new("shop", "state-owners"), "", None, 10).await;
    assert!(records.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deletion_while_the_store_is_away_is_made_up_for_before_any_request() {
    let mut postgres = Postgres::start();
    let store = Store::connect(&postgres.url().parse().unwrap(), Clock::system()).await.unwrap();
    let daemon = Daemon::on(Work::new(store, fissile_resources::Store::in_memory(), Settings::default()));
    daemon.function("cart", json!({})).await.put("old%00", "x").await.version();

    postgres.kill();
    daemon.delete("cart").await;
    let cart = daemon.function("cart", json!({})).await;
    cart.put("refused", "x").await.refused(503, "capability_unavailable");

    postgres.restart();
    until("a write", async || {
        let reply = cart.put("new", "x").await;
        if reply.status == 204 { Ok(()) } else { Err(reply) }
    })
    .await;
    assert_eq!(daemon.stored_keys("cart").await, ["new"]);
}
