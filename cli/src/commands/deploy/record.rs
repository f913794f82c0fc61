//! What a deploy assumed, which it keeps in an annotation of the function.
//!
//! A setting that still has its recorded value follows the project. One that differs was changed by the
//! user, and stays.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use fissile_resources::{Function, Resource};
use serde::{Deserialize, Serialize};

use crate::{
    objects::deploy_marks,
    project::{Hints, Language},
};

const ANNOTATION: &str = "fissile/project";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub(super) language: Language,
    /// Where the project is. Only the local platform is told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) path: Option<PathBuf>,
    /// Empty if the user chose the environment.
    pub(super) environment: String,
    pub(super) entrypoint: String,
    pub(super) build_command: String,
    pub(super) requests_per_pod: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) concurrency: Option<i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) variables: BTreeMap<String, String>,
    pub(super) hints: Hints,
}

impl Record {
    /// `None` if `fissile deploy` didn't make the function.
    pub(super) fn of(function: &Function) -> Option<Self> {
        serde_json::from_str(function.annotation(ANNOTATION)?).ok()
    }

    pub(super) fn write_to(&self, function: &mut Function) -> Result<()> {
        deploy_marks::annotate(function, ANNOTATION, serde_json::to_string(self)?);
        Ok(())
    }
}
