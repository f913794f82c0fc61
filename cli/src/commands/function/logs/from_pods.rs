//! Reads a function's output straight from its pods, with only the right to read pods' logs.

use std::{collections::HashSet, future::ready, time::Duration};

use anyhow::{Context, Result, bail};
use fissile_resources::{Environment, Function, Resource, function_container};
use futures_util::{
    AsyncBufRead, AsyncBufReadExt, Stream, StreamExt, TryStreamExt,
    stream::{self, LocalBoxStream, SelectAll},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};
use serde_json::Value;
use tokio::time::MissedTickBehavior;

use super::flags::{DEFAULT_COUNT, LogFlags, LogLine};
use crate::{commands::pods, json, platform::Platform};

const MAX_CONCURRENT_READS: usize = 16;
/// How often `--follow` looks for new pods.
const DISCOVERY_INTERVAL: Duration = Duration::from_millis(500);

/// The log of a container that runs the function.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ContainerLog {
    namespace: String,
    pod: String,
    container: String,
    /// A restart ends a log and begins another.
    restart_count: u64,
    /// In a pod that several functions share, the `namespace/name` in the brackets that start this
    /// function's lines. There, a version's name follows it after a colon.
    line_owner: Option<String>,
    /// In such a pod, the versions whose lines are wanted. Empty for the function with all its versions.
    versions: Vec<String>,
}

impl ContainerLog {
    fn of(pod: &Value, function: &Function, versions: &[String]) -> Self {
        let container = json::text(&function_container(pod)["name"]);
        let statuses = json::items(&pod["status"]["containerStatuses"]);
        let status = statuses.iter().find(|status| status["name"] == container);
        let restart_count = status.and_then(|status| status["restartCount"].as_u64()).unwrap_or(0);

        let is_shared = pod["metadata"]["labels"][Environment::SANDBOXED] == "true";
        let line_owner = is_shared.then(|| format!("{}/{}", function.namespace(), function.name()));
        Self {
            namespace: json::text(&pod["metadata"]["namespace"]),
            pod: json::text(&pod["metadata"]["name"]),
            container,
            restart_count,
            line_owner,
            versions: versions.to_vec(),
        }
    }

    /// The function's lines in it.
    async fn open(&self, platform: &Platform, params: LogParams) -> Result<LocalBoxStream<'static, LogLine>> {
        let params = LogParams { container: Some(self.container.clone()), timestamps: true, ..params };
        let pods = Api::<Pod>::namespaced(platform.kube.clone(), &self.namespace);
        let reader = match pods.log_stream(&self.pod, &params).await {
            // The pod or its container has gone since it was listed.
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 404) => {
                return Ok(stream::empty().boxed());
            }
            opened => opened.with_context(|| format!("can't read the log of {}", self.pod))?,
        };

        let log = self.clone();
        Ok(lossy_lines(reader).filter_map(move |line| ready(log.parse_line(&line))).boxed_local())
    }

    /// `None` for a line of another function.
    fn parse_line(&self, line: &str) -> Option<LogLine> {
        let mut time = None;
        let mut text = line.trim_end_matches(['\r', '\n']);
        if let Some((first_word, rest)) = text.split_once(' ')
            && let Ok(timestamp) = first_word.parse()
        {
            time = Some(timestamp);
            text = rest;
        }
        if let Some(owner) = &self.line_owner {
            let (writer, rest) = text.strip_prefix('[')?.split_once("] ")?;
            let (function, version) = writer.split_once(':').unwrap_or((writer, ""));
            let is_of_version = self.versions.is_empty() || self.versions.iter().any(|it| it == version);
            if function != owner || !is_of_version {
                return None;
            }
            text = rest;
        }
        Some(LogLine { time, pod: self.pod.clone(), text: text.to_owned() })
    }

    /// At least its last `limit` lines, or all of them.
    async fn read_past(&self, platform: &Platform, limit: Option<u32>) -> Result<Vec<LogLine>> {
        // The last lines of a shared pod may be those of other functions, so its log is read whole.
        let tail_lines = if self.line_owner.is_none() { limit.map(i64::from) } else { None };
        let lines = self.open(platform, LogParams { tail_lines, ..LogParams::default() }).await?;
        Ok(lines.collect().await)
    }
}

/// Unlike `AsyncBufReadExt::lines`, this takes lines that are not UTF-8. It ends at an error.
fn lossy_lines(reader: impl AsyncBufRead) -> impl Stream<Item = String> {
    stream::unfold(Box::pin(reader), async |mut reader| {
        let mut bytes = Vec::new();
        match reader.read_until(b'\n', &mut bytes).await {
            Ok(0) | Err(_) => None,
            Ok(_) => Some((String::from_utf8_lossy(&bytes).into_owned(), reader)),
        }
    })
}

