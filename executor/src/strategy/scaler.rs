//! How many instances a queue calls for.
//!
//! A queue's length can't tell a thousand 1 ms requests from a thousand 30 s ones, so this looks at
//! how slots turn over. Each rule names a target, and the highest wins:
//!
//! - *Long requests* outlast a start, so every waiter gets an instance.
//! - A *short queue* at most doubles the instances. It is served unless requests are still
//!   completing, and either they are quick or the queue is the tail of a long one.
//! - In a *stall* nothing completes, and the target grows with the square of its length. A hiccup
//!   adds one instance; a second of silence adds forty.
//! - Otherwise a *probe* adds some instances, and keeps them only if throughput rises.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::{Wake, backoff};

/// Requests below this are quick: waiting for a slot beats starting an instance.
const QUICK: Duration = Duration::from_millis(20);
const LONG: Duration = Duration::from_secs(1);
/// A stall adds the square of how many of these it has lasted.
const STALL_UNIT: Duration = Duration::from_millis(150);
const STALL_STEP: Duration = Duration::from_millis(50);
/// The queue must last this long, and see this many completions, to measure throughput.
const WINDOW: Duration = Duration::from_millis(200);
/// Quick requests depend on the CPU, whose share on a busy machine wanders over shorter times.
const QUICK_WINDOW: Duration = Duration::from_millis(500);
const WINDOW_COMPLETIONS: u64 = 4;
/// A queue that empties for less than this counts as unbroken.
const LULL: Duration = Duration::from_millis(50);
/// A probe succeeds if it yields this share of what its instances would add at best.
const WORTHWHILE: f64 = 0.35;

/// A function's state, as far as scaling goes.
#[derive(Clone, Copy)]
pub(super) struct Picture {
    /// Instances that take requests. At least 1.
    pub(super) open: u32,
    /// Instances that would leave no request waiting, within the function's limit.
    pub(super) needed: u32,
}

/// Completed requests and the time that they took.
#[derive(Clone, Copy, Default)]
struct Work {
    completed: f64,
    seconds: f64,
}

impl Work {
    fn mean(self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds / self.completed).ok()
    }
}

/// A stretch of queueing with a fixed number of instances.
struct Window {
    since: Instant,
    open: u32,
    work: Work,
}

struct Probe {
    from: u32,
    to: u32,
    throughput: f64,
}

#[derive(Default)]
pub(super) struct Scaler {
    /// Fades by half each second, but only when there is news.
    recent: Work,
    /// The last completion, or when the function came into use or got its first instance.
    progress: Option<Instant>,
    /// When the queue last moved or formed, and the instances that there were then.
    stall: Option<(Instant, u32)>,
    /// The best mean time while this queue has lasted. Contention only makes it worse.
    quickest: Option<Duration>,
    /// Whether this queue has been long. Then a short one is its tail, and about to go anyway.
    was_long: bool,
    empty_since: Option<Instant>,
    window: Option<Window>,
    /// The last few windows' throughput. A probe must beat the best, so that noise rarely passes.
    history: VecDeque<f64>,
    probe: Option<Probe>,
    failed_probes: u32,
    rest_until: Option<Instant>,
}

impl Scaler {
    /// Restarts the clocks that measure silence.
    pub(super) fn begin(&mut self, now: Instant) {
        self.progress = Some(now);
        self.stall = None;
    }

    pub(super) fn observe(&mut self, now: Instant, completed: u64, busy: Duration) {
        let (completed, seconds) = (completed as f64, busy.as_secs_f64());
        if let Some(window) = &mut self.window {
            window.work.completed += completed;
            window.work.seconds += seconds;
        }
        self.recent.seconds += seconds;
        if completed > 0.0 {
            let fade = 0.5f64.powf(self.progress.map_or(0.0, |at| (now - at).as_secs_f64()));
            self.recent.completed = self.recent.completed * fade + completed;
            self.recent.seconds = (self.recent.seconds - seconds) * fade + seconds;
            self.begin(now);
        }
    }

