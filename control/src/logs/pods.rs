//! Follows the output of functions' pods through the API server.

use std::collections::HashSet;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use fissile_executor::Name;
use fissile_executor::pods::function_container;
use fissile_executor::pods::owner_namespace;
use fissile_resources::{Environment, Event, Function, Store, Tenancy};
use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, LogParams};
use tokio::task::JoinSet;

use super::line::{LogLine, LogOwner, LoggingHost, MAX_LINE_BYTES};
use super::store::Logs;

/// Each pod takes a connection to the API server.
const MAX_PODS: usize = 1000;
/// How much of a pod's past is read when it is first seen.
const PAST_LINES: i64 = 1000;
/// The pause before a log is opened again, after it gave new lines.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The pauses while it gives none.
const IDLE_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(SHORTEST_PAUSE.saturating_mul(2))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

/// Collects from each pod of `pod_events` that runs a function, until that pod is gone.
pub(super) async fn collect(
    logs: Logs,
    client: kube::Client,
    store: Store,
    pod_events: impl Stream<Item = Event<Arc<Pod>>> + Unpin,
) {
    if !logs.is_enabled() {
        return;
    }

    let mut followed_uids = HashSet::new();
    // Each task returns its pod's uid.
    let mut followers = JoinSet::<String>::new();
    let mut pods = pod_events.flat_map(|event| match event {
        Event::Listed(pods) => stream::iter(pods),
        Event::Applied(pod) => stream::iter(vec![pod]),
        // A deletion stops nothing here, so that the pod's task reads on to the end of the log.
        Event::Deleted(_) => stream::iter(Vec::new()),
    });
    while let Some(pod) = pods.next().await {
        while let Some(Ok(uid)) = followers.try_join_next() {
            followed_uids.remove(&uid);
        }

        let uid = pod.uid().unwrap_or_default();
        if followed_uids.contains(&uid) {
            continue;
        }
        let Some(host) = logging_host(&pod, &store.tenancy()) else { continue };
        if followed_uids.len() >= MAX_PODS {
            metrics::counter!("fissile_dropped_records_total", "kind" => "pod_log").increment(1);
            continue;
        }

        followed_uids.insert(uid.clone());
        let api = Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        let container = function_container(&pod).map(|container| container.name.clone());
        let logs = logs.clone();
        followers.spawn(async move {
            follow(&logs, &api, &host, container).await;
            uid
        });
    }
}

/// `None` for a pod that has not started, or is waiting in its pool.
fn logging_host(pod: &Pod, tenancy: &Tenancy) -> Option<LoggingHost> {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    if phase == Some("Pending") {
        return None;
    }

    let namespace = owner_namespace(&pod.metadata, tenancy);
    let labels = pod.labels();
    let is_true = |label: &str| labels.get(label).is_some_and(|value| value == "true");
    let owner = if let Some(function) = labels.get("functionName") {
        LogOwner::Function(Name::new(namespace, function))
    } else if is_true(Environment::SHARED) {
        LogOwner::Environment(Name::new(namespace, labels.get("environmentName")?))
    } else {
        return None;
    };
    let version = labels.get(Function::VERSION_LABEL).map(|version| version.as_str().into());
    Some(LoggingHost {
        name: pod.name_any().into(),
        owner,
        version,
        prefixes_lines: is_true(Environment::SANDBOXED),
    })
}

/// Reads until the pod is gone, across restarts of its container and breaks in the stream.
async fn follow(logs: &Logs, api: &Api<Pod>, host: &LoggingHost, container: Option<String>) {
    let mut last_line_time: Option<Timestamp> = None;
    let mut idle_pauses = IDLE_BACKOFF.build();
    loop {
        let resume_after = last_line_time;
        let params = LogParams {
            container: container.clone(),
            follow: true,
            timestamps: true,
            tail_lines: resume_after.is_none().then_some(PAST_LINES),
            // The API counts whole seconds, so some lines come again, and are filtered out below.
            since_time: resume_after.and_then(|time| Timestamp::from_second(time.as_second()).ok()),
            ..LogParams::default()
        };
        match api.log_stream(&host.name, &params).await {
            Ok(reader) => {
                let new_lines = timestamped_lines(Box::pin(reader))
                    .filter(|line| ready(resume_after.is_none_or(|time| line.time > time)))
                    .inspect(|line| last_line_time = Some(line.time));
                logs.collect(host, Box::pin(new_lines)).await;
            }
            Err(kube::Error::Api(status)) if status.is_not_found() => return,
            Err(error) => tracing::debug!(pod = &*host.name, "can't read a log: {error}"),
        }

        let pause = if last_line_time == resume_after {
            idle_pauses.next().unwrap_or(LONGEST_PAUSE)
        } else {
            idle_pauses = IDLE_BACKOFF.build();
            SHORTEST_PAUSE
        };
        tokio::time::sleep(pause).await;
    }
}

