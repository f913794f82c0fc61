//! Refuses the values of a workflow that have the wrong type, or that YAML reads otherwise than they look.

use fissile_documents::{Decimal, Json};
use fissile_resources::Fault;
use serde_json::Value;

/// Why a scalar can't be taken as it was read. `spelling` is how the file has it.
pub(in crate::specs) fn misreading(value: &Value, spelling: &str, schema: &Value) -> Option<String> {
    let needed_type = schema["type"].as_str();
    // A field of text gets the spelling itself, and one that has no schema is refused as unknown.
    if needed_type == Some("string") || schema.is_null() {
        return None;
    }
    match value {
        Value::Bool(read) if needed_type.is_none() && !spelling.eq_ignore_ascii_case(&read.to_string()) => {
            Some(format!("YAML reads {spelling} as {read}; write {read}, or put it in quotes if it is text"))
        }
        Value::Number(number) => {
            let digits = spelling.trim_start_matches(['-', '+']).as_bytes();
            let has_leading_zero = matches!(digits, [b'0', b'0'..=b'9', ..]);
            let Some(written) = Decimal::parse(spelling).filter(|_| !has_leading_zero) else {
                return Some(format!(
                    "{spelling} is no plain decimal number; write one, or put it in quotes if it is text"
                ));
            };
            // Kubernetes has no unsigned integers.
            let is_exact =
                (number.is_i64() || number.is_f64()) && Json::from(number).as_decimal() == Some(written);
            (!is_exact).then(|| inexact(spelling))
        }
        // The parser makes text of a number that is too long for it.
        Value::String(text) if text == spelling && needed_type.is_none() => {
            Json::parse(text).is_ok_and(|json| json.as_decimal().is_some()).then(|| inexact(spelling))
        }
        _ => None,
    }
}

fn inexact(spelling: &str) -> String {
    format!("{spelling} can't be kept exactly as a number; put it in quotes")
}

/// Every field at or below `field` that has another type than its schema gives. Decoding would find only one.
pub(in crate::specs) fn wrong_types(field: &str, value: &Value, schema: &Value) -> Vec<Fault> {
    let (is_right, needed) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "a map of fields"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (value.is_string(), "text"),
        Some("integer") => (value.is_i64(), "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        _ => return Vec::new(),
    };
    if !is_right {
        let found = match value {
            Value::Object(_) => "a map".to_owned(),
            Value::Array(_) => "a list".to_owned(),
            Value::Null => "empty".to_owned(),
            scalar => scalar.to_string(),
        };
        return vec![Fault { field: field.to_owned(), message: format!("must be {needed}, not {found}") }];
    }

    let mut faults = Vec::new();
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        faults.extend(wrong_types(&format!("{field}[{index}]"), item, &schema["items"]));
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        let member_schema = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
        let member_field = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
        faults.extend(wrong_types(&member_field, member, member_schema));
    }
    faults
}
