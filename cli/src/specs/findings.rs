//! Collects all that is wrong with some files, so that one run shows it all.

use std::fmt::Display;

use anyhow::{Result, ensure};

use super::document::Document;

#[derive(Default)]
pub(crate) struct Findings {
    pub(super) errors: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// Whether a warning fails the command too.
    strict: bool,
}

impl Findings {
    pub(crate) fn new(strict: bool) -> Self {
        Self { strict, ..Self::default() }
    }

    /// Forgets what was found, before the files are read again.
    pub(super) fn clear(&mut self) {
        self.errors.clear();
        self.warnings.clear();
    }

    /// After an error a part of the specs may be missing. Checks of the parts against each other
    /// are then skipped, since they would only report what follows from that error.
    pub(crate) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub(super) fn error(&mut self, document: &Document, field: &str, problem: impl Display) {
        self.errors.push(message(document, field, problem));
    }

    pub(super) fn warn(&mut self, document: &Document, field: &str, problem: impl Display) {
        self.warnings.push(message(document, field, problem));
    }

    /// Shows the warnings, and fails with the errors.
    pub(crate) fn report(self) -> Result<()> {
        for warning in &self.warnings {
            warn!("{warning}");
        }
        ensure!(self.errors.is_empty(), "the specs are invalid:\n  {}", self.errors.join("\n  "));
        ensure!(!self.strict || self.warnings.is_empty(), "--strict allows no warnings");
        Ok(())
    }
}

fn message(document: &Document, field: &str, problem: impl Display) -> String {
    format!("{}: {}", document.location_of(field), document.without_values(field, problem.to_string()))
}
