//! Which namespaces each mode serves, on a store that stands in for a cluster's.

use std::time::Duration;

use fissile_resources::store::Mode as WriteMode;
use fissile_resources::{Condition, Event, FissionTenant, Function, Kind, Resource, Store};
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::sleep;

use super::options::Mode;
use super::{TenancyOptions, Tenants};

const NAMESPACES: [(&str, Option<&str>); 4] =
    [("kube-system", None), ("off", Some("false")), ("on", Some("true")), ("plain", None)];

/// Each of [`NAMESPACES`] has one function.
async fn start(mode: Mode, listed: &[&str]) -> Store {
    let store = Store::in_memory();
    for (name, enabled) in NAMESPACES {
        let labels = enabled.map(|enabled| json!({"fission.io/enabled": enabled}));
        let namespace = json!({"metadata": {"name": name, "labels": labels}});
        store.raw().create(Kind::NAMESPACE, namespace, WriteMode::Commit).await.unwrap();
        store.create(&Function::named(name, "f")).await.unwrap();
    }

    let mut options = TenancyOptions::default();
    options.mode = mode;
    options.namespaces = listed.iter().map(|&name| name.into()).collect();
    let (tenants, store) = Tenants::new(store, options);
    tokio::spawn(tenants.clone().follow());
    tokio::spawn(tenants.reconcile_forever());
    settle().await;
    store
}

async fn settle() {
    sleep(Duration::from_secs(1)).await;
}

async fn enable(store: &Store, namespace: &str) -> String {
    let mut tenant = FissionTenant::named("", namespace);
    tenant.spec.namespace = namespace.into();
    store.create(&tenant).await.unwrap();
    settle().await;
    let tenant: FissionTenant = store.get("", namespace).await.unwrap();
    Condition::find(&tenant.status.conditions, "Ready").unwrap().reason.clone()
}

fn namespaces_in(event: Option<Event<std::sync::Arc<Function>>>) -> Vec<String> {
    let Some(Event::Listed(functions)) = event else { panic!("no listing: {event:?}") };
    functions.iter().map(|function| function.namespace().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_cluster_serves_all_but_its_own_and_the_disabled_unless_they_have_tenants() {
    let store = start(Mode::Cluster, &[]).await;
    let mut events = store.subscribe::<Function>();
    assert_eq!(namespaces_in(events.next().await), ["on", "plain"]);

    // No event comes of this, so the next one is the listing.
    store.create(&Function::named("kube-system", "g")).await.unwrap();
    assert_eq!(enable(&store, "off").await, "Onboarded");
    assert_eq!(namespaces_in(events.next().await), ["off", "on", "plain"]);
    assert_eq!(enable(&store, "absent").await, "NamespaceNotFound");
}

#[tokio::test(start_paused = true)]
async fn the_dynamic_mode_follows_tenants_and_makes_them_for_labels() {
    let store = start(Mode::Dynamic, &[]).await;
    let mut events = store.subscribe::<Function>();
    assert_eq!(namespaces_in(events.next().await), ["on"]);
    let made: FissionTenant = store.get("", "on").await.unwrap();
    assert_eq!(made.annotation(FissionTenant::MANAGED_BY), Some("label"));

    enable(&store, "plain").await;
    assert_eq!(namespaces_in(events.next().await), ["on", "plain"]);
    store.delete::<FissionTenant>("", "plain").await.unwrap();
    assert_eq!(namespaces_in(events.next().await), ["on"]);
    assert!(store.find::<Function>("plain", "f").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_tenant_adds_no_namespace_to_the_static_mode() {
    let store = start(Mode::Static, &["plain"]).await;
    assert_eq!(enable(&store, "on").await, "NamespaceNotListed");
    assert_eq!(namespaces_in(store.subscribe::<Function>().next().await), ["plain"]);
}
