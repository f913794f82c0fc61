//! Makes one live object match what a file says, writing only if it differs.

use anyhow::{Result, bail};
use fissile_resources::{Error, Function, Kind, Package, Resource, store::Mode};
use serde_json::Value;

use super::{canaries, canonical::canonical, changes::Change, key::ObjectKey, upload::ARCHIVE_FIELDS};
use crate::{
    json,
    objects::{PollBackoff, builds, deploy_marks},
    platform::Platform,
};

const MAX_ATTEMPTS: usize = 30;

/// An object as its file would have it.
pub(super) struct Desired {
    pub(super) kind: Kind,
    pub(super) value: Value,
    /// Whether it is a route, and the specs hold its canary as the platform does.
    pub(super) has_unchanged_canary: bool,
    /// A function's package, if the same apply has just changed that.
    pub(super) changed_package: Option<Package>,
    /// Those of a package's functions that the same apply is about to change.
    pub(super) awaited_functions: Vec<String>,
}

impl Desired {
    pub(super) fn new(kind: Kind, value: Value) -> Self {
        Self {
            kind,
            value,
            has_unchanged_canary: false,
            changed_package: None,
            awaited_functions: Vec::new(),
        }
    }
}

pub(super) struct Written {
    pub(super) change: Change,
    /// As the platform has stored it.
    pub(super) object: Value,
    pub(super) has_new_spec: bool,
}

/// Creates or updates an object, starting over if someone else writes first. Returns `None` if there
/// was nothing to change. `may_replace` is asked about each live object that would be overwritten.
pub(super) async fn upsert(
    platform: &Platform,
    desired: &Desired,
    mut live: Option<Value>,
    may_replace: impl Fn(&Value) -> bool,
) -> Result<Option<Written>> {
    let store = platform.store.raw();
    let ObjectKey { kind, namespace, name } = ObjectKey::of(desired.kind, &desired.value);
    let mut backoff = PollBackoff::new();
    for _ in 0..MAX_ATTEMPTS {
        let outcome = match &live {
            None => store.create(kind, desired.value.clone(), Mode::Commit).await,
            Some(live) if !may_replace(live) => bail!("{kind} '{name}' now belongs to someone else"),
            Some(live) => match replacement(desired, live) {
                Some(replacement) => {
                    store.replace(kind, with_deploy_mark(replacement, desired)?, Mode::Commit).await
                }
                None => return Ok(None),
            },
        };
        match (outcome, &live) {
            (Ok(object), None) => {
                return Ok(Some(Written { change: Change::Created, object, has_new_spec: true }));
            }
            (Ok(written), Some(before)) => return finish_update(platform, kind, before, written).await,
            // Someone else has changed, created or deleted the object since it was read.
            (Err(Error::Conflict { .. } | Error::AlreadyExists { .. } | Error::NotFound { .. }), _) => {}
            (Err(error), _) => return Err(error.into()),
        }

        backoff.sleep().await;
        live = match store.get(kind, &namespace, &name).await {
            Err(error) if error.is_not_found() => None,
            found => Some(found?),
        };
    }
    bail!("{kind} '{name}' keeps changing; is something else writing it?")
}

/// A mark is no reason to write, so it is added only to an object that is written anyway.
fn with_deploy_mark(replacement: Value, desired: &Desired) -> Result<Value> {
    if let Some(package) = &desired.changed_package {
        let mut function = Function::from_json(&replacement)?;
        deploy_marks::mark_package_write(&mut function, package);
        return Ok(function.to_json());
    }
    if !desired.awaited_functions.is_empty() {
        let names: Vec<_> = desired.awaited_functions.iter().map(String::as_str).collect();
        let mut package = Package::from_json(&replacement)?;
        deploy_marks::await_functions(&mut package, &names);
        return Ok(package.to_json());
    }
    Ok(replacement)
}

async fn finish_update(
    platform: &Platform,
    kind: Kind,
    before: &Value,
    written: Value,
) -> Result<Option<Written>> {
    if kind == Kind::PACKAGE {
        let old_spec = Package::from_json(before).unwrap_or_default().spec;
        builds::update_status_for_new_spec(&platform.store, &old_spec, &Package::from_json(&written)?)
            .await?;
    }
    // A cluster drops the fields that its schema lacks, and may find nothing left to change.
    let has_changed = written["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"];
    let has_new_spec = written["metadata"]["generation"] != before["metadata"]["generation"];
    Ok(has_changed.then_some(Written { change: Change::Updated, object: written, has_new_spec }))
}

