//! Reads, writes, versions, expiry and quotas.

use std::collections::BTreeSet;
use std::time::Duration;

use fissile_work::Settings;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::support::{Daemon, HOUR, settle};

const TTL: &str = "x-fission-state-ttl";

#[tokio::test(start_paused = true)]
async fn writes_give_versions_and_may_expect_one() {
    let cart = Daemon::start().function("cart", json!({})).await;
    assert_eq!(cart.get("a").await, None);
    cart.send("PUT /a", &[("if-match", "1")], "x").await.refused(412, "version_conflict");
    let first = cart.send("PUT /a", &[("if-match", "0")], "one").await;
    assert_eq!((first.status, first.version()), (204, 1));
    cart.send("PUT /a", &[("if-match", "0")], "x").await.refused(412, "version_conflict");
    assert_eq!(cart.put("a", "two").await.version(), 2);

    let read = cart.ask("GET /a").await;
    assert_eq!((read.version(), &*read.text), (2, "two"));
    assert_eq!(read.headers["content-type"], "application/octet-stream");

    let swap = r#"{"expectVersion": 2, "value": "dGhyZWU="}"#;
    let swapped = cart.send("POST /a/cas", &[], swap).await;
    assert_eq!((swapped.status, swapped.version()), (204, 3));
    cart.send("POST /a/cas", &[], swap).await.refused(412, "version_conflict");
    assert_eq!(cart.get("a").await.unwrap(), "three");

    cart.send("DELETE /a", &[("if-match", "2")], "").await.refused(412, "version_conflict");
    assert_eq!(cart.send("DELETE /a", &[("if-match", "3")], "").await.status, 204);
    cart.send("DELETE /a", &[("if-match", "3")], "").await.refused(412, "version_conflict");
    assert_eq!(cart.ask("DELETE /a").await.version(), 0);
    assert_eq!(cart.put("empty", "").await.status, 204);
    assert_eq!(cart.get("empty").await.unwrap(), "");
}

#[tokio::test(start_paused = true)]
async fn a_version_is_not_used_again_after_a_deletion_or_an_expiry() {
    let cart = Daemon::start().function("cart", json!({})).await;
    let first = cart.put("a", "x").await.version();
    cart.ask("DELETE /a").await;
    let second = cart.send("PUT /a", &[(TTL, "1s")], "x").await.version();
    sleep(HOUR).await;
    let third = cart.send("PUT /a", &[("if-match", "0")], "x").await.version();
    assert!(first < second && second < third);
    cart.send("PUT /a", &[("if-match", &first.to_string())], "x").await.refused(412, "version_conflict");
}

