//! The parts of HTTP messages. Nothing here knows of listeners, workers or routes.
//!
//! `incoming_body` is a request's body, and `body_channel` carries one that is still arriving over HTTP/1.
//! `body_capture` copies the start of a body for a recording. `reply` makes the router's own responses.
//! `ticket` knows the public paths of asynchronous calls.

mod body_capture;
pub(crate) mod body_channel;
mod byte_order_mark;
mod incoming_body;
pub(crate) mod reply;
pub(crate) mod ticket;

pub(crate) use body_capture::{BodyCapture, SharedBodyCapture};
pub(crate) use byte_order_mark::{BYTE_ORDER_MARK, without_byte_order_mark};
pub(crate) use incoming_body::{BodyError, IncomingBody};
