//! Topics: ordered logs of events, which message queue triggers of the type `statestore` read.
//!
//! - `event` is how an event is stored, and `bounds` says which events a topic has.
//! - `cursor` is a trigger's stored `progress`, and `readers` finds a topic's triggers.
//! - `request` is what a trigger's function gets for an event, and what becomes of its response.
//! - `room` deletes events when a topic is full, and `retention` when they are old.
//! - `api` has the HTTP routes, and `broker` is the interface through which they reach Kafka.
//!
//! The triggers themselves run in the crate `fissile-triggers`.

mod api;
mod bounds;
mod broker;
mod cursor;
mod event;
mod progress;
mod readers;
mod request;
mod retention;
mod room;
#[cfg(test)]
mod tests;

pub use self::api::routes;
pub use self::bounds::Bounds;
pub use self::broker::BrokerPublisher;
pub use self::cursor::{Cursor, change_log};
pub use self::event::{EventHeader, MAX_PAYLOAD_BYTES, append, check_name, log_of};
pub use self::progress::Progress;
pub use self::readers::reads_a_topic;
pub use self::request::{RESPONSE_REFUSED, dead_letter, invocation, invocation_template, response_event};
pub use self::retention::trim_forever;
pub use self::room::commit;
