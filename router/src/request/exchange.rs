//! One request on a caller's connection, from its head to the end of its response.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use router_core::forward::{ForwardError, ResponseBody};

use crate::{
    context::{CallPermit, ConnectionContext},
    recording::Recording,
    telemetry::RequestSummary,
};

/// Keeps the connection counted as busy. It is dropped when the response has been sent or abandoned,
/// and then hands in the request's summary and recording.
pub(crate) struct Exchange {
    pub(crate) connection: Arc<ConnectionContext>,
    /// For the access log and traces, if either is on.
    pub(crate) summary: Option<Box<RequestSummary>>,
    pub(crate) recording: Option<Box<Recording>>,
    /// Set if a function has made the request.
    pub(super) call_permit: Option<Box<CallPermit>>,
}

impl Exchange {
    pub(crate) fn begin(connection: &Arc<ConnectionContext>) -> Self {
        connection.activity.begin_request();
        Self { connection: connection.clone(), summary: None, recording: None, call_permit: None }
    }

    /// Polls the response's body, and shows each frame to the summary and the recording.
    pub(crate) fn poll_response_frame(
        &mut self,
        body: &mut ResponseBody,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));

        if let Some(summary) = &mut self.summary
            && let Some(frame) = &frame
        {
            summary.note_body_progress(frame.as_ref().map(data_length));
        }
        if let Some(recording) = &mut self.recording {
            recording.response_body.note_frame(frame.as_ref(), body.is_end_stream());
        }
        Poll::Ready(frame)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.connection.activity.end_request();

        if let Some(summary) = self.summary.take()
            && let Some(observer) = &self.connection.server().observer
        {
            observer.finish(*summary);
        }
        if let Some(recording) = self.recording.take() {
            recording.finish();
        }
    }
}

fn data_length(frame: &Frame<Bytes>) -> usize {
    frame.data_ref().map_or(0, Bytes::len)
}
