//! Repeats as Kubernetes Events what objects' conditions say, for `kubectl describe` and alerting.
//!
//! These are `core/v1` Events, each created once. `kube::runtime`'s recorder would need the right to
//! create and patch in `events.k8s.io`, and it keeps the first message when a reason comes again.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_resources::{
    AccessPolicy, CanaryConfig, Condition, Environment, Event as StoreEvent, Function, FunctionAlias,
    HttpTrigger, KubernetesWatchTrigger, MessageQueueTrigger, Package, Recorder, Resource, Store,
    TimeTrigger,
};
use futures_util::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::runtime::events::EventType;

use super::request::send;

/// The conditions that report a fault when they are false.
const FAULT_CONDITIONS: [&str; 4] = ["Ready", "PackageReady", Function::UP_TO_DATE, "BuildSucceeded"];
/// The reason of a function or an alias whose update is under way, which is no fault.
const LOADING: &str = "Loading";
const MAX_MESSAGE_BYTES: usize = 1024;
const SOURCE_COMPONENT: &str = "fissile-control";

/// What tells one fault from the next. The message is no part of it, because a crash loop varies that.
#[derive(Clone, PartialEq)]
struct FaultId {
    reason: String,
    generation: i64,
}

struct Fault<'a> {
    id: FaultId,
    message: &'a str,
}

pub(super) async fn run(store: Store, client: kube::Client) {
    tokio::join!(
        follow_kind::<Environment>(&store, &client, |object| &object.status.conditions),
        follow_kind::<Package>(&store, &client, |object| &object.status.conditions),
        follow_kind::<Function>(&store, &client, |object| &object.status.conditions),
        follow_kind::<FunctionAlias>(&store, &client, |object| &object.status.conditions),
        follow_kind::<HttpTrigger>(&store, &client, |object| &object.status.conditions),
        follow_kind::<TimeTrigger>(&store, &client, |object| &object.status.conditions),
        follow_kind::<MessageQueueTrigger>(&store, &client, |object| &object.status.conditions),
        follow_kind::<KubernetesWatchTrigger>(&store, &client, |object| &object.status.conditions),
        follow_kind::<CanaryConfig>(&store, &client, |object| &object.status.conditions),
        follow_kind::<AccessPolicy>(&store, &client, |object| &object.status.conditions),
        follow_kind::<Recorder>(&store, &client, |object| &object.status.conditions),
    );
}

async fn follow_kind<T: Resource>(
    store: &Store,
    client: &kube::Client,
    conditions_of: fn(&T) -> &[Condition],
) {
    let mut changes = store.subscribe::<T>();
    let mut reported = ReportedFaults { client, conditions_of, by_uid: HashMap::new() };
    while let Some(change) = changes.next().await {
        match change {
            StoreEvent::Listed(objects) => reported.assume_reported(&objects),
            StoreEvent::Applied(object) => reported.report_change(&object).await,
            StoreEvent::Deleted(object) => {
                reported.by_uid.remove(object.uid());
            }
        }
    }
}

/// The present faults of one kind's objects, each of which has had its Event.
struct ReportedFaults<'a, T> {
    client: &'a kube::Client,
    conditions_of: fn(&T) -> &[Condition],
    by_uid: HashMap<String, FaultId>,
}

impl<T: Resource> ReportedFaults<'_, T> {
    /// The faults in a listing get no Event, because an earlier leader has recorded them.
    fn assume_reported(&mut self, objects: &[Arc<T>]) {
        self.by_uid.clear();
        for object in objects {
            if let Some(fault) = first_fault((self.conditions_of)(object)) {
                self.by_uid.insert(object.uid().to_owned(), fault.id);
            }
        }
    }

    async fn report_change(&mut self, object: &T) {
        if let Some(Fault { id, message }) = first_fault((self.conditions_of)(object)) {
            let previous = self.by_uid.insert(object.uid().to_owned(), id.clone());
            if previous.as_ref() != Some(&id) {
                record(self.client, object, EventType::Warning, &id.reason, message).await;
            }
        } else if let Some(resolved) = self.by_uid.remove(object.uid()) {
            let message = format!("{} no longer applies", resolved.reason);
            record(self.client, object, EventType::Normal, "Resolved", &message).await;
        }
    }
}

