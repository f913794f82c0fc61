//! Asynchronous calls, topics and state.

mod calls;
mod routing;
mod state;
mod topics;
mod faults;
mod stores;
