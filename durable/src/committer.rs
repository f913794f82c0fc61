//! Commits transactions in groups, so that those which arrive during one sync share the next.

use std::sync::Arc;

use tokio::sync::{broadcast, mpsc, oneshot};

use crate::apply::Outcome;
use crate::backend::Backend;
use crate::clock::Clock;
use crate::model::Wakeup;
use crate::write::Write;

/// A group is closed once it has this many writes or bytes, which bounds the wait of those behind it.
const GROUP_WRITES: usize = 1024;
const GROUP_BYTES: usize = 8 << 20;

pub(crate) struct Request {
    pub(crate) writes: Vec<Write>,
    pub(crate) reply: oneshot::Sender<Outcome>,
}

/// Commits requests in the order of their arrival, until every sender is gone.
pub(crate) async fn run(
    backend: Arc<dyn Backend>,
    clock: Clock,
    mut requests: mpsc::Receiver<Request>,
    wakeups: broadcast::Sender<Wakeup>,
) {
    let mut is_failing = false;
    while let Some(first) = requests.recv().await {
        let (group, replies) = gather(first, &mut requests);
        if group.is_empty() {
            continue;
        }

        let outcomes = match backend.commit(group, &clock).await {
            Ok(committed) => {
                if std::mem::take(&mut is_failing) {
                    tracing::info!("the durable store takes writes again");
                }
                for wakeup in committed.wakeups {
                    // This fails only if nobody listens.
                    _ = wakeups.send(wakeup);
                }
                committed.outcomes
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::error!("{error}");
                }
                metrics::counter!("fissile_durable_commit_failures_total").increment(1);
                vec![Err(error); replies.len()]
            }
        };
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            _ = reply.send(outcome);
        }
    }
}

fn gather(
    first: Request,
    requests: &mut mpsc::Receiver<Request>,
) -> (Vec<Vec<Write>>, Vec<oneshot::Sender<Outcome>>) {
    let mut group = Vec::new();
    let mut replies = Vec::new();
    let mut write_count = 0;
    let mut bytes = 0;

    let mut next = Some(first);
    while let Some(request) = next.take() {
        // A caller that has given up has been told of no success, so its writes may be dropped.
        if !request.reply.is_closed() {
            write_count += request.writes.len();
            bytes += request.writes.iter().map(Write::payload_bytes).sum::<usize>();
            group.push(request.writes);
            replies.push(request.reply);
        }
        if write_count < GROUP_WRITES && bytes < GROUP_BYTES {
            next = requests.try_recv().ok();
        }
    }
    (group, replies)
}
