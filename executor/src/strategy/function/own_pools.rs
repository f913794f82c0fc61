//! The pools that a function with dedicated hosts has to itself: one for each fingerprint that it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::strategy::context::Context;
use crate::strategy::timers::NextWakeup;
use crate::{DedicatedRole, EnvironmentPlan, Name};

/// The backend hears of two pools in no fixed order. This lets it hear of the one that has taken over the
/// function's Service, before it hears that the other has gone.
const HAND_OVER_TIME: Duration = Duration::from_secs(1);

struct OwnPool {
    /// As the catalog made it.
    plan: Arc<EnvironmentPlan>,
    role: DedicatedRole,
    /// When it stopped serving, if it has ever served.
    replaced_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct OwnPools {
    by_name: BTreeMap<Name, OwnPool>,
}

impl OwnPools {
    /// Creates or updates the pool of a dedicated plan. It does nothing for an environment's own plan.
    pub(super) fn put(&mut self, plan: &Arc<EnvironmentPlan>, role: DedicatedRole, cx: &mut Context) {
        if plan.dedicated.is_none() {
            return;
        }
        let mut replaced_at = None;
        if let Some(pool) = self.by_name.get(&plan.name) {
            if Arc::ptr_eq(&pool.plan, plan) && pool.role == role {
                return;
            }
            replaced_at = if pool.role == DedicatedRole::Serving { Some(cx.now) } else { pool.replaced_at };
        }

        let mut with_role = EnvironmentPlan::clone(plan);
        if let Some(dedicated) = &mut with_role.dedicated {
            dedicated.role = role;
        }
        cx.pools.put_environment(Arc::new(with_role), &mut cx.outbox);
        self.by_name.insert(plan.name.clone(), OwnPool { plan: plan.clone(), role, replaced_at });
    }

    /// Removes the pools that are not `in_use`. One that has served stays while any instance is draining,
    /// since its hosts end with it.
    pub(super) fn remove_unused(
        &mut self,
        in_use: &[Option<&Name>],
        is_draining: bool,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) {
        let unused = self.by_name.values().filter(|pool| !in_use.contains(&Some(&pool.plan.name)));
        let unused: Vec<_> = unused.map(|pool| pool.plan.clone()).collect();
        for plan in unused {
            self.put(&plan, DedicatedRole::Standby, cx);
            let replaced_at = self.by_name.get(&plan.name).and_then(|pool| pool.replaced_at);
            let may_go = replaced_at.is_none_or(|replaced_at| {
                !is_draining && wakeup.is_due_else_schedule(replaced_at + HAND_OVER_TIME, cx.now)
            });
            if may_go {
                self.by_name.remove(&plan.name);
                cx.pools.remove_environment(&plan.name, &mut cx.outbox);
            }
        }
    }

    pub(super) fn remove_all(&mut self, cx: &mut Context) {
        for name in std::mem::take(&mut self.by_name).into_keys() {
            cx.pools.remove_environment(&name, &mut cx.outbox);
        }
    }
}
