//! How the kinds are declared: one macro gives a struct its JSON form and its schema.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

/// Declares a struct whose fields read `null` or nothing as their default, and which keeps
/// unknown fields in `extra`. An `optional` field is left out while it has its default. A
/// `present` one is always written, because Fission's CRDs require the key.
macro_rules! record {
    (@fields $head:tt [$($done:tt)*] $(#[doc = $doc:literal])* optional $key:literal $field:ident: $type:ty, $($rest:tt)*) => {
        record!(@fields $head [$($done)* [$($doc)*] [skip_serializing_if = "crate::record::is_default"] $key $field $type;] $($rest)*);
    };
    (@fields $head:tt [$($done:tt)*] $(#[doc = $doc:literal])* present $key:literal $field:ident: $type:ty, $($rest:tt)*) => {
        record!(@fields $head [$($done)* [$($doc)*] [] $key $field $type;] $($rest)*);
    };
    (@fields [$name:ident $($about:literal)*] [$([$($doc:literal)*] [$($skip:tt)*] $key:literal $field:ident $type:ty;)*]) => {
        $(#[doc = $about])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, expecting = "an object")]
        pub struct $name {
            $(
                $(#[doc = $doc])*
                #[serde(rename = $key, deserialize_with = "crate::record::null_as_default", $($skip)*)]
                pub $field: $type,
            )*
            /// Fields that this version doesn't know.
            #[serde(flatten)]
            pub extra: serde_json::Map<String, serde_json::Value>,
        }

        impl crate::record::Schema for $name {
            fn schema() -> serde_json::Value {
                crate::record::object(&[
                    $(($key, concat!($($doc),*), <$type as crate::record::Schema>::schema),)*
                ])
            }
        }
    };
    ($($(#[doc = $about:literal])* struct $name:ident { $($fields:tt)* })+) => {
        $(record!(@fields [$name $($about)*] [] $($fields)*);)+
    };
}

pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A type's structural schema, the dialect of OpenAPI that CRDs use.
pub(crate) trait Schema {
    fn schema() -> Value;
}

/// A field's key, description and schema.
type Field = (&'static str, &'static str, fn() -> Value);

pub(crate) fn object(fields: &[Field]) -> Value {
    let mut object = Value::schema();
    for (key, description, schema) in fields {
        let mut schema = schema();
        schema["description"] = description.trim().into();
        object["properties"][key] = schema;
    }
    object
}

macro_rules! scalar_schemas {
    ($($type:ty => $schema:tt,)*) => {
        $(impl Schema for $type {
            fn schema() -> Value {
                json!($schema)
            }
        })*
    };
}

scalar_schemas! {
    String => {"type": "string"},
    bool => {"type": "boolean"},
    i64 => {"type": "integer", "format": "int64"},
    Value => {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
}

impl<T: Schema> Schema for Option<T> {
    fn schema() -> Value {
        T::schema()
    }
}

impl<T: Schema> Schema for Vec<T> {
    fn schema() -> Value {
        json!({"type": "array", "items": T::schema()})
    }
}

impl<T: Schema> Schema for BTreeMap<String, T> {
    fn schema() -> Value {
        json!({"type": "object", "additionalProperties": T::schema()})
    }
}
