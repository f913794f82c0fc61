//! Watches the backend's objects in every namespace, or in each listed one, and records their changes in the groups.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use backon::ExponentialBuilder;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http::StatusCode;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::core::NamespaceResourceScope;
use kube::runtime::utils::ResetTimerBackoff;
use kube::runtime::watcher::{self, Event, ExponentialBackoff};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::group::Group;
use super::labels::{GROUP_LABEL, LABEL_SELECTOR, value_of};
use super::observed::{GroupKind, Observed};
use super::reconcile::get_or_start_group;
use super::summary::PodSummary;
use crate::{Name, Notices};

/// For each page of a listing.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// The API server is asked to end each watch after this long, so longer silence means a dead connection.
const WATCH_SECONDS: u32 = 60;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
const FORBIDDEN_RETRY_DELAY: Duration = Duration::from_secs(30);
const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(MAX_RETRY_DELAY)
    .without_max_times();
/// After this long without a failure, the next retry has the shortest delay again.
const BACKOFF_RESET: Duration = Duration::from_secs(10);

/// Starts a task for each kind, and returns once every kind has been listed.
pub(super) async fn start_watches(cluster: &Arc<Cluster>) {
    start_watch::<Observed<Deployment>>(cluster).await;
    start_watch::<Observed<Service>>(cluster).await;
    start_watch::<Observed<HorizontalPodAutoscaler>>(cluster).await;
    start_watch::<Pod>(cluster).await;
}

async fn start_watch<K: WatchedKind>(cluster: &Arc<Cluster>) {
    let mut listings = Vec::new();
    for (namespace, api) in cluster.config.apis::<K>() {
        let listed = Arc::new(Notify::new());
        listings.push(listed.clone());
        let watch = Watch { cluster: cluster.clone(), api, namespace: namespace.map(Arc::from), listed };
        // A restart makes a new watch, whose listing covers the event that was lost.
        let run = move || watch.clone().run();
        cluster.state.lock().tasks.spawn(fissile_tasks::restart_on_panic("cluster watch", run));
    }
    for listed in listings {
        listed.notified().await;
    }
}

#[derive(Clone)]
struct Watch<K> {
    cluster: Arc<Cluster>,
    api: Api<K>,
    /// `None` for all.
    namespace: Option<Arc<str>>,
    /// It is notified at the end of each listing.
    listed: Arc<Notify>,
}

impl<K: WatchedKind> Watch<K> {
    /// Never returns.
    async fn run(self) {
        let Self { cluster, api, namespace, listed } = self;
        let namespace = namespace.as_deref();
        let mut watcher = RetryingWatcher::new(api, namespace.is_some());
        let mut listed_keys = HashSet::new();
        loop {
            let event = watcher.next().await;
            K::share(&cluster, namespace, &event);
            match event {
                Event::Apply(object) => record_object(&cluster, object),
                Event::Delete(object) => forget_object::<K>(&cluster, &ObjectKey::of(&object)),
                Event::Init => listed_keys.clear(),
                Event::InitApply(object) => {
                    listed_keys.insert(ObjectKey::of(&object));
                    record_object(&cluster, object);
                }
                Event::InitDone => {
                    forget_unlisted::<K>(&cluster, namespace, &std::mem::take(&mut listed_keys));
                    listed.notify_one();
                }
            }
        }
    }
}

fn record_object<K: WatchedKind>(cluster: &Arc<Cluster>, object: K) {
    let mut state = cluster.state.lock();
    let Some(notices) = state.notices.clone() else { return };
    let group = get_or_start_group(cluster, &mut state, &ObjectKey::of(&object).group);
    object.record_in(group, &notices);
    announce_change(group, &notices);
}

fn forget_object<K: WatchedKind>(cluster: &Cluster, key: &ObjectKey) {
    let mut state = cluster.state.lock();
    let Some(notices) = state.notices.clone() else { return };
    let Some(group) = state.groups.get_mut(&key.group) else { return };
    K::forget_in(group, &key.name, &notices);
    announce_change(group, &notices);
}

/// Forgets the objects that a listing lacks, which were deleted while the watch was broken.
///
/// An object that we created during the listing may be forgotten too. That is harmless: the reconciler
/// writes it once more, and the watch then reports it.
fn forget_unlisted<K: WatchedKind>(
    cluster: &Cluster,
    namespace: Option<&str>,
    listed_keys: &HashSet<ObjectKey>,
) {
    let mut state = cluster.state.lock();
    let Some(notices) = state.notices.clone() else { return };
    for (group_name, group) in &mut state.groups {
        if namespace.is_some_and(|namespace| *namespace != *group_name.namespace) {
            continue;
        }
        for name in K::names_in(group_name, group) {
            let key = ObjectKey { group: group_name.clone(), name };
            if !listed_keys.contains(&key) {
                K::forget_in(group, &key.name, &notices);
                announce_change(group, &notices);
            }
        }
    }
}

fn announce_change(group: &mut Group, notices: &Notices) {
    group.report_pod_count(notices);
    group.notify_changed();
}

