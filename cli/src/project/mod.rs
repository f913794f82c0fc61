//! A user's project, as `fissile deploy` and `fissile dev` see it. It is only read, and never run.
//!
//! **Its files.** `files.rs` finds those that are deployed, by the rules of `ignore_rules.rs`, and
//! `changes.rs` waits for them to change.
//!
//! **How to run it.** `recognize.rs` chooses a language, and asks `python.rs`, `node.rs` or `go.rs` for a
//! `recipe.rs`. They read the files through `sources.rs`, and take hints from `procfile.rs`.

pub(crate) mod changes;
mod files;
mod go;
mod ignore_rules;
mod node;
mod procfile;
mod python;
mod recipe;
mod recognize;
mod sources;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    files::ProjectFiles,
    ignore_rules::git_pattern,
    recipe::{Hints, Language, Recipe},
    recognize::recognize,
};
