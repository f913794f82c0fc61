//! A request's time limits. They measure the function, so time spent waiting for the caller is left out.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep};

use super::error::ForwardError;
use crate::shared::{clock::capped_add, spec::FunctionSpec};

/// The least silence allowed in an event stream of a function that sets no streaming limits.
const EVENT_STREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The same for a WebSocket, which may well be quiet for long.
const TUNNEL_IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// While the clock is stopped for an upload, the limits are checked no more often than this.
const SHORTEST_RECHECK: Duration = Duration::from_millis(50);

/// The expiry only ever moves later. So a timer is set once, and [`Self::poll_expired`] moves it on
/// when it fires early.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    /// Moves on by each wait for the caller, except in a stream, whose duration is real time.
    start: Instant,
    /// The function's timeout, or a stream's maximum duration.
    total_limit: Duration,
    /// Set for streams only. It counts from `last_progress`.
    idle_timeout: Option<Duration>,
    last_progress: Instant,
    /// Set while the instance has been sent all of the request's body that has arrived.
    awaiting_upload_since: Option<Instant>,
}

impl Deadline {
    pub(super) fn new(spec: &FunctionSpec, start: Instant) -> Self {
        let total_limit = match spec.streaming {
            Some(streaming) => streaming.max_duration.unwrap_or(Duration::MAX),
            None => spec.timeout,
        };
        let idle_timeout = spec.streaming.map(|streaming| streaming.idle_timeout);
        Self { start, total_limit, idle_timeout, last_progress: start, awaiting_upload_since: None }
    }

