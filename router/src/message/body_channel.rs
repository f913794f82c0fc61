//! Carries a request's body from its HTTP/1 connection to whoever reads it, a piece at a time.
//!
//! The connection reads only when it is asked to, so a held request's body stays in the kernel. The reader
//! usually runs in the connection's own task. Neither wakes the other then, which would cost a turn of the
//! scheduler for each piece: the connection looks at [`BodySender::is_wanted`] whenever its task waits.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use fissile_http1::Malformed;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;

struct Channel {
    frame: Option<Frame<Bytes>>,
    /// Set once nothing will follow `frame`.
    end: Option<Result<(), Malformed>>,
    is_wanted: bool,
    /// Set while a reader in another task waits.
    reader_waker: Option<Waker>,
}

/// The connection's end. Dropping it before the body has ended fails the body.
pub(crate) struct BodySender {
    channel: Arc<Mutex<Channel>>,
}

pub(crate) struct BodyReceiver {
    channel: Arc<Mutex<Channel>>,
    connection_waker: Waker,
    /// How many bytes the reader has yet to be given, if that is known.
    remaining: Option<u64>,
}

/// `first_data` is what came with the head, and counts towards `length`.
pub(crate) fn new(
    first_data: Bytes,
    length: Option<u64>,
    connection_waker: Waker,
) -> (BodySender, BodyReceiver) {
    let frame = (!first_data.is_empty()).then(|| Frame::data(first_data));
    let channel = Arc::new(Mutex::new(Channel { frame, end: None, is_wanted: false, reader_waker: None }));
    (BodySender { channel: channel.clone() }, BodyReceiver { channel, connection_waker, remaining: length })
}

impl BodySender {
    /// Whether the reader has taken all that was sent, and has asked for more.
    pub(crate) fn is_wanted(&self) -> bool {
        self.channel.lock().is_wanted
    }

    /// Call it only while more [is wanted](Self::is_wanted).
    pub(crate) fn send(&self, frame: Option<Frame<Bytes>>, end: Option<Result<(), Malformed>>) {
        self.update(|channel| {
            channel.frame = frame;
            channel.end = end;
        });
    }

    fn update(&self, update: impl FnOnce(&mut Channel)) {
        let mut channel = self.channel.lock();
        update(&mut channel);
        channel.is_wanted = false;
        let reader_waker = channel.reader_waker.take();
        drop(channel);

        if let Some(waker) = reader_waker {
            waker.wake();
        }
    }
}

impl Drop for BodySender {
    fn drop(&mut self) {
        self.update(|channel| _ = channel.end.get_or_insert(Err(Malformed::Truncated)));
    }
}

impl BodyReceiver {
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Malformed>>> {
        let mut channel = self.channel.lock();
        if let Some(frame) = channel.frame.take() {
            if let Some(remaining) = &mut self.remaining {
                *remaining -= frame.data_ref().map_or(0, |data| data.len() as u64);
            }
            return Poll::Ready(Some(Ok(frame)));
        }
        if let Some(end) = channel.end {
            return Poll::Ready(end.err().map(Err));
        }

        channel.is_wanted = true;
        if !self.connection_waker.will_wake(cx.waker()) {
            channel.reader_waker = Some(cx.waker().clone());
            drop(channel);
            self.connection_waker.wake_by_ref();
        }
        Poll::Pending
    }

    pub(super) fn is_end_stream(&self) -> bool {
        let channel = self.channel.lock();
        channel.frame.is_none() && channel.end == Some(Ok(()))
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
