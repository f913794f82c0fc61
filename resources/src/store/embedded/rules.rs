//! What a write does to an object: the rules that a cluster's API server applies.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use crate::store::backend::Deletion;
use crate::{
    Error, Faults, Kind, Package, Resource,
    resource::{meta_text, namespace_of},
    timestamp_now,
};

/// Metadata that only the store writes.
const STORE_OWNED_FIELDS: [&str; 4] = ["uid", "creationTimestamp", "generation", "resourceVersion"];

/// Brings a client's object to its stored form, leaving the fields in [`STORE_OWNED_FIELDS`] for later.
pub(super) fn normalize(kind: Kind, mut object: Value) -> Result<Value, Error> {
    if !object["metadata"].is_object() {
        return Err(Faults::one("metadata.name", "is required").of(kind, ""));
    }
    if meta_text(&object, "name").is_empty() {
        let prefix = meta_text(&object, "generateName");
        if prefix.is_empty() {
            return Err(Faults::one("metadata.name", "is required").of(kind, ""));
        }
        let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(5).collect();
        object["metadata"]["name"] = format!("{prefix}{suffix}").into();
    }
    object["apiVersion"] = kind.api_version.into();
    object["kind"] = kind.name.into();
    // A `null` is removed below.
    object["metadata"]["namespace"] = kind.is_namespaced().then(|| namespace_of(&object)).into();
    for key in ["deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink"] {
        set(&mut object["metadata"], key, Value::Null);
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty));
    }
    if kind == Kind::SECRET {
        normalize_secret(&mut object);
    }
    Ok(object)
}

fn normalize_secret(secret: &mut Value) {
    let string_data = secret.as_object_mut().and_then(|fields| fields.shift_remove("stringData"));
    if let Some(Value::Object(texts)) = string_data {
        for (key, text) in texts {
            if !secret["data"].is_object() {
                secret["data"] = json!({});
            }
            secret["data"][key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
        }
    }
    if secret["type"].as_str().is_none_or(str::is_empty) {
        secret["type"] = "Opaque".into();
    }
}

pub(super) fn create(kind: Kind, old: Option<&Value>, mut new: Value) -> Result<Value, Error> {
    if old.is_some() {
        return Err(Error::AlreadyExists { kind, name: meta_text(&new, "name").to_owned() });
    }
    new["metadata"]["uid"] = uuid::Uuid::new_v4().to_string().into();
    new["metadata"]["creationTimestamp"] = timestamp_now().into();
    set(&mut new["metadata"], "resourceVersion", Value::Null);
    set(&mut new["metadata"], "generation", if kind.is_fission() { 1.into() } else { Value::Null });
    set(&mut new, "status", Value::Null);
    if kind == Kind::PACKAGE
        && let Ok(package) = Package::from_json(&new)
    {
        let build_status = package.spec.initial_build_status().as_str();
        new["status"] = json!({"buildstatus": build_status, "lastUpdateTimestamp": timestamp_now()});
    }
    Ok(new)
}

pub(super) fn replace(kind: Kind, old: Option<&Value>, mut new: Value) -> Result<Value, Error> {
    let old = current(kind, old, &new)?;
    for key in STORE_OWNED_FIELDS {
        set(&mut new["metadata"], key, old["metadata"][key].clone());
    }
    set(&mut new, "status", old["status"].clone());

    // The generation counts changes outside the metadata. A missing key equals a `null`.
    let differs = |a: &Value, b: &Value| {
        a.as_object().into_iter().flatten().any(|(key, value)| key != "metadata" && b[key] != *value)
    };
    if kind.is_fission() && (differs(old, &new) || differs(&new, old)) {
        new["metadata"]["generation"] = (old["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
    }
    Ok(new)
}

pub(super) fn replace_status(kind: Kind, old: Option<&Value>, mut new: Value) -> Result<Value, Error> {
    // Other kinds have no status subresource, so for them it is not found.
    let old = if kind.is_fission() { old } else { None };
    let mut object = current(kind, old, &new)?.clone();
    set(&mut object, "status", new["status"].take());
    Ok(object)
}

pub(super) fn delete(kind: Kind, name: &str, old: Option<&Value>, options: &Deletion) -> Result<(), Error> {
    let old = old.ok_or_else(|| Error::NotFound { kind, name: name.to_owned() })?;
    let holds =
        |key, wanted: &Option<String>| wanted.as_ref().is_none_or(|wanted| wanted == meta_text(old, key));
    if holds("uid", &options.uid) && holds("resourceVersion", &options.resource_version) {
        Ok(())
    } else {
        Err(Error::Conflict { kind, name: name.to_owned() })
    }
}

/// The stored object, if `new` was made from it.
fn current<'a>(kind: Kind, old: Option<&'a Value>, new: &Value) -> Result<&'a Value, Error> {
    let name = meta_text(new, "name");
    let old = old.ok_or_else(|| Error::NotFound { kind, name: name.to_owned() })?;
    if kind.is_fission() && meta_text(new, "resourceVersion").is_empty() {
        return Err(Faults::one("metadata.resourceVersion", "must be specified for an update").of(kind, name));
    }
    let agrees = |key| ["", meta_text(old, key)].contains(&meta_text(new, key));
    if agrees("uid") && agrees("resourceVersion") {
        Ok(old)
    } else {
        Err(Error::Conflict { kind, name: name.to_owned() })
    }
}

/// Sets a key, or removes it for `null`.
fn set(object: &mut Value, key: &str, value: Value) {
    if let Some(object) = object.as_object_mut() {
        if value.is_null() {
            object.shift_remove(key);
        } else {
            object.insert(key.to_owned(), value);
        }
    }
}
