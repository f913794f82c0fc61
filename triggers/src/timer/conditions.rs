//! The two times that a timer keeps in its status: when its spec took effect, and its last tick.

use fissile_resources::{Condition, Error, Resource, Store, TimeTrigger};
use jiff::{SignedDuration, Timestamp};
use tokio_util::sync::CancellationToken;

use crate::retry::{self, Stopped};
use crate::status::{FIRED, PAUSED, Trigger, condition_time, set_condition_at};

/// The condition whose time is when the current spec took effect.
const SCHEDULED: &str = TimeTrigger::READY_ALIAS;
/// Ticks this long before a spec took effect still fire, so that an edit right on a tick doesn't lose it.
const EDIT_OVERLAP: SignedDuration = SignedDuration::from_secs(1);

/// Edits the conditions of one spec of one timer, and waits until each edit is stored.
pub(super) struct TimerConditions<'a> {
    pub(super) store: &'a Store,
    pub(super) trigger: &'a TimeTrigger,
    pub(super) stop: &'a CancellationToken,
}

impl TimerConditions<'_> {
    /// Records when this spec took effect. Only ticks after the returned time are to be fired.
    pub(super) async fn register(&self, now: Timestamp) -> Result<Timestamp, Stopped> {
        let generation = self.trigger.generation();
        let mark_scheduled = |conditions: &mut Vec<Condition>| {
            let since = match Condition::find(conditions, SCHEDULED) {
                // After a restart the first time stands, so that a tick missed meanwhile is made up.
                Some(old) if old.is_true() && old.observed_generation == generation => return,
                // This undoes the overlap, which would make up the last tick of the pause.
                Some(old) if old.reason == PAUSED => now.saturating_add(EDIT_OVERLAP).unwrap_or(now),
                _ => now,
            };
            let scheduled = Condition::new(SCHEDULED, true, "CronRegistered", "", generation);
            set_condition_at(conditions, scheduled, since);
        };
        let stored = self.update_conditions(mark_scheduled).await?;
        let conditions = &stored.status.conditions;

        let registered = condition_time(conditions, SCHEDULED).unwrap_or(now);
        let mut handled_until = registered.saturating_sub(EDIT_OVERLAP).unwrap_or(registered);
        if let Some(created) = self.trigger.created() {
            handled_until = handled_until.max(created);
        }
        // The durable store may be new or in memory, and then only the status knows the last tick.
        if let Some(last_fired) = condition_time(conditions, FIRED) {
            handled_until = handled_until.max(last_fired);
        }
        Ok(handled_until)
    }

    /// Tries to claim a tick, and says whether this daemon is the one to fire it.
    ///
    /// A write can be stored although its reply is lost. The next attempt tells our own claim from another
    /// daemon's by `claim_id`.
    pub(super) async fn claim(&self, tick: Timestamp, claim_id: &str) -> Result<bool, Stopped> {
        let mut is_ours = false;
        let claim = |conditions: &mut Vec<Condition>| {
            let is_unclaimed = condition_time(conditions, FIRED).is_none_or(|fired| fired < tick);
            let is_own_claim =
                Condition::find(conditions, FIRED).is_some_and(|fired| fired.message == claim_id);

            is_ours = is_unclaimed || is_own_claim;
            if is_unclaimed {
                let fired = Condition::new(FIRED, true, "Tick", claim_id, self.trigger.generation());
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
        let trigger = self.trigger;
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
            retry::pause(&mut backoff, self.stop).await?;
        }
    }
}
