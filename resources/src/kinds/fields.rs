//! What the kinds' fields share: their serde helpers, their schema constraints, and their defaults.

use std::time::Duration;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use crate::parse_duration;

/// The pattern of a name in a reference.
pub(super) const DNS_LABEL_OR_EMPTY: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$";

/// The HTTP methods that a trigger may name.
pub(crate) const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"];

/// [`METHODS`] and `""`, which is unset.
pub(super) fn method_choices() -> Vec<&'static str> {
    [&METHODS[..], &[""]].concat()
}

pub(super) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// `value` if it is above 0, else `default`.
pub(super) fn positive_or(value: i64, default: u32) -> u32 {
    if value > 0 { u32::try_from(value).unwrap_or(u32::MAX) } else { default }
}

/// `value` seconds if it is above 0, else `default` seconds.
pub(super) fn seconds_or(value: i64, default: u32) -> Duration {
    Duration::from_secs(positive_or(value, default).into())
}

pub(super) fn non_empty_or<'a>(value: &'a str, default: &'a str) -> &'a str {
    if value.is_empty() { default } else { value }
}

pub(super) fn positive_duration(text: &str) -> Option<Duration> {
    parse_duration(text).filter(|duration| !duration.is_zero())
}

/// The schema of a field that may hold any JSON value.
pub(super) fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