    /// The number of instances to have. It is below `open` only to undo a probe.
    pub(super) fn target(&mut self, now: Instant, picture: Picture, wake: &mut Wake) -> u32 {
        let Picture { open, needed } = picture;
        if self.empty_since.is_some_and(|since| now - since > LULL) {
            (self.window, self.probe, self.quickest, self.was_long) = (None, None, None, false);
        }
        if needed <= open {
            self.stall = None;
            self.empty_since.get_or_insert(now);
            return open;
        }
        self.empty_since = None;

        let service = self.recent.mean();
        self.quickest = self.quickest.into_iter().chain(service).min();
        if self.quickest.is_some_and(|quickest| quickest >= LONG) {
            return needed;
        }
        let short = needed - open <= open.max(2);
        self.was_long |= !short;
        if short {
            // Patience grows with size, or hiccups would double a quick function again and again.
            let patience = (QUICK / 2).saturating_mul(open.saturating_mul(open)).clamp(QUICK, LONG / 2);
            let quiet_since = *self.progress.get_or_insert(now);
            let worthwhile = !self.was_long && service.is_some_and(|service| service >= QUICK);
            if worthwhile || wake.reached(quiet_since + patience, now) {
                return needed;
            }
        }
        let probed = self.probe(now, picture);
        self.stalled(now, open, wake).map_or(probed, |target| target.max(probed)).min(needed)
    }

    fn stalled(&mut self, now: Instant, open: u32, wake: &mut Wake) -> Option<u32> {
        let (since, base) = *self.stall.get_or_insert((now, open));
        let patience = match self.recent.mean() {
            // More likely the machine has paused than that every request has turned slow.
            Some(usual) if usual < QUICK => STALL_UNIT.saturating_mul(base),
            usual => STALL_STEP.saturating_mul(base).max(usual.unwrap_or_default().saturating_mul(2)),
        };
        let start = since + patience.min(LONG);
        if !wake.reached(start, now) {
            return None;
        }
        wake.at(now + STALL_STEP);
        // If the queue outlasts the stall, what was added for it must prove itself like any probe.
        if let Some(throughput) = self.history.iter().copied().reduce(f64::max) {
            self.probe.get_or_insert(Probe { from: base, to: base, throughput });
        }
        let units = (now - start).div_duration_f64(STALL_UNIT);
        Some((base + 1).saturating_add((units * units) as u32).max(open))
    }

    fn probe(&mut self, now: Instant, Picture { open, needed }: Picture) -> u32 {
        let growing = self.probe.as_ref().map(|probe| probe.to.min(needed)).filter(|to| open < *to);
        if let Some(target) = growing {
            self.window = None;
            return target;
        }
        let Some((throughput, quick)) = self.measure(now, open) else { return open };
        if let Some(probe) = self.probe.take().filter(|probe| open > probe.from) {
            let at_best = f64::from(open) / f64::from(probe.from) - 1.0;
            if throughput / probe.throughput - 1.0 < at_best * WORTHWHILE {
                self.failed_probes += 1;
                let first = if quick { Duration::from_secs(10) } else { Duration::from_secs(1) };
                self.rest_until = Some(now + backoff(self.failed_probes, first, first * 16));
                return probe.from;
            }
            self.failed_probes = 0;
            self.history.clear();
        }
        let best = self.history.iter().copied().fold(0.0, f64::max);
        if !quick && throughput < best / 4.0 {
            // The function has slowed down, so what earlier probes showed no longer holds.
            self.history.clear();
            (self.failed_probes, self.rest_until) = (0, None);
        }
        self.history.truncate(if quick { 15 } else { 2 });
        self.history.push_front(throughput);
        if self.rest_until.is_some_and(|until| now < until) {
            return open;
        }
        let to = open + if quick { (open / 2).max(1) } else { open };
        let throughput = self.history.iter().copied().fold(0.0, f64::max);
        self.probe = Some(Probe { from: open, to, throughput });
        to
    }

    /// Ends the window if it has seen enough. Gives its throughput, and whether requests were quick.
    fn measure(&mut self, now: Instant, open: u32) -> Option<(f64, bool)> {
        let fresh = || Window { since: now, open, work: Work::default() };
        self.window.take_if(|window| window.open != open);
        let window = self.window.get_or_insert_with(fresh);
        let (elapsed, mean) = (now - window.since, window.work.mean()?);
        let length = if mean < QUICK { QUICK_WINDOW } else { WINDOW.max(mean.saturating_mul(2)) };
        if elapsed < length || window.work.completed < WINDOW_COMPLETIONS as f64 {
            return None;
        }
        // Few slow requests end in a window, so their duration says more than their count.
        let throughput = match mean < QUICK {
            true => window.work.completed / elapsed.as_secs_f64(),
            false => f64::from(open) / mean.as_secs_f64(),
        };
        *window = fresh();
        Some((throughput, mean < QUICK))
    }
}
