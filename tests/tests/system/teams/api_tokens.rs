//! Named tokens on the local API.

use std::process::Command;

use fissile_tests::{Output, Platform, Program, Reply, assert_has, soon, until};
use reqwest::{Method, RequestBuilder, header::AUTHORIZATION};
use serde_json::json;

use super::move_in;

const KINDS: &str = "/apis/fission.io/v1";

/// Makes a token, saves its kubeconfig under its name, and returns its text.
async fn create(platform: &Platform, name: &str, flags: &str) -> String {
    let kubeconfig = platform.ok(&format!("apitoken create --name {name} {flags}")).await;
    platform.write(name, &kubeconfig);
    kubeconfig.split_whitespace().find(|word| word.starts_with("fissile_")).unwrap().to_owned()
}

fn as_holder(platform: &Platform, token: &str, method: Method, path: &str) -> RequestBuilder {
    let bearer = [(AUTHORIZATION, format!("Bearer {token}").parse().unwrap())];
    platform.api(method, path).headers(bearer.into_iter().collect())
}

/// `fissile`, for someone who has only that token's kubeconfig.
fn holders_command(platform: &Platform, name: &str, line: &str) -> Command {
    let mut command = platform.command(Program::Cli, line);
    command
        .env_remove("FISSILE_HOME")
        .env("XDG_DATA_HOME", platform.path("none"))
        .env("KUBECONFIG", platform.path(name));
    command
}

#[tokio::test]
async fn a_token_opens_only_what_it_was_given() {
    let platform = Platform::start().await;
    move_in(&platform, "shop").await;
    move_in(&platform, "bank").await;
    let shop = create(&platform, "shop", "--namespaces shop").await;
    let viewer = create(&platform, "viewer", "--read-only").await;

    let in_bank = json!({"metadata": {"name": "s", "namespace": "bank"}});
    let tenant = json!({"metadata": {"name": "shop"}, "spec": {"namespace": "shop"}});
    for (method, path, body, statuses) in [
        ("GET", &*format!("{KINDS}/namespaces/shop/functions"), None, [200, 200]),
        ("GET", &format!("{KINDS}/namespaces/bank/functions/name"), None, [403, 200]),
        ("GET", &format!("{KINDS}/functions"), None, [403, 200]),
        ("DELETE", &format!("{KINDS}/namespaces/bank/functions"), None, [403, 403]),
        ("POST", &format!("{KINDS}/fissiontenants"), Some(&tenant), [403, 403]),
        ("GET", "/api/v1/namespaces/shop/secrets", None, [200, 403]),
        ("POST", "/api/v1/namespaces/shop/secrets", Some(&in_bank), [400, 403]),
        ("GET", "/api/v1/secrets", None, [403, 403]),
        ("GET", "/api/v1/namespaces/fissile-system/secrets", None, [403, 403]),
        ("GET", "/api/v1/namespaces/fission/secrets/fission-internal-auth", None, [403, 403]),
        ("GET", "/api/v1/namespaces/bank/pods", None, [403, 200]),
        ("GET", "/v2/functions", None, [403, 403]),
        ("GET", "/v2/functions/name/logs?namespace=shop", None, [200, 200]),
        ("GET", "/v2/functions/name/logs?namespace=bank", None, [403, 200]),
        ("GET", "/v2/records?namespace=shop", None, [200, 403]),
        ("GET", "/v2/records", None, [403, 403]),
        ("GET", "/v1/archive", None, [403, 403]),
        ("DELETE", "/v1/archive?id=a", None, [403, 403]),
    ] {
        for (token, status) in [&shop, &viewer].into_iter().zip(statuses) {
            let request = as_holder(&platform, token, method.parse().unwrap(), path);
            let reply = Reply::of(body.iter().fold(request, |request, body| request.json(body))).await;
            assert_eq!(reply.status, status, "{method} {path} with {token}: {}", reply.body);
        }
    }

    let twice =
        as_holder(&platform, &shop, Method::GET, "/v2/functions/name/logs?namespace=shop&namespace=bank");
    assert_ne!(Reply::of(twice).await.status, 200);
    let guess = shop.replace("_shop_", "_viewer_");
    assert_eq!(
        Reply::of(as_holder(&platform, &guess, Method::GET, &format!("{KINDS}/functions"))).await.status,
        401
    );
    let kept = Reply::of(platform.api(Method::GET, "/api/v1/namespaces/fissile-system/secrets")).await.body;
    assert!(!kept.contains(&shop));
}

#[tokio::test]
async fn a_kubeconfig_is_enough_to_deploy_and_to_read_logs() {
    let platform = Platform::start().await;
    create(&platform, "ci", "--namespaces shop").await;
    let run = async |line| Output::of(holders_command(&platform, "ci", line)).await;

    platform.write("app/main.py", "def main():\n    print('called', flush=True)\n    return 'hello'\n");
    platform.write("app/padding", (0..60_000).map(|_| fastrand::u64(..).to_string()).collect::<String>());
    let deployed = run("deploy app").await;
    assert!(deployed.status.success(), "{deployed:#?}");
    platform.serves("/app", "hello").await;
    until("the log", async || {
        Some(run("fn logs --name app").await).filter(|it| it.stdout.contains("called")).ok_or("none")
    })
    .await;

    assert_has(&run("fn list -n default").await.stderr, &["only for these namespaces: shop"]);
    assert_has(&run("fn test --name app").await.stderr, &["needs more than a token"]);
    assert!(!run("apitoken create --name mine --read-only").await.status.success());
}

#[tokio::test]
async fn a_token_outlasts_a_restart_and_ends_with_its_watches_when_it_is_deleted_or_expires() {
    let mut platform = Platform::start().await;
    let token = create(&platform, "viewer", "--read-only").await;
    assert_has(&platform.fails("apitoken create --name viewer --read-only").await, &["exists already"]);
    assert_has(&platform.fails("apitoken create --name all").await, &["--read-only"]);
    assert_has(
        &platform.fails("apitoken create --name own --namespaces fissile-system").await,
        &["platform's own"],
    );
    let brief = create(&platform, "brief", "--read-only --expires 1ms").await;

    platform.restart().await;
    let functions = format!("{KINDS}/functions");
    assert_has(&Reply::of(as_holder(&platform, &brief, Method::GET, &functions)).await.body, &["expired"]);
    assert_has(&platform.ok("apitoken list").await, &["viewer", "never", "expired"]);
    let watch =
        as_holder(&platform, &token, Method::GET, &format!("{functions}?watch=true")).send().await.unwrap();
    assert_eq!(watch.status(), 200);

    platform.ok("apitoken delete --name viewer").await;
    assert_eq!(Reply::of(as_holder(&platform, &token, Method::GET, &functions)).await.status, 401);
    soon(watch.bytes()).await.unwrap();
}
