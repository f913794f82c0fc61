//! A line of output, as a host gives it and as it is stored, and whose it is.

use std::sync::Arc;

use fissile_executor::Name;
use jiff::Timestamp;

/// A longer line is split, so that output without line breaks can't pile up.
pub(super) const MAX_LINE_BYTES: usize = 64 * 1024;

/// One line of a host's output.
#[derive(Clone, Debug)]
pub struct LogLine {
    /// When it was written.
    pub time: Timestamp,
    /// The line, without its ending.
    pub text: String,
}

/// Which of a host's output to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogOptions {
    /// Go on until the host ends.
    pub follow: bool,
    /// Start this many lines before the present end.
    pub tail_lines: Option<usize>,
    /// Leave out earlier lines.
    pub since: Option<Timestamp>,
}

/// A line in memory or in InfluxDB.
#[derive(Clone)]
pub(super) struct StoredLine {
    pub(super) time: Timestamp,
    /// The name of the host that wrote it. Clients and InfluxDB call this the instance.
    pub(super) host: Arc<str>,
    /// The published version that wrote it, if one did.
    pub(super) version: Option<Arc<str>>,
    pub(super) text: Arc<str>,
}

/// Whose output a line is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum LogOwner {
    Function(Name),
    /// On an `infinite` environment's host, nothing says which function wrote it.
    Environment(Name),
}

/// A host whose output is collected.
pub(super) struct LoggingHost {
    pub(super) name: Arc<str>,
    pub(super) owner: LogOwner,
    /// The published version that it runs, if it runs one.
    pub(super) version: Option<Arc<str>>,
    /// Whether its runtime starts each function's lines with `[namespace/name] `. A version's name there
    /// is `function:version`.
    pub(super) prefixes_lines: bool,
}

impl LoggingHost {
    /// The line's owner, and the line to store, without any prefix. Where the runtime prefixes lines, one
    /// that names no function of the environment's namespace has no owner, and is dropped.
    pub(super) fn attribute(&self, time: Timestamp, line: &str) -> Option<(LogOwner, StoredLine)> {
        let stored =
            |version, text: &str| StoredLine { time, host: self.name.clone(), version, text: text.into() };
        match &self.owner {
            LogOwner::Environment(environment) if self.prefixes_lines => {
                let after_bracket = line.strip_prefix('[')?;
                let after_namespace =
                    after_bracket.strip_prefix(&*environment.namespace)?.strip_prefix('/')?;
                let (qualified_name, text) = after_namespace.split_once("] ")?;
                let writer = environment.sibling(qualified_name);
                let version = writer.qualifier().map(Arc::from);
                Some((LogOwner::Function(writer.unqualified()), stored(version, text)))
            }
            owner => Some((owner.clone(), stored(self.version.clone(), line))),
        }
    }
}

/// Drops all but the last `tail` lines, if there is such a limit.
pub(super) fn keep_tail<T>(lines: &mut Vec<T>, tail: Option<usize>) {
    if let Some(tail) = tail {
        lines.drain(..lines.len().saturating_sub(tail));
    }
}
