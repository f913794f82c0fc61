//! One line of JSON for each request, on standard output.

use std::{io::Write, time::Duration};

use serde_json::json;
use tokio::sync::mpsc;

use super::{Message, Observation, count_dropped};

const BATCH: usize = 256;

/// Blocks, so it has a thread to itself.
pub(super) fn write(mut queue: mpsc::Receiver<Message>) {
    let mut batch = Vec::new();
    while queue.blocking_recv_many(&mut batch, BATCH) > 0 {
        let records = batch.iter().filter_map(|message| match message {
            Message::Record(record) => Some(format!("{}\n", line(record))),
            Message::Flush(_) => None,
        });
        if std::io::stdout().write_all(records.collect::<String>().as_bytes()).is_err() {
            count_dropped("access_log", batch.len());
        }
        batch.clear();
    }
}

fn line(record: &Observation) -> serde_json::Value {
    let millis = |duration: Duration| duration.as_micros() as f64 / 1000.0;
    let served = record.served.as_ref();
    json!({
        "time": record.arrived.to_string(),
        "client": record.caller.ip().to_canonical().to_string(),
        "protocol": format!("{:?}", record.version),
        "method": record.method.as_str(),
        "host": record.host,
        "path": record.path,
        "status": record.status,
        "bytes": record.bytes,
        "duration_ms": millis(record.duration),
        "held_ms": served.map(|served| millis(served.held)),
        "route": served.map(|served| served.matched.route_id()),
        "function": served.map(|served| served.matched.function().to_string()),
        "request_id": record.request_id,
        "trace_id": record.span.map(|span| format!("{:032x}", span.trace)),
        "error": record.error,
    })
}
