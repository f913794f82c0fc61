//! HTTP/1 on the wire, without any I/O. The router reads and writes every HTTP/1 message with it, both
//! towards callers and towards instances.
//!
//! Read a socket into a [`ReadBuffer`]. A [`RequestParser`] or a [`ResponseParser`] takes a head off it, and
//! gives the [`BodyDecoder`] that takes the body. The functions in [`encode`] append to an output buffer.
//!
//! ```
//! use bytes::BytesMut;
//! use fissile_http1::RequestParser;
//!
//! let wire = "POST /a HTTP/1.1\r\nHost: b\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
//! let mut input = BytesMut::from(wire);
//! let (mut parts, ()) = http::Request::new(()).into_parts();
//!
//! let mut head = RequestParser::new(1024).parse(&mut input, &mut parts)?.expect("the head is whole");
//! assert_eq!(parts.uri, "/a");
//! assert_eq!(head.body.take_data(&mut input)?, "hi");
//! assert!(head.body.is_done());
//! # Ok::<(), fissile_http1::Malformed>(())
//! ```
//!
//! A request that two servers could frame differently is refused. The result never depends on how the
//! input is split into reads. `tests/reference` checks all of it against hyper, for the tests and the fuzzer.

#![forbid(unsafe_code)]

mod body;
pub mod encode;
mod fields;
mod head_end;
mod malformed;
mod read_buffer;
mod request;
mod response;
mod target;

pub use body::BodyDecoder;
pub use malformed::Malformed;
pub use read_buffer::ReadBuffer;
pub use request::{RequestHead, RequestParser};
pub use response::{ResponseHead, ResponseParser};
