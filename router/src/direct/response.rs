//! Writes a response's head.

use std::{io::Write, time::SystemTime};

use http::{Response, StatusCode, header};
use http_body::Body;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    None,
    Length,
    Chunked,
}

/// Returns how the body is to follow, and whether the connection closes after it.
pub(super) fn write_head(
    out: &mut Vec<u8>,
    response: &Response<impl Body>,
    to_head: bool,
) -> (Framing, bool) {
    let status = response.status();
    if status == StatusCode::OK {
        out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    } else {
        _ = write!(out, "HTTP/1.1 {} {}\r\n", status.as_str(), status.canonical_reason().unwrap_or_default());
    }
    let describes_other_body = to_head || status == StatusCode::NOT_MODIFIED;
    let (mut has_date, mut has_length, mut is_last) = (false, false, false);
    for (name, value) in response.headers() {
        match *name {
            header::DATE => has_date = true,
            header::CONNECTION => is_last |= value == "close",
            header::CONTENT_LENGTH if describes_other_body => has_length = true,
            header::CONTENT_LENGTH | header::TRANSFER_ENCODING => continue,
            _ => {}
        }
        let start = out.len();
        out.extend_from_slice(name.as_ref());
        capitalize(&mut out[start..]);
        out.extend_from_slice(b": ");
        out.extend_from_slice(value.as_bytes());
        out.extend_from_slice(b"\r\n");
    }
    if !has_date {
        _ = write!(out, "Date: {}\r\n", httpdate::HttpDate::from(SystemTime::now()));
    }
    let framing = match response.body().size_hint().exact() {
        _ if status == StatusCode::NO_CONTENT || status.is_informational() => Framing::None,
        Some(length @ 1..) if to_head && !has_length => {
            write_length(out, length);
            Framing::None
        }
        _ if describes_other_body => Framing::None,
        Some(length) => {
            write_length(out, length);
            Framing::Length
        }
        None => {
            out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
            Framing::Chunked
        }
    };
    out.extend_from_slice(b"\r\n");
    (framing, is_last)
}

/// Title-Case, as from Go, which some clients rely on.
fn capitalize(name: &mut [u8]) {
    let mut previous = b'-';
    for byte in name {
        if std::mem::replace(&mut previous, *byte) == b'-' {
            byte.make_ascii_uppercase();
        }
    }
}

fn write_length(out: &mut Vec<u8>, length: u64) {
    out.extend_from_slice(b"Content-Length: ");
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\r\n");
}