    pub(super) fn is_streaming(&self) -> bool {
        self.idle_timeout.is_some()
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// The longest that either side may do nothing.
    pub(super) fn longest_silence(&self) -> Duration {
        self.idle_timeout.unwrap_or(self.total_limit)
    }

    /// Notes a response's head. An event stream gets an idle timeout in place of the function's timeout.
    pub(super) fn note_response(&mut self, is_event_stream: bool, now: Instant) {
        self.note_progress(now);
        if is_event_stream {
            self.become_stream(EVENT_STREAM_IDLE_TIMEOUT);
        }
    }

    pub(super) fn note_tunnel(&mut self) {
        self.become_stream(TUNNEL_IDLE_TIMEOUT);
    }

    /// A function that has streaming limits of its own keeps them.
    fn become_stream(&mut self, least_idle_timeout: Duration) {
        if !self.is_streaming() {
            self.idle_timeout = Some(least_idle_timeout.max(self.total_limit));
            self.total_limit = Duration::MAX;
        }
    }

    pub(super) fn note_progress(&mut self, now: Instant) {
        self.last_progress = now;
    }

    /// Stops the clock while the caller owes more of its body, and starts it again afterwards.
    pub(super) fn set_awaiting_upload(&mut self, is_awaiting: bool, now: Instant) {
        if is_awaiting {
            self.awaiting_upload_since.get_or_insert(now);
        } else if let Some(since) = self.awaiting_upload_since.take() {
            self.exclude_wait(since, now);
        }
    }

    /// Leaves out a wait for the caller, such as for it to take a piece of the response.
    pub(super) fn exclude_wait(&mut self, since: Instant, now: Instant) {
        self.note_progress(now);
        // While the clock is stopped for the upload, this wait is being left out already.
        if !self.is_streaming() && self.awaiting_upload_since.is_none() {
            self.start += now.saturating_duration_since(since);
        }
    }

    /// When time is up, if nothing happens after `last_progress` and the clock keeps running.
    pub(super) fn expiry_after(&self, last_progress: Instant) -> Instant {
        let end = self.end_of_total_limit();
        match self.idle_timeout {
            Some(idle_timeout) => end.min(capped_add(last_progress, idle_timeout)),
            None => end,
        }
    }

    pub(super) fn expiry(&self) -> Instant {
        self.expiry_after(self.last_progress)
    }

    pub(super) fn end_of_total_limit(&self) -> Instant {
        capped_add(self.start, self.total_limit)
    }

    fn end_of_allowed_silence(&self) -> Instant {
        capped_add(self.last_progress, self.longest_silence())
    }

    /// Gives the limit that has passed. `timer` must be set to no later than [`Self::expiry`].
    pub(super) fn poll_expired(
        &self,
        mut timer: Pin<&mut Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<ForwardError> {
        loop {
            // Once a task has used up Tokio's cooperative budget, polling a timer that has fired gives
            // `Pending`. `is_elapsed` is not subject to that budget.
            if !timer.is_elapsed() {
                ready!(timer.as_mut().poll(cx));
            }
            let now = Instant::now();
            let checked = if self.is_streaming() { self.check_stream(now) } else { self.check_request(now) };
            match checked {
                Ok(next_check) => timer.as_mut().reset(next_check),
                Err(error) => return Poll::Ready(error),
            }
        }
    }

    /// When to check a stream again, or the limit that it has passed.
    fn check_stream(&self, now: Instant) -> Result<Instant, ForwardError> {
        if now >= self.end_of_total_limit() {
            return Err(ForwardError::StreamTooLong);
        }
        if now < self.end_of_allowed_silence() {
            return Ok(self.expiry());
        }
        match self.awaiting_upload_since {
            Some(_) => Err(ForwardError::UploadStalled),
            None => Err(ForwardError::StreamIdle),
        }
    }

    /// When to check an ordinary request again, or the limit that it has passed.
    fn check_request(&self, now: Instant) -> Result<Instant, ForwardError> {
        let end = self.end_of_total_limit();
        let Some(clock_stopped_at) = self.awaiting_upload_since else {
            return if now < end { Ok(end) } else { Err(ForwardError::TimedOut) };
        };

        let stalls_at = self.end_of_allowed_silence();
        if now >= stalls_at {
            return Err(ForwardError::UploadStalled);
        }
        // The upload may end at any moment, and the function then has only the time that it had left.
        let time_left = end.saturating_duration_since(clock_stopped_at).max(SHORTEST_RECHECK);
        Ok(stalls_at.min(now + time_left))
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, pin::pin};

    use tokio::time::{sleep, sleep_until};

    use super::*;
    use crate::shared::{function_name::FunctionName, spec::Streaming};

    const SECOND: Duration = Duration::from_secs(1);

    fn ten_seconds(streaming: Option<Streaming>) -> Deadline {
        let spec = FunctionSpec {
            timeout: 10 * SECOND,
            streaming,
            ..FunctionSpec::new(FunctionName::new("a", "b"))
        };
        Deadline::new(&spec, Instant::now())
    }

    /// Calls `step` once a second under one timer. Gives the reason for the expiry, and its time in seconds.
    async fn expiry(mut deadline: Deadline, step: impl Fn(&mut Deadline, u64)) -> (String, u64) {
        let start = Instant::now();
        let mut timer = pin!(sleep_until(deadline.expiry()));
        loop {
            step(&mut deadline, start.elapsed().as_secs());
            tokio::select! {
                biased;
                error = poll_fn(|cx| deadline.poll_expired(timer.as_mut(), cx)) => {
                    let (_, reason) = error.blame();
                    return (reason.to_owned(), start.elapsed().as_secs());
                }
                () = sleep(SECOND) => {}
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_upload_is_left_out_and_a_stalled_one_is_blamed() {
        let upload = |from: u64, last_piece: u64, ends: bool| {
            move |deadline: &mut Deadline, second: u64| {
                if (from..=last_piece).contains(&second) {
                    deadline.note_progress(Instant::now());
                    deadline.set_awaiting_upload(second < last_piece || !ends, Instant::now());
                }
            }
        };
        assert_eq!(expiry(ten_seconds(None), |_, _| {}).await, ("function_timeout".into(), 10));
        assert_eq!(expiry(ten_seconds(None), upload(0, 25, true)).await, ("function_timeout".into(), 35));
        assert_eq!(expiry(ten_seconds(None), upload(9, 11, true)).await, ("function_timeout".into(), 12));
        assert_eq!(expiry(ten_seconds(None), upload(0, 25, false)).await, ("upload_timeout".into(), 35));
    }

    #[tokio::test(start_paused = true)]
    async fn a_streams_duration_is_real_time() {
        let limits = Streaming { idle_timeout: 3 * SECOND, max_duration: Some(20 * SECOND) };
        let slow_reader =
            |deadline: &mut Deadline, _| deadline.exclude_wait(Instant::now() - SECOND, Instant::now());
        assert_eq!(expiry(ten_seconds(Some(limits)), |_, _| {}).await, ("stream_idle".into(), 3));
        assert_eq!(expiry(ten_seconds(Some(limits)), slow_reader).await, ("stream_max_duration".into(), 20));
    }
}
