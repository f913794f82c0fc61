//! One stream of the feed: updates are applied to the router, and its reports are sent back.

use std::{convert::Infallible, time::Duration};

use fissile_protocol::feed::{self, Cursor, HEARTBEAT, Part, SILENCE_LIMIT};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tonic::Streaming;

use super::{
    decode::{self, ReplacedBuckets},
    encode,
    error::StreamError,
};
use crate::{
    control::{change::Change, report::Report},
    router::Router,
};

/// A router counts as cut off when the daemon's heartbeat is this late.
const HEARTBEAT_TOLERANCE: Duration = Duration::from_millis(250);

pub(super) struct FeedSession<'a> {
    router: &'a Router,
    /// Says what the router has, and outlasts the stream.
    cursor: &'a mut Cursor,
    /// The sequence number of the last update.
    last_applied: u64,
    /// The parts of a snapshot that is not complete yet.
    partial_snapshot: Vec<Change>,
    has_snapshot: bool,
}

impl<'a> FeedSession<'a> {
    pub(super) fn new(router: &'a Router, cursor: &'a mut Cursor) -> Self {
        Self { router, cursor, last_applied: 0, partial_snapshot: Vec::new(), has_snapshot: false }
    }

    /// Whether this stream has delivered a complete snapshot.
    pub(super) fn has_snapshot(&self) -> bool {
        self.has_snapshot
    }

    /// Runs until the stream ends, and says why it did.
    pub(super) async fn follow(
        &mut self,
        mut updates: Streaming<feed::Update>,
        reports: mpsc::Sender<feed::Report>,
    ) -> Result<Infallible, StreamError> {
        let mut last_received_at = Instant::now();
        let mut last_sent_at = Instant::now();
        loop {
            let report = tokio::select! {
                update = updates.message() => {
                    let update = update?.ok_or(StreamError::Ended)?;
                    self.apply(update)?;
                    self.renew_freshness();
                    last_received_at = Instant::now();
                    continue;
                }
                // Until the snapshot, the router's state is from an earlier stream, so it isn't reported.
                report = self.router.next_report(), if self.has_snapshot => report,
                // An empty report is the router's heartbeat.
                () = sleep_until(last_sent_at + HEARTBEAT) => Report::default(),
                () = sleep_until(last_received_at + SILENCE_LIMIT) => return Err(StreamError::Silent),
            };

            for message in encode::report(report, self.last_applied) {
                send_report(&reports, message).await?;
            }
            last_sent_at = Instant::now();
        }
    }

    fn apply(&mut self, update: feed::Update) -> Result<(), StreamError> {
        if update.sequence != self.last_applied + 1 {
            return Err(StreamError::SequenceGap {
                received: update.sequence,
                last_applied: self.last_applied,
            });
        }
        self.last_applied = update.sequence;
        self.cursor.advance(&update);

        let part = update.part();
        let changes = update.changes.into_iter().filter_map(decode::change);
        let refusals = match part {
            Part::Delta => self.router.apply(changes),
            Part::Snapshot => {
                self.partial_snapshot.extend(changes);
                return Ok(());
            }
            Part::SnapshotEnd => {
                self.has_snapshot = true;
                tracing::debug!("received the feed's snapshot");
                let mut snapshot = std::mem::take(&mut self.partial_snapshot);
                snapshot.extend(changes);
                match update.replaced {
                    Some(buckets) => self.router.replace_within(snapshot, &ReplacedBuckets::from(buckets)),
                    None => self.router.replace(snapshot),
                }
            }
        };

        for refusal in refusals {
            tracing::warn!(refusal = ?refusal.to_string(), "refused a change");
        }
        Ok(())
    }

    /// After the snapshot, each update vouches for the endpoints until the next heartbeat is overdue.
    fn renew_freshness(&self) {
        if self.has_snapshot {
            self.router.set_endpoints_fresh_for(HEARTBEAT + HEARTBEAT_TOLERANCE);
        }
    }
}

/// The time limit keeps a daemon that has stopped reading from blocking the session for ever.
pub(super) async fn send_report(
    reports: &mpsc::Sender<feed::Report>,
    report: feed::Report,
) -> Result<(), StreamError> {
    match timeout(SILENCE_LIMIT, reports.send(report)).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(_closed)) => Err(StreamError::Ended),
        Err(_elapsed) => Err(StreamError::Silent),
    }
}

/// Applies a stream of updates as a session would, for the fuzz target.
#[cfg(fuzzing)]
pub fn apply_updates(router: &Router, updates: Vec<feed::Update>) {
    let mut cursor = Cursor::default();
    let mut session = FeedSession::new(router, &mut cursor);
    for update in updates {
        if session.apply(update).is_err() {
            return;
        }
    }
}
