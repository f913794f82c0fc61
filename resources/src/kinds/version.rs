//! FunctionVersion: a function as someone has published it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::Status;
use super::fields::{is_default, null_as_default};
use super::function::FunctionSpec;
use super::object::{Object, Spec};
use crate::Kind;
use crate::resource::impl_resource;

/// A function's code and spec, as they were when it was published.
pub type FunctionVersion = Object<FunctionVersionSpec>;

impl_resource!(FunctionVersion, FUNCTION_VERSION);

impl Spec for FunctionVersionSpec {
    const KIND: Kind = Kind::FUNCTION_VERSION;
    const DESCRIPTION: &str = "A function's code and spec, as they were when it was published.";
    type Status = Status;
}

/// What was published. It can't be changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["functionName", "functionUID", "sequence", "snapshot", "packageDigest"]))]
pub struct FunctionVersionSpec {
    /// The function.
    #[serde(deserialize_with = "null_as_default")]
    pub function_name: String,

    /// The function's UID.
    #[serde(rename = "functionUID")]
    #[serde(deserialize_with = "null_as_default")]
    pub function_uid: String,

    /// The function's generation at the time.
    #[serde(deserialize_with = "null_as_default")]
    pub function_generation: i64,

    /// Counts from 1. The object's name is `<functionName>-v<sequence>`.
    #[schemars(range(min = 1))]
    #[serde(deserialize_with = "null_as_default")]
    pub sequence: i64,

    /// The function's spec, without `versioning`.
    #[serde(deserialize_with = "null_as_default")]
    pub snapshot: FunctionSpec,

    /// The function's annotations that affect how it runs. If absent, its present ones apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,

    /// `sha256:` and the checksum of the code.
    #[serde(deserialize_with = "null_as_default")]
    pub package_digest: String,

    /// The environment's generation at the time. The version runs in the environment as it is now.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub env_observed_generation: i64,

    /// The environment's runtime image at the time.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub env_runtime_image: String,

    /// When it was published, in RFC 3339.
    #[serde(deserialize_with = "null_as_default")]
    pub published_at: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl FunctionVersion {
    /// The annotation that describes a version.
    pub const DESCRIPTION: &str = "fission.io/description";
    /// The annotation that names the package of which the version's own is a copy.
    pub const SOURCE_PACKAGE: &str = "fission.io/source-package";

    /// The name of a function's version with this sequence number.
    pub fn name_for(function: &str, sequence: i64) -> String {
        format!("{function}-v{sequence}")
    }

    /// Whether `name` has the form of a name of one of the function's versions.
    pub fn is_name_for(function: &str, name: &str) -> bool {
        let sequence = name.strip_prefix(function).and_then(|rest| rest.strip_prefix("-v"));
        sequence.is_some_and(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
    }
}