fn first_fault(conditions: &[Condition]) -> Option<Fault<'_>> {
    // A canary is not ready until it is done, and that is no fault.
    if conditions.iter().any(|condition| condition.type_ == "Progressing" && condition.is_true()) {
        return None;
    }

    let failed = conditions.iter().find(|condition| {
        condition.status == "False"
            && condition.reason != LOADING
            && FAULT_CONDITIONS.contains(&condition.type_.as_str())
    })?;
    let id = FaultId { reason: failed.reason.clone(), generation: failed.observed_generation };
    Some(Fault { id, message: &failed.message })
}

/// Creates an Event about an object. Nothing depends on Events, so one that can't be written is only logged.
pub(super) async fn record<T: Resource>(
    client: &kube::Client,
    object: &T,
    event_type: EventType,
    reason: &str,
    message: &str,
) {
    let namespace = object.namespace();
    let name = object.name();
    let event_type = match event_type {
        EventType::Normal => "Normal",
        EventType::Warning => "Warning",
    };
    let now = Time(Timestamp::now());
    let event = Event {
        metadata: ObjectMeta {
            namespace: Some(namespace.to_owned()),
            generate_name: Some(format!("{name}-")),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some(T::KIND.api_version.to_owned()),
            kind: Some(T::KIND.name.to_owned()),
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            uid: object.meta().uid.clone(),
            ..ObjectReference::default()
        },
        type_: Some(event_type.to_owned()),
        reason: Some(reason.to_owned()),
        message: Some(end_of_message(message).to_owned()),
        source: Some(EventSource { component: Some(SOURCE_COMPONENT.to_owned()), host: None }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Event::default()
    };

    let events = Api::<Event>::namespaced(client.clone(), namespace);
    if let Err(error) = send(events.create(&PostParams::default(), &event)).await {
        tracing::warn!(name, reason, "can't record an Event: {error}");
    }
}

/// A long message loses its start, because an interpreter's error ends with its cause.
fn end_of_message(message: &str) -> &str {
    let excess = message.len().saturating_sub(MAX_MESSAGE_BYTES);
    &message[message.ceil_char_boundary(excess)..]
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kube::api::ListParams;

    use super::*;
    use crate::cluster::fake_api_server;

    #[tokio::test(start_paused = true)]
    async fn a_fault_gets_one_warning_and_its_end_a_normal_event() {
        let store = Store::in_memory();
        let client = fake_api_server::client();
        let function = store.create(&Function::named("shop", "f")).await.unwrap();
        tokio::spawn(run(store.clone(), client.clone()));

        let long_message = format!("{}the cause", "é".repeat(1000));
        for (is_ready, message) in [(false, long_message.as_str()), (false, "reworded"), (true, "")] {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let set_ready = |function: &mut Function| {
                Condition::new("Ready", is_ready, "Crashed", message, 1)
                    .set_in(&mut function.status.conditions);
            };
            store.update_status("shop", "f", set_ready).await.unwrap();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;

        let api = Api::<Event>::namespaced(client, "shop");
        let mut events = api.list(&ListParams::default()).await.unwrap().items;
        events.sort_by_key(|event| event.type_.clone());
        let [normal, warning] = events.as_slice() else { panic!("{events:?}") };
        assert_eq!(normal.reason.as_deref(), Some("Resolved"));
        assert_eq!(normal.message.as_deref(), Some("Crashed no longer applies"));
        assert_eq!(warning.type_.as_deref(), Some("Warning"));
        assert_eq!(warning.involved_object.kind.as_deref(), Some("Function"));
        assert_eq!(warning.involved_object.uid.as_deref(), Some(function.uid()));
        let message = warning.message.as_deref().unwrap();
        assert!(message.len() <= MAX_MESSAGE_BYTES && message.ends_with("the cause"), "{message}");
    }
}
