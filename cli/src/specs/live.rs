//! The objects on the platform, and which of them a spec directory owns.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use fissile_resources::{Error, Kind, Query, Resource, store::Deletion};
use serde_json::{Value, json};

use super::{
    contents::Specs,
    copies::{self, APPLIED_WITH_ANNOTATION, NameTemplates},
    key::ObjectKey,
    kinds::APPLY_ORDER,
    object::SpecObject,
};
use crate::{json, platform::Platform};

pub(crate) const UID_ANNOTATION: &str = "fission-uid";
const NAME_ANNOTATION: &str = "fission-name";
/// Marks an object whose namespace came from the command line. One directory can then be applied
/// to several namespaces, and `--delete` in one leaves the others alone.
const APPLIED_TO_ANNOTATION: &str = "fissile/applied-to";

/// An object that a spec directory has made.
pub(crate) struct OwnedObject {
    pub(crate) key: ObjectKey,
    pub(crate) value: Value,
    other_user: Option<OtherUser>,
}

/// Another copy of the directory that may need an object.
enum OtherUser {
    CopyWithOtherValues,
    /// It was applied before the specs named its objects by variables, so nothing says which stage it is.
    UnmarkedCopy,
}

impl OwnedObject {
    /// Whether another copy of the directory may need it. If so, it must not be deleted.
    pub(crate) fn is_shared(&self) -> bool {
        self.other_user.is_some()
    }

    /// Says why it is not deleted, if it is shared.
    pub(crate) fn note_if_shared(&self) {
        let user = match self.other_user {
            Some(OtherUser::CopyWithOtherValues) => "a copy of these specs that has other values",
            Some(OtherUser::UnmarkedCopy) => "what these specs made before they had variables in names",
            None => return,
        };
        let ObjectKey { kind, namespace, name } = &self.key;
        note!("{kind} '{name}' stays in namespace '{namespace}', since it may be a part of {user}");
    }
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
    let naming_values = copies::naming_values(specs, object);
    if !naming_values.is_empty() {
        annotations[APPLIED_WITH_ANNOTATION] = json!(naming_values).to_string().into();
    }
    value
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
            let applied_with = copies::applied_with(&value);
            let has_these_values =
                applied_with.iter().all(|(name, text)| specs.values.get(name) == Some(text));
            if has_these_values || in_specs.contains(&key) || specs.covers_all_values {
                owned.push(OwnedObject { key, value, other_user: None });
            } else {
                other_copies.insert(applied_with);
            }
        }
    }

    let templates = NameTemplates::of(specs);
    let has_unmarked_copy = owned.iter().any(|OwnedObject { key, value, .. }| {
        copies::applied_with(value).is_empty() && !in_specs.contains(key) && templates.fit(key)
    });
    for object in &mut owned {
        let own_values = copies::applied_with(&object.value);
        if own_values.is_empty() && has_unmarked_copy {
            // This also keeps what that copy refers to by a name that fits no template.
            object.other_user = Some(OtherUser::UnmarkedCopy);
        } else if other_copies.iter().any(|other| copies::may_be_of_one_copy(&own_values, other)) {
            object.other_user = Some(OtherUser::CopyWithOtherValues);
        }
    }
    Ok(owned)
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
        // Fission's own CRDs have no recorders, and those of earlier releases lack the other kinds.
        Err(error)
            if error.is_missing_kind()
                && matches!(
                    kind,
                    Kind::RECORDER | Kind::FUNCTION_ALIAS | Kind::WORKFLOW | Kind::ACCESS_POLICY
                ) =>
        {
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
