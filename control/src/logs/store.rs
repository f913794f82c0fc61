//! Takes hosts' lines, keeps the latest in memory, and reads them back.

use std::sync::Arc;
use std::time::Duration;

use fissile_executor::Name;
use futures_util::{Stream, StreamExt};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::filter::LogFilter;
use super::influxdb::InfluxDb;
use super::line::{LogLine, LogOwner, LoggingHost, StoredLine, keep_tail};
use crate::ring_buffers::{RingBuffers, expire_forever};

/// One function may fill one part in so many of the memory.
const MEMORY_SHARES: usize = 32;
/// A host is read no faster than this. The rest waits in the host's own bounded buffer, so a flood
/// neither blocks the function nor occupies the daemon.
const MAX_BYTES_PER_SECOND: f64 = 2e6;
/// What each line counts for in that rate, beside its text.
const LINE_OVERHEAD_BYTES: usize = 64;
const MAX_BATCH_LINES: usize = 256;

/// The logs of all functions. Clones share them.
#[derive(Clone)]
pub(crate) struct Logs {
    memory: Arc<Mutex<RingBuffers<LogOwner, StoredLine>>>,
    /// False with `--log-memory 0`.
    uses_memory: bool,
    retention: Duration,
    influxdb: Option<Arc<InfluxDb>>,
}

pub(super) struct LogPage {
    pub(super) lines: Vec<StoredLine>,
    /// The `after` with which to ask for the lines that come next.
    pub(super) cursor: i64,
}

impl Logs {
    pub(crate) fn new(max_bytes: usize, retention: Duration, influxdb: Option<InfluxDb>) -> Self {
        let memory = RingBuffers::new(max_bytes, max_bytes / MEMORY_SHARES);
        Self {
            memory: Arc::new(Mutex::new(memory)),
            uses_memory: max_bytes > 0,
            retention,
            influxdb: influxdb.map(Arc::new),
        }
    }

    /// Whether lines go anywhere, so that hosts are worth reading.
    pub(super) fn is_enabled(&self) -> bool {
        self.uses_memory || self.influxdb.is_some()
    }

    /// The leader's task, which never ends.
    pub(crate) async fn forward_and_expire(self) {
        let forward = async {
            if let Some(influxdb) = &self.influxdb {
                influxdb.forward_forever().await;
            }
        };
        tokio::join!(forward, expire_forever(&self.memory, self.retention));
    }

    /// Stores a host's lines until they end.
    pub(super) async fn collect(&self, host: &LoggingHost, lines: impl Stream<Item = LogLine> + Unpin) {
        let mut batches = lines.ready_chunks(MAX_BATCH_LINES);
        let mut last_time = Timestamp::MIN;
        while let Some(batch) = batches.next().await {
            let now = Timestamp::now();
            let mut batch_bytes = 0;
            for line in batch {
                batch_bytes += line.text.len() + LINE_OVERHEAD_BYTES;
                last_time = self.distinct_time(line.time, last_time);
                if let Some((owner, line)) = host.attribute(last_time, &line.text) {
                    self.store(&owner, line, now);
                }
            }
            tokio::time::sleep(Duration::from_secs_f64(batch_bytes as f64 / MAX_BYTES_PER_SECOND)).await;
        }
    }

    /// Lines that were written together have the same time, and readers sort by time. So each line is
    /// given a time after that of its host's previous line.
    fn distinct_time(&self, written: Timestamp, previous: Timestamp) -> Timestamp {
        let after_previous = previous.checked_add(SignedDuration::from_nanos(1)).unwrap_or(written);
        let time = written.max(after_previous);
        match &self.influxdb {
            Some(influxdb) => influxdb.unique_time(time),
            None => time,
        }
    }

    fn store(&self, owner: &LogOwner, line: StoredLine, now: Timestamp) {
        if let Some(influxdb) = &self.influxdb {
            influxdb.queue(owner, &line);
        }
        if self.uses_memory {
            let bytes = line.text.len();
            self.memory.lock().push(owner, line, bytes, now);
        }
    }

    /// The lines of a function and of its shared environment, in the order of their times.
    pub(super) async fn read(&self, function: Name, filter: &LogFilter) -> Result<LogPage, String> {
        let environment = function.sibling(&filter.environment);
        let owners = [LogOwner::Environment(environment), LogOwner::Function(function)];
        let mut page = if filter.influxdb {
            let influxdb = self.influxdb.as_ref().ok_or("the daemon was started without --influxdb")?;
            LogPage { lines: influxdb.read(&owners, filter).await?, cursor: 0 }
        } else if self.uses_memory {
            self.read_memory(&owners, filter)
        } else {
            return Err("the daemon was started with --log-memory 0".into());
        };

        page.lines.sort_by_key(|line| line.time);
        keep_tail(&mut page.lines, filter.tail);
        Ok(page)
    }

