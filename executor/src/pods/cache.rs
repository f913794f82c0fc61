//! Shares the backend's watch of function pods with the rest of the daemon.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_resources::Event;
use futures_util::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, PodStatus};
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher;
use parking_lot::Mutex;
use tokio::sync::broadcast;

/// A watcher that falls this many changes behind is given a new listing.
pub(super) const MAX_PENDING_CHANGES: usize = 1024;

/// The function pods of every namespace, from the watches that [`Pods`](super::Pods) keeps while it is open.
///
/// To save memory, a pod here has only its metadata, the names of its containers and its phase.
#[derive(Clone)]
pub struct PodCache {
    /// One for the cluster's watch, or for each namespace's. Changes are sent under this lock, so a listing and
    /// the changes after it have no gap or overlap.
    writers: Arc<Mutex<Writers>>,
    changes: broadcast::Sender<Event<Arc<Pod>>>,
}

type Writers = HashMap<Option<String>, Writer<Pod>>;

impl PodCache {
    /// Each watch is for one namespace, or for all.
    pub(super) fn new<'a>(watches: impl Iterator<Item = Option<&'a str>>) -> Self {
        let writers = watches.map(|namespace| (namespace.map(str::to_owned), Writer::default())).collect();
        Self { writers: Arc::new(Mutex::new(writers)), changes: broadcast::Sender::new(MAX_PENDING_CHANGES) }
    }

    /// Reports every pod, once the backend has listed them, and then each change. It never ends, and
    /// makes no call to the API server.
    pub fn watch(&self) -> BoxStream<'static, Event<Arc<Pod>>> {
        let subscription = Subscription { cache: self.clone(), changes: None };
        let events = stream::unfold(subscription, |mut subscription| async {
            let event = subscription.next().await;
            Some((event, subscription))
        });
        events.boxed()
    }

    pub(super) fn apply(&self, namespace: Option<&str>, event: &watcher::Event<Pod>) {
        let event = event.clone().modify(trim);
        let mut writers = self.writers.lock();
        let Some(writer) = writers.get_mut(&namespace.map(str::to_owned)) else { return };
        writer.apply_watcher_event(&event);

        let change = match event {
            watcher::Event::Apply(pod) => Event::Applied(Arc::new(pod)),
            watcher::Event::Delete(pod) => Event::Deleted(Arc::new(pod)),
            watcher::Event::InitDone => listing(&writers),
            watcher::Event::Init | watcher::Event::InitApply(_) => return,
        };
        // This fails only if nobody is watching.
        _ = self.changes.send(change);
    }
}

struct Subscription {
    cache: PodCache,
    /// `None` until the first listing has been reported.
    changes: Option<broadcast::Receiver<Event<Arc<Pod>>>>,
}

impl Subscription {
    async fn next(&mut self) -> Event<Arc<Pod>> {
        if let Some(changes) = &mut self.changes
            && let Ok(change) = changes.recv().await
        {
            return change;
        }

        // This is the first event, or changes have been missed.
        let stores: Vec<_> = self.cache.writers.lock().values().map(Writer::as_reader).collect();
        for store in stores {
            // The wait fails only if the writer is dropped, and `self.cache` keeps it.
            _ = store.wait_until_ready().await;
        }

        let writers = self.cache.writers.lock();
        self.changes = Some(self.cache.changes.subscribe());
        listing(&writers)
    }
}

fn listing(writers: &Writers) -> Event<Arc<Pod>> {
    Event::Listed(writers.values().flat_map(|writer| writer.as_reader().state()).collect())
}

fn trim(pod: &mut Pod) {
    pod.metadata.managed_fields = None;
    if let Some(spec) = pod.spec.take() {
        let name_only = |container: Container| Container { name: container.name, ..Container::default() };
        let containers = spec.containers.into_iter().map(name_only).collect();
        pod.spec = Some(PodSpec { containers, ..PodSpec::default() });
    }
    if let Some(status) = pod.status.take() {
        pod.status = Some(PodStatus { phase: status.phase, ..PodStatus::default() });
    }
}
