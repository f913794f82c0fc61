//! A request's time limits.

use std::time::Duration;

use tokio::time::Instant;

use super::ForwardError;
use crate::{FunctionSpec, shared::after};

/// The least silence allowed in an event stream of a function that sets no streaming limits.
const EVENT_STREAM_IDLE: Duration = Duration::from_secs(60);
/// The same for a WebSocket, which may well be quiet for long.
const TUNNEL_IDLE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    start: Option<Instant>,
    total: Duration,
    /// Set for streams, whose limit moves on with each piece.
    idle: Option<Duration>,
}

impl Deadline {
    pub(super) fn new(spec: &FunctionSpec) -> Self {
        match spec.streaming {
            None => Self { start: None, total: spec.timeout, idle: None },
            Some(streaming) => Self {
                start: None,
                total: streaming.max_duration.unwrap_or(Duration::MAX),
                idle: Some(streaming.idle_timeout),
            },
        }
    }

    pub(super) fn starting_at(self, start: Instant) -> Self {
        Self { start: Some(start), ..self }
    }

    pub(super) fn is_streaming(&self) -> bool {
        self.idle.is_some()
    }

    pub(super) fn for_response(self, headers: &http::HeaderMap) -> Self {
        let content_type = headers.get(http::header::CONTENT_TYPE);
        match content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream")) {
            true => self.for_stream(EVENT_STREAM_IDLE),
            false => self,
        }
    }

    pub(super) fn for_tunnel(self) -> Self {
        self.for_stream(TUNNEL_IDLE)
    }

    fn for_stream(self, idle: Duration) -> Self {
        match self.idle {
            Some(_) => self,
            None => Self { total: Duration::MAX, idle: Some(idle.max(self.total)), ..self },
        }
    }

    /// When time is up, if nothing happens after `last_progress`.
    pub(super) fn at(&self, last_progress: Instant) -> Instant {
        let end = after(self.start.unwrap_or(last_progress), self.total);
        self.idle.map_or(end, |idle| end.min(after(last_progress, idle)))
    }

    /// Which limit has passed, given that one has.
    pub(super) fn error(&self) -> ForwardError {
        match (self.idle, self.start) {
            (None, _) => ForwardError::TimedOut,
            (_, Some(start)) if start.elapsed() >= self.total => ForwardError::StreamTooLong,
            _ => ForwardError::StreamIdle,
        }
    }
}
