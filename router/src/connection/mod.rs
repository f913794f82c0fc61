//! Serves one caller's connection, and gives each of its requests to `crate::request`.
//!
//! `setup` is the entry. It does the TLS handshake, if any, and wraps the stream in a `socket`. `http1` then
//! serves the connection, unless it starts with the preface of HTTP/2, which `http2` serves with hyper.
//! `timeouts` watches the connection throughout, and `linger` ends it without losing the last response.

mod http1;
mod http2;
mod linger;
mod setup;
mod socket;
mod timeouts;

pub(crate) use setup::serve;
