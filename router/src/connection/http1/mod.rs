//! Serves an HTTP/1 connection. `fissile_http1` reads and writes the messages, and this does the I/O.
//!
//! `serve` is the loop over the requests. While one is handled, `duplex` writes the output, goes on with the
//! `request_body`, and watches for a hang-up. `response_body` sends the answer's body, and on Linux `splice`
//! moves the large ones.

mod duplex;
mod request_body;
mod response_body;
mod serve;
#[cfg(target_os = "linux")]
mod splice;

pub(super) use serve::{Http1Exit, serve};
