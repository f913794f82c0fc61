//! `fissile access`, `--access` and specs, with API keys.

use fissile_tests::{Platform, Reply, assert_has};
use reqwest::Method;
use serde_json::json;

use super::{answers, with_whoami};

const ACME: (&str, &str) = ("x-api-key", "acme-0123456789abcdef");
const ZED: (&str, &str) = ("x-api-key", "zed-0123456789abcdef");

async fn create_partners(platform: &Platform) {
    platform.ok(&format!("secret create --name keys --from-literal acme={}", ACME.1)).await;
    platform.ok("access create --name partners --api-keys keys").await;
}

#[tokio::test]
async fn keys_follow_their_secret_and_a_stranger_starts_no_instance() {
    let mut platform = with_whoami().await;
    create_partners(&platform).await;
    platform.ok("route create --name orders --url /orders --function whoami --access partners").await;
    answers(&platform, "/orders", ZED, 401).await;
    assert_eq!(platform.json("fn pods --name whoami").await, json!([]));
    assert_eq!(answers(&platform, "/orders", ACME, 200).await.body, "acme ");

    // A key's file is as an editor saves it.
    platform.write("zed", format!("\u{feff}{}\r\n", ZED.1));
    platform.ok("secret update --name keys --from-file zed").await;
    assert_eq!(answers(&platform, "/orders", ZED, 200).await.body, "zed ");
    platform.ok("access update --name partners --rate-limit 1/h").await;
    assert!(answers(&platform, "/orders", ZED, 429).await.headers.contains_key("retry-after"));
    assert_has(&platform.ok("access list").await, &["partners", "key", "1/h", "True"]);

    platform.restart().await;
    assert_ne!(platform.get("/orders").await.status, 200);
    answers(&platform, "/orders", ACME, 200).await;
    platform.ok("secret delete --name keys").await;
    answers(&platform, "/orders", ACME, 503).await;
}

#[tokio::test]
async fn a_route_whose_policy_is_missing_or_invalid_lets_nobody_in_and_says_why() {
    let platform = with_whoami().await;
    platform.ok("route create --prefix / --function whoami").await;
    let created =
        platform.run("route create --name admin --url /admin --function whoami --access staff").await;
    assert_has(&created.stderr, &["PolicyNotReady", "staff"]);
    answers(&platform, "/admin", ACME, 503).await;

    assert_has(
        &platform.run("access create --name staff --api-keys absent").await.stderr,
        &["lets nobody in", "absent"],
    );
    assert_eq!(platform.get("/admin").await.status, 503);
    platform.ok("access update --name staff --api-keys ''").await;
    answers(&platform, "/admin", ACME, 200).await;
    platform.ok("access delete --name staff").await;
    answers(&platform, "/admin", ACME, 503).await;
    platform.ok("route update --name admin --access ''").await;
    answers(&platform, "/admin", ACME, 200).await;
}

