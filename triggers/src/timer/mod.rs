//! Time triggers.
//!
//! A tick is claimed in the trigger's status, with a version check, before the function is called.
//! No tick is claimed twice, even if a daemon restarts, two daemons overlap or the clock is set back.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use fissile_invoke::{Invocation, InvokeError, Invoker};
use fissile_resources::{Condition, Error, Resource, Schedule, Store, TimeTrigger};
use jiff::{SignedDuration, Timestamp};
use tokio_util::sync::CancellationToken;

use crate::{
    retry::{self, Stopped},
    status::{StatusReporter, Trigger},
    supervise::supervise,
};

/// The condition whose time is when the current spec took effect.
const SCHEDULED: &str = TimeTrigger::READY_ALIAS;
/// The condition whose time is the last tick claimed. Fission's CRDs would prune a new field.
const FIRED: &str = "Fired";
/// How late a tick may still fire. It covers a restart or a failover.
const MAX_LATENESS: SignedDuration = SignedDuration::from_secs(60);
/// Ticks this long before a spec took effect still fire, so that an edit right on a tick doesn't lose it.
const EDIT_OVERLAP: SignedDuration = SignedDuration::from_secs(1);
/// Sleeps run on the monotonic clock, so a step of the wall clock is noticed only between them.
const MAX_SLEEP: Duration = Duration::from_secs(10);

type WallClock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// Fires the store's time triggers until `stop` is cancelled.
pub async fn run_timers(store: Store, invoker: Arc<dyn Invoker>, stop: CancellationToken) {
    run_timers_with_clock(Arc::new(Timestamp::now), store, invoker, stop).await;
}

/// The API of timers.
pub fn timer_routes(_work: fissile_work::Work) -> axum::Router {
    axum::Router::new()
}

async fn run_timers_with_clock(
    clock: WallClock,
    store: Store,
    invoker: Arc<dyn Invoker>,
    stop: CancellationToken,
) {
    supervise(&store, &stop, |trigger, stop| {
        let timer =
            Timer { trigger, store: store.clone(), invoker: invoker.clone(), clock: clock.clone(), stop };
        async move { _ = timer.run().await }
    })
    .await;
}

/// Fires one spec of one trigger.
struct Timer {
    trigger: TimeTrigger,
    store: Store,
    invoker: Arc<dyn Invoker>,
    clock: WallClock,
    stop: CancellationToken,
}

impl Timer {
    async fn run(&self) -> Result<(), Stopped> {
        let spec = &self.trigger.spec;
        let reporter = StatusReporter::start(&self.store, &self.trigger, &self.stop);
        let schedule: Schedule = match spec.cron.parse() {
            Ok(schedule) => schedule,
            Err(error) => {
                reporter.not_ready("InvalidCron", &error.to_string());
                return Ok(());
            }
        };
        let Ok(method) = spec.effective_method().parse() else {
            reporter.not_ready("InvalidMethod", &format!("{:?} is not an HTTP method", spec.method));
            return Ok(());
        };

        let mut invocation = Invocation::new(self.trigger.namespace(), &spec.function_ref.qualified_name());
        invocation.method = method;
        invocation.subpath = spec.effective_subpath().to_owned();
        invocation.set_header("x-fission-timer-name", self.trigger.name());

        let mut handled_until = self.register().await?;
        reporter.ready("CronRegistered");
        loop {
            let tick = self.wait_for_tick(&schedule, handled_until).await?;
            handled_until = tick;
            if !self.claim_tick(tick).await? {
                continue;
            }

            invocation.set_header("x-fission-timer-scheduled", &tick.to_string());
            // A tick runs at most once, so an attempt that may have run is not repeated.
            let never_ran =
                |error: &InvokeError| matches!(error, InvokeError::NotFound(_) | InvokeError::NotRun(_));
            let result = retry::invoke_with_retries(&*self.invoker, &invocation, never_ran, &self.stop).await;
            reporter.invocation_ended(&result);
        }
    }

