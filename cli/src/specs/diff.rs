//! `spec diff`: shows a change to an object as a unified diff of its YAML.

use anyhow::Result;
use fissile_resources::{Archive, Kind};
use serde_json::{Value, json};

use super::{canonical::canonical, changes::Change, key::ObjectKey, unified, upload::ARCHIVE_FIELDS};
use crate::{json, output};

/// The rest of the metadata is the server's, and an apply leaves it alone.
const SHOWN_METADATA: [&str; 4] = ["name", "namespace", "labels", "annotations"];
/// `kubectl apply` copies a whole object into this annotation, with a secret's values.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MASK: &str = "***";
/// What a unified diff calls the side on which an object doesn't exist.
const ABSENT: &str = "/dev/null";

/// What an apply would do to one object.
pub(super) struct Difference {
    pub(super) key: ObjectKey,
    /// `None` if it would be created.
    pub(super) before: Option<Value>,
    /// `None` if it would be deleted.
    pub(super) after: Option<Value>,
}

impl Difference {
    pub(super) fn change(&self) -> Change {
        match (&self.before, &self.after) {
            (None, _) => Change::Created,
            (_, None) => Change::Deleted,
            _ => Change::Updated,
        }
    }

    /// The lines of the diff.
    pub(super) fn lines(&self) -> Result<Vec<String>> {
        let ObjectKey { kind, namespace, name } = &self.key;
        let mut before = self.before.as_ref().map_or(Value::Null, |object| shown(*kind, object));
        let mut after = self.after.as_ref().map_or(Value::Null, |object| shown(*kind, object));
        if *kind == Kind::SECRET {
            for pointer in ["/data", "/stringData"] {
                mask_values(&mut before, &mut after, pointer);
            }
        }

        let title = |side: &str, object: &Value| match object {
            Value::Null => ABSENT.to_owned(),
            _ => format!("{side}/{namespace}/{kind}/{name}"),
        };
        let mut lines =
            vec![format!("--- {}", title("live", &before)), format!("+++ {}", title("specs", &after))];
        lines.extend(unified::hunks(&to_yaml(before)?, &to_yaml(after)?));
        Ok(lines)
    }
}

/// The part of an object that an apply decides, with checksums in place of bytes.
fn shown(kind: Kind, object: &Value) -> Value {
    let mut object = canonical(kind, object).unwrap_or_else(|_| object.clone());
    json::fields_mut(&mut object).shift_remove("status");
    json::fields_mut(&mut object["metadata"]).retain(|key, value| {
        SHOWN_METADATA.contains(&key.as_str()) && !value.is_null() && *value != json!({})
    });
    if let Some(copy) = object["metadata"].get_mut("annotations").and_then(|all| all.get_mut(LAST_APPLIED)) {
        *copy = MASK.into();
    }

    for field in ARCHIVE_FIELDS {
        if let Some(literal) = object.pointer_mut(&format!("/spec/{field}/literal")) {
            replace_with_checksum(literal);
        }
    }
    if let Some(Value::Object(files)) = object.get_mut("binaryData") {
        files.values_mut().for_each(replace_with_checksum);
    }
    // A cluster sorts the keys of the maps whose order the files choose.
    object.sort_all_objects();
    object
}

fn replace_with_checksum(base64: &mut Value) {
    let archive = Archive { literal: json::text(base64), ..Archive::default() };
    if let Some(digest) = archive.digest() {
        *base64 = digest.into();
    }
}

/// Hides the values of the map at `pointer`, so that only those that change differ.
fn mask_values(before: &mut Value, after: &mut Value, pointer: &str) {
    let old_values = before.pointer(pointer).cloned().unwrap_or_default();
    let new_values = after.pointer(pointer).cloned().unwrap_or_default();
    for (object, other_values, side) in [(before, new_values, "before"), (after, old_values, "after")] {
        let Some(Value::Object(values)) = object.pointer_mut(pointer) else { continue };
        for (key, value) in values {
            let changes = other_values.get(key).is_some_and(|other| other != value);
            *value = if changes { format!("{MASK} ({side})").into() } else { MASK.into() };
        }
    }
}

fn to_yaml(object: Value) -> Result<String> {
    if object.is_null() { Ok(String::new()) } else { output::to_yaml(&[object]) }
}