    fn read_memory(&self, owners: &[LogOwner], filter: &LogFilter) -> LogPage {
        let memory = self.memory.lock();
        let mut lines = Vec::new();
        for owner in owners {
            // Newest first, so that a client that follows the log costs only the lines that are new.
            for buffered in memory.items_of(owner).rev() {
                if buffered.sequence <= filter.after {
                    break;
                }
                if filter.matches(&buffered.item) {
                    lines.push(buffered.item.clone());
                }
            }
        }
        LogPage { lines, cursor: memory.last_sequence().max(filter.after) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use futures_util::stream;
    use tokio::time::Instant;

    use super::*;

    fn new_logs(influxdb: Option<InfluxDb>) -> Logs {
        Logs::new(32 << 20, Duration::MAX, influxdb)
    }

    fn written(texts: impl Iterator<Item = String> + Unpin) -> impl Stream<Item = LogLine> + Unpin {
        stream::iter(texts.map(|text| LogLine { time: Timestamp::UNIX_EPOCH, text }))
    }

    async fn texts(logs: &Logs, function: &str, filter: &LogFilter) -> (Vec<String>, i64) {
        let page = logs.read(Name::new("default", function), filter).await.unwrap();
        (page.lines.iter().map(|line| line.text.to_string()).collect(), page.cursor)
    }

    #[tokio::test(start_paused = true)]
    async fn lines_of_two_hosts_at_one_time_stay_apart_for_influxdb() {
        let logs = new_logs(Some(InfluxDb::new("http://127.0.0.1:1/logs").unwrap()));
        let function = Name::new("default", "twin");
        for name in ["a", "b"] {
            let owner = LogOwner::Function(function.clone());
            let host = LoggingHost { name: name.into(), owner, version: None, prefixes_lines: false };
            logs.collect(&host, written(["one", "two"].map(String::from).into_iter())).await;
        }
        let page = logs.read(function, &LogFilter::default()).await.unwrap();
        let times: HashSet<_> = page.lines.iter().map(|line| line.time).collect();
        assert_eq!(times.len(), 4, "{times:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_read_slowly_and_only_its_end_is_kept() {
        let logs = new_logs(None);
        let start = Instant::now();
        let owner = LogOwner::Function(Name::new("default", "loud"));
        let host = LoggingHost { name: "a".into(), owner, version: None, prefixes_lines: false };
        logs.collect(&host, written((0..20_000).map(|number| format!("{number:936}")))).await;
        assert!((10..12).contains(&start.elapsed().as_secs()));
        let (kept, _) = texts(&logs, "loud", &LogFilter::default()).await;
        assert!((900..1100).contains(&kept.len()) && kept[kept.len() - 1].trim() == "19999");
    }

    #[tokio::test(start_paused = true)]
    async fn a_sandboxing_hosts_lines_go_to_their_functions_and_a_cursor_gives_only_new_ones() {
        let logs = new_logs(None);
        let owner = LogOwner::Environment(Name::new("default", "wasm"));
        let host = LoggingHost { name: "a".into(), owner, version: None, prefixes_lines: true };
        let lines = ["[default/f] one", "[default/g] two", "[other/f] three", "started"];
        logs.collect(&host, written(lines.into_iter().map(Into::into))).await;
        let filter = LogFilter { environment: "wasm".into(), ..LogFilter::default() };
        let (first, after) = texts(&logs, "f", &filter).await;
        assert_eq!(first, ["one"]);

        logs.collect(&host, written(["[default/f] four".into()].into_iter())).await;
        assert_eq!(texts(&logs, "f", &LogFilter { after, ..filter }).await.0, ["four"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_functions_lines_include_those_of_its_versions_which_can_be_asked_for_alone() {
        let logs = new_logs(None);
        let owner = LogOwner::Environment(Name::new("default", "wasm"));
        let host = LoggingHost { name: "a".into(), owner, version: None, prefixes_lines: true };
        let lines =
            ["[default/f] live", "[default/f:f-v1] one", "[default/f:f-v2] two", "[default/f:f-v3] three"];
        logs.collect(&host, written(lines.into_iter().map(Into::into))).await;
        assert_eq!(texts(&logs, "f", &LogFilter::default()).await.0, ["live", "one", "two", "three"]);
        let filter = LogFilter { version: "f-v1,f-v3".into(), ..LogFilter::default() };
        assert_eq!(texts(&logs, "f", &filter).await.0, ["one", "three"]);
    }
}
