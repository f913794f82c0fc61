//! Collects an object's faults, and has the checks that many kinds share.

use super::names::{is_dns_label, is_label_key, is_label_value, is_subdomain};
use crate::{Fault, Faults, ObjectMeta};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_FAULTS: usize = 100;

/// Collects the faults of one object.
pub(super) struct Check<'a> {
    /// The namespace of the object, which its references may not leave.
    pub(super) namespace: &'a str,
    /// Whether the object is about to be stored, rather than read from the store to be acted on.
    pub(super) is_write: bool,
    faults: Vec<Fault>,
}

impl<'a> Check<'a> {
    pub(super) fn new(namespace: &'a str) -> Self {
        Self { namespace, is_write: false, faults: Vec::new() }
    }

    pub(super) fn finish(self) -> Result<(), Faults> {
        if self.faults.is_empty() { Ok(()) } else { Err(Faults(self.faults)) }
    }

    pub(super) fn fault_count(&self) -> usize {
        self.faults.len()
    }

    pub(super) fn fail(&mut self, field: &str, message: impl Into<String>) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(Fault { field: field.escape_debug().to_string(), message: message.into() });
        }
    }

    pub(super) fn that(&mut self, holds: bool, field: &str, message: &str) {
        if !holds {
            self.fail(field, message);
        }
    }

    pub(super) fn required(&mut self, field: &str, value: &str) {
        self.that(!value.trim().is_empty(), field, "is required");
    }

    pub(super) fn not_negative(&mut self, field: &str, value: i64) {
        self.that(value >= 0, field, "must not be negative");
    }

    pub(super) fn between(&mut self, field: &str, value: i64, least: i64, most: i64) {
        if !(least..=most).contains(&value) {
            self.fail(field, format!("must be from {least} to {most}, not {value}"));
        }
    }

    /// Passes `""`, which is unset.
    pub(super) fn one_of(&mut self, field: &str, value: &str, choices: &[&str]) {
        if !value.is_empty() && !choices.contains(&value) {
            self.fail(field, format!("must be one of {}, not {value:?}", choices.join(", ")));
        }
    }

    /// Passes `""`, which is unset.
    pub(super) fn duration(&mut self, field: &str, value: &str) {
        if !value.is_empty() && crate::parse_duration(value).is_none() {
            let advice = crate::advice_on_days(value);
            self.fail(field, format!("must be a duration such as 30s or 2m, not {value:?}{advice}"));
        }
    }

    pub(super) fn name(&mut self, field: &str, value: &str) {
        self.required(field, value);
        if !value.trim().is_empty() && !is_dns_label(value) {
            let rule = "at most 63 lower-case letters, digits and '-', with no '-' at either end";
            self.fail(field, format!("{value:?} must be {rule}"));
        }
    }

    pub(super) fn subdomain(&mut self, field: &str, value: &str) {
        if !is_subdomain(value) {
            let rule =
                "at most 253 lower-case letters, digits, '-' and '.', with no '-' or '.' at either end";
            self.fail(field, format!("{value:?} must be {rule}"));
        }
    }

    pub(super) fn own_namespace(&mut self, field: &str, value: &str) {
        if !value.is_empty() && value != self.namespace {
            self.fail(
                field,
                format!("must be the object's own namespace {:?}, not {value:?}", self.namespace),
            );
        }
    }

    pub(super) fn reference(&mut self, field: &str, namespace: &str, name: &str) {
        self.own_namespace(&format!("{field}.namespace"), namespace);
        self.name(&format!("{field}.name"), name);
    }

    pub(super) fn labels<'l>(
        &mut self,
        field: &str,
        labels: impl IntoIterator<Item = (&'l String, &'l String)>,
    ) {
        for (key, value) in labels {
            let holds = is_label_key(key) && (value.is_empty() || is_label_value(value));
            let rule = "keys and values must be at most 63 letters, digits, '-', '_' and '.'";
            self.that(holds, &format!("{field}.{key}"), rule);
        }
    }

    pub(super) fn metadata(&mut self, meta: &ObjectMeta) {
        match (meta.name.as_deref().unwrap_or_default(), &meta.generate_name) {
            // The store will add five letters to the prefix.
            ("", Some(prefix)) => self.subdomain("metadata.generateName", &format!("{prefix}xxxxx")),
            ("", None) => self.fail("metadata.name", "is required"),
            (name, _) => self.subdomain("metadata.name", name),
        }
        self.name("metadata.namespace", self.namespace);
        self.labels("metadata.labels", meta.labels.iter().flatten());
        let mut bytes = 0;
        for (key, value) in meta.annotations.iter().flatten() {
            let field = format!("metadata.annotations.{key}");
            self.that(is_label_key(&key.to_ascii_lowercase()), &field, "is not a valid key");
            bytes += key.len() + value.len();
        }
        self.that(bytes <= MAX_ANNOTATION_BYTES, "metadata.annotations", "may hold at most 256 KiB");
    }
}
