//! Puts an object in the one spelling that its kind has, so that two can be compared.

use fissile_resources::{
    AccessPolicy, ByteString, CanaryConfig, ConfigMap, Environment, Faults, Function, FunctionAlias,
    HttpTrigger, Kind, KubernetesWatchTrigger, MessageQueueTrigger, Package, Recorder, Resource, Secret,
    TimeTrigger, Workflow,
};
use serde_json::Value;

pub(super) fn canonical(kind: Kind, value: &Value) -> Result<Value, Faults> {
    match kind {
        Kind::ENVIRONMENT => round_trip::<Environment>(value),
        Kind::PACKAGE => round_trip::<Package>(value),
        Kind::FUNCTION => round_trip::<Function>(value),
        Kind::FUNCTION_ALIAS => round_trip::<FunctionAlias>(value),
        Kind::HTTP_TRIGGER => canonical_route(value),
        Kind::TIME_TRIGGER => round_trip::<TimeTrigger>(value),
        Kind::MESSAGE_QUEUE_TRIGGER => round_trip::<MessageQueueTrigger>(value),
        Kind::KUBERNETES_WATCH_TRIGGER => round_trip::<KubernetesWatchTrigger>(value),
        Kind::CANARY_CONFIG => round_trip::<CanaryConfig>(value),
        Kind::ACCESS_POLICY => round_trip::<AccessPolicy>(value),
        Kind::RECORDER => round_trip::<Recorder>(value),
        Kind::WORKFLOW => round_trip::<Workflow>(value),
        Kind::CONFIG_MAP => round_trip::<ConfigMap>(value),
        Kind::SECRET => canonical_secret(value),
        _ => Ok(value.clone()),
    }
}

fn round_trip<T: Resource>(value: &Value) -> Result<Value, Faults> {
    Ok(T::from_json(value)?.to_json())
}

fn canonical_route(value: &Value) -> Result<Value, Faults> {
    let mut route = HttpTrigger::from_json(value)?;
    route.spec.expand_any_method();
    Ok(route.to_json())
}

/// As an API server stores it: with a type, and with `stringData` moved into `data`.
fn canonical_secret(value: &Value) -> Result<Value, Faults> {
    let mut secret = Secret::from_json(value)?;
    for (key, text) in secret.string_data.take().unwrap_or_default() {
        secret.data.get_or_insert_default().insert(key, ByteString(text.into()));
    }
    secret.type_.get_or_insert_with(|| "Opaque".into());
    Ok(secret.to_json())
}
