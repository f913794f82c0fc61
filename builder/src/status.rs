//! Decides which build status a package should have. Nothing here reads or writes the store.

use fissile_resources::{BuildStatus, Condition, Environment, Kind, Package, Resource, timestamp_now};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::inputs::{BuildInputs, BuildRecord};

const READY: &str = "Ready";
const NO_BUILD_NEEDED: &str = "NoBuildNeeded";
const OCI_UNSUPPORTED: &str = "OCIUnsupported";

/// The version whose copy of its function's code this package is.
pub fn owning_version(package: &Package) -> Option<&OwnerReference> {
    let mut owners = package.metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.kind == Kind::FUNCTION_VERSION.name)
}

/// The build status, or `Pending` if the recorded one is still about an earlier source.
pub fn current_build_status(package: &Package) -> BuildStatus {
    let spec = &package.spec;
    if spec.source.is_empty() || spec.needs_oci() || owning_version(package).is_some() {
        return status_without_build(package);
    }

    let status = package.build_status();
    let is_about_this_source = match BuildRecord::read(package) {
        Some(record) => record.inputs.package == BuildInputs::of(package, None).package,
        // Fission's older CRDs drop the record, and a package that came with its result has none yet.
        None => ready_condition(package).is_none() || has_current_condition(package),
    };
    let lacks_result = status.is_runnable() && !spec.deployment.is_usable();
    if is_about_this_source && !lacks_result { status } else { BuildStatus::Pending }
}

/// The status of a package that is never built.
fn status_without_build(package: &Package) -> BuildStatus {
    if package.spec.initial_build_status() != BuildStatus::None {
        BuildStatus::Failed
    } else if package.build_status() == BuildStatus::Succeeded {
        BuildStatus::Succeeded
    } else {
        BuildStatus::None
    }
}

/// Brings the status in line with the spec, for a package whose build is not under way.
/// Doing so again changes nothing.
pub(crate) fn sync_status(package: &mut Package, environment: Option<&Environment>) {
    if package.spec.needs_oci() {
        let message =
            "Fissile doesn't pull OCI archives; remove `oci`, and give the code as a literal or a URL";
        set_status(package, BuildStatus::Failed, OCI_UNSUPPORTED, message);
    } else if package.spec.source.is_empty() || owning_version(package).is_some() {
        // Fission's CLI copies the source to a version's package too, but a version's code must not change.
        sync_without_build(package);
    } else {
        sync_with_source(package, environment);
    }
}

/// Whether a package whose status has been synced should be built now.
pub(crate) fn is_ready_to_build(package: &Package, environment: Option<&Environment>) -> bool {
    environment.is_some() && package.build_status() == BuildStatus::Pending
}

fn sync_without_build(package: &mut Package) {
    let status = status_without_build(package);
    if status.is_runnable() {
        set_status(package, status, NO_BUILD_NEEDED, "");
    } else if package.spec.source.is_empty() {
        set_status(package, status, "Empty", "it has neither a source nor a deployment");
    } else {
        set_status(package, status, "Empty", "it has no deployment, and a version's package is never built");
    }
}

fn sync_with_source(package: &mut Package, environment: Option<&Environment>) {
    let status = package.build_status();
    let inputs = BuildInputs::of(package, environment);
    let record = BuildRecord::read(package);

    if needs_build(package, &inputs, record.as_ref(), environment.is_some()) {
        if environment.is_some() {
            set_status(package, BuildStatus::Pending, "Queued", "");
        } else {
            let message = format!("environment {:?} not found", package.spec.environment.name);
            set_status(package, BuildStatus::Pending, "EnvironmentNotFound", &message);
        }
    } else if status.is_runnable() && record.is_none() {
        // It was built elsewhere. We take the result to match the source, and record the inputs in
        // order to notice when the source changes.
        package.status.content_hash = BuildRecord { inputs, result: None }.to_string();
        if !has_current_condition(package) {
            set_status(package, status, "BuiltElsewhere", "");
        }
    }

    // The record has been compared with this generation of the spec, so the conditions hold for it.
    if record.is_some() {
        let generation = package.generation();
        for condition in &mut package.status.conditions {
            condition.observed_generation = generation;
        }
    }
}

fn needs_build(
    package: &Package,
    inputs: &BuildInputs,
    record: Option<&BuildRecord>,
    has_environment: bool,
) -> bool {
    let mut source_changed = false;
    let mut builder_changed = false;
    if let Some(BuildRecord { inputs: recorded, .. }) = record {
        source_changed = recorded.package != inputs.package;
        let both_are_known = has_environment && !recorded.builder.is_empty();
        builder_changed = both_are_known && recorded.builder != inputs.builder;
    }

    // Fission's older CRDs drop the record, so the condition also shows that a build was tried.
    let is_untried = record.is_none() && !has_current_condition(package);
    let failed_for_oci = ready_condition(package).is_some_and(|ready| ready.reason == OCI_UNSUPPORTED);
    // Its deployment is from before it had a source, and so can't be that source's result.
    let has_gained_source = ready_condition(package).is_some_and(|ready| ready.reason == NO_BUILD_NEEDED);
    let lacks_deployment = !package.spec.deployment.is_usable();

    match package.build_status() {
        BuildStatus::Pending => true,
        // No build is under way, so this one was interrupted.
        BuildStatus::Running => record.is_some() || has_environment,
        BuildStatus::Failed if failed_for_oci => true,
        BuildStatus::Failed => has_environment && (is_untried || source_changed || builder_changed),
        BuildStatus::Succeeded => lacks_deployment || source_changed || builder_changed,
        BuildStatus::None => lacks_deployment || source_changed || has_gained_source,
    }
}

fn ready_condition(package: &Package) -> Option<&Condition> {
    Condition::find(&package.status.conditions, READY)
}

/// Whether the `Ready` condition was set for this generation of the spec.
fn has_current_condition(package: &Package) -> bool {
    ready_condition(package).is_some_and(|ready| ready.observed_generation == package.generation())
}

/// Sets the build status and the conditions that go with it, unless they are set already.
pub(crate) fn set_status(package: &mut Package, status: BuildStatus, reason: &str, message: &str) {
    let has_same_cause =
        ready_condition(package).is_some_and(|ready| ready.reason == reason && ready.message == message);
    if package.status.build_status == status.as_str() && has_same_cause {
        return;
    }
    package.status.build_status = status.as_str().into();
    package.status.last_update_timestamp = timestamp_now();

    // With no source, the conditions hold for every generation, and new code needs no write of ours.
    let generation = if package.spec.source.is_empty() { 0 } else { package.generation() };
    let condition = |type_| Condition::new(type_, status.is_runnable(), reason, message, generation);
    let mut build_succeeded = condition("BuildSucceeded");
    if matches!(status, BuildStatus::Pending | BuildStatus::Running) {
        build_succeeded.status = "Unknown".into();
    }
    build_succeeded.set_in(&mut package.status.conditions);
    condition(READY).set_in(&mut package.status.conditions);
}
