//! One YAML document as JSON, with the line on which each field was written.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use fissile_resources::Kind;
use serde_json::Value;

use super::workflow;

/// The path of the document itself, among paths such as `spec.secrets[0].name`.
pub(super) const WHOLE_DOCUMENT: &str = "";
/// A shorter value could be a part of any word in a message.
const MIN_UNQUOTED_VALUE_BYTES: usize = 6;

#[derive(Clone)]
pub(super) struct Document {
    pub(super) kind: String,
    pub(super) value: Value,
    pub(super) file: PathBuf,
    /// By the field's path.
    pub(super) lines: HashMap<String, u64>,
    /// The length of its strings and field paths together.
    pub(super) text_bytes: usize,
    /// The fields that hold values of variables, by their paths.
    pub(super) substituted: HashMap<String, SubstitutedText>,
}

#[derive(Clone)]
pub(super) struct SubstitutedText {
    /// With its references.
    pub(super) written: String,
    /// With their values.
    pub(super) expanded: String,
}

impl Document {
    /// A document that has no kind or fields yet.
    pub(super) fn starting_at(file: &Path, line: u64) -> Self {
        Self {
            kind: String::new(),
            value: Value::Null,
            file: file.to_owned(),
            lines: HashMap::from([(WHOLE_DOCUMENT.to_owned(), line)]),
            text_bytes: 0,
            substituted: HashMap::new(),
        }
    }

    pub(super) fn is_workflow(&self) -> bool {
        self.kind == Kind::WORKFLOW.name
    }

    pub(super) fn field_count(&self) -> usize {
        self.lines.len()
    }

    /// `file:line`.
    pub(super) fn location(&self) -> String {
        self.location_of(WHOLE_DOCUMENT)
    }

    /// `file:line: field`. A workflow's field is named by its state.
    pub(super) fn location_of(&self, field: &str) -> String {
        let file = self.file.display();
        let line = self.line_of(field);
        if self.is_workflow()
            && let Some(in_state) = workflow::describe_field(self, field)
        {
            return format!("{file}:{line}: {in_state}");
        }
        if field == WHOLE_DOCUMENT { format!("{file}:{line}") } else { format!("{file}:{line}: {field}") }
    }

    /// A message about a field, with references in place of their values, which may be secret.
    pub(super) fn without_values(&self, field: &str, message: String) -> String {
        let Some(SubstitutedText { written, expanded }) = self.substituted.get(field) else { return message };
        let quoted = format!("{expanded:?}");
        if message.contains(&quoted) {
            message.replace(&quoted, &format!("{written:?}"))
        } else if expanded.len() >= MIN_UNQUOTED_VALUE_BYTES {
            message.replace(expanded, written)
        } else {
            message
        }
    }

    /// A field that wasn't written gets the line of its nearest parent that was.
    pub(super) fn line_of(&self, field: &str) -> u64 {
        let parents = field.rmatch_indices(['.', '[']).map(|(end, _)| &field[..end]);
        let mut nearest_first = [field].into_iter().chain(parents).chain([WHOLE_DOCUMENT]);
        nearest_first.find_map(|path| self.lines.get(path).copied()).unwrap_or(1)
    }
}
