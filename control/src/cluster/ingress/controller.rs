//! Follows triggers and Ingresses, and applies or deletes Ingresses until the two agree.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fissile_executor::Name;
use fissile_resources::{Event as StoreEvent, HttpTrigger, Store, Tenancy};
use futures_util::StreamExt;
use k8s_openapi::api::networking::v1::Ingress;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::runtime::watcher;
use tracing::{Instrument, Span};

use super::manifest::{asks_for_ingress, claims_reserved, ingress_for, owning_trigger};
use crate::cluster::events;
use crate::cluster::reconcile_timer::ReconcileTimer;
use crate::cluster::request::send;
use crate::cluster::watch::watch;

/// Lets a burst of changes share one pass.
const DEBOUNCE: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(10);
const FIELD_MANAGER: &str = "fissile";

pub(in crate::cluster) struct IngressController {
    client: kube::Client,
    api: Api<Ingress>,
    default_class: Option<String>,
    tenancy: Arc<Tenancy>,
    /// The triggers that ask for an Ingress, and may have one.
    wanted: BTreeMap<Name, WantedIngress>,
    /// Every Ingress of the namespace, by name.
    ///
    /// This is no reflector, because it must show this controller's own writes before the watch does.
    /// Otherwise two triggers of one name could both take that name for their Ingress.
    existing: HashMap<String, ExistingIngress>,
    /// The listing that the watch is still reading. It replaces `existing` once it is whole.
    partial_listing: HashMap<String, ExistingIngress>,
}

struct WantedIngress {
    trigger: Arc<HttpTrigger>,
    /// The Ingress's resource version when it was last known to be right.
    applied_version: Option<String>,
    /// Why the last attempt failed. The same cause is not reported again.
    last_error: Option<String>,
}

struct ExistingIngress {
    owning_trigger: Option<Name>,
    resource_version: Option<String>,
}

impl ExistingIngress {
    fn of(ingress: &Ingress) -> Self {
        Self { owning_trigger: owning_trigger(ingress), resource_version: ingress.resource_version() }
    }
}

impl IngressController {
    pub(in crate::cluster) fn new(
        client: &kube::Client,
        namespace: &str,
        default_class: Option<String>,
    ) -> Self {
        Self {
            client: client.clone(),
            api: Api::namespaced(client.clone(), namespace),
            default_class,
            tenancy: Arc::default(),
            wanted: BTreeMap::new(),
            existing: HashMap::new(),
            partial_listing: HashMap::new(),
        }
    }

    pub(in crate::cluster) async fn run(mut self, store: Store) {
        let mut tenancy_events = store.follow_tenancy();
        self.tenancy = tenancy_events.next().await.unwrap_or_default();
        let mut trigger_events = store.subscribe::<HttpTrigger>();
        let mut ingress_events = watch(self.api.clone(), watcher::Config::default(), "watching ingresses");

        // No pass runs until both listings are whole. It would delete the Ingresses of triggers that
        // it has not seen, and take the names of Ingresses that it has not seen.
        if let Some(listing) = trigger_events.next().await {
            self.on_trigger_event(listing);
        }
        while let Some(event) = ingress_events.next().await {
            let ends_listing = matches!(event, watcher::Event::InitDone);
            self.on_ingress_event(event);
            if ends_listing {
                break;
            }
        }

        let mut timer = ReconcileTimer::default();
        timer.schedule_within(Duration::ZERO);
        loop {
            tokio::select! {
                Some(event) = trigger_events.next() => {
                    self.on_trigger_event(event);
                    timer.schedule_within(DEBOUNCE);
                }
                Some(tenancy) = tenancy_events.next() => {
                    // A new subscription begins with a listing, in which every trigger is judged again.
                    self.tenancy = tenancy;
                    let earlier = std::mem::replace(&mut trigger_events, store.subscribe());
                    if let Some(listing) = trigger_events.next().await {
                        self.on_trigger_event(listing);
                    }
                    // It has kept the store's cache running meanwhile.
                    drop(earlier);
                    timer.schedule_within(DEBOUNCE);
                }
                Some(event) = ingress_events.next() => {
                    self.on_ingress_event(event);
                    timer.schedule_within(DEBOUNCE);
                }
                () = timer.wait() => {
                    let all_deleted = self.delete_unwanted().await;
                    let all_applied = self.apply_wanted().await;
                    if !(all_deleted && all_applied) {
                        timer.schedule_within(RETRY_DELAY);
                    }
                }
            }
        }
    }

    fn on_trigger_event(&mut self, event: StoreEvent<Arc<HttpTrigger>>) {
        match event {
            StoreEvent::Listed(triggers) => {
                self.wanted.clear();
                for trigger in triggers {
                    self.put_trigger(trigger);
                }
            }
            StoreEvent::Applied(trigger) => self.put_trigger(trigger),
            StoreEvent::Deleted(trigger) => {
                self.wanted.remove(&Name::of(&*trigger));
            }
        }
    }

