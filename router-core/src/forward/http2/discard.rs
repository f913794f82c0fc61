//! The rest of an HTTP/2 response that nobody waits for.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::client::ResponseFuture;

use super::{response_stream::ResponseStream, upload::UploadTask};
use crate::{
    admission::lease::Lease,
    forward::abandoned::{ResponseEvent, UnreadResponse},
};

/// The part of a response that comes next.
pub(super) enum NextPart {
    Head(ResponseFuture),
    Body(ResponseStream),
    /// We have reset the stream.
    Reset,
}

pub(super) struct DiscardedResponse {
    pub(super) next_part: NextPart,
    pub(super) upload: Option<UploadTask>,
}

impl UnreadResponse for DiscardedResponse {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<ResponseEvent> {
        let event = match &mut self.next_part {
            NextPart::Head(response) => match ready!(Pin::new(response).poll(cx)) {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    self.next_part = NextPart::Body(ResponseStream::new(body, &head.headers));
                    ResponseEvent::Head(head.status, head.headers)
                }
                Err(_) => ResponseEvent::Closed,
            },
            NextPart::Body(body) => match ready!(body.poll_frame(cx)) {
                Some(Ok(frame)) => ResponseEvent::Data(frame.data_ref().map_or(0, Bytes::len)),
                Some(Err(_)) => ResponseEvent::Closed,
                None => ResponseEvent::End,
            },
            NextPart::Reset => ResponseEvent::Closed,
        };
        Poll::Ready(event)
    }

    /// Dropping both halves of a stream resets it. HTTP/2 has no way to say when the handler has then ended.
    fn cancel(&mut self, _: &mut Context<'_>) {
        self.next_part = NextPart::Reset;
        self.upload = None;
    }

    /// The connection was retired with the exchange, so it closes when its last stream ends.
    fn return_connection(self, _: &Lease) {}
}
