//! Asynchronous calls, topics and state.

mod calls;
mod topics;
