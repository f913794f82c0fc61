//! Closes a connection when its caller is too slow, or when the router stops.
//!
//! Each connection has one slow timer. At each tick, the connection's phase is compared with the phase
//! at the tick before, and a phase that has lasted too long ends the connection.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
    time::Duration,
};

use tokio::{
    task::unconstrained,
    time::{Instant, sleep},
};

use crate::{
    config::LimitOptions,
    context::{ConnectionContext, ListenerKind, Phase},
};

/// Once the router stops, this long is left for a request that is already on the wire.
pub(super) const SHUTDOWN_GRACE: Duration = Duration::from_millis(250);
const TICKS_IN_SHORTEST_TIMEOUT: u32 = 4;

/// Polls `serving` until it ends, or until a timeout aborts the connection, which gives `None`.
///
/// After asking the connection to close, this polls `serving` again, so `serving` needs no waker for that.
pub(super) async fn enforce<T>(
    mut serving: Pin<&mut impl Future<Output = T>>,
    connection: &ConnectionContext,
) -> Option<T> {
    let server = connection.server();
    let mut timeouts = PhaseTimeouts::new(&server.options.limits);
    let mut next_tick = pin!(sleep(timeouts.tick));
    let mut stop_signal = pin!(server.stop_accepting.cancelled());
    let mut is_stopping = false;

    // Probes and scrapes are answered throughout a shutdown.
    let ignores_stop = matches!(connection.listener, ListenerKind::Metrics);

    // This task's waker never changes. Once `next_tick` and `stop_signal` have it, they need polling
    // only when they are due, which saves every request the cost of polling them.
    let mut is_waker_registered = false;

    poll_fn(|cx| {
        loop {
            if let Poll::Ready(output) = serving.as_mut().poll(cx) {
                return Poll::Ready(Some(output));
            }

            // A shutdown sets its flag before it sends the stop signal, and the flag is cheaper to read.
            let should_poll_stop =
                !is_stopping && !ignores_stop && (!is_waker_registered || server.is_shutting_down());
            if should_poll_stop && stop_signal.as_mut().poll(cx).is_ready() {
                is_stopping = true;
                timeouts = PhaseTimeouts::while_stopping(&server.options.limits);
                next_tick.as_mut().reset(Instant::now() + timeouts.tick);
                is_waker_registered = false;
            }

            if is_waker_registered && !next_tick.is_elapsed() {
                return Poll::Pending;
            }
            // When a task has used up Tokio's cooperative budget, a timer answers `Pending` without
            // keeping the waker. `unconstrained` turns the budget off, so that the waker is kept.
            if pin!(unconstrained(next_tick.as_mut())).poll(cx).is_pending() {
                is_waker_registered = true;
                return Poll::Pending;
            }

            match timeouts.on_tick(connection.activity.phase()) {
                TimeoutAction::Wait if !is_stopping => {}
                TimeoutAction::Wait | TimeoutAction::CloseGracefully => connection.activity.set_closing(),
                TimeoutAction::Abort => return Poll::Ready(None),
            }
            next_tick.as_mut().reset(Instant::now() + timeouts.tick);
            is_waker_registered = false;
        }
    })
    .await
}

/// Measures how long a connection has been in one phase, to within a tick, and compares that with the
/// phase's timeout.
struct PhaseTimeouts {
    header_timeout: Duration,
    idle_timeout: Duration,
    send_timeout: Duration,
    tick: Duration,
    phase: Phase,
    time_in_phase: Duration,
}

#[derive(Debug, PartialEq, Eq)]
enum TimeoutAction {
    Wait,
    /// Let the connection end in good order, with HTTP/2's `GOAWAY` and TLS's `close_notify`.
    CloseGracefully,
    /// Drop the socket.
    Abort,
}

impl PhaseTimeouts {
    fn new(limits: &LimitOptions) -> Self {
        let LimitOptions { header_timeout, idle_timeout, send_timeout, .. } = *limits;
        let shortest_timeout = header_timeout.min(idle_timeout).min(send_timeout);
        Self {
            header_timeout,
            idle_timeout,
            send_timeout,
            tick: shortest_timeout / TICKS_IN_SHORTEST_TIMEOUT,
            phase: Phase::AwaitingHead { requests: 0 },
            time_in_phase: Duration::ZERO,
        }
    }

    fn while_stopping(limits: &LimitOptions) -> Self {
        Self {
            header_timeout: SHUTDOWN_GRACE,
            idle_timeout: SHUTDOWN_GRACE,
            send_timeout: limits.send_timeout,
            tick: SHUTDOWN_GRACE,
            phase: Phase::Busy,
            time_in_phase: Duration::ZERO,
        }
    }

    fn on_tick(&mut self, phase: Phase) -> TimeoutAction {
        if phase == self.phase {
            self.time_in_phase += self.tick;
        } else {
            self.phase = phase;
            self.time_in_phase = Duration::ZERO;
        }

        let elapsed = self.time_in_phase;
        match phase {
            Phase::AwaitingHead { .. } if elapsed >= self.header_timeout => TimeoutAction::Abort,
            Phase::SendBlocked { .. } if elapsed >= self.send_timeout => TimeoutAction::Abort,
            // An idle connection has one tick in which to finish its graceful close.
            Phase::Idle { .. } if elapsed >= self.idle_timeout + self.tick => TimeoutAction::Abort,
            Phase::Idle { .. } if elapsed >= self.idle_timeout => TimeoutAction::CloseGracefully,
            _ => TimeoutAction::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        TimeoutAction::{Abort, CloseGracefully},
        *,
    };

    /// The first tick, of one second each, at which `action` is taken.
    fn ticks_until(action: TimeoutAction, mut phase_at: impl FnMut(u32) -> Phase) -> Option<u32> {
        let limits = LimitOptions {
            max_connections: std::num::NonZeroUsize::MIN,
            max_held: 0,
            max_held_total: 0,
            max_header_bytes: 0,
            header_timeout: Duration::from_secs(4),
            idle_timeout: Duration::from_secs(20),
            send_timeout: Duration::from_secs(10),
        };
        let mut timeouts = PhaseTimeouts::new(&limits);
        (1..100).find(|tick| timeouts.on_tick(phase_at(*tick)) == action)
    }

    #[test]
    fn each_phase_has_its_own_limit_and_progress_renews_it() {
        assert_eq!(ticks_until(Abort, |_| Phase::AwaitingHead { requests: 0 }), Some(4));
        assert_eq!(ticks_until(Abort, |_| Phase::SendBlocked { writes: 1 }), Some(11));
        assert_eq!(ticks_until(CloseGracefully, |_| Phase::Idle { requests: 1 }), Some(21));
        assert_eq!(ticks_until(Abort, |_| Phase::Idle { requests: 1 }), Some(22));
        assert_eq!(ticks_until(Abort, |_| Phase::Busy), None);
        assert_eq!(ticks_until(Abort, |tick| Phase::SendBlocked { writes: tick / 5 }), None);
        assert_eq!(ticks_until(CloseGracefully, |tick| Phase::Idle { requests: tick / 10 }), None);
    }
}
