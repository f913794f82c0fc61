//! Functions that have hosts of their own: newdeploy and container ones, on a cluster.
//!
//! Each fingerprint of such a function gets an environment plan to itself, with an empty pool. So the
//! strategy starts and drains its hosts as it does any others, and an update's hosts run beside the old ones.

use std::sync::Arc;

use fissile_resources::{Environment, ExecutorType, Function, Resource};

use super::code::Code;
use super::planner::Planner;
use super::{fingerprint, policy, workers};
use crate::plan::{RevisionPlan, ScalingTarget};
use crate::{Dedicated, DedicatedRole, EnvironmentPlan, Fault, Name};

pub(super) fn plan(
    planner: &Planner<'_>,
    name: &Name,
    function: &Arc<Function>,
    code: Result<Code, Fault>,
) -> RevisionPlan {
    let environment = if function.spec.executor() == ExecutorType::Container {
        // Its image holds all that it runs.
        Some(planner.environment(Environment::named(&name.namespace, "").into()))
    } else {
        planner.environment_of(name, function)
    };

    let mut policy = planner.policy(function, None);
    let autoscaled = !policy::has_target(function);
    if autoscaled {
        policy.target = Some(ScalingTarget::Autoscaler);
    }
    workers::apply(&mut policy, function, environment.as_deref());
    let routing = policy::routing(name, function, &policy, environment.as_deref());

    let mut workload = planner.workload(name, function, &policy, environment, code);
    if let Ok(workload) = &mut workload {
        let sources = planner.variable_sources(name, function);
        let environment = &workload.environment.resource;
        workload.fingerprint =
            fingerprint::with_pod_inputs(workload.fingerprint, function, environment, &sources);

        let dedicated = Dedicated {
            function: function.clone(),
            version: workload.version.clone(),
            role: DedicatedRole::Serving,
            min: policy.min,
            max: policy.max,
            autoscaled,
        };
        workload.environment = Arc::new(EnvironmentPlan {
            // No environment can have this name.
            name: name.sibling(&format!("function/{}/{}", name.name, workload.fingerprint)),
            fingerprint: workload.fingerprint,
            pool_size: 0,
            max_pool_size: 0,
            shared: false,
            dedicated: Some(dedicated),
            ..EnvironmentPlan::clone(&workload.environment)
        });
    }

    RevisionPlan { revision: None, routing, policy, workload: workload.map(Arc::new) }
}
