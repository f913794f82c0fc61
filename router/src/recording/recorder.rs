//! Learns from the daemon which requests to record, and sends it the recordings.
//!
//! Recordings reach the daemon through a bounded queue, at a bounded rate. A request that finds
//! the queue full is served unrecorded.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use backon::{ConstantBuilder, Retryable};
use fissile_protocol::feed::{self, recording_client::RecordingClient};
use http::request::Parts;
use router_core::{FunctionName, Match, Peer};
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Code, Status};

use super::{in_progress::Recording, redact};
use crate::{feed::DaemonClient, message::IncomingBody, telemetry::count_dropped};

/// Recordings that are under way or waiting to be sent.
const QUEUE_LENGTH: usize = 512;
/// The least time between two recordings on the stream to the daemon.
const SEND_INTERVAL: Duration = Duration::from_millis(4);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Recorder {
    /// Whether there is a subscription. Every request reads this, and it is cheaper than loading one.
    is_on: AtomicBool,
    subscription: ArcSwapOption<RecordingSubscription>,
}

/// What the daemon wants recorded, and where the recordings go.
struct RecordingSubscription {
    /// Their names by namespace, so that a request is looked up without an allocation.
    functions: HashMap<String, HashSet<String>>,
    route_ids: HashSet<String>,
    queue: mpsc::Sender<feed::Exchange>,
}

impl Recorder {
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Starts recording a request, if the daemon wants it and the queue has room.
    #[cold]
    pub(crate) fn begin(
        &self,
        matched: &Match,
        request: &mut Parts,
        body: &mut IncomingBody,
        peer: &Peer,
    ) -> Option<Box<Recording>> {
        let subscription = self.subscription.load();
        let subscription = subscription.as_ref()?;
        if !subscription.covers(matched) {
            return None;
        }

        let Ok(queue_permit) = subscription.queue.clone().try_reserve_owned() else {
            count_dropped("recording", 1);
            return None;
        };
        Some(Box::new(Recording::begin(matched, request, body, peer, queue_permit)))
    }

    /// Keeps a stream open to the daemon. It returns only if the daemon has no recording service.
    pub(crate) async fn stay_connected(&self, daemon: &DaemonClient) {
        let connect = || async {
            let outcome = self.run_stream(daemon).await;
            // Without a daemon, nothing is recorded.
            self.set_subscription(None);
            outcome
        };

        _ = connect
            .retry(ConstantBuilder::new().with_delay(RECONNECT_DELAY).without_max_times())
            .when(|status| status.code() != Code::Unimplemented)
            .notify(|status, _delay| tracing::debug!(%status, "no stream for recordings"))
            .await;
    }

    /// Runs one stream, and returns why it ended.
    async fn run_stream(&self, daemon: &DaemonClient) -> Result<Infallible, Status> {
        // Redaction happens here, on the stream's task, so that it doesn't slow the workers.
        let (queue, finished) = mpsc::channel(QUEUE_LENGTH);
        let outgoing = ReceiverStream::new(finished).map(redact::redact_exchange).throttle(SEND_INTERVAL);
        let mut request = tonic::Request::new(outgoing);
        request.metadata_mut().insert("authorization", daemon.authorization.clone());

        let channel = daemon.grpc.connect().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let mut incoming = RecordingClient::new(channel).record(request).await?.into_inner();
        while let Some(subjects) = incoming.message().await? {
            self.set_subscription(RecordingSubscription::new(subjects, &queue));
        }
        Err(Status::unavailable("the daemon ended the stream"))
    }

    /// A request may see the flag and the subscription disagree for a moment. It then goes unrecorded.
    fn set_subscription(&self, subscription: Option<RecordingSubscription>) {
        self.is_on.store(subscription.is_some(), Relaxed);
        self.subscription.store(subscription.map(Arc::new));
    }
}

impl RecordingSubscription {
    /// `None` if nothing is to be recorded.
    fn new(subjects: feed::Subjects, queue: &mpsc::Sender<feed::Exchange>) -> Option<Self> {
        if subjects.functions.is_empty() && subjects.routes.is_empty() {
            return None;
        }

        let mut functions = HashMap::<String, HashSet<String>>::new();
        for function in subjects.functions {
            functions.entry(function.namespace).or_default().insert(function.name);
        }
        Some(Self { functions, route_ids: subjects.routes.into_iter().collect(), queue: queue.clone() })
    }

    fn covers(&self, matched: &Match) -> bool {
        self.covers_function(matched.function()) || self.route_ids.contains(matched.route_id())
    }

    /// A recorder of a function also records the calls to its versions.
    fn covers_function(&self, function: &FunctionName) -> bool {
        let names = self.functions.get(function.namespace());
        names.is_some_and(|names| names.contains(function.unqualified_name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorder_of_a_function_covers_its_versions_and_no_others() {
        let function = feed::FunctionName { namespace: "shop".into(), name: "f".into() };
        let subjects = feed::Subjects { functions: vec![function], routes: Vec::new() };
        let subscription = RecordingSubscription::new(subjects, &mpsc::channel(1).0).unwrap();
        let covers = |namespace, name| subscription.covers_function(&FunctionName::new(namespace, name));
        assert!(covers("shop", "f") && covers("shop", "f:f-v3"));
        assert!(!covers("shop", "g:f") && !covers("shop", "f-v3") && !covers("bank", "f:f-v3"));
    }
}
