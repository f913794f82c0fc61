//! Escapes the bytes of a request's target that Go's server takes and the `http` crate refuses: `<` and
//! `>`, `` ` `` in the path, `"` in the query, and whatever is not UTF-8.

use bytes::Bytes;
use percent_encoding::percent_encode_byte;

/// A copy of the head with its target escaped. `None` if that would change nothing.
#[cold]
pub(crate) fn escape_in_head(head: &[u8]) -> Option<Bytes> {
    let target_start = memchr::memchr(b' ', head)? + 1;
    let target_end = target_start + memchr::memchr2(b' ', b'\n', &head[target_start..])?;

    let mut escaped = head[..target_start].to_vec();
    let mut is_in_query = false;
    for chunk in head[target_start..target_end].utf8_chunks() {
        for byte in chunk.valid().bytes() {
            is_in_query |= byte == b'?';
            if is_refused(byte, is_in_query) {
                escaped.extend_from_slice(percent_encode_byte(byte).as_bytes());
            } else {
                escaped.push(byte);
            }
        }
        for &byte in chunk.invalid() {
            escaped.extend_from_slice(percent_encode_byte(byte).as_bytes());
        }
    }
    escaped.extend_from_slice(&head[target_end..]);

    (escaped.len() > head.len()).then(|| escaped.into())
}

fn is_refused(byte: u8, is_in_query: bool) -> bool {
    match byte {
        b'<' | b'>' => true,
        b'`' => !is_in_query,
        b'"' => is_in_query,
        _ => false,
    }
}
