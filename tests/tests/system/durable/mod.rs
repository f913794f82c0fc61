//! Asynchronous calls, topics and state.

mod calls;
mod commands;
mod faults;
mod routing;
mod settings;
mod state;
mod stores;
mod topics;
mod trigger_commands;
