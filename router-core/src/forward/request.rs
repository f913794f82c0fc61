//! One request across its attempts, and the ways in which an attempt can fail.

use std::time::Duration;

use http::{StatusCode, request::Parts};
use tokio::time::Instant;

use super::{delivery::Delivery, error::ForwardError, request_body::RequestBody, tunnel, upload::Upload};
use crate::{
    admission::{
        lease::{Lease, Outcome},
        matched::Match,
    },
    edits::{peer::Peer, request_id::RequestId},
};

/// A request on its way to an instance.
pub(crate) struct ForwardedRequest<'a, B> {
    pub(super) head: &'a mut Parts,
    pub(super) upload: Upload<B>,
    pub(super) peer: Option<&'a Peer>,
    pub(super) id: &'a RequestId,
    pub(super) wants_upgrade: bool,
    /// Whether it may be sent a second time after an attempt that may have run.
    pub(crate) may_replay: bool,
    pub(crate) delivery: Delivery,
    /// How many times it has been declined.
    pub(super) declines: u8,
    /// How long it has waited for slots, over all its attempts.
    pub(crate) time_held: Duration,
    /// When the current attempt had both its slot and its connection. The function's time starts then.
    pub(super) attempt_started_at: Instant,
    /// When the response's head arrived.
    pub(crate) answered_at: Instant,
}

/// Why an attempt gave no response.
pub(super) enum AttemptError {
    /// This attempt sent nothing, and the instance can't be reached. Try another.
    Unreachable(Lease, std::io::Error),
    /// The instance was full, and has not run the request. Try another.
    Declined(Match),
    /// The request must not be tried again.
    Fatal(ForwardError),
}

impl<'a, B: RequestBody> ForwardedRequest<'a, B> {
    pub(crate) fn new(
        head: &'a mut Parts,
        body: B,
        peer: Option<&'a Peer>,
        id: &'a RequestId,
        granted_at: Instant,
    ) -> Self {
        Self {
            upload: Upload::new(body, &head.headers),
            wants_upgrade: tunnel::is_upgrade_request(head),
            may_replay: head.method.is_idempotent(),
            delivery: Delivery::NeverSent,
            declines: 0,
            time_held: Duration::ZERO,
            attempt_started_at: granted_at,
            answered_at: granted_at,
            head,
            peer,
            id,
        }
    }

    /// Records that the response's head has arrived.
    pub(super) fn record_answer(&mut self, lease: &mut Lease, status: StatusCode) {
        self.delivery = Delivery::Answered;
        self.answered_at = Instant::now();
        lease.record(Outcome::Responded { status, elapsed: self.answered_at - self.attempt_started_at });
    }

    /// `error` says that the request was never sent. If an earlier attempt did send it, this gives an
    /// error that says so instead.
    pub(super) fn account_for_earlier_attempt(&self, error: ForwardError) -> ForwardError {
        if self.delivery == Delivery::NeverSent {
            return error;
        }
        ForwardError::Broken(format!("it closed the connection, and the replay failed: {error}").into())
    }
}
