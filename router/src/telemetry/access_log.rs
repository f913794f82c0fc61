//! Writes one line of JSON for each request to standard output.

use std::{io::Write, time::Duration};

use serde_json::json;
use tokio::sync::mpsc;

use super::{
    queue::{ACCESS_LOG_KIND, QueueItem, count_dropped},
    summary::RequestSummary,
};

const MAX_LINES_PER_WRITE: usize = 256;

/// Writes until the queue closes. It blocks, so it needs a thread of its own.
pub(super) fn write_all(mut queue: mpsc::Receiver<QueueItem>) {
    let mut batch = Vec::new();
    while queue.blocking_recv_many(&mut batch, MAX_LINES_PER_WRITE) > 0 {
        let summaries = batch.iter().filter_map(QueueItem::summary);
        let lines: String = summaries.map(|summary| format!("{}\n", log_entry(summary))).collect();
        if std::io::stdout().write_all(lines.as_bytes()).is_err() {
            count_dropped(ACCESS_LOG_KIND, batch.len());
        }

        // This drops the batch's flush markers, so it must come after the write.
        batch.clear();
    }
}

fn log_entry(summary: &RequestSummary) -> serde_json::Value {
    let served = summary.served.as_ref();
    json!({
        "time": summary.arrived_at.to_string(),
        "client": summary.client.to_string(),
        "protocol": format!("{:?}", summary.version),
        "method": summary.method.as_str(),
        "host": summary.hostname,
        "path": summary.path,
        "status": summary.status,
        "bytes": summary.body_bytes,
        "duration_ms": milliseconds(summary.duration),
        "held_ms": served.map(|served| milliseconds(served.held)),
        "route": served.map(|served| served.matched.route_id()),
        "function": served.map(|served| served.matched.function().to_string()),
        "subject": served.and_then(|served| served.matched.identity()).map(|identity| identity.subject()),
        "request_id": summary.request_id,
        "trace_id": summary.span.map(|span| format!("{:032x}", span.trace_id)),
        "error": summary.error,
    })
}

/// With three decimals at most.
fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
