//! What is particular to workflows, in specs and in the files of `fissile workflow`.
//!
//! `file.rs` reads a file that holds one. `values.rs` refuses values that would be misread, `warnings.rs`
//! finds likely mistakes, and this file names the state that a field is in.

mod file;
pub(super) mod values;
pub(super) mod warnings;

use std::collections::BTreeMap;

use fissile_resources::WorkflowState;

pub(crate) use self::file::WorkflowFile;
use super::document::Document;

/// A field as its author knows it: `state "x" in branch 0 of "fan": next` for
/// `spec.states.fan.branches[0].states.x.next`. `None` for a field outside any state.
pub(super) fn describe_field(document: &Document, field: &str) -> Option<String> {
    let mut rest = field.strip_prefix("spec.states.")?;
    let mut outer_states = String::new();
    loop {
        // A name that is invalid may have a dot, so it ends where the document has a field.
        let start = field.len() - rest.len();
        let mut ends = rest.match_indices('.').map(|(end, _)| end);
        let end = ends.find(|end| document.lines.contains_key(&field[..start + end])).unwrap_or(rest.len());
        let name = &rest[..end];
        rest = rest.get(end + 1..).unwrap_or_default();

        let Some((index, inner)) = rest.strip_prefix("branches[").and_then(|it| it.split_once("].states."))
        else {
            let separator = if rest.is_empty() { "" } else { ": " };
            return Some(format!("state {name:?}{outer_states}{separator}{rest}"));
        };
        outer_states = format!(" in branch {index} of {name:?}{outer_states}");
        rest = inner;
    }
}

/// The states of the graph at `field`, and those of their branches.
fn states_with_fields<'a>(
    field: &str,
    states: &'a BTreeMap<String, WorkflowState>,
) -> Vec<(String, &'a WorkflowState)> {
    let mut found = Vec::new();
    for (name, state) in states {
        let field = format!("{field}.states.{name}");
        found.push((field.clone(), state));
        for (index, branch) in state.branches.iter().enumerate() {
            found.extend(states_with_fields(&format!("{field}.branches[{index}]"), &branch.states));
        }
    }
    found
}
