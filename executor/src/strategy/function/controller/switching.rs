//! Moves a function from one revision to the next.

use fissile_protocol::feed::change::Kind;

use super::FunctionController;
use crate::plan::FunctionPlan;
use crate::strategy::context::Context;
use crate::strategy::function::failures::StartFailures;
use crate::strategy::function::revisions::{self, Switch};
use crate::strategy::outbox::Command;
use crate::strategy::timers::NextWakeup;

impl FunctionController {
    /// Forgets what was known of the active workload, and leaves its pool.
    pub(super) fn leave_workload(&mut self, cx: &mut Context) {
        self.failures = StartFailures::default();
        self.status.on_new_fingerprint();
        self.demand.forget_unseen_grants();
        if let Some(workload) = self.workload() {
            cx.fair_share.remove_function(&self.name);
            cx.pools.remove_function(&workload.environment.name, &self.name);
        }
    }

    /// Makes any switch that needs no load, and then begins or cancels a rollout.
    pub(super) fn choose_revisions(
        &mut self,
        plan: &FunctionPlan,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) {
        let has_instances = self.instances.has_loaded_instance();
        if let Some(switch) = self.revisions.immediate_switch(plan, has_instances, self.failures.is_failing())
        {
            self.switch(switch, plan, cx);
        }
        self.revisions.choose_rollout(plan, cx, wakeup);
    }

    /// Makes a revision the active one. If its fingerprint is another, all instances are replaced.
    fn switch(&mut self, switch: Switch, plan: &FunctionPlan, cx: &mut Context) {
        let Switch { plan: next, loaded } = switch;
        let has_new_fingerprint = next.fingerprint() != self.fingerprint();
        if has_new_fingerprint {
            // Old instances are withdrawn before anything of the new revision is announced, so that no
            // router goes back to the old one. Routers get both in one batch.
            self.sizer.on_new_fingerprint(self.instances.busy_count());
            self.instances.retire_all("its function has changed", cx);
            if next.workload.is_err() {
                self.instances.end_long_drains();
            }
            self.leave_workload(cx);
        }

        if self.revisions.active.as_ref().is_none_or(|active| active.routing != next.routing) {
            cx.outbox.broadcast(&self.name, Kind::PutFunction(next.routing.clone()));
        }
        self.instances.set_policy(&next.policy);
        self.instances.add_standing_by(loaded);
        self.revisions.set_active(next.clone(), self.instances.has_loaded_instance(), cx);

        if has_new_fingerprint && let Ok(workload) = &next.workload {
            self.sizer.queue_scaler.reset_completion_gap(cx.now);
            cx.pools.add_function(&workload.environment.name, &self.name);
            if plan.is_in_use {
                cx.outbox.commands.push(Command::PrepareWorkload(workload.clone()));
            }
        }
    }

    /// Loads the next revision, if there is one, and switches to it when it is ready.
    pub(super) fn roll_out(&mut self, plan: &FunctionPlan, cx: &mut Context, wakeup: &mut NextWakeup) {
        self.choose_revisions(plan, cx, wakeup);
        // When one rollout ends, another may be due.
        while let Some(rollout) = &self.revisions.rollout {
            let policy = &rollout.plan.policy;
            let for_traffic =
                revisions::instances_to_take_over(&self.instances, self.demand.requests(), policy, cx.now);
            let wanted = for_traffic.max(self.minimum.instances(policy, cx.now, wakeup));
            // Memory must hold the old instances and the new at once.
            let memory_limit = cx.memory.instance_limits.get(&self.name);
            let room =
                memory_limit.map_or(u32::MAX, |limit| (*limit as u32).saturating_sub(self.instances.size()));
            let target = wanted.min(policy.max).min(room).max(1);

            if let Some(switch) = self.revisions.advance_rollout(target, cx, wakeup) {
                self.switch(switch, plan, cx);
            } else if self.revisions.rollout.is_some() {
                return;
            }
            self.choose_revisions(plan, cx, wakeup);
        }
    }
}
