//! Runs the real runtime over its socket, with modules that Go and componentize-py build from
//! `examples/wasm`. Both must be on `PATH`.

mod commands;
mod components;
mod isolation;
mod loading;
mod support;
