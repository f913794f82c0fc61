//! One request on one connection to an HTTP/1.1 instance, and the ways in which it can end early.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use fissile_http1::ResponseHead;
use http::Method;
use tokio::time::Instant;

use super::{
    discard::{DiscardedResponse, NextPart},
    read_head::{HeadError, poll_head},
};
use crate::{
    admission::lease::{Lease, Outcome},
    forward::{
        abandoned::{self, AbandonCause, ExchangeStage},
        deadline::Deadline,
        error::ForwardError,
        request_body::RequestBody,
        transport::{connection::Connection, pool::Pool},
        upload::{AnyUpload, Upload, UploadError},
    },
};

/// How long a slot stays taken after its instance has closed a connection without a reply.
const REST_AFTER_SILENT_CLOSE: Duration = Duration::from_millis(200);

pub(super) struct Http1Exchange {
    pub(super) connection: Box<Connection>,
    pub(super) lease: Lease,
    pub(super) deadline: Deadline,
    pub(super) upload_state: UploadState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UploadState {
    Sending,
    Sent,
    /// The instance stopped reading. It may still have answered.
    Refused,
}

impl Http1Exchange {
    /// The request's head must be in the connection's buffer.
    pub(super) fn new(mut connection: Box<Connection>, lease: Lease, deadline: Deadline) -> Self {
        connection.timer.as_mut().reset(deadline.expiry());
        Self { connection, lease, deadline, upload_state: UploadState::Sending }
    }

    /// Sends the request and reads the head alongside, so that neither side can block the other.
    pub(super) fn poll_response<B: RequestBody>(
        &mut self,
        upload: &mut Upload<B>,
        method: &Method,
        cx: &mut Context<'_>,
    ) -> Poll<Result<ResponseHead, HeadError>> {
        self.poll_upload(upload, cx).map_err(HeadError::Other)?;

        let mut saw_interim = false;
        if let Poll::Ready(head) = poll_head(&mut self.connection, method, &mut saw_interim, cx) {
            return Poll::Ready(head);
        }
        // The instance has asked for the body with `100 Continue`.
        if saw_interim && upload.is_body_withheld() {
            upload.release_body();
            self.poll_upload(upload, cx).map_err(HeadError::Other)?;
        }

        self.poll_expired(cx).map(|error| Err(HeadError::Other(error)))
    }

    /// Writes as much of the request as can be written now. Only a failure of the caller's is an error.
    pub(super) fn poll_upload(
        &mut self,
        upload: &mut (impl AnyUpload + ?Sized),
        cx: &mut Context<'_>,
    ) -> Result<(), ForwardError> {
        if self.upload_state != UploadState::Sending {
            return Ok(());
        }

        let written_before = upload.bytes_written();
        match upload.poll_send(&mut self.connection, cx) {
            Poll::Pending => {}
            Poll::Ready(Ok(())) => self.upload_state = UploadState::Sent,
            Poll::Ready(Err(UploadError::Instance)) => self.upload_state = UploadState::Refused,
            Poll::Ready(Err(UploadError::Caller(error))) => return Err(ForwardError::of_request_body(error)),
        }
        // Most requests go out in their first write, and are spared a look at the clock.
        if written_before == 0 && self.upload_state == UploadState::Sent {
            return Ok(());
        }

        let now = Instant::now();
        if upload.bytes_written() != written_before {
            self.deadline.note_progress(now);
        }
        let awaits_caller = self.upload_state == UploadState::Sending && upload.awaits_caller();
        self.deadline.set_awaiting_upload(awaits_caller, now);
        Ok(())
    }

    pub(super) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<ForwardError> {
        self.deadline.poll_expired(self.connection.timer.as_mut(), cx)
    }

    /// Ends an exchange that `error` has cut short.
    pub(super) fn fail(mut self, error: &ForwardError, next_part: NextPart) {
        if matches!(error, ForwardError::Broken(_)) {
            // Nothing more can be learnt from the connection, so the slot is freed now.
            self.lease.record(Outcome::Failed);
        } else if error.is_function_timeout() {
            self.discard_response(next_part, None, AbandonCause::TimedOut);
        } else {
            self.discard_response(next_part, None, AbandonCause::CallerLeft);
        }
    }

    /// A process that is dying can close its connections before its listener. So the slot is kept
    /// for a moment, or the next request would be accepted and lost too.
    pub(super) fn fail_after_silent_close(self) {
        let mut lease = self.lease;
        lease.record(Outcome::Failed);
        tokio::spawn(async move {
            tokio::time::sleep(REST_AFTER_SILENT_CLOSE).await;
            drop(lease);
        });
    }

    /// Ends an exchange whose caller has left. The connection may go back to `pool` afterwards.
    pub(super) fn abandon(self, next_part: NextPart, pool: Option<Arc<Pool>>) {
        self.discard_response(next_part, pool, AbandonCause::CallerLeft);
    }

    fn discard_response(self, next_part: NextPart, pool: Option<Arc<Pool>>, cause: AbandonCause) {
        let is_uploaded = self.upload_state == UploadState::Sent;
        let stage = ExchangeStage { is_uploaded, is_answered: matches!(next_part, NextPart::Body(_)), cause };
        // A connection that carries half a request can't take another.
        let pool = pool.filter(|_| is_uploaded);
        let response = DiscardedResponse::new(self.connection, next_part, pool);
        abandoned::keep_lease_until_finished(response, self.lease, self.deadline, stage);
    }
}
