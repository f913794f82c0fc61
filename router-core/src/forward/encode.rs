//! Writes the head and the last chunk of a request to an HTTP/1.1 instance.

use fissile_http1::encode::{self, CRLF, Framing};
use http::{HeaderMap, Method, header, request::Parts};

use crate::{edits::request::Edits, shared::headers::list_contains, shared::reserved};

/// Replaces `out` with the request's head, up to and including the blank line.
pub(crate) fn write_request_head(
    out: &mut Vec<u8>,
    request: &Parts,
    edits: &Edits<'_>,
    framing: Framing,
    wants_upgrade: bool,
) {
    out.clear();
    extend(out, &[request.method.as_str().as_bytes(), b" ", edits.path().as_bytes()]);
    if let Some(query) = request.uri.query() {
        extend(out, &[b"?", query.as_bytes()]);
    }
    out.extend_from_slice(b" HTTP/1.1\r\n");

    edits.for_each_added_header(
        // Inlining lets each header's name, which is a constant, be copied as one.
        #[inline(always)]
        |name, value| {
            extend(out, &[name.as_bytes(), b": "]);
            extend(out, value);
            out.extend_from_slice(CRLF);
        },
    );

    // An empty body is declared only if its method usually has a body, or the caller declared it.
    let mut declares_empty_body = matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
    let mut has_written_cookie = false;
    for (name, value) in &request.headers {
        match *name {
            header::CONTENT_LENGTH => declares_empty_body = true,
            // The server on the caller's side answers this when the body is first read.
            header::EXPECT => {}
            header::TE if list_contains(value, b"trailers") => out.extend_from_slice(b"Te: trailers\r\n"),
            header::UPGRADE if wants_upgrade => {
                extend(out, &[b"Connection: Upgrade\r\nUpgrade: ", value.as_bytes(), CRLF]);
            }
            _ if edits.removes(name) => {}
            // HTTP/2 callers split the cookie, and HTTP/1.1 allows one line of it. A header map gives
            // the values of one name together, so the line to extend is the last one written.
            header::COOKIE if has_written_cookie => {
                out.truncate(out.len() - CRLF.len());
                extend(out, &[b"; ", value.as_bytes(), CRLF]);
            }
            header::COOKIE => {
                encode::field(out, name, value);
                has_written_cookie = true;
            }
            _ => encode::field(out, name, value),
        }
    }

    let is_undeclared = framing == Framing::Length(0) && !declares_empty_body;
    encode::end_of_head(out, if is_undeclared { Framing::NoBody } else { framing });
}

/// The end of a chunked body, with the trailers that may be passed on. Some servers merge trailers into the
/// headers, so none may have a name that the router controls.
pub(crate) fn last_chunk(trailers: Option<&HeaderMap>) -> Vec<u8> {
    let allowed = trailers.into_iter().flatten().filter(|(name, _)| reserved::is_callers_own(name.as_str()));
    let mut out = Vec::new();
    encode::last_chunk(&mut out, allowed);
    out
}

#[inline(always)]
fn extend(out: &mut Vec<u8>, pieces: &[&[u8]]) {
    for piece in pieces {
        out.extend_from_slice(piece);
    }
}
