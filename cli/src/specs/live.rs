//! The objects on the platform, and which of them a spec directory owns.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use fissile_resources::{Error, Kind, Query, Resource, store::Deletion};
use serde_json::{Value, json};

use super::{contents::Specs, key::ObjectKey, kinds::APPLY_ORDER, object::SpecObject, template};
use crate::{json, platform::Platform};

const UID_ANNOTATION: &str = "fission-uid";
const NAME_ANNOTATION: &str = "fission-name";
/// Marks an object whose namespace came from the command line. One directory can then be applied
/// to several namespaces, and `--delete` in one leaves the others alone.
const APPLIED_TO_ANNOTATION: &str = "fissile/applied-to";
/// The JSON of the variables in an object's name and namespace, with their values. Other values make
/// another copy of the directory, and `--delete` in one copy leaves the others alone.
const APPLIED_WITH_ANNOTATION: &str = "fissile/applied-with";

/// An object that a spec directory has made.
pub(crate) struct OwnedObject {
    pub(crate) key: ObjectKey,
    pub(crate) value: Value,
    /// Whether a copy of the directory that has other values makes this same object.
    pub(crate) is_shared: bool,
}

/// The object as its file has it, with the annotations that say which directory owns it.
pub(super) fn with_owner_annotations(platform: &Platform, specs: &Specs, object: &SpecObject) -> Value {
    let mut value = object.value().clone();
    let annotations = &mut value["metadata"]["annotations"];
    annotations[NAME_ANNOTATION] = json!(specs.name);
    annotations[UID_ANNOTATION] = json!(specs.uid);
    if object.has_command_namespace {
        annotations[APPLIED_TO_ANNOTATION] = json!(platform.namespace);
    }
    let naming_values = naming_values(specs, object);
    if !naming_values.is_empty() {
        annotations[APPLIED_WITH_ANNOTATION] = json!(naming_values).to_string().into();
    }
    value
}

/// The variables that decide which object this is, with their values.
fn naming_values<'a>(specs: &'a Specs, object: &SpecObject) -> BTreeMap<&'a String, &'a String> {
    let fields: &[&str] = if object.has_command_namespace {
        &["metadata.name"]
    } else {
        &["metadata.name", "metadata.namespace"]
    };
    let texts = fields.iter().filter_map(|field| object.document.substituted.get(*field));
    let names = texts.flat_map(|text| template::names(&text.written));
    names.filter_map(|name| specs.values.get_key_value(name)).collect()
}

pub(super) fn is_owned_by(object: &Value, specs: &Specs) -> bool {
    object["metadata"]["annotations"][UID_ANNOTATION] == specs.uid
}

/// The name of the spec directory that owns an object, if one does.
pub(crate) fn directory_of(object: &impl Resource) -> Option<&str> {
    let uid = object.annotation(UID_ANNOTATION)?;
    Some(object.annotation(NAME_ANNOTATION).unwrap_or(uid))
}

/// Gives `object` to the spec directory that owns `model`, or to none if none does.
pub(crate) fn copy_ownership(model: &impl Resource, object: &mut impl Resource) {
    remove_ownership(object);
    for (key, value) in model.meta().annotations.iter().flatten() {
        if is_owner_annotation(key) {
            object.meta_mut().annotations.get_or_insert_default().insert(key.clone(), value.clone());
        }
    }
}

pub(crate) fn remove_ownership(object: &mut impl Resource) {
    if let Some(annotations) = &mut object.meta_mut().annotations {
        annotations.retain(|key, _| !is_owner_annotation(key));
    }
}

fn is_owner_annotation(key: &str) -> bool {
    key == UID_ANNOTATION || key == NAME_ANNOTATION || key.starts_with("fissile/applied-")
}

/// What exists of the kinds and namespaces that the specs use.
pub(super) async fn snapshot(platform: &Platform, specs: &Specs) -> Result<HashMap<ObjectKey, Value>> {
    let mut live = HashMap::new();
    let mut listed = HashSet::new();
    for ObjectKey { kind, namespace, .. } in specs.objects.iter().map(SpecObject::key) {
        if !listed.insert((kind, namespace.clone())) {
            continue;
        }
        for object in platform.store.raw().list(kind, &Query::namespace(&namespace)).await?.items {
            live.insert(ObjectKey::of(kind, &object), object);
        }
    }
    Ok(live)
}

