//! Writes a request to an HTTP/1.1 instance, keeping a small one in case it must be sent again.
//!
//! The body is taken from the caller in batches. The first batch is kept after it has been written, so
//! a body that fits in one can be replayed.

use std::{
    io::IoSlice,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use fissile_http1::encode::{self, Framing};
use http::{HeaderMap, header};
use http_body::Frame;
use smallvec::SmallVec;

use super::{
    encode::last_chunk,
    error::BoxError,
    request_body::RequestBody,
    transport::{
        connection::Connection,
        socket::{self, Socket},
    },
};

/// A batch is full when it has passed this size, or has reached this many pieces.
const BATCH_BYTES: usize = 64 * 1024;
const BATCH_PIECES: usize = 48;

/// What one poll of a body gave.
pub(super) type NextFrame = Option<Result<Frame<Bytes>, BoxError>>;

pub(crate) struct Upload<B> {
    /// `None` once it has ended.
    body: Option<B>,
    /// Taken from the body by an HTTP/2 attempt, and still to be sent.
    peeked: Option<Box<NextFrame>>,
    /// `None` for a body that is sent in chunks.
    length: Option<u64>,
    /// Bytes taken from the body so far.
    body_bytes_taken: u64,
    /// The current batch, framed for the wire.
    batch: Vec<Bytes>,
    batch_bytes: usize,
    /// Whether the batch still starts at the body's first byte.
    is_first_batch: bool,
    /// How much has been written of the head followed by the current batch.
    write_position: usize,
    /// How much has been written to the current connection, over all batches.
    total_written: u64,
    awaits_caller: bool,
    /// Whether only the head may be written, until the instance has sent `100 Continue`.
    is_body_withheld: bool,
}

pub(super) enum UploadError {
    Caller(BoxError),
    /// The instance has stopped reading. Its reply, or the lack of one, tells why.
    Instance,
}

/// An [`Upload`] without its body's type, so that a response's body can own one that outlasts the head.
pub(super) trait AnyUpload: Send {
    fn poll_send(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), UploadError>>;

    /// How much has been written to the current connection, the head included.
    fn bytes_written(&self) -> u64;

    /// After `poll_send` was pending: whether that was for the caller rather than the instance.
    fn awaits_caller(&self) -> bool;
}

impl<B> Default for Upload<B> {
    fn default() -> Self {
        Self {
            body: None,
            peeked: None,
            length: Some(0),
            body_bytes_taken: 0,
            batch: Vec::new(),
            batch_bytes: 0,
            is_first_batch: true,
            write_position: 0,
            total_written: 0,
            awaits_caller: false,
            is_body_withheld: false,
        }
    }
}

impl<B: RequestBody> Upload<B> {
    pub(super) fn new(body: B, headers: &HeaderMap) -> Self {
        if body.is_end_stream() {
            return Self::default();
        }
        let length = body.size_hint().exact().or_else(|| declared_length(headers));
        Self { body: Some(body), length, ..Self::default() }
    }

    pub(super) fn framing(&self) -> Framing {
        self.length.map_or(Framing::Chunked, Framing::Length)
    }

    /// Prepares to send everything again. Returns `false` if the start of the body is no longer kept.
    pub(super) fn rewind(&mut self) -> bool {
        if self.is_first_batch {
            self.write_position = 0;
            self.total_written = 0;
        }
        self.is_first_batch
    }

    /// Whether the body is sure to stay within one batch.
    pub(super) fn fits_in_one_batch(&self) -> bool {
        self.length.is_some_and(|length| length <= BATCH_BYTES as u64)
    }

    /// Whether not even a byte of the head has been written.
    pub(super) fn is_unwritten(&self) -> bool {
        self.is_first_batch && self.write_position == 0
    }

    pub(super) fn is_body_withheld(&self) -> bool {
        self.is_body_withheld
    }

    pub(super) fn withhold_body(&mut self) {
        self.is_body_withheld = true;
    }

    pub(super) fn release_body(&mut self) {
        self.is_body_withheld = false;
    }

    /// For an HTTP/2 attempt: the whole body, if that has arrived in one piece. It can still be sent afterwards.
    pub(super) fn peek_whole_body(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        if self.has_begun_body() {
            return None;
        }
        let Some(body) = &mut self.body else { return Some(Bytes::new()) };
        if self.peeked.is_none() {
            let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) else { return None };
            self.peeked = Some(Box::new(frame.map(|frame| frame.map_err(Into::into))));
        }

        match self.peeked.as_deref()? {
            None => Some(Bytes::new()),
            Some(Ok(frame)) if body.is_end_stream() => frame.data_ref().cloned(),
            Some(_) => None,
        }
    }

    /// For an HTTP/2 attempt: what was peeked, and the rest. `None` if an HTTP/1.1 attempt has taken some.
    pub(super) fn take_body(&mut self) -> Option<(Option<NextFrame>, B)> {
        if self.has_begun_body() {
            return None;
        }
        Some((self.peeked.take().map(|frame| *frame), self.body.take()?))
    }

    fn has_begun_body(&self) -> bool {
        !self.batch.is_empty() || !self.is_first_batch
    }

    fn is_batch_full(&self) -> bool {
        self.batch_bytes > BATCH_BYTES || self.batch.len() >= BATCH_PIECES
    }

    /// Adds to the batch whatever the body has ready.
    fn fill_batch(&mut self, cx: &mut Context<'_>) -> Result<(), BoxError> {
        while !self.is_batch_full() {
            let Some(body) = &mut self.body else { break };
            let frame = match self.peeked.take() {
                Some(frame) => Poll::Ready(*frame),
                None => Pin::new(body).poll_frame(cx).map_err(Into::into),
            };
            match frame {
                Poll::Pending => break,
                Poll::Ready(None) => self.end_body(None)?,
                Poll::Ready(Some(Err(error))) => return Err(error),
                Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                    Ok(data) => self.add_data(data)?,
                    Err(trailers) => self.end_body(trailers.trailers_ref())?,
                },
            }
        }
        Ok(())
    }

    fn add_data(&mut self, data: Bytes) -> Result<(), BoxError> {
        // An empty chunk would end a chunked body.
        if data.is_empty() {
            return Ok(());
        }
        self.body_bytes_taken += data.len() as u64;

        match self.length {
            Some(length) => {
                // The instance would read the excess as a request of its own.
                if self.body_bytes_taken > length {
                    return Err("it is longer than declared".into());
                }
                self.add_piece(data);
                if self.body_bytes_taken == length {
                    self.body = None;
                }
            }
            None => {
                let mut size_line = Vec::new();
                encode::chunk_size(&mut size_line, data.len());
                self.add_piece(size_line.into());
                self.add_piece(data);
                self.add_piece(Bytes::from_static(encode::CRLF));
            }
        }
        Ok(())
    }

    fn end_body(&mut self, trailers: Option<&HeaderMap>) -> Result<(), BoxError> {
        self.body = None;
        match self.length {
            Some(length) if self.body_bytes_taken < length => {
                return Err("it is shorter than declared".into());
            }
            Some(_) => {}
            None => self.add_piece(last_chunk(trailers).into()),
        }
        Ok(())
    }

    fn add_piece(&mut self, piece: Bytes) {
        self.batch_bytes += piece.len();
        self.batch.push(piece);
        // A small body that arrives in many pieces must not fill its batch, so they are joined.
        if self.batch.len() >= BATCH_PIECES && self.fits_in_one_batch() {
            self.batch = vec![self.batch.concat().into()];
        }
    }

    /// Drops a batch that has been written. From here on the request can't be sent again.
    fn start_next_batch(&mut self, head_length: usize) {
        self.batch.clear();
        self.batch_bytes = 0;
        self.write_position = head_length;
        self.is_first_batch = false;
    }

    /// Makes one write of what is left of the head and the batch, and gives its size.
    fn poll_write_batch(
        &self,
        socket: &mut dyn Socket,
        head: &[u8],
        cx: &mut Context<'_>,
    ) -> Poll<std::io::Result<usize>> {
        let pieces = std::iter::once(head).chain(self.batch.iter().map(|piece| &piece[..]));
        let mut slices: SmallVec<[_; 4]> = pieces.map(IoSlice::new).collect();
        let mut unwritten = &mut slices[..];
        IoSlice::advance_slices(&mut unwritten, self.write_position);
        socket::poll_write(socket, cx, unwritten)
    }

    fn advance(&mut self, written: usize) {
        self.write_position += written;
        self.total_written += written as u64;
    }
}

