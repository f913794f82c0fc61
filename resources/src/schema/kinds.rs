//! Each kind's OpenAPI schema, which the local API publishes and the CRDs start from.

use serde_json::{Value, json};

use super::structural::schema_of;
use crate::{
    AccessPolicy, CanaryConfig, Environment, FissionTenant, Function, FunctionAlias, FunctionRevision,
    FunctionVersion, HttpTrigger, Kind, KubernetesWatchTrigger, MessageQueueTrigger, Package, Recorder,
    TimeTrigger, Workflow, WorkflowRun,
};

/// The kind's OpenAPI schema. Kinds outside `fission.io` get one that allows anything.
pub fn schema(kind: Kind) -> Value {
    let mut schema = match kind {
        Kind::ENVIRONMENT => schema_of::<Environment>(),
        Kind::PACKAGE => schema_of::<Package>(),
        Kind::FUNCTION => schema_of::<Function>(),
        Kind::FUNCTION_VERSION => schema_of::<FunctionVersion>(),
        Kind::FUNCTION_ALIAS => schema_of::<FunctionAlias>(),
        Kind::FUNCTION_REVISION => schema_of::<FunctionRevision>(),
        Kind::HTTP_TRIGGER => schema_of::<HttpTrigger>(),
        Kind::ACCESS_POLICY => schema_of::<AccessPolicy>(),
        Kind::TENANT => schema_of::<FissionTenant>(),
        Kind::TIME_TRIGGER => schema_of::<TimeTrigger>(),
        Kind::MESSAGE_QUEUE_TRIGGER => schema_of::<MessageQueueTrigger>(),
        Kind::KUBERNETES_WATCH_TRIGGER => schema_of::<KubernetesWatchTrigger>(),
        Kind::CANARY_CONFIG => schema_of::<CanaryConfig>(),
        Kind::RECORDER => schema_of::<Recorder>(),
        Kind::WORKFLOW => schema_of::<Workflow>(),
        Kind::WORKFLOW_RUN => schema_of::<WorkflowRun>(),
        _ => return schema_of::<Value>(),
    };
    schema["properties"]["metadata"] = json!({"type": "object"});
    schema
}

/// The paths of the fields in an object's spec that Fissile keeps but doesn't know.
pub fn unknown_fields(kind: Kind, object: &Value) -> Vec<String> {
    let schema = schema(kind);
    let mut unknown = Vec::new();
    collect_unknown("spec", &schema["properties"]["spec"], &object["spec"], &mut unknown);
    unknown
}

fn collect_unknown(path: &str, schema: &Value, value: &Value, unknown: &mut Vec<String>) {
    if let Some(items) = value.as_array() {
        for (index, item) in items.iter().enumerate() {
            collect_unknown(&format!("{path}[{index}]"), &schema["items"], item, unknown);
        }
        return;
    }

    let Some(fields) = value.as_object() else { return };
    // A free-form object, such as a podspec, declares no fields and may have any.
    let Some(declared) = schema["properties"].as_object() else { return };
    for (key, field) in fields {
        if field.is_null() {
            continue;
        }
        let field_path = format!("{path}.{key}");
        match declared.get(key) {
            Some(field_schema) => collect_unknown(&field_path, field_schema, field, unknown),
            None => unknown.push(field_path),
        }
    }
}
