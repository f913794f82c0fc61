//! Follows the tenants and the namespaces, and keeps the store's tenancy current.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use fissile_resources::{Event, FissionTenant, Kind, Query, Resource, Store, Tenancy};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde_json::Value;
use tokio::sync::watch;

use super::options::{NamespaceLabels, TenancyOptions};

const ENABLED_LABEL: &str = "fission.io/enabled";
const MAX_EVENTS_PER_BATCH: usize = 256;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Clones share one state.
#[derive(Clone)]
pub(crate) struct Tenants {
    pub(super) store: Store,
    pub(super) options: TenancyOptions,
    tenancy: watch::Sender<Arc<Tenancy>>,
    /// `None` until both kinds have been listed.
    pub(super) objects: watch::Sender<Option<Objects>>,
}

#[derive(Clone, Default)]
pub(super) struct Objects {
    /// By name.
    pub(super) tenants: BTreeMap<String, Arc<FissionTenant>>,
    /// Empty if they are not watched.
    pub(super) namespaces: NamespaceLabels,
}

enum Input {
    Tenant(Event<Arc<FissionTenant>>),
    Namespace(Event<Value>),
}

impl Tenants {
    /// Also gives the store that the rest of the daemon is to use.
    pub(crate) fn new(store: Store, options: TenancyOptions) -> (Self, Store) {
        let tenancy = watch::Sender::new(Arc::new(options.tenancy(&[], &NamespaceLabels::new())));
        let store = store.with_tenancy(tenancy.subscribe());
        (Self { store: store.clone(), options, tenancy, objects: watch::Sender::new(None) }, store)
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Tenancy>> {
        self.tenancy.subscribe()
    }

    /// Waits until the store's tenancy is real. Before that, it has no quotas and no reservations.
    pub(crate) async fn loaded(&self) {
        _ = self.objects.subscribe().wait_for(Option::is_some).await;
    }

    /// Never returns.
    pub(crate) async fn follow(self) {
        let mut objects = Objects::default();
        let mut tenant_events = self.store.subscribe().map(Input::Tenant).boxed();
        let mut namespace_events = self.namespace_events();
        // A cluster that lacks the CRD gives no listing until someone installs it.
        if self.has_tenant_kind().await {
            objects.apply(tenant_events.next().await);
        }
        if self.options.watches_namespaces() {
            objects.apply(namespace_events.next().await);
        }
        self.publish(&objects);

        let mut batches = stream::select(tenant_events, namespace_events).ready_chunks(MAX_EVENTS_PER_BATCH);
        while let Some(batch) = batches.next().await {
            objects.apply(batch);
            self.publish(&objects);
        }
    }

    fn namespace_events(&self) -> BoxStream<'static, Input> {
        if !self.options.watches_namespaces() {
            return stream::pending().boxed();
        }
        self.store.watch_raw(Kind::NAMESPACE, Query::all().metadata_only()).map(Input::Namespace).boxed()
    }

    async fn has_tenant_kind(&self) -> bool {
        let query = Query::all().metadata_only();
        let list = || self.store.raw().list(Kind::TENANT, &query);
        let outcome = list
            .retry(ConstantBuilder::new().with_delay(RETRY_DELAY).without_max_times())
            .when(|error| !error.is_missing_kind())
            .notify(|error, _| tracing::warn!("can't list tenants: {error}"));
        outcome.await.is_ok()
    }

    fn publish(&self, objects: &Objects) {
        let tenants: Vec<_> = objects.tenants.values().cloned().collect();
        let new = self.options.tenancy(&tenants, &objects.namespaces);
        if **self.tenancy.borrow() != new {
            self.tenancy.send_replace(Arc::new(new));
        }
        self.objects.send_replace(Some(objects.clone()));
    }
}

impl Objects {
    fn apply(&mut self, inputs: impl IntoIterator<Item = Input>) {
        for input in inputs {
            match input {
                Input::Tenant(event) => {
                    apply_to(&mut self.tenants, event.map(|tenant| (tenant.name().to_owned(), tenant)));
                }
                Input::Namespace(event) => apply_to(&mut self.namespaces, event.map(name_and_label)),
            }
        }
    }
}

fn name_and_label(namespace: Value) -> (String, Option<bool>) {
    let metadata = &namespace["metadata"];
    let enabled = metadata["labels"][ENABLED_LABEL].as_str().and_then(|text| text.parse().ok());
    (metadata["name"].as_str().unwrap_or_default().to_owned(), enabled)
}

fn apply_to<V>(known: &mut BTreeMap<String, V>, event: Event<(String, V)>) {
    match event {
        Event::Listed(all) => *known = all.into_iter().collect(),
        Event::Applied((name, value)) => _ = known.insert(name, value),
        Event::Deleted((name, _)) => _ = known.remove(&name),
    }
}
