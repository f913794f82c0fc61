//! `fissile function describe`.

use anyhow::Result;
use fissile_resources::{
    BuildStatus, Condition, ExecutorType, Function, FunctionVersion, HttpTrigger, Package, Resource,
};
use serde_json::{Value, json};

use super::{
    async_policy, provisioned, revisions,
    snapshot::SnapshotFlags,
    state_settings,
    table::{mount_names, serving_revision, update_state},
    variables,
};
use crate::{
    commands::{invocation, pods, resource, route},
    json,
    objects::rollouts::Progress,
    output::{self, Format, print_fields},
    platform::Platform,
};

pub(super) async fn run(platform: &Platform, flags: &SnapshotFlags, format: Format) -> Result<()> {
    let (function, version) = flags.read(platform).await?;
    let package_name = &function.spec.package.package_ref.name;
    let package = platform.store.find::<Package>(&platform.namespace, package_name).await?;
    let mut routes = platform.store.list::<HttpTrigger>(&platform.namespace_query()).await?;
    routes.retain(|route| route::calls(route, &flags.name));
    let mut pods = pods::of_function(platform, &function).await?;
    if let Some(version) = &version {
        routes.retain(|route| route.spec.function_ref.version == version.name());
        pods.retain(|pod| pod["metadata"]["labels"][Function::VERSION_LABEL] == version.name());
    }
    let queue = invocation::find_queue(platform, &flags.name).await;

    if format != Format::Table {
        let mut everything =
            json!({"function": function, "package": package, "routes": routes, "pods": pods});
        if let Some(version) = &version {
            everything["version"] = version.to_json();
        }
        if let Some(queue) = queue {
            everything["queue"] = queue;
        }
        return format.print(everything, || ());
    }

    let entry_point = entry_point_summary(platform, &function, package.as_ref()).await;
    print_summary(&function, package.as_ref(), entry_point);
    print_durable_work(&function, queue.as_ref());
    match &version {
        Some(version) => print_version(version),
        None => print_state(&function),
    }
    if let Some(package) = package
        && package.build_status() == BuildStatus::Failed
    {
        say!("\nBuild log:\n{}", package.status.build_log.trim_end());
    }
    if version.is_none() {
        say!("\nConditions:");
        print_conditions(function.status.conditions);
    }
    say!("\nRoutes:");
    resource::print_object_table(&routes);
    say!("\nInstances:");
    pods::print(pods, Format::Table)
}

fn print_summary(function: &Function, package: Option<&Package>, entry_point: String) {
    let spec = &function.spec;
    print_fields([
        ("Name:", function.name().to_owned()),
        ("Namespace:", function.namespace().to_owned()),
        ("Created:", function.created().map(|time| time.to_string()).unwrap_or_default()),
        ("Environment:", spec.environment.name.clone()),
        ("Image:", json::text(&spec.podspec["containers"][0]["image"])),
        ("Package:", package_summary(&spec.package.package_ref.name, package)),
        ("Entry point:", entry_point),
        ("Executor:", spec.executor().as_str().to_owned()),
        ("Timeout:", format!("{:?}", spec.effective_timeout())),
        ("Idle timeout:", format!("{:?}", spec.effective_idle_timeout())),
        ("Secrets:", mount_names(&spec.secrets)),
        ("Configmaps:", mount_names(&spec.configmaps)),
        ("Variables:", variables::names(spec).join(",")),
        ("Provisioned:", provisioned::summary(spec)),
        ("Versioning:", versioning_summary(function)),
    ]);
}

fn print_state(function: &Function) {
    print_fields([
        ("Instances:", instances_summary(function)),
        ("Warm:", provisioned::ready_of_target(function)),
        ("Revision:", serving_revision(function)),
        ("Update:", update_state(function)),
    ]);
    // An interpreter's error has several lines, which the table of conditions shows as one.
    if let Progress::Failed { message, .. } = Progress::of(function) {
        say!("\n{}", message.trim_end());
    }
}

fn print_version(version: &FunctionVersion) {
    print_fields([
        ("Version:", version.name().to_owned()),
        ("Published:", version.spec.published_at.clone()),
        ("Digest:", version.spec.package_digest.clone()),
        ("Description:", version.annotation(FunctionVersion::DESCRIPTION).unwrap_or_default().to_owned()),
    ]);
}

fn print_durable_work(function: &Function, queue: Option<&Value>) {
    let spec = &function.spec;
    let policy = spec.invocation.clone().unwrap_or_default();
    let counts = |queue: &Value| {
        ["pending", "running", "dead", "finished"].map(|state| format!("{} {state}", queue[state])).join(", ")
    };
    let state = spec.state.as_ref().map(|state| state_settings::summary(state, function.name()));
    print_fields([
        ("Async:", async_policy::summary(&policy)),
        ("On success:", async_policy::destination_summary(policy.on_success.as_ref())),
        ("On failure:", async_policy::destination_summary(policy.on_failure.as_ref())),
        ("Queue:", queue.map(counts).unwrap_or_default()),
        ("State:", state.unwrap_or_default()),
    ]);
}

async fn entry_point_summary(platform: &Platform, function: &Function, package: Option<&Package>) -> String {
    let entry_point = &function.spec.package.function_name;
    if package.is_none_or(|package| package.build_status().is_runnable()) {
        return entry_point.clone();
    }
    // A cluster that keeps no revisions can still describe the function.
    let revisions = revisions::of_function(platform, function).await.unwrap_or_default();
    match revisions.last().map(|serving| &serving.spec.snapshot.package.function_name) {
        Some(earlier) if earlier != entry_point => {
            format!("{entry_point} ({earlier:?} until the build succeeds)")
        }
        _ => entry_point.clone(),
    }
}

fn package_summary(name: &str, package: Option<&Package>) -> String {
    match package {
        Some(package) => format!("{name} (build status: {})", package.build_status().as_str()),
        // A container function has no package.
        None if name.is_empty() => String::new(),
        None => format!("{name} (missing)"),
    }
}

fn versioning_summary(function: &Function) -> String {
    let Some(versioning) = &function.spec.versioning else { return String::new() };
    let mode = if versioning.is_automatic() { "auto" } else { "manual" };
    format!("{mode}; keeps {}", versioning.effective_retain())
}

fn instances_summary(function: &Function) -> String {
    let spec = &function.spec;
    let scale = match spec.executor() {
        ExecutorType::Poolmgr => spec.effective_retain_pods()..=spec.effective_concurrency(),
        _ => spec.effective_scale(),
    };
    format!("{} ready; keeps {}, up to {}", function.status.instances, scale.start(), scale.end())
}

fn print_conditions(conditions: Vec<Condition>) {
    let row = |Condition { type_, status, reason, message, .. }| vec![type_, status, reason, message];
    output::print_table(&["TYPE", "STATUS", "REASON", "MESSAGE"], conditions.into_iter().map(row));
}