#[derive(PartialEq, Eq, Hash)]
struct ObjectKey {
    group: Name,
    name: String,
}

impl ObjectKey {
    fn of(object: &impl WatchedKind) -> Self {
        let metadata = object.meta();
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        Self {
            group: Name::new(namespace, object.group_name()),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }
}

/// How the objects of one kind are kept in a [`Group`].
trait WatchedKind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    fn group_name(&self) -> &str;

    /// The names of the objects of this kind that a group may have.
    fn names_in(group_name: &Name, group: &Group) -> Vec<String>;

    fn record_in(self, group: &mut Group, notices: &Notices);

    fn forget_in(group: &mut Group, name: &str, notices: &Notices);

    /// Passes an event on to the rest of the daemon.
    fn share(_cluster: &Cluster, _namespace: Option<&str>, _event: &Event<Self>) {}
}

impl WatchedKind for Pod {
    fn group_name(&self) -> &str {
        value_of(&self.metadata.labels, GROUP_LABEL).unwrap_or_default()
    }

    fn names_in(_group_name: &Name, group: &Group) -> Vec<String> {
        group.pods.keys().cloned().collect()
    }

    fn record_in(self, group: &mut Group, notices: &Notices) {
        group.observe_pod(PodSummary::of(&self), notices);
    }

    fn forget_in(group: &mut Group, name: &str, notices: &Notices) {
        group.forget_pod(name, notices);
    }

    fn share(cluster: &Cluster, namespace: Option<&str>, event: &Event<Self>) {
        cluster.pod_cache.apply(namespace, event);
    }
}

impl<K: GroupKind> WatchedKind for Observed<K> {
    fn group_name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn names_in(group_name: &Name, _group: &Group) -> Vec<String> {
        vec![group_name.name.to_string()]
    }

    fn record_in(self, group: &mut Group, _notices: &Notices) {
        K::tracked(&mut group.objects).observe(self);
    }

    fn forget_in(group: &mut Group, _name: &str, _notices: &Notices) {
        K::tracked(&mut group.objects).latest = None;
    }
}

/// `kube`'s watcher, with a time limit on listings and a pause after each failure.
///
/// `kube` sets no such limit. Its own `backoff` adapter starts over at every `Init` event, so it would
/// retry a failing listing at the shortest delay for ever.
struct RetryingWatcher<K> {
    api: Api<K>,
    /// Our rights in a listed namespace go when it is deleted. Its listing then counts as empty, so that the
    /// other namespaces are served.
    may_be_forbidden: bool,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    is_listing: bool,
    backoff: ResetTimerBackoff<ExponentialBackoff>,
}

impl<K: WatchedKind> RetryingWatcher<K> {
    fn new(api: Api<K>, may_be_forbidden: bool) -> Self {
        Self {
            events: watcher_events(api.clone()),
            api,
            may_be_forbidden,
            is_listing: false,
            backoff: ResetTimerBackoff::new(RETRY_BACKOFF.into(), BACKOFF_RESET),
        }
    }

    async fn next(&mut self) -> Event<K> {
        loop {
            let item = if self.is_listing {
                timeout(LIST_TIMEOUT, self.events.next()).await.ok().flatten()
            } else {
                self.events.next().await
            };

            match item {
                Some(Ok(event)) => {
                    self.is_listing = matches!(event, Event::Init | Event::InitApply(_));
                    return event;
                }
                // The resource version has expired, which is routine.
                Some(Err(error)) if is_expired(&error) => self.start_over(),
                Some(Err(error)) if self.may_be_forbidden && is_forbidden_listing(&error) => {
                    tracing::warn!("watching {}: {error}", K::plural(&()));
                    self.is_listing = false;
                    let retry = watcher_events(self.api.clone());
                    self.events =
                        stream::once(sleep(FORBIDDEN_RETRY_DELAY).map(|()| retry)).flatten().boxed();
                    return Event::InitDone;
                }
                Some(Err(error)) => tracing::warn!("watching {}: {error}", K::plural(&())),
                // The stream has no end, so the listing has timed out.
                None => {
                    tracing::warn!("watching {}: the API did not answer in time", K::plural(&()));
                    self.start_over();
                }
            }
            sleep(self.backoff.next().unwrap_or(MAX_RETRY_DELAY)).await;
        }
    }

    /// Replaces the stream with one that begins with a listing.
    fn start_over(&mut self) {
        self.events = watcher_events(self.api.clone());
    }
}

fn watcher_events<K: WatchedKind>(api: Api<K>) -> BoxStream<'static, watcher::Result<Event<K>>> {
    let config = watcher::Config::default().labels(LABEL_SELECTOR).timeout(WATCH_SECONDS);
    watcher::watcher(api, config).boxed()
}

fn is_forbidden_listing(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == StatusCode::FORBIDDEN)
}

fn is_expired(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchError(status)
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::InitialListFailed(kube::Error::Api(status)) => status.code == StatusCode::GONE,
        _ => false,
    }
}
