//! FunctionRevision: the daemon's record of code and a spec that have served.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::Status;
use super::fields::{is_default, null_as_default};
use super::function::FunctionSpec;
use super::object::{Object, Spec};
use super::package::{Package, PackageSpec};
use crate::resource::impl_resource;
use crate::{Kind, Resource};

/// Code and a spec with which a function has served. The newest one serves now.
pub type FunctionRevision = Object<FunctionRevisionSpec>;

impl_resource!(FunctionRevision, FUNCTION_REVISION);

impl Spec for FunctionRevisionSpec {
    const KIND: Kind = Kind::FUNCTION_REVISION;
    const DESCRIPTION: &str = "Code and a spec with which a function has served. The newest one serves now.";
    type Status = Status;
}

/// All that it takes to serve the revision again, or to roll back to it. Only the daemon writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["functionName", "functionUID", "sequence", "snapshot"]))]
pub struct FunctionRevisionSpec {
    /// The function.
    #[serde(deserialize_with = "null_as_default")]
    pub function_name: String,

    /// The function's UID.
    #[serde(rename = "functionUID")]
    #[serde(deserialize_with = "null_as_default")]
    pub function_uid: String,

    /// Counts from 1.
    #[schemars(range(min = 1))]
    #[serde(deserialize_with = "null_as_default")]
    pub sequence: i64,

    /// The revision that a rollback has brought back as this one. 0 if it is no rollback.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub restores: i64,

    /// Whether an instance of it has ever loaded.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub loaded: bool,

    /// The function's spec.
    #[serde(deserialize_with = "null_as_default")]
    pub snapshot: FunctionSpec,

    /// The function's annotations that affect how it runs, and those that say how it was deployed.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,

    /// The package's spec. Absent for a container function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<PackageSpec>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl FunctionRevision {
    /// How many revisions of a function are kept, with the one that serves.
    pub const KEPT: i64 = 10;

    /// The name of a function's revision. The UID in it keeps it apart from the revisions of an earlier
    /// function of the same name.
    pub fn name_for(function: &str, function_uid: &str, sequence: i64) -> String {
        let stem = function[..function.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let uid: String = function_uid.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        format!("{stem}-{uid}-r{sequence}")
    }

    /// The package as it was in this revision, with no status. `None` for a container function.
    pub fn package(&self) -> Option<Package> {
        let mut package = Package::named(self.namespace(), &self.spec.snapshot.package.package_ref.name);
        package.spec = self.spec.package.clone()?;
        package.set_file_name(self.annotation(Package::FILE_NAME));
        Some(package)
    }
}
