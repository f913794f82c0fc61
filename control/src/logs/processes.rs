//! Reads the output of local hosts as lines.

use std::collections::VecDeque;
use std::future::ready;

use fissile_executor::process::{Chunk, HostInfo, Output};
use futures_util::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::line::{LogLine, LogOptions, LogOwner, LoggingHost, MAX_LINE_BYTES, keep_tail};
use super::store::Logs;

/// Collects from each host that is sent, until that host ends.
pub(super) async fn collect(logs: Logs, new_hosts: mpsc::Receiver<HostInfo>) {
    ReceiverStream::new(new_hosts).for_each_concurrent(None, |host| collect_host(&logs, host)).await;
}

async fn collect_host(logs: &Logs, info: HostInfo) {
    if !logs.is_enabled() {
        return;
    }

    let (owner, version) = match info.workload {
        Some(workload) => {
            (LogOwner::Function(workload.name.unqualified()), workload.name.qualifier().map(Into::into))
        }
        None => (LogOwner::Environment(info.environment.name.clone()), None),
    };
    let host =
        LoggingHost { name: info.name.into(), owner, version, prefixes_lines: info.environment.sandboxed };
    let options = LogOptions { follow: true, ..LogOptions::default() };
    logs.collect(&host, read_lines(info.output, options)).await;
}

/// The lines that a host's buffer still has and, with `follow`, those that the host writes later.
pub(crate) fn read_lines(output: Output, options: LogOptions) -> BoxStream<'static, LogLine> {
    let mut splitter = LineSplitter::default();
    let mut position = 0;
    let mut past_lines = splitter.split(output.read(&mut position));
    if !options.follow {
        past_lines.extend(splitter.take_line());
    }
    keep_tail(&mut past_lines, options.tail_lines);

    let later_lines = if options.follow {
        let follower = OutputFollower { output, splitter, position, unread: VecDeque::new() };
        stream::unfold(follower, OutputFollower::next_lines).flat_map(stream::iter).boxed()
    } else {
        stream::empty().boxed()
    };

    let is_recent = move |line: &LogLine| ready(options.since.is_none_or(|since| line.time >= since));
    stream::iter(past_lines).chain(later_lines).filter(is_recent).boxed()
}

struct OutputFollower {
    output: Output,
    splitter: LineSplitter,
    position: u64,
    unread: VecDeque<Chunk>,
}

impl OutputFollower {
    /// Splits only one chunk, because short lines take many times their size in memory.
    async fn next_lines(mut self) -> Option<(Vec<LogLine>, Self)> {
        if self.unread.is_empty() {
            let has_more = self.output.wait(self.position).await;
            if !has_more {
                // The host has ended, and its last line may lack a line break.
                let last_line = self.splitter.take_line()?;
                return Some((vec![last_line], self));
            }
            self.unread = self.output.read(&mut self.position).into();
        }
        let lines = self.splitter.split(self.unread.pop_front());
        Some((lines, self))
    }
}

/// Joins chunks into lines. A line has the time of its end.
#[derive(Default)]
struct LineSplitter {
    partial_line: Vec<u8>,
    last_chunk_time: Timestamp,
}

impl LineSplitter {
    fn split(&mut self, chunks: impl IntoIterator<Item = Chunk>) -> Vec<LogLine> {
        let mut lines = Vec::new();
        for chunk in chunks {
            self.last_chunk_time = chunk.time;
            for piece in chunk.bytes.split_inclusive(|byte| *byte == b'\n') {
                self.partial_line.extend(piece);
                if piece.ends_with(b"\n") || self.partial_line.len() >= MAX_LINE_BYTES {
                    lines.extend(self.take_line());
                }
            }
        }
        lines
    }

    /// Ends the present line, if one has begun.
    fn take_line(&mut self) -> Option<LogLine> {
        if self.partial_line.is_empty() {
            return None;
        }
        let bytes = std::mem::take(&mut self.partial_line);
        let text = String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).to_owned();
        Some(LogLine { time: self.last_chunk_time, text })
    }
}
