//! Turns what the executor and the controllers of routes and policies report into objects' conditions.

use fissile_executor::{EnvironmentState, Fault, FunctionState, Provisioned, Readiness, UpdateProgress};
use fissile_resources::{AccessPolicy, Condition, Environment, Function, HttpTrigger};

use crate::policies::PolicyStatus;
use crate::routes::RouteStatus;

const WORKERS_ADVICE: &str = "requests have waited for new pods. With the annotation fissile/workers, such as \
    \"64\", one pod of Fissile's Python image serves that many at once, in processes that share its /tmp and limits";

pub(super) fn set_function_status(function: &mut Function, state: &FunctionState) {
    let generation = state.generation;
    function.status.observed_generation = generation;
    function.status.observed_package_generation = state.package_generation;
    function.status.observed_load_request.clone_from(&state.load_request);
    function.status.revision = state.revision;
    function.status.instances = state.instances.into();
    function.status.provisioned_ready = state.provisioned.map_or(0, |provisioned| provisioned.ready.into());
    function.status.provisioned_target = state.provisioned.map_or(0, |provisioned| provisioned.target.into());
    function.status.provisioned_spec_target =
        state.provisioned.map_or(0, |provisioned| provisioned.base.into());

    let conditions = &mut function.status.conditions;
    true_unless("Ready", state.fault.as_ref(), "Available", generation).set_in(conditions);
    true_unless("PackageReady", state.package_fault.as_ref(), "PackageReady", generation).set_in(conditions);
    up_to_date_condition(state).set_in(conditions);
    match state.provisioned {
        Some(provisioned) => provisioned_condition(provisioned, generation).set_in(conditions),
        None => conditions.retain(|condition| condition.type_ != "Provisioned"),
    }
    let advice = state.needs_workers.then_some(WORKERS_ADVICE);
    set_notice(conditions, "WorkersSuggested", "RequestsWaitedForPods", advice, generation);
}

fn up_to_date_condition(state: &FunctionState) -> Condition {
    let condition = |holds, reason: &str, message| {
        Condition::new(Function::UP_TO_DATE, holds, reason, message, state.generation)
    };
    let revision = state.revision;
    match &state.update {
        UpdateProgress::Loaded => condition(true, "Loaded", format!("revision {revision} serves")),
        UpdateProgress::NotLoaded => condition(
            true,
            "NotLoaded",
            format!("revision {revision} serves, and is loaded at its first request"),
        ),
        UpdateProgress::Loading { delay } => {
            let delay = delay.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
            condition(false, "Loading", format!("revision {revision} serves, and a load is under way{delay}"))
        }
        UpdateProgress::Blocked { fault, earlier_serves: true } => {
            let message = format!("revision {revision} keeps serving in place of the update: {fault}");
            condition(false, &fault.reason.to_string(), message)
        }
        UpdateProgress::Blocked { fault, earlier_serves: false } => {
            false_because(Function::UP_TO_DATE, fault, state.generation)
        }
    }
}

fn provisioned_condition(provisioned: Provisioned, generation: i64) -> Condition {
    let Provisioned { ready, target, .. } = provisioned;
    let is_satisfied = target > 0 && ready >= target;
    let mut message = format!("{ready} of {target} instances are warm");
    let reason = if target == 0 {
        message = "no instance is to be kept warm now".into();
        "ProvisionedDisabled"
    } else if provisioned.is_clamped {
        message.push_str(", and the function may have no more than that");
        "ProvisionedClamped"
    } else if is_satisfied {
        "ProvisionedSatisfied"
    } else {
        "ProvisionedWarming"
    };
    Condition::new("Provisioned", is_satisfied, reason, message, generation)
}

pub(super) fn set_environment_status(environment: &mut Environment, state: &EnvironmentState) {
    let generation = state.generation;
    environment.status.observed_generation = generation;

    let ready = match &state.readiness {
        Readiness::Ready => Condition::new("Ready", true, "Available", "", generation),
        Readiness::Failed(fault) => false_because("Ready", fault, generation),
        Readiness::Installing => {
            let message = "installing the runtime; requests wait until that is done";
            Condition::new("Ready", false, "RuntimeInstalling", message, generation)
        }
    };
    let conditions = &mut environment.status.conditions;
    ready.set_in(conditions);
    set_notice(conditions, "FilesShared", "NoSandbox", state.shared_files.as_deref(), generation);
}

pub(super) fn set_route_status(trigger: &mut HttpTrigger, status: &RouteStatus) {
    let generation = status.generation;
    trigger.status.observed_generation = generation;

    for type_ in ["RouteAdmitted", "Ready"] {
        let condition = match &status.rejection {
            Some(rejection) => Condition::new(type_, false, rejection.reason, &rejection.message, generation),
            None => Condition::new(type_, true, "RouteAdmitted", "", generation),
        };
        condition.set_in(&mut trigger.status.conditions);
    }
}

pub(super) fn set_policy_status(policy: &mut AccessPolicy, status: &PolicyStatus) {
    let generation = status.generation;
    policy.status.observed_generation = generation;

    let ready = match &status.fault {
        Some(fault) => Condition::new("Ready", false, fault.reason, &fault.message, generation),
        None => Condition::new("Ready", true, "InForce", "", generation),
    };
    let conditions = &mut policy.status.conditions;
    ready.set_in(conditions);
    let warnings = (!status.key_warnings.is_empty()).then(|| status.key_warnings.join("; "));
    set_notice(conditions, "KeysDoubtful", "CheckTheSecret", warnings.as_deref(), generation);
}

fn true_unless(type_: &str, fault: Option<&Fault>, reason_if_true: &str, generation: i64) -> Condition {
    match fault {
        Some(fault) => false_because(type_, fault, generation),
        None => Condition::new(type_, true, reason_if_true, "", generation),
    }
}

fn false_because(type_: &str, fault: &Fault, generation: i64) -> Condition {
    Condition::new(type_, false, &fault.reason.to_string(), &fault.message, generation)
}

/// A notice is a condition that is there only while it has a message.
fn set_notice(
    conditions: &mut Vec<Condition>,
    type_: &str,
    reason: &str,
    message: Option<&str>,
    generation: i64,
) {
    match message {
        Some(message) => Condition::new(type_, true, reason, message, generation).set_in(conditions),
        None => conditions.retain(|condition| condition.type_ != type_),
    }
}
