//! A function's row in a table.

use fissile_resources::{Function, Mount};

use super::{provisioned, variables};
use crate::{
    commands::resource::{TableRow, requirement_cells},
    objects::{conditions, rollouts::Progress},
};

impl TableRow for Function {
    const NOUN: &str = "function";
    const COLUMNS: &[&str] = &[
        "ENV",
        "EXECUTORTYPE",
        "MINSCALE",
        "MAXSCALE",
        "MINCPU",
        "MAXCPU",
        "MINMEMORY",
        "MAXMEMORY",
        "SECRETS",
        "CONFIGMAPS",
        "READY",
        "REVISION",
        "UPDATE",
        "VARIABLES",
        "PROVISIONED",
    ];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        let execution = &spec.invoke_strategy.execution;
        let mut cells = vec![
            spec.environment.name.clone(),
            spec.executor().as_str().into(),
            execution.min_scale.to_string(),
            execution.max_scale.to_string(),
        ];
        cells.extend(requirement_cells(&spec.resources));
        cells.push(mount_names(&spec.secrets));
        cells.push(mount_names(&spec.configmaps));
        cells.push(conditions::readiness(&self.status.conditions));
        cells.push(serving_revision(self));
        cells.push(update_state(self));
        cells.push(variables::names(spec).join(","));
        cells.push(provisioned::ready_of_target(self));
        cells
    }
}

/// Empty if the status names none.
pub(super) fn serving_revision(function: &Function) -> String {
    if function.status.revision == 0 { String::new() } else { function.status.revision.to_string() }
}

/// One word for an update that doesn't serve. Empty if there is no such update.
pub(super) fn update_state(function: &Function) -> String {
    match Progress::of(function) {
        Progress::Unseen | Progress::HalfWritten => "Pending".into(),
        Progress::Building => "Building".into(),
        Progress::Loading => "Loading".into(),
        Progress::Failed { .. } => "Failed".into(),
        Progress::Loaded | Progress::NotLoaded | Progress::Unreported => String::new(),
    }
}

pub(super) fn mount_names(mounts: &[Mount]) -> String {
    let names: Vec<_> = mounts.iter().map(|mount| mount.name.as_str()).collect();
    names.join(",")
}