#[tokio::test]
async fn a_slip_never_makes_a_laxer_policy_or_an_open_route() {
    let platform = with_whoami().await;
    for (line, cause) in [
        ("access create --name p --issuer https://id.test", "audiences"),
        ("access create --name p --issuer '' ", "--issuer"),
        ("access create --name p --audience shop", "need --issuer"),
        (
            "access create --name p --issuer https://id.test --audience a --require-claim groups",
            "CLAIM=VALUE",
        ),
        ("access create --name p --issuer https://id.test --audience a --require-claim groups=", "values"),
        ("access create --name p --rate-limit 20", "such as 20/s"),
        ("access create --name p --burst 5", "need --rate-limit"),
        ("access create --name p --allow-address 10.0.0", "10.0.0"),
        ("access create --name p --allow-address ' '", "--allow-address"),
        ("route create --url /a --function whoami --access ''", "--access"),
        ("fn create --name f --env sh --code whoami.sh --access p", "--url"),
    ] {
        assert_has(&platform.fails(line).await, &[cause]);
    }
    assert_eq!(platform.json("access list").await, json!([]));

    let misspelled = json!({"metadata": {"name": "p"}, "spec": {"apiKey": {"secret": "keys"}}});
    let policies = "/apis/fission.io/v1/namespaces/default/accesspolicies";
    assert_eq!(Reply::of(platform.api(Method::POST, policies).json(&misspelled)).await.status, 422);

    let spec =
        json!({"relativeurl": "/r", "accesspolicy": "p", "functionref": {"type": "name", "name": "whoami"}});
    let create_route = platform.api(Method::POST, "/apis/fission.io/v1/namespaces/default/httptriggers");
    let reply = Reply::of(create_route.json(&json!({"metadata": {"name": "r"}, "spec": spec}))).await;
    assert_has(&reply.body, &["422", "leave the route open"]);

    platform.ok("spec init").await;
    for (document, cause) in [
        ("kind: AccessPolicy\nmetadata: {name: p}\nspec:\napiKeys: {secret: keys}", "belong under spec"),
        ("kind: AccessPolicy\nmetadata: {name: p}\nspec:\n  apiKeys:\n", "spec.apiKeys: is empty"),
        (
            "kind: AccessPolicy\nmetadata: {name: p}\nspec: {allowAddresses: []}",
            "spec.allowAddresses: is empty",
        ),
        (
            "kind: HTTPTrigger\nmetadata: {name: r}\nspec: {relativeurl: /r, method: GET, accessPolicy: '', \
             functionref: {type: name, name: whoami}}",
            "spec.accessPolicy: is empty",
        ),
        ("kind: AccessPolicy\nmetadata: {name: p}\nspec: {allowAddress: [10.0.0.1]}", "allowAddress"),
        (
            "kind: HTTPTrigger\nmetadata: {name: r}\nspec: {relativeurl: /r, method: GET, accesPolicy: p, \
             functionref: {type: name, name: whoami}}",
            "leave the route open",
        ),
    ] {
        platform.write("specs/slip.yaml", document);
        assert_has(&platform.fails("spec apply").await, &[cause]);
    }
}

#[tokio::test]
async fn specs_carry_policies() {
    let platform = with_whoami().await;
    platform.ok("spec init").await;
    platform.ok("access create --spec --name office --allow-address 192.0.2.0/24").await;
    platform.ok("route create --spec --name r --url /r --function whoami --access office").await;
    platform.ok("spec apply").await;
    answers(&platform, "/r", ACME, 403).await;
    assert_eq!(platform.ok("spec apply").await, "Everything up to date.\n");
    platform.ok("spec destroy").await;
    assert_eq!(platform.json("access list").await, json!([]));
}

#[tokio::test]
async fn a_deploy_keeps_its_policy_and_sets_it_before_new_code_can_serve() {
    let platform = Platform::start().await;
    create_partners(&platform).await;
    platform.write("app/main.py", "def main():\n    return 'one'\n");
    platform.ok("deploy app").await;
    platform.serves("/app", "one").await;

    platform.write("app/main.py", "raise ValueError\ndef main():\n    return 'broken'\n");
    platform.fails("deploy app --access partners").await;
    answers(&platform, "/app", ZED, 401).await;

    let side_door = platform.run("route create --name side-door --url /side --function app").await;
    assert_has(&side_door.stderr, &["no access policy"]);
    platform.write("app/main.py", "def main():\n    return 'two'\n");
    assert_has(&platform.run("deploy app").await.stderr, &["side-door", "no access policy"]);
    assert_eq!(platform.get("/app").await.status, 401);
    assert_eq!(answers(&platform, "/app", ACME, 200).await.body, "two");
}

#[tokio::test]
async fn each_caller_has_its_own_deduplication_keys_and_a_queued_call_keeps_its_caller() {
    let platform = with_whoami().await;
    create_partners(&platform).await;
    platform.ok(&format!("secret update --name keys --from-literal zed={}", ZED.1)).await;
    platform.ok("route create --url /orders --function whoami --access partners").await;
    answers(&platform, "/orders", ZED, 200).await;

    for (key, caller, is_duplicate) in [(ACME, "acme ", false), (ZED, "zed ", false), (ZED, "zed ", true)] {
        let request = platform.request(Method::GET, "/orders").header(key.0, key.1);
        let request =
            request.header("x-fission-invoke-mode", "async").header("x-fission-dedup-key", "order-1");
        let reply = Reply::of(request).await;
        assert_eq!(reply.headers.contains_key("x-fissile-duplicate"), is_duplicate);
        platform.serves(&format!("{}/result", reply.headers["location"].to_str().unwrap()), caller).await;
    }
}
