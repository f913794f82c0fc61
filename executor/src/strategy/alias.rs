//! Moves an alias's traffic to the versions that its spec names, once they have instances for it.

use std::collections::HashMap;
use std::time::Duration;

use fissile_protocol::feed::{self, change::Kind};
use tokio::time::Instant;

use super::context::Context;
use super::function::{FunctionController, Warmth};
use super::timers::NextWakeup;
use crate::plan::{AliasPlan, AliasTarget};
use crate::{AliasProgress, AliasState, Name, Reason, Status};

/// A version's package is created just after the version.
const PACKAGE_COPY_WAIT: Duration = Duration::from_secs(5);

type Functions = HashMap<Name, Box<FunctionController>>;

pub(super) struct AliasController {
    plan: AliasPlan,
    /// Where routers send its requests. It is empty until it has resolved for the first time.
    targets: Vec<AliasTarget>,
    /// The versions that have been asked to start instances for it.
    warming: Vec<Name>,
    /// When its spec or its versions last changed what it wants.
    wanted_since: Instant,
    /// Since when those versions have had instances, and no host for more.
    waiting_for_hosts_since: Option<Instant>,
    last_reported: Option<AliasState>,
}

impl AliasController {
    /// It carries on from the targets in the alias's status, which an earlier daemon may have written.
    pub(super) fn new(plan: AliasPlan, cx: &mut Context) -> Self {
        let targets = plan.recorded.clone();
        let alias = Self {
            plan,
            targets,
            warming: Vec::new(),
            wanted_since: cx.now,
            waiting_for_hosts_since: None,
            last_reported: None,
        };
        if let Some(change) = alias.announcement() {
            cx.outbox.broadcast(&alias.plan.name, change);
        }
        alias
    }

    pub(super) fn put_plan(&mut self, plan: AliasPlan, now: Instant) {
        if plan.wanted != self.plan.wanted {
            self.wanted_since = now;
            self.waiting_for_hosts_since = None;
        }
        self.plan = plan;
    }

    /// What routers are told of it, unless it has no targets.
    fn announcement(&self) -> Option<Kind> {
        let to_feed = |target: &AliasTarget| feed::Target {
            function: Some((&target.version).into()),
            weight: target.weight,
        };
        let targets: Vec<_> = self.targets.iter().map(to_feed).collect();
        (!targets.is_empty())
            .then(|| Kind::PutAlias(feed::Alias { name: Some((&self.plan.name).into()), targets }))
    }

    /// Returns the versions whose minimum of instances has changed.
    pub(super) fn reconcile(
        &mut self,
        functions: &mut Functions,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) -> Vec<Name> {
        let mut needs = Vec::new();
        let progress = match self.plan.wanted.clone() {
            Err(unresolved) => AliasProgress::Unresolved(unresolved),
            Ok(wanted) if wanted == self.targets => AliasProgress::Serving,
            Ok(wanted) => {
                needs = self.instances_needed(&wanted, functions, cx.now);
                let progress = self.progress_of(&needs, functions, cx, wakeup);
                if progress == AliasProgress::Serving {
                    needs.clear();
                    self.switch_to(wanted, cx);
                }
                progress
            }
        };
        self.report(progress, cx);
        self.set_warming(needs, functions)
    }

    /// Returns the versions that no longer need instances for it.
    pub(super) fn remove(mut self, functions: &mut Functions, cx: &mut Context) -> Vec<Name> {
        cx.outbox.broadcast(&self.plan.name, Kind::RemoveAlias((&self.plan.name).into()));
        self.set_warming(Vec::new(), functions)
    }

