//! Turns what the executor and the route table report into objects' conditions.

use fissile_executor::{EnvironmentState, Fault, FunctionState, Readiness};
use fissile_resources::{Condition, Environment, Function, HttpTrigger};

use crate::routes::RouteStatus;

const WORKERS_ADVICE: &str = "requests have waited for new pods. With the annotation fissile/workers, such as \
    \"64\", one pod of Fissile's Python image serves that many at once, in processes that share its /tmp and limits";

pub(super) fn set_function_status(function: &mut Function, state: &FunctionState) {
    let generation = state.generation;
    function.status.observed_generation = generation;
    function.status.instances = state.instances.into();

    let conditions = &mut function.status.conditions;
    true_unless("Ready", state.fault.as_ref(), "Available", generation).set_in(conditions);
    true_unless("PackageReady", state.package_fault.as_ref(), "PackageReady", generation).set_in(conditions);
    let advice = state.needs_workers.then_some(WORKERS_ADVICE);
    set_notice(conditions, "WorkersSuggested", "RequestsWaitedForPods", advice, generation);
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
