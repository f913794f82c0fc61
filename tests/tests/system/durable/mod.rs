//! Asynchronous calls, topics and state.

mod calls;
mod faults;
mod routing;
mod state;
mod stores;
mod topics;
