//! Finds the moment at which a `text/event-stream` response can end without cutting an event in two.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, header};
use tokio::time::{Sleep, sleep};

use crate::admission::lease::Lease;

/// How long an event that has begun may take to end, once the stream must close.
const LAST_EVENT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    let content_type = headers.get(header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}

/// Follows an event stream as it is passed on. Only one of unknown length can be ended early.
pub(super) struct EventStream {
    phase: Phase,
    tail: Tail,
}

enum Phase {
    /// Waits for the order to close.
    Open(Pin<Box<dyn Future<Output = ()> + Send + Sync>>),
    /// Waits for the end of the present event, or for this timer.
    Closing(Pin<Box<Sleep>>),
}

impl EventStream {
    pub(super) fn begin(lease: &mut Lease) -> Self {
        lease.mark_as_stream();
        Self { phase: Phase::Open(Box::pin(lease.close_order())), tail: Tail::AT_START }
    }

    /// Ready when the response should end.
    pub(super) fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            match &mut self.phase {
                Phase::Open(order) => {
                    ready!(order.as_mut().poll(cx));
                    self.phase = Phase::Closing(Box::pin(sleep(LAST_EVENT_TIMEOUT)));
                }
                Phase::Closing(_) if self.tail.is_between_events() => return Poll::Ready(()),
                Phase::Closing(timer) => return timer.as_mut().poll(cx),
            }
        }
    }

    /// Notes the next piece of the body. While the stream is closing, this cuts off an event that the
    /// piece only begins.
    pub(super) fn note_data(&mut self, data: &mut Bytes) {
        if matches!(self.phase, Phase::Closing(_)) {
            let ends_an_event = |length: &usize| self.tail.after(&data[..*length]).is_between_events();
            if let Some(length) = (1..=data.len()).rfind(ends_an_event) {
                data.truncate(length);
            }
        }
        self.tail = self.tail.after(data);
    }
}

/// The last bytes of a stream so far.
#[derive(Clone, Copy)]
struct Tail([u8; 3]);

impl Tail {
    const AT_START: Self = Self(*b"\n\n\n");

    fn after(self, data: &[u8]) -> Self {
        let last_bytes = &data[data.len().saturating_sub(self.0.len())..];
        last_bytes.iter().fold(self, |Self([_, second, third]), &byte| Self([second, third, byte]))
    }

    /// A blank line ends an event, and a line ends with CRLF, LF or CR.
    fn is_between_events(self) -> bool {
        let is_line_break = |byte| matches!(byte, b'\r' | b'\n');
        match self.0 {
            [before, b'\r', b'\n'] => is_line_break(before),
            [_, before, last] => is_line_break(before) && is_line_break(last),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_ends_at_a_blank_line_however_its_lines_end_and_its_pieces_fall() {
        let whole = ["", "a\n\n", "a\r\r", "a\r\n\r\n", "a\r\n\n", "a\n\r\n"].map(|text| (text, true));
        let unfinished = ["a", "a\n", "a\r", "a\r\n", "a\n\nb"].map(|text| (text, false));
        for (text, is_whole) in whole.into_iter().chain(unfinished) {
            for split in 0..=text.len() {
                let (first, second) = text.as_bytes().split_at(split);
                assert_eq!(
                    Tail::AT_START.after(first).after(second).is_between_events(),
                    is_whole,
                    "{text:?}"
                );
            }
        }
    }
}
