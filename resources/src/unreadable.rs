//! Fields that a stored object may hold in any shape, because the release that stored it did not know them.
//!
//! If such a field doesn't have its type, the object is read as if it lacked the field. The value is kept
//! among the unknown fields under another key, and gets its own key back when the object is written.

use serde_json::Value;

/// Each field, as the path of the object that holds it and its key there.
const FIELDS: [(&str, &str); 6] = [
    ("spec", "invocation"),
    ("spec", "state"),
    ("spec", "paused"),
    ("spec", "retry"),
    ("spec.snapshot", "invocation"),
    ("spec.snapshot", "state"),
];

/// The key under which a spec's unknown fields hold an unreadable one.
pub(crate) fn key_for(field: &str) -> String {
    format!("unreadable:{field}")
}

/// A copy of the object without the field that has a fault at `fault_path`, if that is one of these fields.
pub(crate) fn set_aside(object: &Value, fault_path: &str) -> Option<Value> {
    let (parent, key) = FIELDS
        .iter()
        .find(|(parent, key)| format!("{fault_path}.").starts_with(&format!("{parent}.{key}.")))?;
    let mut copy = object.clone();
    let fields = at(&mut copy, parent)?.as_object_mut()?;
    let value = fields.shift_remove(*key)?;
    fields.insert(key_for(key), value);
    Some(copy)
}

/// Undoes [`set_aside`]. A field that has been set since keeps its new value.
pub(crate) fn put_back(object: &mut Value) {
    for (parent, key) in FIELDS {
        if let Some(Value::Object(fields)) = at(object, parent)
            && let Some(value) = fields.shift_remove(&key_for(key))
        {
            fields.entry(key).or_insert(value);
        }
    }
}

fn at<'a>(object: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(object, |value, key| value.get_mut(key))
}
