//! Specs: a folder of YAML files that says what a platform should hold.
//!
//! **Reading.** `directory.rs` finds the files. `file.rs` parses each with `yaml.rs`, asks `kinds.rs`
//! which of its documents are ours, and has `convert.rs` turn those into JSON (`document.rs`).
//! `contents.rs` sorts the documents into objects (`object.rs`, known by a `key.rs`) and archives to
//! upload (`upload.rs`). `checks.rs` and `references.rs` check them against each other. Each step adds
//! its errors to one list (`findings.rs`), so that one run shows them all. `workflow/` has the checks
//! that only workflows need, and reads the files of `fissile workflow`.
//!
//! **Variables.** `template.rs` finds the references in a text, `values.rs` reads their values, and
//! `variables.rs` joins the two for `convert.rs`. `field_types.rs` gives the result its field's type.
//! `copies.rs` tells apart what was applied with other values, and `values_files.rs` keeps values out of
//! archives.
//!
//! **Applying.** `apply.rs` turns the objects into the writes of `plan.rs`, compares them with what
//! the platform has (`live.rs`, in the spelling of `canonical.rs`), writes those that differ
//! (`write.rs`) without undoing a canary (`canaries.rs`), reports (`changes.rs`), and waits for them to
//! serve (`wait.rs`). `watch.rs` repeats that when a file changes, and `manifest.rs` does it for a single
//! file. `diff.rs` shows the writes instead, in the format of `unified.rs`.
//!
//! **Writing.** `scaffold.rs` makes spec files. `editor.rs` brings them up to date, with the edits of
//! `patch.rs`.

mod apply;
mod canaries;
mod canonical;
mod changes;
pub(crate) mod checks;
mod contents;
mod convert;
mod copies;
mod diff;
mod directory;
mod document;
pub(crate) mod editor;
mod field_types;
mod file;
mod findings;
mod key;
mod kinds;
pub(crate) mod live;
pub(crate) mod manifest;
mod object;
mod patch;
mod plan;
pub(crate) mod references;
pub(crate) mod scaffold;
mod template;
mod unified;
mod upload;
mod values;
mod values_files;
mod variables;
mod wait;
pub(crate) mod watch;
mod workflow;
mod write;
mod yaml;

pub(crate) use self::{
    apply::{Applier, ApplyOptions},
    changes::{Change, ChangeReport},
    contents::Specs,
    directory::SpecDirectory,
    findings::Findings,
    object::Placement,
    upload::{Origin, UploadSpec},
    workflow::WorkflowFile,
};
