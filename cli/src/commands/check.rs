//! `fissile check`.

use std::time::Duration;

use anyhow::{Result, ensure};
use fissile_resources::{Error, Kind, Query};
use http::StatusCode;

use super::{invocation, version::router_build};
use crate::{
    json, output,
    platform::{Context, LocalPlatform, Platform, WorkClient, WorkRefusal, direct_client},
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
/// A cluster that has Fission's CRDs, or those of an earlier release, lacks some of these.
const OPTIONAL_KINDS: [Kind; 7] = [
    Kind::ACCESS_POLICY,
    Kind::TENANT,
    Kind::FUNCTION_VERSION,
    Kind::FUNCTION_ALIAS,
    Kind::FUNCTION_REVISION,
    Kind::WORKFLOW,
    Kind::WORKFLOW_RUN,
];
const INSTALL_CRDS: &str = "kubectl apply --server-side --force-conflicts -f deploy/helm/fissile/crds";

#[derive(clap::Args)]
pub(crate) struct CheckFlags {
    /// Check only what must work before the platform is installed
    #[arg(long = "pre")]
    before_install: bool,
}

impl CheckFlags {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let platform = context.platform().await?;
        say!("Checking {}", platform.description);

        // Every check runs, even after one has failed.
        let mut all_passed = report("the API answers", check_api(platform)).await;
        if !self.before_install {
            all_passed &= report("Fission's kinds are served", check_kinds(platform)).await;
            if let Some(local) = &platform.local {
                all_passed &= report("the daemon is healthy", check_daemon(local)).await;
            }
            all_passed &= report("the router has its routes", check_router(platform)).await;
            all_passed &= report("the archive store answers", check_storage(platform)).await;
            all_passed &= report("the durable store answers", check_durable_store(platform)).await;
        }
        ensure!(all_passed, "a check failed");
        Ok(())
    }
}

/// Runs a check, prints its line, and returns whether it passed. A check that passes gives a detail to show.
async fn report(description: &str, check: impl Future<Output = Result<String>>) -> bool {
    let outcome = match tokio::time::timeout(CHECK_TIMEOUT, check).await {
        Ok(outcome) => outcome,
        Err(elapsed) => Err(elapsed.into()),
    };
    match &outcome {
        Ok(detail) => say!("√ {description} ({detail})"),
        Err(error) => say!("× {description}: {error:#}"),
    }
    outcome.is_ok()
}

async fn check_api(platform: &Platform) -> Result<String> {
    Ok(platform.kube.apiserver_version().await?.git_version)
}

async fn check_kinds(platform: &Platform) -> Result<String> {
    let mut missing = Vec::new();
    // Fission's own CRDs have no recorders.
    for kind in Kind::STORED.into_iter().filter(|kind| kind.is_fission() && *kind != Kind::RECORDER) {
        let is_optional = OPTIONAL_KINDS.contains(&kind);
        let query = if kind.is_namespaced() { platform.namespace_query() } else { Query::all() };
        match platform.store.raw().list(kind, &query.metadata_only()).await {
            Err(error) if error.is_missing_kind() && is_optional => missing.push(kind.plural),
            // Tenants are the operator's.
            Err(Error::Refused { status: 403, .. }) if kind == Kind::TENANT => {}
            Err(error @ Error::Refused { status: 403, .. }) if is_optional => warn!("{error}"),
            listed => _ = listed?,
        }
    }
    if !missing.is_empty() {
        say!("! the cluster has no CRD for {}, so what needs them won't work", missing.join(", "));
        say!("  From Fissile's source folder, run: {INSTALL_CRDS}");
    }
    Ok(format!("namespace {}", platform.namespace))
}

async fn check_daemon(local: &LocalPlatform) -> Result<String> {
    let url = format!("{}/healthz", local.api_url.trim_end_matches('/'));
    let response = local.api_client()?.get(url).send().await?;
    let is_healthy = response.status().is_success();
    let text = response.text().await?;
    ensure!(is_healthy, "{}", text.trim());
    Ok(text.trim().to_owned())
}

async fn check_router(platform: &Platform) -> Result<String> {
    let url = format!("{}/readyz", platform.router_url().await?);
    direct_client()?.get(url).send().await?.error_for_status()?;

    match router_build(platform).await {
        Ok(build) => Ok(json::text(&build["Version"])),
        // A router that requires a login tells its version only to those who have a token.
        Err(_) => Ok("ready".into()),
    }
}

async fn check_storage(platform: &Platform) -> Result<String> {
    let ids = platform.storage().await?.list().await?;
    Ok(format!("{} stored", ids.len()))
}

async fn check_durable_store(platform: &Platform) -> Result<String> {
    let client = WorkClient::connect(platform).await?;
    match invocation::queues(&client, Some(&platform.namespace)).await {
        Ok(queues) => Ok(output::counted(&queues.len().into(), "queue")),
        Err(error) if WorkRefusal::status_of(&error) == Some(StatusCode::NOT_IMPLEMENTED) => {
            Ok("it is turned off".into())
        }
        Err(error) => Err(error),
    }
}
