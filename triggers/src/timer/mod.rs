//! Time triggers.
//!
//! A tick is claimed in the timer's record, and queued, in one transaction. No tick is claimed twice, even
//! if a daemon restarts, two daemons overlap or the clock is set back. A durable store that is in memory
//! neither lasts nor is shared, so there a tick is claimed in the status first.

mod call;
mod conditions;
mod routes;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use fissile_durable::Write;
use fissile_resources::{Resource, Schedule, TimeTrigger};
use fissile_work::Work;
use jiff::{SignedDuration, Timestamp};
use tokio_util::sync::CancellationToken;

use self::call::TimerCall;
use self::conditions::TimerConditions;
pub use self::routes::timer_routes;
use crate::lane::{self, LaneError, LogWakeups, TriggerLane};
use crate::retry::{self, Stopped};
use crate::{status::StatusReporter, supervise::supervise};

/// How late a tick may still be claimed. It covers a restart or a failover.
const MAX_LATENESS: SignedDuration = SignedDuration::from_secs(60);
/// How often a timer looks at a busy lane, in case a call has left it without an entry in the history.
const BUSY_RECHECK: Duration = Duration::from_secs(5);
/// With more dead letters than this, a timer deletes its oldest tenth.
const MAX_DEAD_LETTERS: u64 = 1000;

/// Queues the ticks of the time triggers until `stop` is cancelled.
pub async fn run_timers(work: Work, stop: CancellationToken) {
    let wakeups = LogWakeups::default();
    let timers = supervise(work.resources(), &stop, |trigger, stop| {
        serve_trigger(work.clone(), trigger, wakeups.clone(), stop)
    });
    tokio::select! {
        () = wakeups.forward_forever(work.store().subscribe()) => {}
        () = lane::erase_deleted_forever::<TimeTrigger>(&work, &wakeups) => {}
        () = timers => {}
    }
}

async fn serve_trigger(work: Work, trigger: TimeTrigger, wakeups: LogWakeups, stop: CancellationToken) {
    let reporter = StatusReporter::start(work.resources(), &trigger, &stop);
    let lane = TriggerLane::of(&work, &trigger);

    let fire = async {
        let schedule = match trigger.spec.cron.parse::<Schedule>() {
            Ok(schedule) => schedule,
            Err(error) => return reporter.not_ready("InvalidCron", &error.to_string()),
        };
        let call = match TimerCall::of(&trigger) {
            Ok(call) => call,
            Err(message) => return reporter.not_ready("InvalidMethod", &message),
        };
        if trigger.spec.paused {
            return reporter.paused();
        }

        let timer = Timer {
            trigger: &trigger,
            schedule,
            call,
            lane: &lane,
            conditions: TimerConditions { store: work.resources(), trigger: &trigger, stop: &stop },
            claim_id: format!("claim {:016x}", fastrand::u64(..)),
            reporter: &reporter,
            stop: &stop,
        };
        _ = timer.run(&wakeups).await;
    };
    // A timer that has no ticks can still be run by hand, so its history is followed all the same.
    let follow = stop.run_until_cancelled(lane.follow_history(trigger.uid(), &wakeups, &reporter));
    tokio::join!(fire, follow);
}

/// Fires one spec of one trigger.
struct Timer<'a> {
    trigger: &'a TimeTrigger,
    schedule: Schedule,
    call: TimerCall,
    lane: &'a TriggerLane,
    conditions: TimerConditions<'a>,
    /// Marks this task's claims in the status.
    claim_id: String,
    reporter: &'a StatusReporter,
    stop: &'a CancellationToken,
}

/// What a timer waits for before its next step.
enum Wait {
    Nothing,
    EndOfCall,
    Tick(Timestamp),
    /// The schedule has no further tick.
    Forever,
}

impl Timer<'_> {
    async fn run(&self, wakeups: &LogWakeups) -> Result<(), Stopped> {
        let clock = self.lane.store().clock();
        let mut call_ended = wakeups.subscribe(self.lane.name());
        let mut handled_until = self.conditions.register(clock.now()).await?;
        let mut backoff = retry::fast_backoff();

        while !self.stop.is_cancelled() {
            call_ended.mark_unchanged();
            let wait = match self.step(&mut handled_until).await {
                Ok(wait) => wait,
                Err(error) => {
                    error.report(self.reporter);
                    retry::pause(&mut backoff, self.stop).await?;
                    continue;
                }
            };
            backoff = retry::fast_backoff();
            self.reporter.ready("CronRegistered");

            let waiting = async {
                match wait {
                    Wait::Nothing => {}
                    Wait::EndOfCall => _ = tokio::time::timeout(BUSY_RECHECK, call_ended.changed()).await,
                    Wait::Tick(tick) => clock.sleep_until(tick).await,
                    Wait::Forever => std::future::pending().await,
                }
            };
            self.stop.run_until_cancelled(waiting).await;
        }
        Err(Stopped)
    }

    /// Claims a tick if one is due and the lane is empty.
    ///
    /// A commit that fails may have taken effect. The next step reads the record again, and so finds the
    /// tick either claimed and queued, or neither.
    async fn step(&self, handled_until: &mut Timestamp) -> Result<Wait, LaneError> {
        let mut record = self.lane.open(self.trigger).await?;
        if let Some(last_tick) = record.last_tick {
            self.reporter.fired(last_tick);
            *handled_until = last_tick.max(*handled_until);
        }

        let now = self.lane.store().clock().now();
        let Some(tick) = self.next_tick(*handled_until, now) else { return Ok(Wait::Forever) };
        if tick > now {
            return Ok(Wait::Tick(tick));
        }

        // Whoever queues a call after this count changes the record, which fails the claim.
        let queue = self.lane.counters().await?;
        if queue.pending() + queue.running > 0 {
            return Ok(Wait::EndOfCall);
        }
        if queue.dead > MAX_DEAD_LETTERS {
            self.lane.drop_dead_letters(queue.dead / 10).await?;
        }

        if self.lane.store().is_in_memory() && !self.claim_in_status(tick).await? {
            *handled_until = tick;
            return Ok(Wait::Nothing);
        }
        record.last_tick = Some(tick);
        let envelope = self.call.tick(tick, self.tick_after(tick));
        let enqueue = self.lane.enqueue(envelope, Bytes::new());
        self.lane.commit(&mut record, vec![Write::Enqueue(enqueue)]).await?;
        self.reporter.fired(tick);
        Ok(Wait::Nothing)
    }

    /// Says whether the tick is ours, and still in time after any wait for the resource store.
    async fn claim_in_status(&self, tick: Timestamp) -> Result<bool, LaneError> {
        let claim = self.conditions.claim(tick, &self.claim_id).await;
        let is_ours = claim.map_err(|Stopped| LaneError::Superseded)?;
        Ok(is_ours && self.lane.store().clock().now().duration_since(tick) <= MAX_LATENESS)
    }

    /// The first tick after `handled_until` that is not too late. If several are due, it is the latest.
    fn next_tick(&self, handled_until: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let too_late_until = now.saturating_sub(MAX_LATENESS).unwrap_or(now);
        let mut tick = self.tick_after(handled_until.max(too_late_until))?;
        while let Some(later) = self.tick_after(tick)
            && later <= now
        {
            tick = later;
        }
        Some(tick)
    }

    fn tick_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.schedule.next_after(time, self.trigger.created().unwrap_or_default())
    }
}
