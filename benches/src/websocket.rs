//! The one handshake and the one exchange of messages that the WebSocket benchmark uses.

#![allow(dead_code, reason = "the client and the server each use a part")]

/// The example in section 1.3 of RFC 6455.
pub(crate) const KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
pub(crate) const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";

const FINAL_BINARY_FRAME: u8 = 0x82;
const MASKED: u8 = 0x80;
const MASK: [u8; 4] = [1, 2, 3, 4];
const PAYLOAD: [u8; 100] = [b'x'; 100];

pub(crate) fn client_message() -> Vec<u8> {
    [&[FINAL_BINARY_FRAME, MASKED | PAYLOAD.len() as u8][..], &MASK, &PAYLOAD].concat()
}

pub(crate) fn server_message() -> Vec<u8> {
    [&[FINAL_BINARY_FRAME, PAYLOAD.len() as u8][..], &PAYLOAD].concat()
}
