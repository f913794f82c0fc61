//! FissionTenant: what the operator grants to a namespace.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::Status;
use super::fields::{is_default, null_as_default};
use super::object::{Object, Spec};
use crate::Kind;
use crate::resource::impl_resource;

/// What the operator grants to a namespace. The object itself is in none.
pub type FissionTenant = Object<FissionTenantSpec>;

impl_resource!(FissionTenant, TENANT);

impl Spec for FissionTenantSpec {
    const KIND: Kind = Kind::TENANT;
    const DESCRIPTION: &str = "What the operator grants to a namespace.";
    type Status = Status;
}

impl FissionTenant {
    /// The annotation that says what has made a tenant, if a person has not.
    pub const MANAGED_BY: &str = "fission.io/managed-by";
}

/// A namespace's reservations and quotas, and where its pods run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["namespace"]))]
pub struct FissionTenantSpec {
    /// The namespace. It can't be changed.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub namespace: String,

    /// Where its functions' pods run. Empty means in the namespace itself.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub function_namespace: String,

    /// Where its builders' pods run. Empty means in the namespace itself.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub builder_namespace: String,

    /// Where only its routes are served, such as `shop.example.com`, `*.example.com`, `/shop` or
    /// `example.com/shop`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub reservations: Vec<String>,

    /// How much it may use.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub quota: TenantQuota,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// How much a namespace may use. What is left out has no limit of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct TenantQuota {
    /// The instances of all its functions together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instances: Option<i64>,

    /// The requests that each router holds for all its functions together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_requests: Option<i64>,

    /// What it may keep in queues, and again in topics, and again in state, such as `500Mi`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub durable_storage: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}
