//! The types of fields: those that the kinds' schemas leave open, and the one that a variable's value takes.

use serde_json::{Value, json};

/// The fields of pod specs, variables and autoscalers that hold whole numbers, or lists of them.
const KUBERNETES_INTEGERS: [&str; 13] = [
    "averageUtilization",
    "containerPort",
    "defaultMode",
    "fsGroup",
    "hostPort",
    "maxSkew",
    "minDomains",
    "mode",
    "priority",
    "runAsGroup",
    "runAsUser",
    "supplementalGroups",
    "weight",
];
/// Such as `periodSeconds` and `failureThreshold`.
const KUBERNETES_INTEGER_ENDINGS: [&str; 2] = ["Seconds", "Threshold"];
const KUBERNETES_BOOLEANS: [&str; 16] = [
    "allowPrivilegeEscalation",
    "automountServiceAccountToken",
    "enableServiceLinks",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostUsers",
    "optional",
    "privileged",
    "readOnly",
    "readOnlyRootFilesystem",
    "runAsNonRoot",
    "setHostnameAsFQDN",
    "shareProcessNamespace",
    "stdin",
    "tty",
];

/// The kinds' schemas leave pod specs and the like open. These are the fields in them that people
/// write as numbers though they are text, and the maps whose keys are the user's own.
pub(super) fn kubernetes_field_schema(key: &str) -> Value {
    match key {
        "name" | "value" | "image" | "averageValue" | "sizeLimit" => json!({"type": "string"}),
        "command" | "args" | "values" => json!({"type": "array", "items": {"type": "string"}}),
        "limits" | "requests" | "labels" | "annotations" | "matchLabels" | "nodeSelector"
        | "volumeAttributes" | "options" => {
            json!({"type": "object", "additionalProperties": {"type": "string"}})
        }
        _ => Value::Null,
    }
}

/// Whether a field holds the user's own JSON, as a workflow's `parameters` do. It is taken as it is written.
pub(super) fn is_any_json(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true && schema["type"].is_null()
}

/// A text that variables have made, as the type that the field at `path` needs. The error says what that is.
pub(super) fn typed(text: &str, schema: &Value, path: &str) -> Result<Value, &'static str> {
    if is_any_json(schema) {
        return Ok(text.into());
    }
    let field = path.rsplit('.').next().unwrap_or(path);
    let key = field.split('[').next().unwrap_or(field);
    match schema["type"].as_str().unwrap_or_else(|| kubernetes_type(key, text)) {
        "integer" => integer(key, text).map(Value::from).ok_or("a whole number"),
        "number" => text.parse().map(Value::Number).map_err(|_| "a number"),
        "boolean" => boolean(text).map(Value::from).ok_or("true or false"),
        "array" if schema["items"]["type"] == "string" => Ok(json!([text])),
        _ => Ok(text.into()),
    }
}

fn kubernetes_type(key: &str, text: &str) -> &'static str {
    let has_integer_ending = KUBERNETES_INTEGER_ENDINGS.iter().any(|ending| key.ends_with(ending));
    // A probe's port is a number or a name.
    let is_port_number = key == "port" && text.parse::<i64>().is_ok();
    if KUBERNETES_INTEGERS.contains(&key) || has_integer_ending || is_port_number {
        "integer"
    } else if KUBERNETES_BOOLEANS.contains(&key) {
        "boolean"
    } else {
        "string"
    }
}

fn integer(key: &str, text: &str) -> Option<i64> {
    let is_octal_file_mode = matches!(key, "mode" | "defaultMode") && text.starts_with('0');
    if is_octal_file_mode { i64::from_str_radix(text, 8).ok() } else { text.parse().ok() }
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_takes_the_type_of_its_field() {
        let of_type = |name: &str| json!({"type": name});
        for (text, schema, path, expected) in [
            ("010", of_type("integer"), "spec.poolsize", Ok(json!(10))),
            ("010", of_type("string"), "metadata.labels.weight", Ok(json!("010"))),
            ("1.5", of_type("integer"), "spec.poolsize", Err("a whole number")),
            ("No", of_type("boolean"), "spec.keeparchive", Ok(json!(false))),
            ("", of_type("boolean"), "spec.keeparchive", Err("true or false")),
            ("80", Value::Null, "ports[0].containerPort", Ok(json!(80))),
            ("80", Value::Null, "httpGet.port", Ok(json!(80))),
            ("http", Value::Null, "httpGet.port", Ok(json!("http"))),
            ("0644", Value::Null, "secret.defaultMode", Ok(json!(0o644))),
            ("7", Value::Null, "securityContext.supplementalGroups[1]", Ok(json!(7))),
            ("true", Value::Null, "secretKeyRef.optional", Ok(json!(true))),
            ("80", Value::Null, "secretKeyRef.key", Ok(json!("80"))),
        ] {
            assert_eq!(typed(text, &schema, path), expected, "{path}");
        }
    }
}