async fn find_logs(
    platform: &Platform,
    function: &Function,
    versions: &[String],
    only_pod: Option<&str>,
) -> Result<Vec<ContainerLog>> {
    let mut logs = Vec::new();
    for pod in pods::of_versions(platform, function, versions).await? {
        let has_started = pod["status"]["phase"] != "Pending";
        let is_wanted = only_pod.is_none_or(|name| pod["metadata"]["name"] == name);
        if has_started && is_wanted {
            logs.push(ContainerLog::of(&pod, function, versions));
        }
    }
    Ok(logs)
}

/// The past lines of all the logs, merged by time. Each gives at least its last `limit`.
async fn read_merged(platform: &Platform, logs: &[ContainerLog], limit: Option<u32>) -> Result<Vec<LogLine>> {
    let reads = stream::iter(logs).map(|log| log.read_past(platform, limit));
    let mut lines: Vec<LogLine> = reads.buffered(MAX_CONCURRENT_READS).try_concat().await?;
    lines.sort_by_key(|line| line.time);
    Ok(lines)
}

fn keep_last(lines: &mut Vec<LogLine>, count: u32) {
    let excess = lines.len().saturating_sub(count as usize);
    lines.drain(..excess);
}

/// What the function has printed last, for the message about a failed call.
pub(crate) async fn last_lines(
    platform: &Platform,
    function: &Function,
    versions: &[String],
) -> Result<Vec<String>> {
    let logs = find_logs(platform, function, versions, None).await?;
    let mut lines = read_merged(platform, &logs, Some(DEFAULT_COUNT)).await?;
    keep_last(&mut lines, DEFAULT_COUNT);
    Ok(lines.into_iter().map(|line| line.text).collect())
}

pub(super) async fn show(
    flags: &LogFlags,
    platform: &Platform,
    function: &Function,
    versions: &[String],
) -> Result<()> {
    let logs = find_logs(platform, function, versions, flags.pod.as_deref()).await?;
    if logs.is_empty() {
        match &flags.pod {
            Some(pod) => bail!("function '{}' has no instance '{pod}'", flags.name),
            None => note!("Function '{}' has no instance now; one starts when it is called.", flags.name),
        }
    }

    let read_limit = match flags.until {
        // The lines to show may be anywhere in the logs.
        Some(_) => None,
        // Following needs the newest line's time, even if no past line is to be shown.
        None => flags.past_line_limit().map(|limit| limit.max(1)),
    };
    let mut lines = read_merged(platform, &logs, read_limit).await?;
    let newest_time = lines.last().and_then(|line| line.time);

    if flags.since.is_some() {
        lines.retain(|line| line.time >= flags.since);
    }
    if flags.until.is_some() {
        lines.retain(|line| line.time < flags.until);
    }
    if let Some(limit) = flags.past_line_limit() {
        keep_last(&mut lines, limit);
    }
    flags.print_past(lines)?;

    if flags.follow {
        follow(flags, platform, function, versions, newest_time).await?;
    }
    Ok(())
}

/// Prints the lines that are newer than `after`, from pods that start later too. Returns only with an error.
async fn follow(
    flags: &LogFlags,
    platform: &Platform,
    function: &Function,
    versions: &[String],
    after: Option<Timestamp>,
) -> Result<()> {
    let mut followed_logs = HashSet::new();
    let mut lines = SelectAll::<LocalBoxStream<LogLine>>::new();
    let mut discovery = tokio::time::interval(DISCOVERY_INTERVAL);
    discovery.set_missed_tick_behavior(MissedTickBehavior::Delay);

    // The API counts whole seconds, so some lines that have been shown come again, and are dropped.
    let since_time = after.and_then(|time| Timestamp::from_second(time.as_second()).ok());
    loop {
        tokio::select! {
            Some(line) = lines.next() => {
                if line.time.is_none() || line.time > after {
                    flags.print(&line)?;
                }
            }
            _ = discovery.tick() => {
                let found = find_logs(platform, function, versions, flags.pod.as_deref()).await?;
                let current_logs: HashSet<ContainerLog> = found.into_iter().collect();
                for log in current_logs.difference(&followed_logs) {
                    let params = LogParams { follow: true, since_time, ..LogParams::default() };
                    lines.push(log.open(platform, params).await?);
                }
                followed_logs = current_logs;
            }
        }
    }
}
