//! Header fields, and what those of a request or a response say about framing.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Version};

use crate::Malformed;

/// The most fields in a head, and in a block of trailers.
pub(crate) const MAX_FIELDS: usize = 256;

#[inline]
pub(crate) fn name_of(field: &httparse::Header<'_>) -> Result<HeaderName, Malformed> {
    HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Malformed::Invalid("header name"))
}

/// Adds a field that was parsed from `head`. The value shares that memory.
#[inline]
pub(crate) fn append(
    headers: &mut HeaderMap,
    name: HeaderName,
    value: &[u8],
    head: &Bytes,
) -> Result<(), Malformed> {
    let value = HeaderValue::from_maybe_shared(head.slice_ref(value));
    let value = value.map_err(|_| Malformed::Invalid("header value"))?;
    headers.try_append(name, value).map_err(|_| Malformed::TooLarge)?;
    Ok(())
}

/// The items of a comma-separated value.
pub(crate) fn list_items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// httparse gives only the minor version, and accepts only 0 and 1.
pub(crate) fn version_of(minor_version: Option<u8>) -> Version {
    if minor_version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 }
}

/// What a head's fields say about its body and its connection.
#[derive(Default)]
pub(crate) struct FramingFields {
    pub(crate) content_length: Option<u64>,
    pub(crate) is_chunked: bool,
    /// Whether `Connection` has an item that may be the name of another field.
    pub(crate) connection_names_fields: bool,
    asks_to_close: bool,
    asks_to_keep_alive: bool,
}

impl FramingFields {
    /// Returns whether this is the first such field. A further one must have the same length.
    pub(crate) fn read_content_length(&mut self, value: &[u8]) -> Result<bool, Malformed> {
        let length = parse_length(value).ok_or(Malformed::Invalid("Content-Length"))?;
        match self.content_length.replace(length) {
            None => Ok(true),
            Some(earlier) if earlier == length => Ok(false),
            Some(_) => Err(Malformed::Invalid("second Content-Length")),
        }
    }

    /// The only coding that is accepted is a single `chunked`, in HTTP/1.1.
    pub(crate) fn read_transfer_encoding(&mut self, value: &[u8], version: Version) -> Result<(), Malformed> {
        if self.is_chunked || version != Version::HTTP_11 || !value.eq_ignore_ascii_case(b"chunked") {
            return Err(Malformed::Invalid("Transfer-Encoding"));
        }
        self.is_chunked = true;
        Ok(())
    }

    pub(crate) fn read_connection(&mut self, value: &[u8]) {
        for item in list_items(value) {
            if item.eq_ignore_ascii_case(b"keep-alive") {
                self.asks_to_keep_alive = true;
            } else {
                self.asks_to_close |= item.eq_ignore_ascii_case(b"close");
                self.connection_names_fields = true;
            }
        }
    }

    pub(crate) fn has_both_framings(&self) -> bool {
        self.is_chunked && self.content_length.is_some()
    }

    /// Whether the sender means to keep the connection open after this message.
    pub(crate) fn is_persistent(&self, version: Version) -> bool {
        (version == Version::HTTP_11 || self.asks_to_keep_alive) && !self.asks_to_close
    }
}

/// Accepts digits only, unlike `str::parse`, which also takes a leading `+`.
fn parse_length(value: &[u8]) -> Option<u64> {
    if value.is_empty() {
        return None;
    }
    let mut length = 0_u64;
    for &byte in value {
        if !byte.is_ascii_digit() {
            return None;
        }
        length = length.checked_mul(10)?.checked_add(u64::from(byte - b'0'))?;
    }
    (length <= i64::MAX as u64).then_some(length)
}
