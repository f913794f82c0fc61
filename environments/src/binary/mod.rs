//! The binary runtime: runs a script or an executable once per request, in the manner of CGI.
//!
//! It is part of whichever program links this crate, and starts when that program runs itself again.

// How the files fit together:
//
// `server` accepts connections, and `connection` gives their requests to the `host`. The host loads a
// function as an `instance`, whose `program` says what to run, with the help of `shell`. A call waits
// for a slot and holds it by a `lease`. `invoke` then starts a `running_program`, whose `process_tree`
// is killed at the end, and makes the `response` from its output, with a guessed `content_type`.
mod connection;
mod content_type;
mod host;
mod instance;
mod invoke;
mod lease;
mod process_tree;
mod program;
mod response;
mod running_program;
mod server;
mod shell;
mod variables;

pub(crate) use server::RUN_ARGUMENT;
pub use server::{run, run_if_requested};
