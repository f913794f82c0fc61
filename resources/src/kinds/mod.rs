//! The `fission.io/v1` kinds.
//!
//! Fields hold what was written, with `""` and 0 for unset. Methods give the values in effect.

/// Declares a kind from its spec and status.
macro_rules! resource {
    ($(#[doc = $doc:literal])* $name:ident, $kind:ident, $spec:ty, $status:ty) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, expecting = "an object")]
        pub struct $name {
            /// Always `fission.io/v1`.
            #[serde(rename = "apiVersion")]
            pub api_version: String,
            /// The kind's name.
            pub kind: String,
            /// Name, namespace, labels and the like.
            #[serde(deserialize_with = "crate::record::null_as_default")]
            pub metadata: crate::ObjectMeta,
            /// What the user asks for.
            #[serde(deserialize_with = "crate::record::null_as_default")]
            pub spec: $spec,
            /// What the platform reports.
            #[serde(deserialize_with = "crate::record::null_as_default")]
            #[serde(skip_serializing_if = "crate::record::is_default")]
            pub status: $status,
            /// Fields that this version doesn't know.
            #[serde(flatten)]
            pub extra: serde_json::Map<String, serde_json::Value>,
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    api_version: crate::Kind::$kind.api_version.into(),
                    kind: crate::Kind::$kind.name.into(),
                    metadata: Default::default(),
                    spec: Default::default(),
                    status: Default::default(),
                    extra: Default::default(),
                }
            }
        }

        impl crate::record::Schema for $name {
            fn schema() -> serde_json::Value {
                let mut schema = crate::record::object(&[
                    ("apiVersion", "Always `fission.io/v1`.", String::schema),
                    ("kind", "The kind's name.", String::schema),
                    ("spec", "What the user asks for.", <$spec>::schema),
                    ("status", "What the platform reports.", <$status>::schema),
                ]);
                schema["properties"]["metadata"] = serde_json::json!({"type": "object"});
                schema["description"] = concat!($($doc),*).trim().into();
                schema
            }
        }

        crate::resource::impl_resource!($name, $kind);
    };
}

mod common;
mod environment;
mod function;
mod http_trigger;
mod package;
mod recorder;
mod triggers;

pub use common::*;
pub use environment::*;
pub use function::*;
pub use http_trigger::*;
pub use package::*;
pub use recorder::*;
pub use triggers::*;

/// `value` if it is above 0, else `default`.
fn positive_or(value: i64, default: u32) -> u32 {
    if value > 0 { u32::try_from(value).unwrap_or(u32::MAX) } else { default }
}

/// `value` seconds if it is above 0, else `default` seconds.
fn seconds_or(value: i64, default: u32) -> std::time::Duration {
    std::time::Duration::from_secs(positive_or(value, default).into())
}

fn non_empty_or<'a>(value: &'a str, default: &'a str) -> &'a str {
    if value.is_empty() { default } else { value }
}
