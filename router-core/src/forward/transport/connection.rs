//! An HTTP/1.1 connection to an instance, with the buffers and the timer that its requests reuse.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use fissile_http1::{BodyDecoder, ReadBuffer, ResponseParser};
use http::HeaderMap;
use http_body::Frame;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, Sleep},
};

use super::socket::Socket;
use crate::forward::error::{BoxError, ForwardError};

const TYPICAL_HEAD_BYTES: usize = 512;
/// An idle connection keeps no more room than this.
const KEPT_HEAD_BYTES: usize = 8 * 1024;
const KEPT_HEADERS: usize = 48;

pub(crate) struct Connection {
    pub(crate) socket: Box<dyn Socket>,
    pub(crate) input: ReadBuffer,
    pub(crate) parser: ResponseParser,
    /// Those of the last head that was parsed.
    pub(crate) response_headers: HeaderMap,
    pub(crate) request_head: Vec<u8>,
    /// Moving a timer later is one atomic operation, where a new one takes the Tokio runtime's lock twice.
    pub(crate) timer: Pin<Box<Sleep>>,
    pub(super) idle_since: Instant,
}

impl Connection {
    /// It is boxed because it moves between the pool and a request's future for every request.
    pub(crate) fn new(socket: Box<dyn Socket>) -> Box<Self> {
        let now = Instant::now();
        Box::new(Self {
            socket,
            input: ReadBuffer::default(),
            parser: ResponseParser::default(),
            response_headers: HeaderMap::new(),
            request_head: Vec::with_capacity(TYPICAL_HEAD_BYTES),
            timer: Box::pin(tokio::time::sleep_until(now)),
            idle_since: now,
        })
    }

    /// The next piece of a response's body, or `None` at its end.
    pub(crate) fn poll_frame(
        &mut self,
        decoder: &mut BodyDecoder,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, ForwardError>> {
        self.poll_decode(decoder, cx).map_err(ForwardError::Broken)
    }

    fn poll_decode(
        &mut self,
        decoder: &mut BodyDecoder,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BoxError>> {
        loop {
            let data = decoder.take_data(&mut self.input.bytes)?;
            if !data.is_empty() {
                return Poll::Ready(Ok(Some(Frame::data(data))));
            }
            if let Some(trailers) = decoder.take_trailers(&mut self.input.bytes)? {
                return Poll::Ready(Ok(Some(Frame::trailers(trailers))));
            }
            if decoder.is_done() {
                return Poll::Ready(Ok(None));
            }

            if ready!(self.poll_read_more(cx))? == 0 {
                decoder.end_input()?;
            }
        }
    }

    /// Reads more into `input`, and gives how much. 0 means that the instance has closed the connection.
    pub(crate) fn poll_read_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.input.make_room();
        let read = ready!(pin!(self.socket.read_buf(&mut self.input.bytes)).poll(cx))?;
        self.input.note_read();
        Poll::Ready(Ok(read))
    }

    /// Lets go of the memory that one large exchange needed. `input` must have been consumed.
    pub(super) fn shrink_buffers(&mut self) {
        self.input.shrink();
        if self.request_head.capacity() > KEPT_HEAD_BYTES {
            self.request_head = Vec::new();
        }
        if self.response_headers.capacity() > KEPT_HEADERS {
            self.response_headers = HeaderMap::new();
        }
    }
}