fn timestamped_lines(reader: impl AsyncBufRead + Unpin) -> impl Stream<Item = LogLine> {
    let reader = TimestampedReader { reader, unfinished_line_time: None };
    stream::unfold(reader, async |mut reader| Some((reader.next_line().await?, reader)))
}

/// Reads a log in which each line starts with its time and a space.
struct TimestampedReader<R> {
    reader: R,
    /// The time of a line that was too long, whose rest comes next and has no time of its own.
    unfinished_line_time: Option<Timestamp>,
}

impl<R: AsyncBufRead + Unpin> TimestampedReader<R> {
    async fn next_line(&mut self) -> Option<LogLine> {
        let mut bytes = Vec::new();
        let mut bounded = (&mut self.reader).take(MAX_LINE_BYTES as u64);
        bounded.read_until(b'\n', &mut bytes).await.ok()?;
        if bytes.is_empty() {
            return None;
        }

        let line = String::from_utf8_lossy(&bytes);
        let (time, text) = match self.unfinished_line_time {
            Some(time) => (time, &*line),
            None => {
                // A line with no time is an error message from the node, and nothing follows it.
                let (time, text) = line.split_once(' ')?;
                (time.parse().ok()?, text)
            }
        };
        self.unfinished_line_time = if text.ends_with('\n') { None } else { Some(time) };
        Some(LogLine { time, text: text.trim_end_matches(['\r', '\n']).into() })
    }
}

#[cfg(test)]
mod tests {
    use axum::http::{StatusCode, Uri};
    use fissile_resources::DEFAULT_CONTAINER;
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use super::*;
    use crate::logs::filter::LogFilter;

    fn pod(name: &str, phase: &str, labels: Value) -> Arc<Pod> {
        let annotations = json!({DEFAULT_CONTAINER: "python"});
        let pod = json!({
            "metadata": {"namespace": "shop", "name": name, "uid": name, "labels": labels, "annotations": annotations},
            "spec": {"containers": [{"name": "proxy"}, {"name": "python"}]},
            "status": {"phase": phase},
        });
        serde_json::from_value(pod).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_functions_pod_is_read_once_and_across_breaks_until_it_is_gone() {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let answer = {
            let requests = requests.clone();
            async move |uri: Uri| {
                requests.lock().push(uri.to_string());
                match requests.lock().len() {
                    1 => (StatusCode::OK, "2020-01-01T00:00:00.1Z one\n"),
                    2 => (StatusCode::OK, "2020-01-01T00:00:00.1Z one\n2020-01-01T00:00:00.2Z two\n"),
                    _ => (StatusCode::NOT_FOUND, ""),
                }
            }
        };
        let client = kube::Client::new(axum::Router::new().fallback(answer), "fission");

        let serving = pod("serving", "Running", json!({"functionName": "f"}));
        let events = [
            Event::Listed(vec![
                pod("pooled", "Running", json!({"environmentName": "python"})),
                pod("pending", "Pending", json!({"functionName": "f"})),
                serving.clone(),
            ]),
            Event::Applied(serving.clone()),
            Event::Deleted(serving),
        ];
        let logs = Logs::new(1 << 20, Duration::MAX, None);
        tokio::spawn(collect(
            logs.clone(),
            client,
            Store::in_memory(),
            stream::iter(events).chain(stream::pending()),
        ));
        tokio::time::sleep(LONGEST_PAUSE * 3).await;

        let page = logs.read(Name::new("shop", "f"), &LogFilter::default()).await.unwrap();
        assert_eq!(page.lines.iter().map(|line| &*line.text).collect::<Vec<_>>(), ["one", "two"]);
        let requests = requests.lock();
        assert_eq!(requests.len(), 3, "{requests:?}");
        assert!(requests[0].starts_with("/api/v1/namespaces/shop/pods/serving/log"), "{requests:?}");
        assert!(requests[0].contains("container=python"), "{requests:?}");
    }
}
