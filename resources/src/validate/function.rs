//! The rules of a function.

use std::collections::{BTreeMap, BTreeSet};

use super::{check::Check, durable, pod, variables};
use crate::{
    ExecutorType, Function, FunctionSpec, Mount, ProvisionedConcurrency, Resource, Schedule, parse_duration,
};

pub(super) fn function(check: &mut Check<'_>, function: &Function) {
    let spec = &function.spec;
    if spec.executor() == ExecutorType::Container {
        let ports = spec.podspec["containers"][0]["ports"].as_array().map_or(0, Vec::len);
        if spec.podspec.is_null() {
            check.fail("spec.podspec", "is required for a container function");
        } else {
            check.that(ports == 1, "spec.podspec.containers[0].ports", "must have exactly one port");
        }
    } else {
        let package = &spec.package.package_ref;
        check.reference("spec.environment", &spec.environment.namespace, &spec.environment.name);
        check.reference("spec.package.packageref", &package.namespace, &package.name);
    }
    let stream_drain = function.annotation(Function::STREAM_DRAIN).unwrap_or_default();
    check.duration(&format!("metadata.annotations.{}", Function::STREAM_DRAIN), stream_drain.trim());
    strategy(check, spec);
    variables::of_function(check, spec);
    if let Some(provisioned) = &spec.provisioned_concurrency {
        let is_pooled = spec.executor() == ExecutorType::Poolmgr;
        check.that(
            is_pooled,
            "spec.provisionedConcurrency",
            "is only for poolmgr; other executors have MinScale",
        );
        provisioned_concurrency(check, provisioned);
    }
    if let Some(versioning) = &spec.versioning {
        check.one_of("spec.versioning.mode", &versioning.mode, &["auto", "manual"]);
        check.that(
            versioning.retain.is_none_or(|retain| retain >= 1),
            "spec.versioning.retain",
            "must be at least 1",
        );
    }
    // A stored function serves whatever these two hold, since the release that stored it may not have
    // checked them.
    if check.is_write {
        if let Some(policy) = &spec.invocation {
            durable::invocation(check, policy);
        }
        if let Some(state) = &spec.state {
            durable::state(check, state);
        }
    }
    mounts(check, "spec.secrets", &spec.secrets);
    mounts(check, "spec.configmaps", &spec.configmaps);
    check.not_negative("spec.functionTimeout", spec.function_timeout);
    check.not_negative("spec.idletimeout", spec.idle_timeout.unwrap_or(0));
    check.not_negative("spec.concurrency", spec.concurrency);
    check.not_negative("spec.requestsPerPod", spec.requests_per_pod);
    check.not_negative("spec.retainPods", spec.retain_pods);
    pod::object(check, "spec.resources", &spec.resources);
    pod::podspec(check, "spec.podspec", &spec.podspec);
    if let Some(streaming) = &spec.streaming {
        check.one_of(
            "spec.streaming.protocol",
            &streaming.protocol,
            &["auto", "sse", "chunked", "websocket"],
        );
        check.not_negative("spec.streaming.idleTimeoutSeconds", streaming.idle_timeout_seconds);
        check.not_negative("spec.streaming.maxDurationSeconds", streaming.max_duration_seconds);
    }
}

fn strategy(check: &mut Check<'_>, spec: &FunctionSpec) {
    let execution = &spec.invoke_strategy.execution;
    let field = |key| format!("spec.InvokeStrategy.ExecutionStrategy.{key}");
    check.one_of("spec.InvokeStrategy.StrategyType", &spec.invoke_strategy.strategy_type, &["execution"]);
    check.one_of(&field("ExecutorType"), &execution.executor_type, &["poolmgr", "newdeploy", "container"]);
    check.between(&field("TargetCPUPercent"), execution.target_cpu_percent, 0, 100);
    if spec.executor() != ExecutorType::Poolmgr {
        check.not_negative(&field("MinScale"), execution.min_scale);
        let holds = execution.max_scale >= execution.min_scale.max(1);
        check.that(holds, &field("MaxScale"), "must be at least 1, and at least MinScale");
    }
}

fn provisioned_concurrency(check: &mut Check<'_>, provisioned: &ProvisionedConcurrency) {
    check.not_negative("spec.provisionedConcurrency.target", provisioned.target);
    if provisioned.windows.len() > ProvisionedConcurrency::MAX_WINDOWS {
        let message = format!("may have at most {} items", ProvisionedConcurrency::MAX_WINDOWS);
        return check.fail("spec.provisionedConcurrency.windows", message);
    }

    let mut names = BTreeSet::new();
    for (index, window) in provisioned.windows.iter().enumerate() {
        let field = |key| format!("spec.provisionedConcurrency.windows[{index}].{key}");
        check.that((1..=63).contains(&window.name.len()), &field("name"), "must have 1 to 63 characters");
        check.that(names.insert(&window.name), &field("name"), "is used by another window");
        if let Err(error) = window.start.parse::<Schedule>() {
            check.fail(&field("start"), error.to_string());
        }
        let is_long_enough = parse_duration(&window.duration).is_some_and(|duration| duration.as_secs() >= 1);
        check.that(
            is_long_enough,
            &field("duration"),
            "must be a duration of at least 1s, such as 90m or 9h",
        );
        check.not_negative(&field("target"), window.target);
    }
}

fn mounts(check: &mut Check<'_>, field: &str, mounts: &[Mount]) {
    let mut folders = BTreeMap::new();
    for (index, mount) in mounts.iter().enumerate() {
        check.reference(&format!("{field}[{index}]"), &mount.namespace, &mount.name);
        let field = format!("{field}[{index}].mountPath");
        let folder = mount.folder(check.namespace);
        let parts: Vec<_> = folder.split('/').filter(|part| !["", "."].contains(part)).collect();
        let leaves_root = folder.starts_with('/') || parts.contains(&"..");
        let is_valid = !leaves_root && !parts.is_empty() && !folder.contains('\0');
        check.that(is_valid || mount.mount_path.is_empty(), &field, "must be a relative path without '..'");

        let earlier_user = folders.insert(parts.join("/"), &mount.name);
        let is_alone = earlier_user.is_none_or(|other| *other == mount.name);
        check.that(is_alone, &field, "is used by another mount");
    }
}
