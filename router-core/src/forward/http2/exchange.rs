//! One request on a connection to an HTTP/2 instance, and the ways in which it can end.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::time::Sleep;

use super::{
    discard::{DiscardedResponse, NextPart},
    upload::{SharedProgress, UploadTask},
};
use crate::{
    admission::lease::{Lease, Outcome},
    forward::{
        abandoned::{self, AbandonCause, ExchangeStage},
        error::ForwardError,
        transport::{http2_connection::Http2Connection, pool::Pool},
    },
};

pub(super) struct Http2Exchange {
    pub(super) lease: Lease,
    pub(super) progress: SharedProgress,
    pub(super) timer: Pin<Box<Sleep>>,
    pub(super) connection: ConnectionUse,
    /// Set if the request's body didn't go with its head.
    pub(super) upload: Option<UploadTask>,
}

/// A request's use of a connection. Dropping it retires the connection, unless the request has ended well.
pub(super) struct ConnectionUse {
    pub(super) connection: Http2Connection,
    /// Where the connection goes afterwards, if the request has it to itself.
    return_to: Option<Arc<Pool>>,
    has_ended_well: bool,
}

impl ConnectionUse {
    pub(super) fn new(connection: Http2Connection, return_to: Option<Arc<Pool>>) -> Self {
        Self { connection, return_to, has_ended_well: false }
    }
}

impl Drop for ConnectionUse {
    fn drop(&mut self) {
        if !self.has_ended_well {
            self.connection.retire();
        }
    }
}

impl Http2Exchange {
    pub(super) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<ForwardError> {
        let deadline = self.progress.lock().deadline;
        deadline.poll_expired(self.timer.as_mut(), cx)
    }

    /// Ends an exchange whose response is whole. An upload that isn't over goes on, and keeps the connection.
    pub(super) fn finish(mut self) {
        if let Some(upload) = &mut self.upload {
            upload.detach_all();
        }
        if !self.progress.lock().is_uploaded {
            return;
        }

        self.connection.has_ended_well = true;
        if let Some(pool) = &self.connection.return_to {
            pool.put_http2(&self.lease.endpoint, self.connection.connection.clone());
        }
    }

    /// Ends an exchange that `error` has cut short.
    pub(super) fn fail(mut self, error: &ForwardError, next_part: NextPart) {
        if error.is_function_timeout() {
            self.discard_response(next_part, AbandonCause::TimedOut);
        } else if !error.is_callers_fault() {
            self.lease.record(Outcome::Failed);
        }
    }

    /// Ends an exchange whose caller has left.
    pub(super) fn abandon(self, next_part: NextPart) {
        self.discard_response(next_part, AbandonCause::CallerLeft);
    }

    fn discard_response(self, next_part: NextPart, cause: AbandonCause) {
        let progress = self.progress.lock();
        let is_uploaded = progress.is_uploaded;
        let deadline = progress.deadline;
        drop(progress);

        let stage = ExchangeStage { is_uploaded, is_answered: matches!(next_part, NextPart::Body(_)), cause };
        let response = DiscardedResponse { next_part, upload: self.upload };
        abandoned::keep_lease_until_finished(response, self.lease, deadline, stage);
    }
}
