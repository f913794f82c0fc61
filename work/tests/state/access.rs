//! Who reaches which keyspace.

use fissile_work::api::Caller;
use serde_json::{Value, json};

use crate::support::Daemon;

const NAMESPACE: &str = "x-fission-state-namespace";
const KEYSPACE: &str = "x-fission-state-keyspace";
const SCOPE: &str = "?scope-namespace=shop&scope-keyspace=cart";

#[tokio::test(start_paused = true)]
async fn a_function_reaches_only_the_keyspace_that_it_names() {
    let daemon = Daemon::start();
    let cart = daemon.function("cart", json!({})).await;
    cart.put("a", "tea").await.version();
    assert_eq!(cart.send("GET /a", &[(NAMESPACE, "shop"), (KEYSPACE, "cart")], "").await.text, "tea");
    assert_eq!(daemon.function("till", json!({"keyspace": "cart"})).await.get("a").await.unwrap(), "tea");

    let other = daemon.function("other", json!({})).await;
    assert_eq!(other.get("a").await, None);
    other.send("GET /a", &[(KEYSPACE, "cart")], "").await.refused(403, "forbidden");
    other.ask(&format!("GET /a{SCOPE}")).await.refused(403, "forbidden");

    let namesake = daemon.create(json!({"name": "cart", "namespace": "bank"}), json!({})).await;
    assert_eq!(namesake.get("a").await, None);
    namesake.send("GET /a", &[(NAMESPACE, "shop")], "").await.refused(403, "forbidden");

    let stateless = daemon.function("plain", Value::Null).await;
    assert!(stateless.ask("GET /a").await.refused(403, "forbidden").contains("--name plain --state"));
    daemon.client(Caller::Anybody).ask(&format!("GET /a{SCOPE}")).await.refused(401, "unauthorized");
    cart.ask("DELETE").await.refused(403, "forbidden");
}

#[tokio::test(start_paused = true)]
async fn a_keyspace_can_be_used_as_soon_as_it_is_named() {
    let daemon = Daemon::start();
    let cart = daemon.function("cart", Value::Null).await;
    let administrator = daemon.client(Caller::Administrator);
    for round in 0..20 {
        let keyspace = format!("own-{round}");
        daemon.set_state("cart", json!({"keyspace": keyspace})).await;
        assert_eq!(cart.send("PUT /a", &[(KEYSPACE, &keyspace)], "x").await.version(), 1);

        daemon.set_state("cart", json!({"keyspace": format!("next-{round}")})).await;
        let key = format!("a?scope-namespace=shop&scope-keyspace=next-{round}");
        assert_eq!(administrator.put(&key, "x").await.version(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_administrator_can_read_and_clear_a_keyspace_that_no_function_names() {
    let daemon = Daemon::start();
    let cart = daemon.function("cart", json!({})).await;
    let administrator = daemon.client(Caller::Administrator);
    for query in ["", "?scope-namespace=shop", "?scope-namespace=shop&scope-keyspace=A/b"] {
        administrator.ask(&format!("GET /a{query}")).await.refused(400, "bad_request");
    }
    administrator.put(&format!("a{SCOPE}"), "tea").await.version();
    cart.put("b", "milk").await.version();
    assert_eq!(cart.get("a").await.unwrap(), "tea");

    daemon.set_state("cart", Value::Null).await;
    assert_eq!(daemon.stored_keys("cart").await, ["a", "b"]);
    cart.ask("GET /a").await.refused(403, "forbidden");
    assert_eq!(administrator.get(&format!("b{SCOPE}")).await.unwrap(), "milk");
    administrator.put(&format!("c{SCOPE}"), "").await.refused(403, "forbidden");

    administrator.ask(&format!("DELETE /a{SCOPE}")).await.version();
    administrator.ask(&format!("DELETE {SCOPE}&prefix=c")).await.refused(400, "bad_request");
    assert_eq!(daemon.stored_keys("cart").await, ["b"]);
    assert_eq!(administrator.ask(&format!("DELETE {SCOPE}")).await.status, 204);
    assert!(daemon.stored_keys("cart").await.is_empty());
}