    /// Records when this spec took effect. Only ticks after the returned time are to be fired.
    async fn register(&self) -> Result<Timestamp, Stopped> {
        let now = (self.clock)();
        let generation = self.trigger.generation();
        let mark_scheduled = |conditions: &mut Vec<Condition>| {
            // After a restart the first time stands, so that a tick missed meanwhile is made up.
            let is_registered = Condition::find(conditions, SCHEDULED)
                .is_some_and(|old| old.is_true() && old.observed_generation == generation);
            if !is_registered {
                let scheduled = Condition::new(SCHEDULED, true, "CronRegistered", "", generation);
                set_condition_at(conditions, scheduled, now);
            }
        };
        let stored = self.update_conditions(mark_scheduled).await?;
        let conditions = &stored.status.conditions;

        let registered = condition_time(conditions, SCHEDULED).unwrap_or(now);
        let mut handled_until = registered.saturating_sub(EDIT_OVERLAP).unwrap_or(registered);
        if let Some(created) = self.trigger.created() {
            handled_until = handled_until.max(created);
        }
        if let Some(last_fired) = condition_time(conditions, FIRED) {
            handled_until = handled_until.max(last_fired);
        }
        Ok(handled_until)
    }

    /// Waits until a tick later than `handled_until` is due. If several are, it gives the latest.
    async fn wait_for_tick(
        &self,
        schedule: &Schedule,
        handled_until: Timestamp,
    ) -> Result<Timestamp, Stopped> {
        let created = self.trigger.created().unwrap_or_default();
        while !self.stop.is_cancelled() {
            let now = (self.clock)();
            let too_late_until = now.saturating_sub(MAX_LATENESS).unwrap_or(now);
            // A schedule that has no further tick ends the timer.
            let mut tick = schedule.next_after(handled_until.max(too_late_until), created).ok_or(Stopped)?;

            if tick <= now {
                while let Some(later) = schedule.next_after(tick, created)
                    && later <= now
                {
                    tick = later;
                }
                return Ok(tick);
            }

            let delay = tick.duration_since(now).unsigned_abs().min(MAX_SLEEP);
            self.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        Err(Stopped)
    }

    /// Tries to claim a tick, and says whether this daemon is the one to fire it.
    async fn claim_tick(&self, tick: Timestamp) -> Result<bool, Stopped> {
        // A write can be stored although its reply is lost. The next attempt tells our own claim
        // from another daemon's by this random text.
        let claim_id = format!("claim {:016x}", fastrand::u64(..));
        let mut is_ours = false;
        let claim = |conditions: &mut Vec<Condition>| {
            let is_in_time = (self.clock)().duration_since(tick) <= MAX_LATENESS;
            let is_unclaimed = condition_time(conditions, FIRED).is_none_or(|fired| fired < tick);
            let is_own_claim =
                Condition::find(conditions, FIRED).is_some_and(|fired| fired.message == claim_id);

            is_ours = is_in_time && (is_unclaimed || is_own_claim);
            if is_ours {
                let fired = Condition::new(FIRED, true, "Tick", &claim_id, self.trigger.generation());
                set_condition_at(conditions, fired, tick);
            }
        };
        self.update_conditions(claim).await?;
        Ok(is_ours)
    }

    /// Edits the stored conditions, and retries while the store is away, so `edit` may run more than
    /// once. Fails if the trigger has been edited or deleted.
    async fn update_conditions(
        &self,
        mut edit: impl FnMut(&mut Vec<Condition>) + Send,
    ) -> Result<TimeTrigger, Stopped> {
        let trigger = &self.trigger;
        let mut backoff = retry::fast_backoff();
        loop {
            let update = self.store.update_status(trigger.namespace(), trigger.name(), |stored| {
                if trigger.is_same_spec(stored) {
                    edit(&mut stored.status.conditions);
                }
            });
            match update.await {
                Ok(stored) if trigger.is_same_spec(&stored) => return Ok(stored),
                Ok(_) | Err(Error::NotFound { .. }) => return Err(Stopped),
                Err(error) => tracing::warn!("timer {:?} waits for the store: {error}", trigger.name()),
            }
            retry::pause(&mut backoff, &self.stop).await?;
        }
    }
}

/// Replaces a condition, with `time` in whole seconds as its transition time.
fn set_condition_at(conditions: &mut Vec<Condition>, mut condition: Condition, time: Timestamp) {
    condition.last_transition_time = format!("{time:.0}");
    conditions.retain(|old| old.type_ != condition.type_);
    conditions.push(condition);
}

fn condition_time(conditions: &[Condition], type_: &str) -> Option<Timestamp> {
    Condition::find(conditions, type_)?.last_transition_time.parse().ok()
}
