//! Decides whether a directory uses variables, and puts their values into its texts.
//!
//! Code inside specs may hold `$(var.NAME)` for reasons of its own. So the files are first read as they
//! are written, while a [`Survey`] looks for a sign that they use variables. Only then are they read
//! again with a [`Substitution`]. The flags play no part in that decision, so a directory that works with
//! values can't be applied without them by mistake.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::{
    findings::Findings,
    kinds::DEPLOYMENT_CONFIG,
    template::{self, NAME_RULE, OPENING, Piece},
    values::{GivenValue, Values},
};

/// What the values add to all documents together.
const MAX_SUBSTITUTED_BYTES: usize = 256 << 20;

/// What a reading of the files does with a reference.
pub(super) enum Variables<'a> {
    Survey(&'a mut Survey),
    Substitute(&'a mut Substitution),
}

/// What the files, read as they are written, say of variables.
#[derive(Default)]
pub(super) struct Survey {
    /// The DeploymentConfig's `variables`, if it has that field.
    defaults: Option<Result<Values>>,
    /// Whether a text without white space has a reference. Such a text is not code.
    has_reference_outside_code: bool,
    /// Where each variable is first referred to.
    locations: BTreeMap<String, String>,
}

impl Survey {
    pub(super) fn note_defaults(&mut self, defaults: Result<Values>) {
        self.defaults = Some(defaults);
    }

    pub(super) fn note_text(&mut self, text: &str, location: impl Fn() -> String) {
        let may_be_code = text.contains(char::is_whitespace);
        for name in template::names(text) {
            self.has_reference_outside_code |= !may_be_code;
            self.locations.entry(name.to_owned()).or_insert_with(&location);
        }
    }

    pub(super) fn uses_variables(&self) -> bool {
        self.defaults.is_some() || self.has_reference_outside_code
    }

    /// For a directory that uses variables. The `given` values win over its defaults.
    pub(super) fn into_substitution(self, given: Values) -> Result<Substitution> {
        let mut values = self.defaults.transpose()?.unwrap_or_default();
        values.extend(given);
        Ok(Substitution { values, used: HashSet::new(), substituted_bytes: 0 })
    }

    /// For a directory that doesn't use variables, and was given values all the same.
    pub(super) fn report_unused(&self, given: &Values, findings: &mut Findings) {
        for (name, value) in given {
            match self.locations.get(name) {
                Some(location) => findings.errors.push(format!(
                    "{location}: {OPENING}{name}) may be a part of this text's own code; \
                     to make it a variable, add `variables: {{}}` to the {DEPLOYMENT_CONFIG}"
                )),
                None => warn_of_unused(name, value, findings),
            }
        }
    }
}

/// The values that a directory is read with.
pub(super) struct Substitution {
    values: Values,
    used: HashSet<String>,
    substituted_bytes: usize,
}

/// A reference that has no value to take its place.
pub(super) struct BadReference {
    /// How many times [`OPENING`] comes before it in its text.
    pub(super) index: usize,
    pub(super) problem: String,
}

impl Substitution {
    /// A value is not searched for references in its turn.
    pub(super) fn expand(&mut self, text: &str) -> Result<String, Vec<BadReference>> {
        let mut expanded = String::new();
        let mut bad_references = Vec::new();
        let mut index = 0;
        for piece in template::parse(text) {
            let replacement = match piece {
                Piece::Text(text) => {
                    expanded.push_str(text);
                    continue;
                }
                Piece::Escaped => Ok(OPENING),
                Piece::Variable(name) => self.use_value(name),
                Piece::Malformed => Err(format!(
                    "`{OPENING}` needs a name of {NAME_RULE}, and then `)`; write `${OPENING}` if it is text"
                )),
            };
            match replacement {
                Ok(replacement) => expanded.push_str(replacement),
                Err(problem) => bad_references.push(BadReference { index, problem }),
            }
            index += 1;
        }
        if bad_references.is_empty() { Ok(expanded) } else { Err(bad_references) }
    }

    fn use_value(&mut self, name: &str) -> Result<&str, String> {
        let Some(value) = self.values.get(name) else {
            return Err(format!("variable {name:?} is undefined; give it with --set or --values"));
        };
        self.used.insert(name.to_owned());
        self.substituted_bytes = self.substituted_bytes.saturating_add(value.text.len());
        if self.substituted_bytes > MAX_SUBSTITUTED_BYTES {
            return Err(format!("variables add more than the limit of {} MiB", MAX_SUBSTITUTED_BYTES >> 20));
        }
        Ok(&value.text)
    }

    pub(super) fn report_unused(&self, findings: &mut Findings) {
        for (name, value) in self.values.iter().filter(|(name, _)| !self.used.contains(*name)) {
            warn_of_unused(name, value, findings);
        }
    }

    /// The text of each variable, by its name.
    pub(super) fn into_texts(self) -> BTreeMap<String, String> {
        self.values.into_iter().map(|(name, value)| (name, value.text)).collect()
    }
}

fn warn_of_unused(name: &str, value: &GivenValue, findings: &mut Findings) {
    findings.warnings.push(format!("{}: no spec uses {OPENING}{name})", value.origin));
}
