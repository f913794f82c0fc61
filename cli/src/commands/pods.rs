//! Lists the hosts of a function or an environment. The local platform shows its processes as pods too.

use anyhow::Result;
use fissile_resources::{Environment, Error, Function, Kind, Query, Resource};
use serde_json::Value;

use crate::{
    json,
    output::{self, Format},
    platform::Platform,
};

const COLUMNS: [&str; 7] = ["NAME", "NAMESPACE", "READY", "STATUS", "IP", "EXECUTORTYPE", "MANAGED"];

pub(super) async fn of_environment(
    platform: &Platform,
    environment: &Environment,
    executor: Option<&str>,
) -> Result<Vec<Value>> {
    let mut labels = format!("environmentName={}", environment.name());
    if let Some(executor) = executor {
        labels += &format!(",executorType={executor}");
    }
    with_labels(platform, labels, "environmentNamespace").await
}

/// The function's own pods and, if its environment is sandboxed, the pods that it shares with others.
pub(super) async fn of_function(platform: &Platform, function: &Function) -> Result<Vec<Value>> {
    of_versions(platform, function, &[]).await
}

/// Like [`of_function`], but of the function's own pods it gives only those of `versions`, if any are named.
pub(super) async fn of_versions(
    platform: &Platform,
    function: &Function,
    versions: &[String],
) -> Result<Vec<Value>> {
    let mut labels = format!("functionUid={}", function.uid());
    if !versions.is_empty() {
        labels += &format!(",{} in ({})", Function::VERSION_LABEL, versions.join(","));
    }
    let mut pods = with_labels(platform, labels, "functionNamespace").await?;

    let environment = &function.spec.environment.name;
    if !environment.is_empty() {
        let labels = format!("environmentName={environment},{}=true", Environment::SANDBOXED);
        pods.extend(with_labels(platform, labels, "environmentNamespace").await?);
    }
    Ok(pods)
}

/// `owner_label` is the one that has the namespace of a pod's function or environment.
async fn with_labels(platform: &Platform, labels: String, owner_label: &str) -> Result<Vec<Value>> {
    let store = platform.store.raw();
    let own = store.list(Kind::POD, &platform.namespace_query().labels(labels.clone())).await?.items;
    if !own.is_empty() || platform.is_local() {
        return Ok(own);
    }
    // The operator may run this namespace's pods in another.
    let moved = Query::all().labels(format!("{labels},{owner_label}={}", platform.namespace));
    match store.list(Kind::POD, &moved).await {
        Err(Error::Refused { status: 403, .. }) => Ok(own),
        listing => Ok(listing?.items),
    }
}

/// Leaves out the pods that are being deleted.
pub(super) fn print(mut pods: Vec<Value>, format: Format) -> Result<()> {
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let mut header = COLUMNS.to_vec();
    let mut rows: Vec<_> = pods.iter().map(row).collect();
    if pods.iter().any(|pod| !version_of(pod).is_empty()) {
        header.push("VERSION");
        for (row, pod) in rows.iter_mut().zip(&pods) {
            row.push(version_of(pod));
        }
    }
    format.print(pods.into(), || output::print_table(&header, rows))
}

fn version_of(pod: &Value) -> String {
    json::text(&pod["metadata"]["labels"][Function::VERSION_LABEL])
}

fn row(pod: &Value) -> Vec<String> {
    let metadata = &pod["metadata"];
    let status = &pod["status"];
    let containers = json::items(&status["containerStatuses"]);
    let ready_count = containers.iter().filter(|container| container["ready"] == true).count();

    // A reason such as `ImagePullBackOff` says more than the phase does.
    let mut waiting_reasons = containers.iter().map(|container| &container["state"]["waiting"]["reason"]);
    let state = waiting_reasons.find(|reason| reason.is_string()).unwrap_or(&status["phase"]);
    vec![
        json::text(&metadata["name"]),
        json::text(&metadata["namespace"]),
        format!("{ready_count}/{}", containers.len()),
        json::text(state),
        json::text(&status["podIP"]),
        json::text(&metadata["labels"]["executorType"]),
        json::text(&metadata["labels"]["managed"]),
    ]
}
