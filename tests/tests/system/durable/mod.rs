//! Asynchronous calls, topics and state.
