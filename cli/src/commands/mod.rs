//! One module per top-level command.

pub(crate) mod archive;
pub(crate) mod canary;
pub(crate) mod check;
pub(crate) mod config;
pub(crate) mod environment;
pub(crate) mod function;
pub(crate) mod package;
mod pods;
pub(crate) mod queue;
pub(crate) mod recorder;
pub(crate) mod records;
pub(crate) mod route;
pub(crate) mod timer;
pub(crate) mod token;
pub(crate) mod top;
pub(crate) mod version;
pub(crate) mod watch;
