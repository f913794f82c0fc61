//! Kubernetes watch triggers: each change to a watched object becomes one call of a function.

#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use fissile_invoke::{Invocation, InvokeError, Invoker};
use fissile_resources::{Error, Kind, KubernetesWatchTrigger, Query, Resource, Store, store::Change};
use futures_util::StreamExt;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{retry, status::StatusReporter, supervise::supervise};

const WATCHABLE_KINDS: [Kind; 4] = [
    Kind::POD,
    Kind::SERVICE,
    Kind::new("v1", "ReplicationController", "replicationcontrollers"),
    Kind::new("batch/v1", "Job", "jobs"),
];

/// Serves the store's watch triggers from `cluster` until `stop` is cancelled. Without a cluster,
/// each trigger's status says that it needs one.
pub async fn run_watches(
    store: Store,
    cluster: Option<Store>,
    invoker: Arc<dyn Invoker>,
    stop: CancellationToken,
) {
    supervise(&store, &stop, |trigger: KubernetesWatchTrigger, stop| {
        let reporter = StatusReporter::start(&store, &trigger, &stop);
        serve_trigger(trigger, cluster.clone(), invoker.clone(), reporter, stop)
    })
    .await;
}

async fn serve_trigger(
    trigger: KubernetesWatchTrigger,
    cluster: Option<Store>,
    invoker: Arc<dyn Invoker>,
    reporter: StatusReporter,
    stop: CancellationToken,
) {
    let Some(cluster) = cluster else {
        let message = "watch triggers need a Kubernetes cluster, and this platform runs without one";
        reporter.not_ready("NeedsCluster", message);
        return;
    };
    let target = match WatchTarget::of(&trigger) {
        Ok(target) => target,
        Err(message) => {
            reporter.not_ready("InvalidSpec", &message);
            return;
        }
    };

    let mut template = Invocation::new(trigger.namespace(), &trigger.spec.function_ref.qualified_name());
    template.set_header("content-type", "application/json");
    template.set_header("x-kubernetes-object-type", target.kind.name);

    let watcher = Watcher {
        cluster,
        target,
        resume_version: None,
        delivered: HashMap::new(),
        invoker,
        template,
        reporter,
        stop,
    };
    watcher.run().await;
}

/// The objects that a trigger watches.
struct WatchTarget {
    kind: Kind,
    query: Query,
}

impl WatchTarget {
    /// Fission's CRDs admit specs that we must refuse, so this validates the spec again.
    fn of(trigger: &KubernetesWatchTrigger) -> Result<Self, String> {
        let namespace = trigger.namespace();
        let spec = &trigger.spec;
        if !spec.namespace.is_empty() && spec.namespace != namespace {
            return Err(format!("a trigger in namespace {namespace:?} can't watch {:?}", spec.namespace));
        }

        let kind = WATCHABLE_KINDS.into_iter().find(|kind| kind.name.eq_ignore_ascii_case(&spec.type_));
        let Some(kind) = kind else {
            return Err(format!("{:?} is not pod, service, replicationcontroller or job", spec.type_));
        };

        let labels: Vec<_> =
            spec.label_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Ok(Self { kind, query: Query::namespace(namespace).labels(labels.join(",")) })
    }
}

/// An object as it was last sent to the function.
struct DeliveredObject {
    resource_version: String,
    /// The body for the `DELETED` event, if the deletion itself is missed.
    json: Bytes,
}

/// Delivers one event at a time and reads no further meanwhile, so a slow function costs no memory.
struct Watcher {
    cluster: Store,
    target: WatchTarget,
    /// The `resourceVersion` to resume the watch from. `None` calls for a list.
    resume_version: Option<String>,
    /// By uid.
    delivered: HashMap<String, DeliveredObject>,
    invoker: Arc<dyn Invoker>,
    /// What every invocation starts from.
    template: Invocation,
    reporter: StatusReporter,
    stop: CancellationToken,
}

impl Watcher {
    async fn run(mut self) {
        let mut backoff = retry::fast_backoff();
        loop {
            match self.watch_until_disconnected().await {
                Ok(()) => backoff = retry::fast_backoff(),
                Err(Error::Expired) => self.resume_version = None,
                Err(error) => self.reporter.not_ready("WatchFailed", &error.to_string()),
            }
            if retry::pause(&mut backoff, &self.stop).await.is_err() {
                return;
            }
        }
    }

    async fn watch_until_disconnected(&mut self) -> Result<(), Error> {
        let version = match self.resume_version.clone() {
            Some(version) => version,
            None => self.relist().await?,
        };
        let mut changes = self.cluster.raw().watch(self.target.kind, &self.target.query, &version).await?;
        self.reporter.ready("Subscribed");

        while let Some(Some(change)) = self.stop.run_until_cancelled(changes.next()).await {
            let change = change?;
            self.resume_version = Some(metadata_field(change.object(), "resourceVersion"));
            match change {
                Change::Added(object) | Change::Modified(object) => self.deliver_if_changed(object).await,
                Change::Deleted(object) => {
                    self.delivered.remove(&metadata_field(&object, "uid"));
                    self.deliver("DELETED", self.event_body(object)).await;
                }
                Change::Bookmark(_) => {}
            }
        }
        Ok(())
    }

    /// Lists the objects, and delivers how they differ from what the function was last sent.
    /// Returns the list's `resourceVersion`.
    async fn relist(&mut self) -> Result<String, Error> {
        let listing = self.cluster.raw().list(self.target.kind, &self.target.query).await?;
        self.reporter.ready("Subscribed");

        let mut unlisted = std::mem::take(&mut self.delivered);
        for object in &listing.items {
            if let Some((uid, delivered)) = unlisted.remove_entry(&metadata_field(object, "uid")) {
                self.delivered.insert(uid, delivered);
            }
        }

        // Deletions go first, so that an object that was made again is deleted and then added.
        for deleted in unlisted.into_values() {
            self.deliver("DELETED", deleted.json).await;
        }
        for object in listing.items {
            self.deliver_if_changed(object).await;
        }

        self.resume_version = Some(listing.resource_version.clone());
        Ok(listing.resource_version)
    }

    async fn deliver_if_changed(&mut self, object: Value) {
        let uid = metadata_field(&object, "uid");
        let resource_version = metadata_field(&object, "resourceVersion");
        let event_type = match self.delivered.get(&uid) {
            Some(delivered) if delivered.resource_version == resource_version => return,
            Some(_) => "MODIFIED",
            None => "ADDED",
        };

        let json = self.event_body(object);
        self.delivered.insert(uid, DeliveredObject { resource_version, json: json.clone() });
        self.deliver(event_type, json).await;
    }

    fn event_body(&self, mut object: Value) -> Bytes {
        // The API server leaves these two fields out of the items of a list.
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.target.kind.api_version.into());
            fields.insert("kind".into(), self.target.kind.name.into());
        }
        format!("{object:#}").into()
    }

    async fn deliver(&self, event_type: &str, body: Bytes) {
        if self.stop.is_cancelled() {
            return;
        }
        let mut invocation = Invocation { body, ..self.template.clone() };
        invocation.set_header("x-kubernetes-event-type", event_type);

        let is_unanswered = |error: &InvokeError| !matches!(error, InvokeError::Failed(_));
        let result = retry::invoke_with_retries(&*self.invoker, &invocation, is_unanswered, &self.stop).await;
        self.reporter.invocation_ended(&result);
    }
}

fn metadata_field(object: &Value, key: &str) -> String {
    object["metadata"][key].as_str().unwrap_or_default().to_owned()
}
