//! The watches and the pod cache, against an API server whose replies about pods the test writes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use fissile_resources::Event;
use fissile_test_wait::soon;
use futures_util::{FutureExt, StreamExt, stream};
use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::watcher;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::cache::{MAX_PENDING_CHANGES, PodCache};
use super::{Config, Pods};
use crate::{Backend, Name, Notices};

/// A listing or a watch of pods that the backend has asked for.
struct PodRequest {
    query: String,
    reply: oneshot::Sender<Response>,
}

impl PodRequest {
    fn answer(self, response: impl IntoResponse) {
        assert!(self.reply.send(response.into_response()).is_ok(), "the backend has stopped waiting");
    }
}

/// Starts to open a backend. The cluster has no objects of the kinds other than pods.
fn open_backend() -> (Arc<Pods>, mpsc::UnboundedReceiver<PodRequest>) {
    let (sender, requests) = mpsc::unbounded_channel();
    let api = axum::Router::new().fallback(async move |request: Request| {
        let query = request.uri().query().unwrap_or_default().to_owned();
        if request.uri().path() == "/api/v1/pods" {
            let (reply, response) = oneshot::channel();
            _ = sender.send(PodRequest { query, reply });
            response.await.unwrap_or_default()
        } else if query.contains("watch=true") {
            watch_reply(&[])
        } else {
            listing(&[]).into_response()
        }
    });

    let config = Config::new(kube::Client::new(api, "fission"), Default::default(), "secret", "fissile");
    let backend = Arc::new(Pods::new(config).unwrap());
    let opening = backend.clone();
    let (events, _) = mpsc::unbounded_channel();
    tokio::spawn(async move { opening.open(Notices(events)).await });
    (backend, requests)
}

fn pod(name: &str) -> Value {
    let labels = json!({"fissile/group": "pool"});
    json!({
        "metadata": {"name": name, "namespace": "team", "resourceVersion": "2", "labels": labels},
        "spec": {"containers": [{"name": "py", "image": "python"}]},
        "status": {"phase": "Pending"},
    })
}

fn listing(items: &[Value]) -> Json<Value> {
    Json(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
}

/// Sends these events, and then stays open.
fn watch_reply(events: &[Value]) -> Response {
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    let chunks = stream::iter([Ok::<_, Infallible>(lines)]).chain(stream::pending());
    Body::from_stream(chunks).into_response()
}

fn describe(event: Option<Event<Arc<Pod>>>) -> String {
    match event.unwrap() {
        Event::Applied(pod) => format!("applied {}", pod.name_any()),
        Event::Deleted(pod) => format!("deleted {}", pod.name_any()),
        Event::Listed(pods) => {
            let mut names: Vec<_> = pods.iter().map(|pod| pod.name_any()).collect();
            names.sort();
            format!("listed {}", names.join(" "))
        }
    }
}

fn pods_in_group(backend: &Pods) -> Vec<String> {
    backend.cluster.state.lock().groups[&Name::new("team", "pool")].pods.keys().cloned().collect()
}

#[tokio::test(start_paused = true)]
async fn the_groups_and_the_cache_follow_changes_and_a_new_listing_after_a_gap() {
    let (backend, mut requests) = open_backend();
    let mut events = backend.pod_cache().watch();

    let list = soon(requests.recv()).await.unwrap();
    assert!(list.query.contains("fissile%2Fgroup"), "{}", list.query);
    assert!(events.next().now_or_never().is_none());
    list.answer(listing(&[pod("a"), pod("b")]));
    assert_eq!(describe(soon(events.next()).await), "listed a b");

    soon(requests.recv()).await.unwrap().answer(watch_reply(&[
        json!({"type": "ADDED", "object": pod("c")}),
        json!({"type": "DELETED", "object": pod("a")}),
        json!({"type": "ERROR", "object": {"status": "Failure", "reason": "Expired", "code": 410}}),
    ]));
    assert_eq!(describe(soon(events.next()).await), "applied c");
    assert_eq!(describe(soon(events.next()).await), "deleted a");
    assert_eq!(pods_in_group(&backend), ["b", "c"]);

    soon(requests.recv()).await.unwrap().answer(listing(&[pod("c"), pod("d")]));
    assert_eq!(describe(soon(events.next()).await), "listed c d");
    assert_eq!(pods_in_group(&backend), ["c", "d"]);

    let Some(Event::Listed(pods)) = backend.pod_cache().watch().next().await else { panic!("no listing") };
    assert_eq!(json!(pods[0].spec), json!({"containers": [{"name": "py"}]}));
    assert_eq!(json!(pods[0].status), json!({"phase": "Pending"}));
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_gets_no_answer_is_made_again() {
    let (backend, mut requests) = open_backend();
    let _unanswered = soon(requests.recv()).await.unwrap();
    let began = Instant::now();

    soon(requests.recv()).await.unwrap().answer(listing(&[pod("a")]));
    assert_eq!(began.elapsed().as_secs(), 60);
    assert_eq!(describe(soon(backend.pod_cache().watch().next()).await), "listed a");
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_keeps_failing_is_retried_less_and_less_often() {
    let (_backend, mut requests) = open_backend();
    let mut request = soon(requests.recv()).await.unwrap();
    let mut delays = Vec::new();
    for _ in 0..10 {
        let failed_at = Instant::now();
        request.answer(StatusCode::INTERNAL_SERVER_ERROR);
        request = soon(requests.recv()).await.unwrap();
        delays.push(failed_at.elapsed());
    }

    assert!(delays[0] < Duration::from_millis(60), "{delays:?}");
    assert_eq!([delays[8].as_secs(), delays[9].as_secs()], [5, 5], "{delays:?}");
}

#[tokio::test]
async fn a_watcher_of_the_cache_that_falls_behind_gets_a_new_listing() {
    let cache = PodCache::new([None].into_iter());
    cache.apply(None, &watcher::Event::InitDone);
    let mut events = cache.watch();
    assert_eq!(describe(events.next().await), "listed ");

    let change = watcher::Event::Apply(serde_json::from_value(pod("a")).unwrap());
    for _ in 0..=MAX_PENDING_CHANGES {
        cache.apply(None, &change);
    }
    assert_eq!(describe(events.next().await), "listed a");
    assert!(events.next().now_or_never().is_none());
}
