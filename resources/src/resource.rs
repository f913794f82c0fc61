//! What all typed objects have in common.

use std::fmt::Debug;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{ConfigMap, Faults, Kind, ObjectMeta, Secret, unreadable};

/// A typed object that a [`Store`](crate::Store) can keep. Accessors give `""` or 0 for what is unset.
pub trait Resource: Clone + Debug + Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The kind.
    const KIND: Kind;

    /// The object's metadata.
    fn meta(&self) -> &ObjectMeta;

    /// The object's metadata, to change.
    fn meta_mut(&mut self) -> &mut ObjectMeta;

    /// Reads JSON. The error names the field that has the wrong shape.
    fn from_json(json: &Value) -> Result<Self, Faults> {
        decode(json)
    }

    /// The object as JSON, with `apiVersion` and `kind`.
    fn to_json(&self) -> Value {
        encode(self)
    }

    /// An empty object with this namespace and name.
    fn named(namespace: &str, name: &str) -> Self {
        let mut object = Self::default();
        object.meta_mut().namespace = Some(namespace.to_owned());
        object.meta_mut().name = Some(name.to_owned());
        object
    }

    /// `metadata.name`.
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// `metadata.namespace`, or `default`.
    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default")
    }

    /// `metadata.uid`.
    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    /// `metadata.resourceVersion`.
    fn resource_version(&self) -> &str {
        self.meta().resource_version.as_deref().unwrap_or_default()
    }

    /// `metadata.generation`.
    fn generation(&self) -> i64 {
        self.meta().generation.unwrap_or_default()
    }

    /// `metadata.creationTimestamp`.
    fn created(&self) -> Option<jiff::Timestamp> {
        self.meta().creation_timestamp.as_ref().map(|time| time.0)
    }

    /// One label.
    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    /// One annotation.
    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }
}

pub(crate) fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, Faults> {
    decode_strictly(json).or_else(|faults| {
        let rest = faults.0.first().and_then(|fault| unreadable::set_aside(json, &fault.field));
        decode(&rest.ok_or(faults)?)
    })
}

/// Unlike [`decode`], this refuses an [`unreadable`] field.
pub(crate) fn decode_strictly<T: DeserializeOwned>(json: &Value) -> Result<T, Faults> {
    serde_path_to_error::deserialize(json)
        .map_err(|error| Faults::one(error.path().to_string(), error.inner().to_string()))
}

pub(crate) fn encode<T: Serialize>(object: &T) -> Value {
    let mut json = serde_json::to_value(object).expect("every map in a resource has string keys");
    unreadable::put_back(&mut json);
    json
}

/// Implements [`Resource`] for a type that has a `metadata` field.
///
/// A generic implementation would do, but then every crate that uses a kind would compile its own copy
/// of the kind's serde code. That is also why the two conversions are repeated here.
macro_rules! impl_resource {
    ($type:ident, $kind:ident) => {
        impl $crate::Resource for $type {
            const KIND: $crate::Kind = $crate::Kind::$kind;

            fn meta(&self) -> &$crate::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut $crate::ObjectMeta {
                &mut self.metadata
            }

            fn from_json(json: &serde_json::Value) -> Result<Self, $crate::Faults> {
                $crate::resource::decode(json)
            }

            fn to_json(&self) -> serde_json::Value {
                $crate::resource::encode(self)
            }
        }
    };
}
pub(crate) use impl_resource;

impl_resource!(Secret, SECRET);
impl_resource!(ConfigMap, CONFIG_MAP);

/// A string in an untyped object's metadata, or `""`.
pub(crate) fn meta_text<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"][key].as_str().unwrap_or_default()
}

/// An untyped object's namespace, or `default`.
pub(crate) fn namespace_of(object: &Value) -> &str {
    Some(meta_text(object, "namespace")).filter(|namespace| !namespace.is_empty()).unwrap_or("default")
}
