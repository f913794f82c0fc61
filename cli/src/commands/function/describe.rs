//! `fissile function describe`.

use anyhow::Result;
use fissile_resources::{BuildStatus, Condition, ExecutorType, Function, HttpTrigger, Package, Resource};
use serde_json::json;

use super::table::mount_names;
use crate::{
    arguments::flags::GetFlags,
    commands::{pods, resource, route},
    json, objects,
    output::{self, Format},
    platform::Platform,
};

pub(super) async fn run(platform: &Platform, flags: &GetFlags) -> Result<()> {
    let function: Function = objects::read(platform, &flags.name).await?;
    let package_name = &function.spec.package.package_ref.name;
    let package = platform.store.find::<Package>(&platform.namespace, package_name).await?;
    let mut routes = platform.store.list::<HttpTrigger>(&platform.namespace_query()).await?;
    routes.retain(|route| route::calls(route, &flags.name));
    let pods = pods::of_function(platform, &function).await?;

    let format = flags.output.format;
    if format != Format::Table {
        let everything = json!({"function": function, "package": package, "routes": routes, "pods": pods});
        return format.print(everything, || ());
    }

    print_summary(&function, package.as_ref());
    if let Some(package) = package
        && package.build_status() == BuildStatus::Failed
    {
        say!("\nBuild log:\n{}", package.status.build_log.trim_end());
    }
    say!("\nConditions:");
    print_conditions(function.status.conditions);
    say!("\nRoutes:");
    resource::print_object_table(&routes);
    say!("\nInstances:");
    pods::print(pods, Format::Table)
}

fn print_summary(function: &Function, package: Option<&Package>) {
    let spec = &function.spec;
    for (label, value) in [
        ("Name:", function.name().to_owned()),
        ("Namespace:", function.namespace().to_owned()),
        ("Created:", function.created().map(|time| time.to_string()).unwrap_or_default()),
        ("Environment:", spec.environment.name.clone()),
        ("Image:", json::text(&spec.podspec["containers"][0]["image"])),
        ("Package:", package_summary(&spec.package.package_ref.name, package)),
        ("Entry point:", function.spec.package.function_name.clone()),
        ("Executor:", spec.executor().as_str().to_owned()),
        ("Instances:", instances_summary(function)),
        ("Timeout:", format!("{:?}", spec.effective_timeout())),
        ("Idle timeout:", format!("{:?}", spec.effective_idle_timeout())),
        ("Secrets:", mount_names(&spec.secrets)),
        ("Configmaps:", mount_names(&spec.configmaps)),
    ] {
        if !value.is_empty() {
            say!("{label:14}{value}");
        }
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
