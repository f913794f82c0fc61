//! Reads a function's output from the daemon, a page at a time.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;

use super::flags::{LogFlags, LogLine, LogSource};
use crate::platform::{DaemonClient, Platform};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
pub(crate) struct LogPage {
    pub(crate) lines: Vec<LogPageLine>,
    pub(crate) cursor: i64,
}

#[derive(Deserialize)]
pub(crate) struct LogPageLine {
    time: String,
    instance: String,
    pub(crate) text: String,
}

pub(super) struct DaemonLog<'a> {
    daemon: DaemonClient<'a>,
    flags: &'a LogFlags,
    namespace: &'a str,
    /// `None` if the function could not be read.
    environment: Option<String>,
    /// Empty for the function with all its versions.
    versions: &'a [String],
    /// Where the last page ended. `None` before the first.
    cursor: Option<i64>,
}

impl<'a> DaemonLog<'a> {
    /// Connects, and reads the past lines that the flags ask for.
    pub(super) async fn open(
        platform: &'a Platform,
        flags: &'a LogFlags,
        environment: Option<String>,
        versions: &'a [String],
    ) -> Result<(Self, Vec<LogLine>)> {
        let daemon = DaemonClient::connect(platform).await?;
        let mut log =
            Self { daemon, flags, namespace: &platform.namespace, environment, versions, cursor: None };
        let past_lines = log.next_page().await?;
        Ok((log, past_lines))
    }

    /// Prints new lines as they come. Returns only with an error.
    pub(super) async fn follow(mut self) -> Result<()> {
        loop {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            for line in self.next_page().await? {
                self.flags.print(&line)?;
            }
        }
    }

    async fn next_page(&mut self) -> Result<Vec<LogLine>> {
        let flags = self.flags;
        // Only the first page is limited, so that following loses no line.
        let limit = if self.cursor.is_none() { flags.past_line_limit() } else { None };
        let reads_influxdb = flags.source == Some(LogSource::Influxdb);
        let in_microseconds = |time: Timestamp| time.as_microsecond().to_string();
        let query = [
            ("namespace", Some(self.namespace.to_owned())),
            ("environment", self.environment.clone()),
            ("version", (!self.versions.is_empty()).then(|| self.versions.join(","))),
            ("instance", flags.pod.clone()),
            ("since", flags.since.map(in_microseconds)),
            ("until", flags.until.map(in_microseconds)),
            ("tail", limit.map(|limit| limit.to_string())),
            ("after", self.cursor.map(|cursor| cursor.to_string())),
            ("influxdb", Some(reads_influxdb.to_string())),
        ];

        let page: LogPage = self.daemon.get(&["functions", &flags.name, "logs"], &query).await?;
        self.cursor = Some(page.cursor);
        let to_log_line =
            |line: LogPageLine| LogLine { time: line.time.parse().ok(), pod: line.instance, text: line.text };
        Ok(page.lines.into_iter().map(to_log_line).collect())
    }
}
