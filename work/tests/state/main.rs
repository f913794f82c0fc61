//! The state API, against the in-memory stores and on a paused clock.

mod access;
mod erasing;
mod keys;
mod support;
