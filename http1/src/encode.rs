//! Appends the parts of a message to an output buffer.

use std::{io::Write, time::SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version, header};

/// Ends a line, a head, or a chunk's data.
pub const CRLF: &[u8] = b"\r\n";
/// The interim response that asks a caller for its body.
pub const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// How the receiver of a message finds the end of its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// There is no body, whatever the headers say.
    NoBody,
    /// `Content-Length`.
    Length(u64),
    /// `Transfer-Encoding: chunked`.
    Chunked,
    /// The connection closes, which only a response to HTTP/1.0 does.
    UntilClose,
}

/// The request that a response answers, as far as its head depends on that.
#[derive(Clone, Copy, Debug)]
pub struct InReplyTo<'a> {
    /// The request's method.
    pub method: &'a Method,
    /// The request's version, which the response has too.
    pub version: Version,
    /// Whether the server is willing and able to take another request on the connection.
    pub keep_alive: bool,
}

/// Writes a response's head, and returns how its body must be framed. `body_length` is `None` if unknown.
///
/// The framing headers and `Connection` are chosen here, and those in `headers` are left out. `Date` is
/// added if it is missing. After [`Framing::UntilClose`] the connection must be closed.
pub fn response_head(
    out: &mut Vec<u8>,
    status: StatusCode,
    headers: &HeaderMap,
    body_length: Option<u64>,
    request: InReplyTo<'_>,
) -> Framing {
    let is_http_1_0 = request.version == Version::HTTP_10;
    let is_head_request = request.method == Method::HEAD;
    let is_switching_protocols = status == StatusCode::SWITCHING_PROTOCOLS;
    let never_has_body = status.is_informational() || status == StatusCode::NO_CONTENT;
    // The `Content-Length` of these is that of the body which a plain GET would get.
    let describes_unsent_body = !never_has_body && (is_head_request || status == StatusCode::NOT_MODIFIED);

    status_line(out, status, is_http_1_0);
    let mut has_date = false;
    let mut has_content_length = false;
    for (name, value) in headers {
        match *name {
            header::DATE => has_date = true,
            header::CONTENT_LENGTH if describes_unsent_body => has_content_length = true,
            header::CONNECTION if is_switching_protocols => {}
            header::CONTENT_LENGTH | header::TRANSFER_ENCODING | header::CONNECTION => continue,
            _ => {}
        }
        field(out, name, value);
    }
    if !has_date {
        _ = write!(out, "Date: {}\r\n", httpdate::HttpDate::from(SystemTime::now()));
    }

    let framing = match body_length {
        _ if never_has_body || describes_unsent_body => Framing::NoBody,
        Some(length) => Framing::Length(length),
        None if is_http_1_0 => Framing::UntilClose,
        None => Framing::Chunked,
    };
    // A server's own reply to HEAD has a body, which is left out, and no header for its length.
    if describes_unsent_body
        && is_head_request
        && !has_content_length
        && let Some(length @ 1..) = body_length
    {
        content_length(out, length);
    }

    if !is_switching_protocols {
        if !request.keep_alive || framing == Framing::UntilClose {
            out.extend_from_slice(b"Connection: close\r\n");
        } else if is_http_1_0 {
            out.extend_from_slice(b"Connection: keep-alive\r\n");
        }
    }
    end_of_head(out, framing);
    framing
}

#[inline]
fn status_line(out: &mut Vec<u8>, status: StatusCode, is_http_1_0: bool) {
    if status == StatusCode::OK && !is_http_1_0 {
        out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
        return;
    }
    let version = if is_http_1_0 { "HTTP/1.0" } else { "HTTP/1.1" };
    let reason = status.canonical_reason().unwrap_or_default();
    _ = write!(out, "{version} {} {reason}\r\n", status.as_str());
}

/// Writes the header that announces the framing, if it has one, and the blank line.
#[inline]
pub fn end_of_head(out: &mut Vec<u8>, framing: Framing) {
    match framing {
        Framing::Length(length) => content_length(out, length),
        Framing::Chunked => out.extend_from_slice(b"Transfer-Encoding: chunked\r\n"),
        Framing::NoBody | Framing::UntilClose => {}
    }
    out.extend_from_slice(CRLF);
}

fn content_length(out: &mut Vec<u8>, length: u64) {
    out.extend_from_slice(b"Content-Length: ");
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(CRLF);
}

/// Writes a header or a trailer. The name is in Title-Case, as from Go, since some programs expect that.
pub fn field(out: &mut Vec<u8>, name: &HeaderName, value: &HeaderValue) {
    let mut starts_word = true;
    out.extend(name.as_str().bytes().map(|byte| {
        let cased = if starts_word { byte.to_ascii_uppercase() } else { byte };
        starts_word = byte == b'-';
        cased
    }));
    out.extend_from_slice(b": ");
    out.extend_from_slice(value.as_bytes());
    out.extend_from_slice(CRLF);
}

/// Writes the line that starts a chunk. [`CRLF`] must follow the data. An empty chunk would end the body.
pub fn chunk_size(out: &mut Vec<u8>, length: usize) {
    _ = write!(out, "{length:x}\r\n");
}

/// Ends a chunked body. Trailers that describe the framing or the connection are left out.
pub fn last_chunk<'a>(
    out: &mut Vec<u8>,
    trailers: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    out.extend_from_slice(b"0\r\n");
    for (name, value) in trailers {
        let is_forbidden = matches!(
            *name,
            header::CONNECTION | header::CONTENT_LENGTH | header::HOST | header::TRANSFER_ENCODING
        );
        if !is_forbidden {
            field(out, name, value);
        }
    }
    out.extend_from_slice(CRLF);
}