    /// The instances that each version needs before its share of the requests can grow.
    fn instances_needed(
        &self,
        wanted: &[AliasTarget],
        functions: &Functions,
        now: Instant,
    ) -> Vec<(Name, u32)> {
        let mut instances_in_use = 0;
        for target in self.targets.iter().filter(|target| target.weight > 0) {
            // Routers don't serve an alias that lacks one of its versions, so there is nothing to protect.
            let Some(version) = functions.get(&target.version).filter(|version| version.exists()) else {
                return Vec::new();
            };
            instances_in_use += version.instances.recently_used_count(now);
        }
        if self.targets.is_empty() {
            return Vec::new();
        }

        let mut needs = Vec::new();
        for target in wanted {
            let present = self.targets.iter().find(|present| present.version == target.version);
            let present_weight = present.map_or(0, |present| present.weight);
            let share = (instances_in_use * target.weight).div_ceil(100);
            let needed = share.max(u32::from(present_weight == 0));
            if target.weight > present_weight && needed > 0 {
                needs.push((target.version.clone(), needed));
            }
        }
        needs
    }

    fn progress_of(
        &mut self,
        needs: &[(Name, u32)],
        functions: &Functions,
        cx: &Context,
        wakeup: &mut NextWakeup,
    ) -> AliasProgress {
        let mut progress = AliasProgress::Serving;
        for (name, needed) in needs {
            let Some(version) = functions.get(name) else { return AliasProgress::Loading };
            match version.warmth(*needed, cx) {
                Warmth::Enough => {}
                // It hasn't tried since the move began, so its failure may be an old one.
                Warmth::Failed(_) if !self.warming.contains(name) => progress = AliasProgress::Loading,
                Warmth::Failed(fault)
                    if fault.reason == Reason::PackageNotFound
                        && !wakeup.is_due_else_schedule(self.wanted_since + PACKAGE_COPY_WAIT, cx.now) =>
                {
                    progress = AliasProgress::Loading;
                }
                Warmth::Failed(fault) => {
                    return AliasProgress::Failed(name.qualifier().unwrap_or_default().into(), fault);
                }
                Warmth::Loading => {
                    self.waiting_for_hosts_since = None;
                    progress = AliasProgress::Loading;
                }
                Warmth::WaitingForFurtherHosts => {
                    let since = *self.waiting_for_hosts_since.get_or_insert(cx.now);
                    if !wakeup.is_due_else_schedule(since + cx.wait_for_further_hosts(), cx.now) {
                        progress = AliasProgress::Loading;
                    }
                }
            }
        }
        progress
    }

    fn switch_to(&mut self, targets: Vec<AliasTarget>, cx: &mut Context) {
        tracing::info!(alias = %self.plan.name, targets = ?versions_and_weights(&targets), "moving the traffic");
        self.targets = targets;
        self.waiting_for_hosts_since = None;
        if let Some(change) = self.announcement() {
            cx.outbox.broadcast(&self.plan.name, change);
        }
    }

    fn set_warming(&mut self, needs: Vec<(Name, u32)>, functions: &mut Functions) -> Vec<Name> {
        let warming = needs.iter().map(|(version, _)| version.clone()).collect();
        let earlier = std::mem::replace(&mut self.warming, warming);
        let released = earlier.into_iter().filter(|version| !self.warming.contains(version));

        let mut changed = Vec::new();
        for (name, instances) in released.map(|version| (version, 0)).chain(needs) {
            if let Some(version) = functions.get_mut(&name)
                && version.set_minimum_for_alias(&self.plan.name, instances)
            {
                changed.push(name);
            }
        }
        changed
    }

    fn report(&mut self, progress: AliasProgress, cx: &mut Context) {
        let state = AliasState {
            uid: self.plan.uid.clone(),
            generation: self.plan.generation,
            targets: versions_and_weights(&self.targets),
            progress,
            drift: self.plan.drift,
        };
        if self.last_reported.as_ref() != Some(&state) {
            self.last_reported = Some(state.clone());
            cx.outbox.statuses.push(Status::Alias(self.plan.object.clone(), state));
        }
    }
}

fn versions_and_weights(targets: &[AliasTarget]) -> Vec<(String, u32)> {
    let version_name = |target: &AliasTarget| target.version.qualifier().unwrap_or_default().to_owned();
    targets.iter().map(|target| (version_name(target), target.weight)).collect()
}