    fn put_trigger(&mut self, trigger: Arc<HttpTrigger>) {
        let name = Name::of(&*trigger);
        if !asks_for_ingress(&trigger) {
            self.wanted.remove(&name);
            return;
        }
        if claims_reserved(&trigger, &self.tenancy) {
            tracing::warn!(trigger = %name, "no Ingress is made for a host or path that another namespace has reserved");
            self.wanted.remove(&name);
            return;
        }

        let has_same_spec = self.wanted.get(&name).is_some_and(|known| known.trigger.spec == trigger.spec);
        if !has_same_spec {
            self.wanted.insert(name, WantedIngress { trigger, applied_version: None, last_error: None });
        }
    }

    fn on_ingress_event(&mut self, event: watcher::Event<Ingress>) {
        match event {
            watcher::Event::Init => self.partial_listing.clear(),
            watcher::Event::InitApply(ingress) => {
                self.partial_listing.insert(ingress.name_any(), ExistingIngress::of(&ingress));
            }
            watcher::Event::InitDone => self.existing = std::mem::take(&mut self.partial_listing),
            watcher::Event::Apply(ingress) => {
                self.existing.insert(ingress.name_any(), ExistingIngress::of(&ingress));
            }
            watcher::Event::Delete(ingress) => {
                self.existing.remove(&ingress.name_any());
            }
        }
    }

    /// Deletes the Ingresses whose triggers no longer ask for one. Returns whether all of them went.
    async fn delete_unwanted(&self) -> bool {
        let mut all_deleted = true;
        for (name, existing) in &self.existing {
            if let Some(trigger) = &existing.owning_trigger
                && !self.wanted.contains_key(trigger)
            {
                all_deleted &= self.delete(name).instrument(reconcile_span(trigger)).await;
            }
        }
        all_deleted
    }

    /// Returns whether the Ingress is gone.
    async fn delete(&self, name: &str) -> bool {
        match send(self.api.delete(name, &DeleteParams::default())).await {
            Err(error) if !error.is_not_found() => {
                tracing::warn!(name, "can't delete an Ingress: {error}");
                false
            }
            _ => {
                tracing::debug!(ingress = name, "deleted the Ingress");
                true
            }
        }
    }

    /// Applies the Ingresses that are missing, outdated or edited. Returns whether all succeeded.
    async fn apply_wanted(&mut self) -> bool {
        let mut ingress_names = HashMap::new();
        for (name, existing) in &self.existing {
            if let Some(trigger) = &existing.owning_trigger {
                ingress_names.insert(trigger.clone(), name.clone());
            }
        }

        let triggers: Vec<Name> = self.wanted.keys().cloned().collect();
        let mut all_applied = true;
        for trigger in triggers {
            let ingress_name = ingress_names.remove(&trigger).or_else(|| self.free_name(&trigger));
            all_applied &= self.reconcile(&trigger, ingress_name).instrument(reconcile_span(&trigger)).await;
        }
        all_applied
    }

    /// Triggers of different namespaces may share a name, and the namespace may have other Ingresses.
    fn free_name(&self, trigger: &Name) -> Option<String> {
        let choices = [trigger.name.to_string(), format!("{}.{}", trigger.name, trigger.namespace)];
        choices.into_iter().find(|name| !self.existing.contains_key(name))
    }

    /// Returns whether the trigger's Ingress is now right.
    async fn reconcile(&mut self, trigger: &Name, ingress_name: Option<String>) -> bool {
        let Some(wanted) = self.wanted.get_mut(trigger) else { return true };
        let existing = ingress_name.as_ref().and_then(|name| self.existing.get(name));
        if existing.is_some_and(|existing| existing.resource_version == wanted.applied_version) {
            return true;
        }

        match apply(&self.api, &wanted.trigger, ingress_name, self.default_class.as_deref()).await {
            Ok(applied) => {
                tracing::debug!(ingress = applied.name_any(), "applied the Ingress");
                wanted.applied_version = applied.resource_version();
                wanted.last_error = None;
                self.existing.insert(applied.name_any(), ExistingIngress::of(&applied));
                true
            }
            Err(cause) => {
                if wanted.last_error.as_ref() != Some(&cause) {
                    tracing::warn!(%trigger, ?cause, "can't make an Ingress");
                    events::record(
                        &self.client,
                        &*wanted.trigger,
                        EventType::Warning,
                        "IngressFailed",
                        &cause,
                    )
                    .await;
                }
                wanted.last_error = Some(cause);
                false
            }
        }
    }
}

/// `name` is `None` if no name is free. The error is the message for the trigger's Event.
async fn apply(
    api: &Api<Ingress>,
    trigger: &HttpTrigger,
    name: Option<String>,
    default_class: Option<&str>,
) -> Result<Ingress, String> {
    let mut ingress = ingress_for(trigger, default_class)?;
    let name = name.ok_or("other Ingresses have the names that this one could have")?;
    ingress.metadata.name = Some(name.clone());

    // Force takes back the fields that someone else has edited.
    let params = PatchParams::apply(FIELD_MANAGER).force();
    send(api.patch(&name, &params, &Patch::Apply(ingress))).await.map_err(|error| error.to_string())
}

fn reconcile_span(trigger: &Name) -> Span {
    tracing::debug_span!("reconcile_ingress", namespace = &*trigger.namespace, name = &*trigger.name)
}
