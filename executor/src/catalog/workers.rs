//! The annotation `fissile/workers`, by which one Python pod serves several requests, each in a process
//! of its own.

use fissile_environments::Runtime;
use fissile_resources::{Environment, ExecutorType, Function};

use super::policy::{longest_request, whole_number};
use crate::plan::{ScalingPolicy, SlotSharing};
use crate::{EnvironmentPlan, Fault, Reason, Workers};

const WORKERS: &str = "fissile/workers";
const MAX_WORKERS: u32 = 1024;

pub(super) fn of_environment(environment: &Environment) -> Result<Option<u32>, Fault> {
    let count = whole_number(environment, WORKERS, 1..=MAX_WORKERS)?;
    match environment_conflict(environment) {
        Some(conflict) if count > Some(1) => Err(conflict_fault(conflict)),
        _ => Ok(count),
    }
}

/// How many workers a function's pods have. Its own annotation overrides its environment's, which it
/// ignores if it doesn't suit them.
pub(super) fn count(function: &Function, environment: &EnvironmentPlan) -> Result<u32, Fault> {
    let own = whole_number(function, WORKERS, 1..=MAX_WORKERS)?;
    match (own, conflict(function, environment)) {
        (Some(2..), Some(conflict)) => Err(conflict_fault(conflict)),
        (_, Some(_)) => Ok(1),
        (Some(own), None) => Ok(own),
        (None, None) => Ok(of_environment(&environment.resource)?.unwrap_or(1)),
    }
}

/// Adds a function's workers to its policy. [`count`] reports what is wrong with them.
pub(super) fn apply(policy: &mut ScalingPolicy, function: &Function, environment: Option<&EnvironmentPlan>) {
    let Some(environment) = environment else { return };
    let count = count(function, environment).unwrap_or(1);
    if count > 1 {
        policy.workers = Some(Workers { count, timeout: longest_request(function) });
        policy.slots = count;
        return;
    }
    let is_python =
        Runtime::for_image(&environment.resource.spec.runtime.image).is_some_and(Runtime::is_python);
    let has_opted_out = whole_number(function, WORKERS, 1..=1).is_ok_and(|own| own.is_some());
    policy.could_use_workers = is_python
        && !has_opted_out
        && conflict(function, environment).is_none()
        && policy.sharing == SlotSharing::Shared
        && policy.target.is_none();
}

fn conflict(function: &Function, environment: &EnvironmentPlan) -> Option<&'static str> {
    let spec = &function.spec;
    if spec.executor() == ExecutorType::Container {
        Some("a container function runs its own server")
    } else if spec.once_only {
        Some("onceOnly gives each request a pod of its own")
    } else if spec.effective_requests_per_pod() > 1 {
        Some("requestsPerPod above 1 runs several requests in one process")
    } else {
        environment_conflict(&environment.resource)
    }
}

fn environment_conflict(environment: &Environment) -> Option<&'static str> {
    if environment.spec.is_infinite() {
        Some("an infinite environment runs all its functions in one process")
    } else if Runtime::for_image(&environment.spec.runtime.image).is_some_and(|runtime| !runtime.is_python())
    {
        Some("only Python pods have workers")
    } else {
        None
    }
}

fn conflict_fault(conflict: &str) -> Fault {
    Fault::new(Reason::InvalidAnnotation, format!("the annotation {WORKERS} can't be used: {conflict}"))
}