impl<B: RequestBody> AnyUpload for Upload<B> {
    fn poll_send(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), UploadError>> {
        let socket = &mut *connection.socket;
        let head = &connection.request_head;
        self.awaits_caller = false;

        if self.is_body_withheld {
            while self.write_position < head.len() {
                let unwritten = [IoSlice::new(&head[self.write_position..])];
                let written = ready!(socket::poll_write(socket, cx, &unwritten));
                self.advance(written.map_err(|_| UploadError::Instance)?);
            }
            // This registers no waker. The exchange is woken by the instance's reply, and polls us again.
            return Poll::Pending;
        }

        loop {
            self.fill_batch(cx).map_err(UploadError::Caller)?;
            if self.write_position < head.len() + self.batch_bytes {
                let written = ready!(self.poll_write_batch(socket, head, cx));
                self.advance(written.map_err(|_| UploadError::Instance)?);
            } else if self.body.is_none() {
                return Poll::Ready(Ok(()));
            } else if self.is_batch_full() {
                self.start_next_batch(head.len());
            } else {
                self.awaits_caller = true;
                return Poll::Pending;
            }
        }
    }

    fn bytes_written(&self) -> u64 {
        self.total_written
    }

    fn awaits_caller(&self) -> bool {
        self.awaits_caller
    }
}

fn declared_length(headers: &HeaderMap) -> Option<u64> {
    let value = headers.get(header::CONTENT_LENGTH)?;
    value.to_str().ok()?.parse().ok()
}
