//! One attempt on an instance that speaks HTTP/2 without TLS, such as a gRPC server.
//!
//! It uses `h2`, the crate beneath hyper, from the request's own task. A small request then leaves in one write.
//!
//! - `attempt` finds a connection, and drives an `exchange` on it up to the response's head.
//! - `request` makes what is sent. `upload` sends a body that is still arriving, from a task of its own.
//! - `download` passes on the response's body, which `response_stream` reads.
//! - `discard` reads the rest of a response that nobody waits for.

pub(super) mod attempt;
mod discard;
pub(super) mod download;
mod exchange;
mod request;
mod response_stream;
mod upload;
