//! Takes a request's body off its connection: at once if it came with its head, or else as it is wanted.

use std::{
    future::poll_fn,
    io,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use fissile_http1::{BodyDecoder, Malformed, RequestHead};
use http_body::Frame;

use crate::{
    connection::socket::{Socket, Transport},
    message::{
        IncomingBody,
        body_channel::{self, BodySender},
    },
};

/// Many clients write the head and the body separately. A body up to this size gets a moment to arrive, so
/// that the instance is sent one packet, and an early answer needn't close the connection.
const SMALL_BODY_BYTES: u64 = 16 * 1024;
const SMALL_BODY_WAIT: Duration = Duration::from_millis(50);

/// A body that is still arriving.
pub(super) struct Upload {
    decoder: BodyDecoder,
    sender: BodySender,
    /// Whether the caller waits for `100 Continue`, and has yet to be sent it.
    pub(super) awaits_continue: bool,
}

/// How long the request's body is, if it is small and some of it has yet to arrive.
pub(super) fn length_worth_waiting_for(head: &RequestHead, input: &BytesMut) -> Option<usize> {
    let length = head.body.remaining().filter(|length| *length <= SMALL_BODY_BYTES)? as usize;
    (input.len() < length && !head.expects_continue).then_some(length)
}

pub(super) async fn wait_for_small_body(
    socket: &mut Socket<impl Transport>,
    length: usize,
) -> io::Result<()> {
    let reading = async {
        while socket.input.bytes.len() < length {
            poll_fn(|cx| socket.poll_read_more(cx)).await?;
        }
        Ok(())
    };
    tokio::time::timeout(SMALL_BODY_WAIT, reading).await.unwrap_or(Ok(()))
}

/// The body for the request's handler, and the upload that feeds it unless `input` has all of it.
pub(super) fn begin(
    head: &RequestHead,
    input: &mut BytesMut,
    connection_waker: &Waker,
) -> Result<(IncomingBody, Option<Box<Upload>>), Malformed> {
    let mut decoder = head.body;
    let awaits_continue = head.expects_continue && input.is_empty();
    let first_data = decoder.take_data(input)?;
    if decoder.is_done() {
        return Ok((IncomingBody::Buffered(first_data), None));
    }

    let (sender, receiver) = body_channel::new(first_data, head.body.remaining(), connection_waker.clone());
    Ok((IncomingBody::Http1(receiver), Some(Box::new(Upload { decoder, sender, awaits_continue }))))
}

impl Upload {
    /// Whether the connection's input has got past the body.
    pub(super) fn is_complete(&self) -> bool {
        self.decoder.is_done()
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.sender.is_wanted()
    }

    /// Gives the reader the next piece, which it must want. A hang-up is an error.
    pub(super) fn poll_send_piece(
        &mut self,
        socket: &mut Socket<impl Transport>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            match self.take_frame(&mut socket.input.bytes) {
                Ok(None) if !self.is_complete() => ready!(socket.poll_read_more(cx))?,
                Ok(frame) => {
                    self.sender.send(frame, self.is_complete().then_some(Ok(())));
                    return Poll::Ready(Ok(()));
                }
                Err(error) => {
                    self.sender.send(None, Some(Err(error)));
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }

    fn take_frame(&mut self, input: &mut BytesMut) -> Result<Option<Frame<Bytes>>, Malformed> {
        let data = self.decoder.take_data(input)?;
        if !data.is_empty() {
            return Ok(Some(Frame::data(data)));
        }
        Ok(self.decoder.take_trailers(input)?.map(Frame::trailers))
    }
}
