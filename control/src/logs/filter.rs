//! The query string of a request for logs.

use serde::Deserialize;

use super::line::StoredLine;

/// Which of a function's lines to give.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct LogFilter {
    /// The function's namespace, if that is not `default`.
    pub(super) namespace: Option<String>,
    /// The function's environment, in case that is shared.
    pub(super) environment: String,
    #[serde(rename = "instance")]
    pub(super) host: Option<String>,
    /// The full names of versions, separated by commas. If empty, any version and the function itself.
    pub(super) version: String,
    /// In microseconds of Unix time, like `until`.
    pub(super) since: Option<i64>,
    pub(super) until: Option<i64>,
    /// Only the last so many.
    pub(super) tail: Option<usize>,
    /// The `cursor` of an earlier page, to get only what has come since. It is not for InfluxDB, which
    /// lines reach out of order.
    pub(super) after: i64,
    /// Whether to read InfluxDB in place of the daemon's memory.
    pub(super) influxdb: bool,
}

impl LogFilter {
    pub(super) fn versions(&self) -> impl Iterator<Item = &str> {
        self.version.split(',').filter(|version| !version.is_empty())
    }

    /// Whether the line is of the version, the host and the period that were asked for.
    pub(super) fn matches(&self, line: &StoredLine) -> bool {
        let micros = line.time.as_microsecond();
        let is_of_version =
            self.version.is_empty() || self.versions().any(|it| Some(it) == line.version.as_deref());
        is_of_version
            && self.host.as_deref().is_none_or(|host| *host == *line.host)
            && self.since.is_none_or(|since| micros >= since)
            && self.until.is_none_or(|until| micros < until)
    }
}
