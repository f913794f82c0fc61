//! Several teams on one platform.

mod admission;
mod api_tokens;
mod egress;
mod tenants;

use fissile_tests::Platform;

/// Gives a namespace the environment `sh`, and the function `name`, which answers with the namespace.
async fn move_in(platform: &Platform, namespace: &str) {
    platform.write(&format!("{namespace}.sh"), format!("printf {namespace}"));
    platform
        .ok(&format!("env create -n {namespace} --name sh --image fission/binary-env --poolsize 1"))
        .await;
    platform.ok(&format!("fn create -n {namespace} --name name --env sh --code {namespace}.sh")).await;
}