/// Everything that the directory has made, as far as the user may look, in [`APPLY_ORDER`].
pub(crate) async fn owned(platform: &Platform, specs: &Specs) -> Result<Vec<OwnedObject>> {
    let mut namespaces: BTreeSet<_> = specs.objects.iter().map(|object| object.key().namespace).collect();
    namespaces.insert(platform.namespace.clone());

    let in_specs = specs.keys();
    let mut owned = Vec::new();
    let mut other_copies = BTreeSet::new();
    for kind in APPLY_ORDER {
        for value in list_in_cluster_or_namespaces(platform, kind, &namespaces).await? {
            let applied_to = value["metadata"]["annotations"][APPLIED_TO_ANNOTATION].as_str();
            let was_applied_elsewhere = applied_to.is_some_and(|namespace| namespace != platform.namespace);
            if !is_owned_by(&value, specs) || was_applied_elsewhere || belongs_to_version(&value) {
                continue;
            }

            let key = ObjectKey::of(kind, &value);
            let applied_with = applied_with(&value);
            let has_these_values =
                applied_with.iter().all(|(name, text)| specs.values.get(name) == Some(text));
            if has_these_values || in_specs.contains(&key) || specs.covers_all_values {
                owned.push(OwnedObject { key, value, is_shared: false });
            } else {
                other_copies.insert(applied_with);
            }
        }
    }

    // Another copy makes the same object if it agrees on every variable that the object is named by.
    for object in &mut owned {
        let own_values = applied_with(&object.value);
        let agrees =
            |other: &BTreeMap<_, _>| own_values.iter().all(|(name, text)| other.get(name) == Some(text));
        object.is_shared = other_copies.iter().any(agrees);
    }
    Ok(owned)
}

fn applied_with(object: &Value) -> BTreeMap<String, String> {
    let annotation = json::text(&object["metadata"]["annotations"][APPLIED_WITH_ANNOTATION]);
    serde_json::from_str(&annotation).unwrap_or_default()
}

/// A version's copy of a package may have the annotations of the original. It is deleted with the version.
fn belongs_to_version(object: &Value) -> bool {
    let owners = json::items(&object["metadata"]["ownerReferences"]);
    owners.iter().any(|owner| owner["kind"] == Kind::FUNCTION_VERSION.name)
}

/// The objects of a kind in the whole cluster or, failing that, in `namespaces`.
async fn list_in_cluster_or_namespaces(
    platform: &Platform,
    kind: Kind,
    namespaces: &BTreeSet<String>,
) -> Result<Vec<Value>> {
    // Reading every secret and configmap in a cluster is more than this job calls for.
    if kind.is_fission()
        && let Some(objects) = list_if_allowed(platform, kind, &Query::all()).await?
    {
        return Ok(objects);
    }

    let mut objects = Vec::new();
    for namespace in namespaces {
        let listed = list_if_allowed(platform, kind, &Query::namespace(namespace)).await?;
        objects.extend(listed.unwrap_or_default());
    }
    Ok(objects)
}

async fn list_if_allowed(platform: &Platform, kind: Kind, query: &Query) -> Result<Option<Vec<Value>>> {
    match platform.store.raw().list(kind, query).await {
        Ok(listing) => Ok(Some(listing.items)),
        Err(Error::Refused { status: 403, .. }) => Ok(None),
        // Fission's own CRDs have no recorders, and those of earlier releases have no aliases.
        Err(Error::Refused { status: 404, .. }) if matches!(kind, Kind::RECORDER | Kind::FUNCTION_ALIAS) => {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// Deletes this very object, and not one that has taken its name since.
pub(crate) async fn delete(platform: &Platform, object: &OwnedObject) -> Result<()> {
    let ObjectKey { kind, namespace, name } = &object.key;
    let uid = object.value["metadata"]["uid"].as_str().map(Into::into);
    let precondition = Deletion { uid, ..Deletion::default() };
    match platform.store.raw().delete(*kind, namespace, name, &precondition).await {
        Err(error) if error.is_not_found() => Ok(()),
        outcome => outcome.with_context(|| format!("can't delete {kind} '{name}'")),
    }
}
