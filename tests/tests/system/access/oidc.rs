//! Tokens from a real OpenID Connect provider, the npm package `oidc-provider`.

use std::process::Command;

use fissile_tests::{
    Platform, Process, Reply,
    servers::{free_port, listening, tool},
};
use serde_json::Value;

use super::{answers, with_whoami};

/// Each start has new keys, as after a rotation.
async fn start_provider(port: u16) -> Process {
    let mut command = Command::new("node");
    command
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/access/provider.cjs"))
        .arg(port.to_string());
    command.env("NODE_PATH", tool("oidc/node_modules"));
    listening(Process::spawn(command), port).await
}

/// The `Authorization` header for a client's token. The client's name is also its group's.
async fn bearer(issuer: &str, client: &str, audience: &str, algorithm: &str) -> String {
    let request = fissile_storage::http_client().no_proxy().build().unwrap().post(format!("{issuer}/token"));
    let request = request
        .basic_auth(client, Some("secret"))
        .header("content-type", "application/x-www-form-urlencoded");
    let reply =
        Reply::of(request.body(format!("grant_type=client_credentials&resource=urn:{audience}:{algorithm}")))
            .await;
    format!("Bearer {}", reply.json()["access_token"].as_str().unwrap_or_else(|| panic!("{reply:?}")))
}

async fn claims_at(platform: &Platform, path: &str, bearer: &str) -> Value {
    let reply = answers(platform, path, ("authorization", bearer), 200).await;
    let (subject, claims) = reply.body.split_once(' ').unwrap();
    assert_eq!(subject, "ops");
    serde_json::from_str(claims).unwrap()
}

#[tokio::test]
#[ignore = "needs oidc-provider: run .ci/install-servers"]
async fn a_real_providers_tokens_work_through_an_outage_and_a_rotation() {
    let port = free_port();
    let issuer = format!("http://127.0.0.1:{port}");
    let mut provider = start_provider(port).await;
    let platform = with_whoami().await;
    let rules = format!("--issuer {issuer} --audience shop --require-claim groups=ops");
    platform.ok(&format!("access create --name discovered {rules}")).await;
    platform.ok(&format!("access create --name direct {rules} --jwks-url {issuer}/jwks")).await;

    for policy in ["discovered", "direct"] {
        platform.ok(&format!("route create --url /{policy} --function whoami --access {policy}")).await;
        let path = format!("/{policy}");
        for algorithm in ["RS256", "PS256", "ES256", "EdDSA"] {
            let claims = claims_at(&platform, &path, &bearer(&issuer, "ops", "shop", algorithm).await).await;
            assert_eq!([&claims["groups"][0], &claims["aud"]], ["ops", "shop"]);
        }
        answers(&platform, &path, ("authorization", &bearer(&issuer, "dev", "shop", "RS256").await), 403)
            .await;
        answers(&platform, &path, ("authorization", &bearer(&issuer, "ops", "bank", "RS256").await), 401)
            .await;
    }

    let unseen = bearer(&issuer, "ops", "shop", "RS256").await;
    provider.kill();
    claims_at(&platform, "/discovered", &unseen).await;

    let _provider = start_provider(port).await;
    claims_at(&platform, "/discovered", &bearer(&issuer, "ops", "shop", "RS256").await).await;
    answers(&platform, "/discovered", ("authorization", &unseen), 401).await;
}
