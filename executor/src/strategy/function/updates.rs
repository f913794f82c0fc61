//! Chooses which of a function's revisions serves, and which is loaded to take its place.
//!
//! Three things are compared by their fingerprints. The *active* plan is the one whose instances take
//! requests. The *wanted* one is what the spec calls for. The *last good* one is the revision that serves,
//! planned with the present secrets and environment. If the active plan is neither of the others it is
//! *outdated*: its instances go on serving until they are replaced, but no more are started.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::plan::{FunctionPlan, RevisionPlan, SlotSharing};
use crate::strategy::backoff::Backoff;
use crate::strategy::timers::NextWakeup;
use crate::{Fault, Fingerprint};

/// An update may have failed only because something that it needs was down.
const FAILED_UPDATE_BACKOFF: Backoff =
    Backoff { first: Duration::from_secs(5), max: Duration::from_secs(300) };

/// How the active plan is doing.
#[derive(Clone, Copy)]
pub(super) struct ActiveHealth {
    pub(super) has_instances: bool,
    /// Whether it fails to load, and has never done otherwise.
    pub(super) has_never_worked: bool,
}

struct FailedUpdate {
    fault: Fault,
    attempts: u32,
    retry_at: Instant,
}

/// The failures of the plans that a function is trying to move to.
#[derive(Default)]
pub(super) struct Updates {
    failed: HashMap<Fingerprint, FailedUpdate>,
}

impl Updates {
    /// Why a plan's last rollout failed.
    pub(super) fn fault_of(&self, plan: &RevisionPlan) -> Option<&Fault> {
        self.failed.get(&plan.fingerprint()?).map(|failed| &failed.fault)
    }

    /// Returns whether the fault is a new one.
    pub(super) fn on_failed(&mut self, fingerprint: Fingerprint, fault: Fault, now: Instant) -> bool {
        let earlier = self.failed.remove(&fingerprint);
        let is_new = earlier.as_ref().is_none_or(|earlier| earlier.fault != fault);
        let attempts = earlier.map_or(0, |earlier| earlier.attempts) + 1;
        let retry_at = now + FAILED_UPDATE_BACKOFF.delay_after(attempts);
        self.failed.insert(fingerprint, FailedUpdate { fault, attempts, retry_at });
        is_new
    }

    pub(super) fn on_succeeded(&mut self, fingerprint: Fingerprint) {
        self.failed.remove(&fingerprint);
    }

    /// Forgets the failures of plans that the function no longer has.
    pub(super) fn retain_failures_of(&mut self, plan: &FunctionPlan) {
        let current =
            [plan.wanted.fingerprint(), plan.last_good.as_ref().and_then(|plan| plan.fingerprint())];
        self.failed.retain(|fingerprint, _| current.contains(&Some(*fingerprint)));
    }

    /// The plan that should be active now, without waiting for a load. It may be the same one.
    pub(super) fn choose_active<'a>(
        &self,
        plan: &'a FunctionPlan,
        active: Option<&'a Arc<RevisionPlan>>,
        health: ActiveHealth,
    ) -> &'a Arc<RevisionPlan> {
        let wanted = &plan.wanted;
        let last_good = runnable_last_good(plan);
        let Some(active) = active else { return last_good.unwrap_or(wanted) };

        if runs_the_same(wanted, active) {
            return wanted;
        }
        if let Some(last_good) = last_good
            && runs_the_same(last_good, active)
        {
            // Callers lose nothing if an update replaces what has never worked, and its error is the one
            // that they need.
            let is_no_loss = health.has_never_worked && wanted.workload.is_ok();
            return if is_no_loss { wanted } else { last_good };
        }

        // If the revision that serves has lost a secret, say, its instances stay only while their
        // replacements load for the first time.
        let is_revoked = plan.last_good.as_ref().is_some_and(|last_good| last_good.workload.is_err());
        let wanted_may_load = wanted.workload.is_ok() && !(is_revoked && self.fault_of(wanted).is_some());
        let may_stay = health.has_instances
            && (last_good.is_some() || wanted_may_load)
            && active.routing.uid == wanted.routing.uid
            && active.policy.sharing != SlotSharing::SingleUse;
        if may_stay { active } else { last_good.unwrap_or(wanted) }
    }

    /// The plan to load beside the active one. `current` is the fingerprint of a rollout that is under way.
    pub(super) fn choose_candidate<'a>(
        &self,
        plan: &'a FunctionPlan,
        active: &RevisionPlan,
        current: Option<Fingerprint>,
        now: Instant,
        wakeup: &mut NextWakeup,
    ) -> Option<&'a Arc<RevisionPlan>> {
        if runs_the_same(&plan.wanted, active) {
            return None;
        }
        let wanted = Some(&plan.wanted).filter(|wanted| wanted.workload.is_ok());
        let last_good = runnable_last_good(plan).filter(|last_good| !runs_the_same(last_good, active));
        let candidates = || wanted.into_iter().chain(last_good);

        // A first attempt comes before a retry, and a retry that has begun is left to finish.
        let untried = candidates().find(|candidate| self.fault_of(candidate).is_none());
        let under_way = || candidates().find(|candidate| candidate.fingerprint() == current);
        let due_for_retry = || {
            candidates().filter(|candidate| is_safe_to_retry(candidate)).find(|candidate| {
                let failed = candidate.fingerprint().and_then(|fingerprint| self.failed.get(&fingerprint));
                failed.is_some_and(|failed| wakeup.is_due_else_schedule(failed.retry_at, now))
            })
        };
        untried.or_else(under_way).or_else(due_for_retry)
    }
}

pub(super) fn runs_the_same(one: &RevisionPlan, other: &RevisionPlan) -> bool {
    one.fingerprint().is_some() && one.fingerprint() == other.fingerprint()
}

pub(super) fn is_outdated(active: &RevisionPlan, plan: &FunctionPlan) -> bool {
    let mut current = plan.last_good.iter().chain([&plan.wanted]);
    active.workload.is_ok() && !current.any(|current| runs_the_same(current, active))
}

/// In an infinite environment, code that crashes as it loads takes every function's one process with it.
fn is_safe_to_retry(plan: &RevisionPlan) -> bool {
    plan.workload
        .as_ref()
        .is_ok_and(|workload| !workload.environment.shared || workload.environment.sandboxed)
}

/// `None` too if it differs from the wanted plan only in settings that need no new instances.
fn runnable_last_good(plan: &FunctionPlan) -> Option<&Arc<RevisionPlan>> {
    let last_good = plan.last_good.as_ref()?;
    (last_good.workload.is_ok() && !runs_the_same(last_good, &plan.wanted)).then_some(last_good)
}
