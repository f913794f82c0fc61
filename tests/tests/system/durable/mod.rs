//! Asynchronous calls, topics and state.

mod topics;
