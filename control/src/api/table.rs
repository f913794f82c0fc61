//! The tables that `kubectl get` prints.

use fissile_resources::schema;
use serde_json::{Value, json};

use super::request::Call;

pub(super) fn table(call: &Call, objects: Vec<Value>, resource_version: &Value) -> Value {
    let columns = schema::columns(call.kind);
    let headings = ["Name"].into_iter().chain(columns.iter().map(|(name, _)| *name)).chain(["Age"]);
    let definitions = headings.map(|name| {
        let format = if name == "Name" { "name" } else { "" };
        json!({"name": name, "type": "string", "format": format, "description": "", "priority": 0})
    });
    let rows = objects.into_iter().map(|mut object| {
        let mut cells = vec![object["metadata"]["name"].clone()];
        cells.extend(columns.iter().map(|(_, path)| text(schema::cell(&object, path)).into()));
        cells.push(age(&object["metadata"]["creationTimestamp"]).unwrap_or_default().into());
        if call.parameters.text("includeObject") != "Object" {
            let metadata = object["metadata"].take();
            object = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata});
        }
        json!({"cells": cells, "object": object})
    });
    json!({
        "apiVersion": "meta.k8s.io/v1",
        "kind": "Table",
        "metadata": {"resourceVersion": resource_version},
        "columnDefinitions": definitions.collect::<Value>(),
        "rows": rows.collect::<Value>(),
    })
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

fn age(created: &Value) -> Option<String> {
    let created: jiff::Timestamp = created.as_str()?.parse().ok()?;
    Some(match (jiff::Timestamp::now().as_second() - created.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    })
}