#[tokio::test(start_paused = true)]
async fn each_write_replaces_the_expiry_but_an_increment_keeps_it() {
    let cart = Daemon::start().function("cart", json!({"defaultTTL": "1m"})).await;
    cart.put("default", "x").await;
    cart.send("POST /swapped/cas", &[], r#"{"expectVersion": 0, "value": null}"#).await.version();
    cart.send("PUT /never", &[(TTL, "0s")], "x").await;
    cart.send("PUT /longer", &[(TTL, "1s")], "x").await;
    cart.send("PUT /longer", &[(TTL, "2m")], "x").await;
    cart.send("POST /counter/increment", &[(TTL, "90s")], "").await;

    let keys_after = async |seconds| {
        sleep(Duration::from_secs(seconds)).await;
        cart.ask("GET").await.json()["keys"].clone()
    };
    assert_eq!(keys_after(59).await, json!(["counter", "default", "longer", "never", "swapped"]));
    cart.send("POST /counter/increment", &[(TTL, "1h")], "").await;
    assert_eq!(keys_after(2).await, json!(["counter", "longer", "never"]));
    assert_eq!(keys_after(60).await, json!(["never"]));
    assert_eq!(cart.get("default").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_key_may_have_any_characters() {
    let cart = Daemon::start().function("cart", json!({})).await;
    let longest = "k".repeat(1024);
    let keys = [
        ("%00", "\0"),
        ("%252F", "%2F"),
        (".", "."),
        ("%2E%2E", ".."),
        ("a+b%20c%3F", "a+b c?"),
        ("a%2Fcas", "a/cas"),
        ("cas", "cas"),
        ("increment", "increment"),
        (&longest, &longest),
        ("%C3%A9", "é"),
    ];
    for (sent, key) in keys {
        cart.put(sent, key).await.version();
        assert_eq!(cart.get(sent).await.unwrap(), key);
    }
    assert_eq!(cart.ask("GET").await.json(), json!({"keys": keys.map(|(_, key)| key)}));
    assert_eq!(cart.send("POST /cas/cas", &[], r#"{"expectVersion": 1}"#).await.version(), 2);
}

#[tokio::test(start_paused = true)]
async fn bad_input_is_refused_with_its_cause() {
    let cart = Daemon::start().function("cart", json!({})).await;
    let too_long = format!("GET /{}", "k".repeat(1025));
    let too_many = json!({"writes": vec![json!({"op": "delete", "key": "a"}); 101]}).to_string();
    for (line, header, body, cause) in [
        ("PUT /", None, "", "empty"),
        (&too_long, None, "", "1 to 1024 bytes"),
        ("PUT /%FF", None, "", "UTF-8"),
        ("PUT /a/b", None, "", "%2F"),
        ("PUT /a", Some(("if-match", "\"1\"")), "", "bare integer"),
        ("PUT /a", Some(("if-match", "-1")), "", "bare integer"),
        ("PUT /a", Some(("if-match", "")), "", "bare integer"),
        ("DELETE /a", Some(("if-match", "0")), "", "above 0"),
        ("PUT /a", Some((TTL, "-1s")), "", "not a duration"),
        ("POST /a/cas", None, r#"{"value": "%"}"#, "the body is wrong"),
        ("POST /a/increment", None, r#"{"by": 1.5}"#, "the body is wrong"),
        ("POST /a/increment", Some(("if-match", "1")), "", "can't expect a version"),
        ("GET ?limit=0", None, "", "above 0"),
        ("GET ?limit=many", None, "", "limit"),
        ("POST", None, r#"{"writes": [{"op": "delete", "key": "a", "ifVersion": 1}]}"#, "ifVersion"),
        ("POST", None, r#"{"writes": [{"op": "increment", "key": ""}]}"#, "1 to 1024 bytes"),
        ("POST", None, &too_many, "1 to 100 writes"),
    ] {
        let found = cart.send(line, header.as_slice(), body).await.refused(400, "bad_request");
        assert!(found.contains(cause), "{line}: {found}");
    }
    cart.ask("POST /cas").await.refused(405, "bad_request");
    assert_eq!(cart.ask("GET").await.json(), json!({"keys": []}));
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_paged() {
    let cart = Daemon::start().function("cart", json!({})).await;
    join_all((0..1001).map(async |number| cart.put(&format!("n{number:04}"), "").await.version())).await;
    cart.put("other", "").await;

    assert_eq!(cart.ask("GET").await.json()["cursor"], "n0099");
    assert_eq!(cart.ask("GET ?limit=5000&cursor=").await.json()["cursor"], "n0999");
    let page = cart.ask("GET ?prefix=n&limit=2&cursor=n0997").await.json();
    assert_eq!(page, json!({"keys": ["n0998", "n0999"], "cursor": "n0999"}));
    let last = cart.ask("GET ?prefix=n&limit=2&cursor=n0998").await.json();
    assert_eq!(last, json!({"keys": ["n0999", "n1000"]}));
}

#[tokio::test(start_paused = true)]
async fn concurrent_increments_each_count_once() {
    let cart = Daemon::start().function("cart", json!({})).await;
    let replies = join_all((0..100).map(|_| cart.ask("POST /n/increment"))).await;
    let values: BTreeSet<_> = replies.iter().map(|reply| reply.json()["value"].as_i64().unwrap()).collect();
    assert_eq!(values, (1..=100).collect());

    let lowered = cart.send("POST /n/increment", &[], r#"{"by": -101}"#).await;
    assert_eq!((lowered.json(), lowered.version()), (json!({"value": -1, "version": 101}), 101));
    for value in ["tea", &i64::MAX.to_string()] {
        cart.put("n", value).await;
        cart.ask("POST /n/increment").await.refused(409, "not_an_integer");
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_makes_all_of_its_writes_or_none() {
    let cart = Daemon::start().function("cart", json!({})).await;
    cart.put("old", "x").await;
    let transaction = |version| {
        let writes = json!([
            {"op": "put", "key": "new", "value": "dGVh", "expectVersion": 0, "ttl": "1m"},
            {"op": "increment", "key": "count", "by": 5},
            {"op": "delete", "key": "old", "expectVersion": version},
        ]);
        json!({"writes": writes}).to_string()
    };
    cart.send("POST", &[], &transaction(2)).await.refused(412, "version_conflict");
    assert_eq!(cart.ask("GET").await.json()["keys"], json!(["old"]));

    let results = cart.send("POST", &[], &transaction(1)).await.json();
    assert_eq!(results, json!({"results": [{"version": 1}, {"value": 5, "version": 1}, {}]}));
    assert_eq!(cart.get("new").await.unwrap(), "tea");
    sleep(HOUR).await;
    assert_eq!(cart.ask("GET").await.json()["keys"], json!(["count"]));
}

#[tokio::test(start_paused = true)]
async fn a_shared_keyspace_has_the_smallest_of_its_functions_limits() {
    let daemon = Daemon::start();
    let cart = daemon.function("cart", json!({"maxKeys": 2})).await;
    daemon.function("till", json!({"keyspace": "cart", "maxValueBytes": 3, "defaultTTL": "1m"})).await;
    settle().await;

    cart.put("a", "four").await.refused(413, "quota_value_bytes");
    cart.put("a", "one").await.version();
    cart.put("b", "one").await.version();
    cart.put("c", "one").await.refused(429, "quota_keys");
    cart.ask("POST /c/increment").await.refused(429, "quota_keys");
    cart.send("PUT /c", &[("if-match", "7")], "").await.refused(412, "version_conflict");
    cart.put("b", "two").await.version();
    sleep(HOUR).await;
    cart.put("c", "one").await.version();

    daemon.delete("till").await;
    settle().await;
    cart.put("c", "four").await.version();
    sleep(HOUR).await;
    assert_eq!(cart.get("c").await.unwrap(), "four");
}

#[tokio::test(start_paused = true)]
async fn a_keyspace_and_a_namespace_have_quotas_of_bytes() {
    let mut settings = Settings::default();
    settings.namespace_quota_bytes = 100_000;
    let daemon = Daemon::with_settings(settings);
    let value = "x".repeat(40_000);
    for name in ["a", "b"] {
        let function = daemon.function(name, json!({})).await;
        function.put("first", &value).await.version();
        assert!(function.put("second", &value).await.refused(429, "quota_bytes").contains("50000 bytes"));
    }
    let third = daemon.function("c", json!({})).await;
    assert!(third.put("first", &value).await.refused(429, "quota_bytes").contains("namespace"));
}

#[tokio::test(start_paused = true)]
async fn a_write_may_keep_the_keys_expiry_or_its_lack_of_one() {
    let cart = Daemon::start().function("cart", json!({"defaultTTL": "2h"})).await;
    cart.send("PUT /expiring", &[(TTL, "1h")], "x").await.version();
    cart.send("PUT /lasting", &[(TTL, "0s")], "x").await.version();
    sleep(HOUR / 2).await;
    for key in ["expiring", "lasting", "new"] {
        cart.send(&format!("PUT /{key}"), &[(TTL, "keep")], "y").await.version();
    }
    sleep(HOUR / 2).await;
    assert_eq!(cart.ask("GET").await.json()["keys"], json!(["lasting", "new"]));
    sleep(HOUR * 2).await;
    assert_eq!(cart.ask("GET").await.json()["keys"], json!(["lasting"]));
    assert!(cart.send("PUT /a", &[(TTL, "1d")], "x").await.refused(400, "bad_request").contains("24h"));
}

#[tokio::test(start_paused = true)]
async fn if_none_match_writes_only_an_absent_key() {
    let cart = Daemon::start().function("cart", json!({})).await;
    cart.send("PUT /a", &[("if-none-match", "*")], "one").await.version();
    cart.send("PUT /a", &[("if-none-match", "*")], "two").await.refused(412, "version_conflict");
    cart.send("PUT /a", &[("if-none-match", "7")], "two").await.refused(400, "bad_request");
    assert_eq!(cart.get("a").await.unwrap(), "one");
}
