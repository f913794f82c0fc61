//! One router's stream: a snapshot, then deltas and heartbeats down, and reports up.

use std::collections::VecDeque;
use std::convert::Infallible;

use fissile_feed_log::{EncodedUpdate, Ended, Epoch, Follower};
use fissile_protocol::feed::{HEARTBEAT, Report, SILENCE_LIMIT, Subscription};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tonic::{Code, Status, Streaming};

use super::gate::FeedSources;

const MAX_ROUTER_NAME_BYTES: usize = 253;
const MAX_SHARD_NAMESPACES: usize = 100_000;
/// A router that reads its updates but doesn't say that it has applied them is dropped past this.
const MAX_UNAPPLIED_EPOCHS: usize = 100_000;

type UpdateChannel = mpsc::Sender<Result<EncodedUpdate, Status>>;

/// Serves one router until it leaves or is dropped. The stream always ends with an error that says why.
pub(super) async fn run(sources: FeedSources, mut reports: Streaming<Report>, updates: UpdateChannel) {
    let (router, subscription) = match read_first_report(&mut reports).await {
        Ok(first) => first,
        Err(message) => {
            _ = updates.try_send(Err(Status::invalid_argument(message)));
            return;
        }
    };

    tracing::debug!(?router, "a router has connected");
    let connected_routers = metrics::gauge!("fissile_feed_routers");
    connected_routers.increment(1);
    let Err(end) = serve_router(&router, subscription, &sources, reports, &updates).await;
    connected_routers.decrement(1);

    match end.code() {
        Code::DeadlineExceeded | Code::ResourceExhausted => {
            tracing::warn!(?router, cause = end.message(), "dropped a router");
        }
        _ => tracing::debug!(?router, cause = end.message(), "a router has left"),
    }
    // This doesn't wait, because a router that has stopped reading would never make room.
    _ = updates.try_send(Err(end));
}

async fn read_first_report(reports: &mut Streaming<Report>) -> Result<(String, Subscription), String> {
    let Report { router, subscription, .. } = match timeout(SILENCE_LIMIT, reports.message()).await {
        Ok(Ok(Some(report))) => report,
        _ => Report::default(),
    };
    if !(1..=MAX_ROUTER_NAME_BYTES).contains(&router.len()) {
        return Err(format!("the first report must name the router, in 1 to {MAX_ROUTER_NAME_BYTES} bytes"));
    }

    let subscription = subscription.unwrap_or_default();
    if subscription.namespaces.len() > MAX_SHARD_NAMESPACES {
        return Err(format!("a shard may have at most {MAX_SHARD_NAMESPACES} namespaces"));
    }
    Ok((router, subscription))
}

async fn serve_router(
    router: &str,
    subscription: Subscription,
    sources: &FeedSources,
    mut reports: Streaming<Report>,
    updates: &UpdateChannel,
) -> Result<Infallible, Status> {
    let link = sources.executor.connect_router(router, subscription).await;
    let mut link = link.ok_or_else(|| status_of(Ended::Closed))?;
    let mut figures = sources.live_figures.add_router();

    let mut epochs = EpochTracker::default();
    let mut last_heard = Instant::now();
    let mut last_sent = Instant::now();
    while epochs.unapplied.len() < MAX_UNAPPLIED_EPOCHS {
        tokio::select! {
            // If the time runs out, the update is a heartbeat.
            _ = timeout_at(last_sent + HEARTBEAT, link.follower.wait_for_changes()) => {
                send_update(&mut link.follower, updates, &mut epochs).await?;
                last_sent = Instant::now();
            }
            report = reports.message() => {
                let report = report?.ok_or_else(|| Status::cancelled("the router ended the stream"))?;
                epochs.mark_applied(report.applied);
                sources.canary_traffic.record(&report.calls);
                figures.record_loads(&report.loads);
                if concerns_executor(&report) {
                    link.report(epochs.last_applied, report).await;
                }
                last_heard = Instant::now();
            }
            () = sleep_until(last_heard + SILENCE_LIMIT) => {
                return Err(Status::deadline_exceeded("the router is silent"));
            }
        }
    }
    Err(status_of(Ended::TooSlow))
}

async fn send_update(
    follower: &mut Follower,
    updates: &UpdateChannel,
    epochs: &mut EpochTracker,
) -> Result<(), Status> {
    let update = follower.next_update().map_err(status_of)?;
    epochs.note_sent(follower.epoch(), update.sequence);

    let sent =
        timeout(SILENCE_LIMIT, updates.send(Ok(update))).await.map_err(|_| status_of(Ended::TooSlow))?;
    sent.map_err(|_| Status::cancelled("the connection has closed"))
}

fn concerns_executor(report: &Report) -> bool {
    !report.loads.is_empty() || !report.drained.is_empty() || !report.yielded.is_empty()
}

fn status_of(ended: Ended) -> Status {
    let code = if ended == Ended::TooSlow { Code::ResourceExhausted } else { Code::Unavailable };
    Status::new(code, ended.to_string())
}

/// A router acknowledges the sequence numbers of updates, but the executor counts its changes in
/// epochs. This translates the one into the other.
#[derive(Default)]
struct EpochTracker {
    unapplied: VecDeque<SentEpoch>,
    last_applied: Epoch,
}

struct SentEpoch {
    epoch: Epoch,
    /// The update that carried the last of the epoch's changes.
    last_sequence: u64,
}

impl EpochTracker {
    fn note_sent(&mut self, epoch: Epoch, sequence: u64) {
        let last_sent = self.unapplied.back().map_or(self.last_applied, |sent| sent.epoch);
        if epoch > last_sent {
            self.unapplied.push_back(SentEpoch { epoch, last_sequence: sequence });
        }
    }

    fn mark_applied(&mut self, applied_sequence: u64) {
        while let Some(sent) = self.unapplied.pop_front_if(|sent| sent.last_sequence <= applied_sequence) {
            self.last_applied = sent.epoch;
        }
    }
}
