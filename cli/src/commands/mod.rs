//! One module per top-level command.

pub(crate) mod archive;
pub(crate) mod check;
pub(crate) mod config;
pub(crate) mod environment;
pub(crate) mod function;
pub(crate) mod package;
mod pods;
pub(crate) mod route;
pub(crate) mod version;
