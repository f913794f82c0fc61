//! How a function's own variables reach its instances: as a process starts, or as the function is loaded.

use fissile_resources::{ExecutorType, Function, pooled_variable_fault};

use super::objects::Objects;
use crate::plan::OwnVariables;
use crate::variables::{Container, Variables};
use crate::{EnvironmentPlan, Fault, Name, Reason};

/// Linux refuses to start a program with a longer variable.
const MAX_VARIABLE_BYTES: usize = 127 * 1024;
const MAX_TOTAL_BYTES: usize = 512 * 1024;

/// `None` if the function needs nothing from the daemon beyond what its host has.
pub(super) fn resolve(
    objects: &Objects,
    name: &Name,
    function: &Function,
    environment: &EnvironmentPlan,
    on_cluster: bool,
) -> Result<Option<OwnVariables>, Fault> {
    let is_pooled = function.spec.executor() == ExecutorType::Poolmgr;
    // A sandbox gets its variables with its limits, and a function's own pod gets them from the kubelet.
    if environment.sandboxed || (on_cluster && !is_pooled) {
        return Ok(None);
    }

    let own = if is_pooled {
        of_pooled_function(objects, name, function, environment, on_cluster)?
    } else {
        let all = objects.variables(name, &Container::runtime(&environment.resource, Some(function)))?;
        (all != environment.variables).then_some(OwnVariables::AtStart(all))
    };
    if own.is_some() && environment.shared {
        let message = "a function of an infinite environment can't have variables of its own, since all of \
                       that environment's functions share one process";
        return Err(Fault::new(Reason::Unsupported, message));
    }
    Ok(own)
}

fn of_pooled_function(
    objects: &Objects,
    name: &Name,
    function: &Function,
    environment: &EnvironmentPlan,
    on_cluster: bool,
) -> Result<Option<OwnVariables>, Fault> {
    if function.spec.env.is_empty() && function.spec.env_from.is_empty() {
        return Ok(None);
    }

    let container = || Container::pooled(&environment.resource, function);
    let of_host =
        objects.variables(name, &Container::runtime(&environment.resource, None).without_pod_fields())?;
    let added = objects.variables(name, &container().without_pod_fields())?.without(&of_host);
    if added.as_map().is_empty() {
        return Ok(None);
    }
    check(&added)?;

    // A local command is not expected to know our additions to the protocol, and can be started afresh.
    if !on_cluster && !environment.bundled {
        return Ok(Some(OwnVariables::AtStart(objects.variables(name, &container())?)));
    }
    Ok(Some(OwnVariables::AtLoad(added)))
}

/// Validation has seen neither the keys that come through `envFrom`, nor what kubectl has written.
fn check(variables: &Variables) -> Result<(), Fault> {
    let invalid = |message| Err(Fault::new(Reason::InvalidSpec, message));
    let mut total_bytes = 0;
    for (name, value) in variables.as_map() {
        if let Some(fault) = pooled_variable_fault(name) {
            return invalid(format!("variable {name:?} {fault}"));
        }
        let bytes = name.len() + value.len();
        if bytes > MAX_VARIABLE_BYTES {
            return invalid(format!("variable {name:?} is longer than {} KiB", MAX_VARIABLE_BYTES / 1024));
        }
        total_bytes += bytes;
    }
    if total_bytes > MAX_TOTAL_BYTES {
        return invalid(format!("the function's variables take more than {} KiB", MAX_TOTAL_BYTES / 1024));
    }
    Ok(())
}
