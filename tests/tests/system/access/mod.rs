//! Access policies, from the command line to the function.

mod oidc;
mod policies;

use fissile_tests::{Platform, Reply, until};
use reqwest::Method;

/// A platform with the function `whoami`, which has no route yet.
async fn with_whoami() -> Platform {
    let platform = crate::with_shell().await;
    platform
        .write("whoami.sh", r#"printf '%s %s' "$HTTP_X_FISSION_AUTH_SUBJECT" "$HTTP_X_FISSION_AUTH_CLAIMS""#);
    platform.ok("fn create --name whoami --env sh --code whoami.sh").await;
    platform
}

/// Calls the router with one header until it answers with this status.
async fn answers(platform: &Platform, path: &str, header: (&str, &str), status: u16) -> Reply {
    until(&format!("{path} to answer {status}"), async || {
        let reply = Reply::of(platform.request(Method::GET, path).header(header.0, header.1)).await;
        if reply.status == status { Ok(reply) } else { Err(reply) }
    })
    .await
}
