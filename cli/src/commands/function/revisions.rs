//! `fissile function revisions`, and the reading of revisions that a rollback needs too.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use fissile_resources::{Function, FunctionRevision, FunctionRevisionSpec, FunctionSpec, Resource};
use serde_json::json;

use crate::{
    arguments::flags::GetFlags,
    objects::{self, rollouts::Progress},
    output,
    platform::Platform,
};

const COLUMNS: [&str; 4] = ["REVISION", "SERVING", "CREATED", "CHANGES"];

/// The function's revisions, the oldest first. The last one serves.
pub(super) async fn of_function(platform: &Platform, function: &Function) -> Result<Vec<FunctionRevision>> {
    let query = platform.namespace_query().labels(format!("{}={}", Function::UID_LABEL, function.uid()));
    let mut revisions: Vec<FunctionRevision> = match platform.store.list(&query).await {
        Err(error) if error.is_missing_kind() => {
            bail!(
                "this cluster keeps no revisions, since it lacks the CRD FunctionRevision; apply Fissile's CRDs"
            )
        }
        listed => listed?,
    };
    revisions.sort_by_key(|revision| revision.spec.sequence);
    Ok(revisions)
}

pub(super) async fn list(platform: &Platform, flags: &GetFlags) -> Result<()> {
    let function: Function = objects::read(platform, &flags.name).await?;
    let revisions = of_function(platform, &function).await?;
    let values = revisions.iter().map(Resource::to_json).collect();
    flags.output.format.print(values, || print_table(&revisions))?;

    match Progress::of(&function) {
        Progress::Building | Progress::Loading => note!("An update is under way."),
        Progress::Failed { reason, .. } => {
            note!("The latest update has failed ({reason}); `fissile function describe` shows why.");
        }
        _ => {}
    }
    Ok(())
}

fn print_table(revisions: &[FunctionRevision]) {
    let mut rows = Vec::new();
    let mut previous = None;
    for (index, revision) in revisions.iter().enumerate() {
        let serves = index + 1 == revisions.len();
        rows.push(vec![
            revision.spec.sequence.to_string(),
            if serves { "yes" } else { "" }.to_owned(),
            revision.created().map(|time| time.to_string()).unwrap_or_default(),
            describe_changes(previous, &revision.spec),
        ]);
        previous = Some(&revision.spec);
    }
    output::print_table(&COLUMNS, rows);
}

fn describe_changes(previous: Option<&FunctionRevisionSpec>, revision: &FunctionRevisionSpec) -> String {
    if revision.restores != 0 {
        return format!("rollback to {}", revision.restores);
    }
    match previous {
        Some(previous) => changes(previous, revision).join(", "),
        None if revision.sequence == 1 => "created".to_owned(),
        // The one before is no longer kept.
        None => String::new(),
    }
}

/// What differs in what is deployed: `code`, `annotations`, and the names of fields of the spec.
pub(super) fn changes(old: &FunctionRevisionSpec, new: &FunctionRevisionSpec) -> Vec<String> {
    let mut changes = Vec::new();
    if old.package != new.package {
        changes.push("code".to_owned());
    }
    if old.snapshot.package.function_name != new.snapshot.package.function_name {
        changes.push("entry point".to_owned());
    }
    changes.extend(changed_fields(&old.snapshot, &new.snapshot));
    if as_function(old).setting_annotations() != as_function(new).setting_annotations() {
        changes.push("annotations".to_owned());
    }
    changes
}

fn changed_fields(old: &FunctionSpec, new: &FunctionSpec) -> BTreeSet<String> {
    let old = json!(old);
    let new = json!(new);
    let fields = [&old, &new].into_iter().filter_map(|spec| spec.as_object()).flat_map(|spec| spec.keys());
    // The package is compared by its content, and `versioning` doesn't affect how a function runs.
    let deployed_fields = fields.filter(|field| !["package", "versioning"].contains(&field.as_str()));
    deployed_fields.filter(|field| old[field] != new[field]).cloned().collect()
}

fn as_function(revision: &FunctionRevisionSpec) -> Function {
    let mut function = Function::default();
    function.set_setting_annotations(&revision.annotations);
    function
}
