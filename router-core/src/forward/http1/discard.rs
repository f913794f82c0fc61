//! The rest of an HTTP/1.1 response that nobody waits for.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use fissile_http1::BodyDecoder;
use http::Method;
use tokio::time::Instant;

use super::read_head::poll_head;
use crate::{
    admission::lease::Lease,
    forward::{
        abandoned::{ResponseEvent, UnreadResponse},
        transport::{connection::Connection, pool::Pool},
    },
};

/// The part of a response that comes next.
pub(super) enum NextPart {
    /// The head of the response to this method.
    Head(Method),
    Body(BodyDecoder),
}

pub(super) struct DiscardedResponse {
    connection: Box<Connection>,
    next_part: NextPart,
    /// Where the connection goes afterwards, unless it can't be used again.
    pool: Option<Arc<Pool>>,
    is_half_closed: bool,
}

impl DiscardedResponse {
    pub(super) fn new(connection: Box<Connection>, next_part: NextPart, pool: Option<Arc<Pool>>) -> Self {
        Self { connection, next_part, pool, is_half_closed: false }
    }
}

impl UnreadResponse for DiscardedResponse {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<ResponseEvent> {
        let event = match &mut self.next_part {
            NextPart::Head(method) => {
                let mut saw_interim = false;
                let Ok(head) = ready!(poll_head(&mut self.connection, method, &mut saw_interim, cx)) else {
                    return Poll::Ready(ResponseEvent::Closed);
                };
                if !head.keep_alive {
                    self.pool = None;
                }
                self.next_part = NextPart::Body(head.body);
                ResponseEvent::Head(head.status, std::mem::take(&mut self.connection.response_headers))
            }
            NextPart::Body(decoder) => match ready!(self.connection.poll_frame(decoder, cx)) {
                Ok(Some(frame)) => ResponseEvent::Data(frame.data_ref().map_or(0, Bytes::len)),
                Ok(None) => ResponseEvent::End,
                Err(_) => ResponseEvent::Closed,
            },
        };
        Poll::Ready(event)
    }

    /// Closes only our half, so that the end of the instance's half still says when it has finished.
    fn cancel(&mut self, cx: &mut Context<'_>) {
        if !self.is_half_closed {
            self.is_half_closed = true;
            // On a socket this is one system call, which never waits.
            _ = Pin::new(&mut *self.connection.socket).poll_shutdown(cx);
        }
    }

    fn return_connection(self, lease: &Lease) {
        if let Some(pool) = self.pool
            && !self.is_half_closed
            && self.connection.input.bytes.is_empty()
        {
            pool.put_http1(&lease.endpoint, self.connection, Instant::now());
        }
    }
}
