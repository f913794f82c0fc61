//! A user's project, as `fissile deploy` and `fissile dev` see it. It is only read, and never run.
//!
//! **Its files.** `files.rs` finds those that are deployed, by the rules of `ignore_rules.rs`, and
//! `changes.rs` waits for them to change.
//!
//! **How to run it.** `recognize.rs` chooses a language, and asks `python/`, `node/` or `go.rs` for a
//! `recipe.rs`. They read the files through `sources.rs`, and follow the `command_line.rs` that `procfile.rs`
//! or a script gives. `instance_state.rs` finds what the project would lose with an instance.

pub(crate) mod changes;
mod command_line;
mod files;
mod go;
mod ignore_rules;
mod instance_state;
mod node;
mod procfile;
mod python;
mod recipe;
mod recognize;
mod sources;
#[cfg(test)]
mod start_tests;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    files::ProjectFiles,
    ignore_rules::git_pattern,
    recipe::{Hints, Language, Recipe},
    recognize::recognize,
};