/// What to send so that `live` becomes `desired`, or `None` if it is that already.
pub(super) fn replacement(desired: &Desired, live: &Value) -> Option<Value> {
    let kind = desired.kind;
    // The status and the metadata are the server's, but for the labels and annotations.
    let mut next = desired.value.clone();
    next["metadata"] = live["metadata"].clone();
    for map in ["labels", "annotations"] {
        next["metadata"][map] = desired.value["metadata"][map].clone();
    }
    next["status"] = live["status"].clone();

    match kind {
        Kind::PACKAGE => {
            keep_live_archives(&mut next["spec"], &live["spec"]);
            keep_live_metadata(&mut next, live, "annotations", &[Package::AWAITED_FUNCTIONS]);
        }
        Kind::FUNCTION => {
            keep_live_package_version(&mut next, live);
            keep_live_metadata(&mut next, live, "annotations", &Function::DEPLOY_ANNOTATIONS);
        }
        Kind::FUNCTION_ALIAS => {
            canaries::keep_live_alias_spec(&mut next, live);
            keep_live_metadata(&mut next, live, "labels", &[Function::NAME_LABEL, Function::UID_LABEL]);
        }
        Kind::HTTP_TRIGGER => canaries::keep_live_weights(&mut next, live, desired.has_unchanged_canary),
        // A file that says nothing of a pause leaves that to `timer pause` and `timer resume`.
        Kind::TIME_TRIGGER if next["spec"]["paused"].is_null() => {
            next["spec"]["paused"] = live["spec"]["paused"].clone();
        }
        _ => {}
    }

    let mut next = canonical(kind, &next).unwrap_or(next);
    let Ok(canonical_live) = canonical(kind, live) else { return Some(next) };
    let has_same_spec = canonical_live.get("spec").is_some_and(|spec| *spec == next["spec"]);
    if without_empty_maps(canonical_live) == without_empty_maps(next.clone()) {
        return None;
    }
    // To a cluster, another spelling of a spec is a new generation, which would restart a canary.
    if has_same_spec {
        next["spec"] = live["spec"].clone();
    }
    // This change is no rollback. The mark of an earlier one is no reason to write, so it is removed last.
    if let Some(Value::Object(annotations)) = next.pointer_mut("/metadata/annotations") {
        annotations.shift_remove(Function::RESTORES);
    }
    Some(next)
}

/// Keeps the labels or annotations that the daemon or another command has added.
fn keep_live_metadata(next: &mut Value, live: &Value, map: &str, keys: &[&str]) {
    for key in keys {
        if let Some(value) = live["metadata"][map].get(key) {
            next["metadata"][map][key] = value.clone();
        }
    }
}

fn keep_live_archives(next_spec: &mut Value, live_spec: &Value) {
    // A file that gives its source as the deployment too names no result of a build.
    let names_result = !next_spec["deployment"].is_null() && next_spec["deployment"] != next_spec["source"];

    // Another client may have stored the same bytes under a URL with another hostname.
    for field in ARCHIVE_FIELDS {
        let checksum = json::text(&next_spec[field]["checksum"]["sum"]);
        let url_ending = format!("/v1/archive?id=sha256-{checksum}");
        let has_these_bytes = |archive: &Value| json::text(&archive["url"]).ends_with(&url_ending);
        if has_these_bytes(&next_spec[field]) && has_these_bytes(&live_spec[field]) {
            next_spec[field] = live_spec[field].clone();
        }
    }
    // The builder wrote this deployment archive, and it serves until the next build succeeds.
    if !names_result && !next_spec["source"].is_null() && !live_spec["deployment"].is_null() {
        next_spec["deployment"] = live_spec["deployment"].clone();
    }
}

/// A function always runs the newest version of its package, so the version that it records is no
/// reason to write.
fn keep_live_package_version(next: &mut Value, live: &Value) {
    if let Some(reference) = next.pointer_mut("/spec/package/packageref") {
        reference["resourceversion"] = live["spec"]["package"]["packageref"]["resourceversion"].clone();
    }
}

/// Servers drop empty maps at the top of an object and in its metadata.
fn without_empty_maps(mut object: Value) -> Value {
    let is_empty_map = |value: &Value| value.as_object().is_some_and(|map| map.is_empty());
    json::fields_mut(&mut object["metadata"]).retain(|_, value| !is_empty_map(value));
    json::fields_mut(&mut object).retain(|_, value| !is_empty_map(value));
    object
}
