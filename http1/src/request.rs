//! Parses the head of a request, and decides how its body is framed.

use std::mem::MaybeUninit;

use bytes::{Bytes, BytesMut};
use http::{Method, Uri, Version, header, request::Parts};

use crate::{
    BodyDecoder, Malformed,
    fields::{self, FramingFields, MAX_FIELDS},
    head_end::{HeadEndSearch, skip_empty_lines},
    target,
};

/// The most that a [`Uri`] holds.
const MAX_TARGET_BYTES: usize = u16::MAX as usize - 1;

/// What a request's head says about the rest of its exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHead {
    /// Takes the request's body.
    pub body: BodyDecoder,
    /// Whether another request may follow on the connection.
    pub keep_alive: bool,
    /// Whether the caller waits for `100 Continue` before it sends the body.
    pub expects_continue: bool,
    /// Whether the caller has sent `TE: trailers`.
    pub accepts_trailers: bool,
    /// Whether it is an HTTP/1.1 request that has `Upgrade`.
    pub may_upgrade: bool,
}

/// Takes the heads of one connection's requests off its input.
#[derive(Debug)]
pub struct RequestParser {
    max_head_bytes: usize,
    search: HeadEndSearch,
}

impl RequestParser {
    /// Refuses a head of more than `max_head_bytes`, or of more than 256 fields.
    pub fn new(max_head_bytes: usize) -> Self {
        Self { max_head_bytes, search: HeadEndSearch::default() }
    }

    /// Takes a head off `input`, and sets the method, URI, version and headers of `parts` from it. They share
    /// the input's memory. `None` means that more input is needed.
    pub fn parse(
        &mut self,
        input: &mut BytesMut,
        parts: &mut Parts,
    ) -> Result<Option<RequestHead>, Malformed> {
        skip_empty_lines(input);
        // A TLS handshake, for one, has no blank line to wait for.
        if input.first().is_some_and(|&byte| !byte.is_ascii_graphic() && byte != b'\r') {
            return Err(Malformed::Invalid("method"));
        }
        let Some(head) = self.search.take_head(input, self.max_head_bytes)? else { return Ok(None) };

        match parse_whole_head(&head, parts) {
            Ok(parsed) => Ok(Some(parsed)),
            // Targets seldom need escaping, so that is tried only now.
            Err(error) => {
                let escaped = target::escape_in_head(&head).ok_or(error)?;
                parse_whole_head(&escaped, parts).map(Some)
            }
        }
    }
}

fn parse_whole_head(head: &Bytes, parts: &mut Parts) -> Result<RequestHead, Malformed> {
    let mut storage = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut request = httparse::Request::new(&mut []);
    if request.parse_with_uninit_headers(head, &mut storage)? != httparse::Status::Complete(head.len()) {
        return Err(Malformed::Invalid("head"));
    }

    let method = request.method.unwrap_or_default().as_bytes();
    parts.method = Method::from_bytes(method).map_err(|_| Malformed::Invalid("method"))?;
    parts.version = fields::version_of(request.version);

    let target = request.path.unwrap_or_default().as_bytes();
    if target.len() > MAX_TARGET_BYTES {
        return Err(Malformed::TargetTooLong);
    }
    parts.uri = Uri::from_maybe_shared(head.slice_ref(target)).map_err(|_| Malformed::Invalid("target"))?;

    read_fields(request.headers, head, parts)
}

fn read_fields(
    parsed_fields: &[httparse::Header<'_>],
    head: &Bytes,
    parts: &mut Parts,
) -> Result<RequestHead, Malformed> {
    let is_http_1_1 = parts.version == Version::HTTP_11;
    let mut framing = FramingFields::default();
    let mut has_host = false;
    let mut expects_continue = false;
    let mut accepts_trailers = false;
    let mut has_upgrade = false;

    parts.headers.clear();
    parts.headers.try_reserve(parsed_fields.len()).map_err(|_| Malformed::TooLarge)?;
    for field in parsed_fields {
        let name = fields::name_of(field)?;
        let value = field.value;
        match name {
            header::HOST if has_host => return Err(Malformed::Ambiguous("more than one Host header")),
            header::HOST if !value.is_ascii() => return Err(Malformed::Invalid("Host header")),
            header::HOST => has_host = true,
            header::CONTENT_LENGTH => {
                let is_first = framing.read_content_length(value)?;
                if !is_first {
                    continue;
                }
            }
            header::TRANSFER_ENCODING => framing.read_transfer_encoding(value, parts.version)?,
            header::CONNECTION => framing.read_connection(value),
            header::EXPECT => expects_continue = value.eq_ignore_ascii_case(b"100-continue"),
            header::TE => {
                accepts_trailers |=
                    fields::list_items(value).any(|item| item.eq_ignore_ascii_case(b"trailers"));
            }
            header::UPGRADE => has_upgrade = true,
            _ => {}
        }
        fields::append(&mut parts.headers, name, value, head)?;
    }

    if framing.has_both_framings() {
        return Err(Malformed::Ambiguous("both Content-Length and Transfer-Encoding"));
    }
    if is_http_1_1 && !has_host {
        return Err(Malformed::Ambiguous("no Host header"));
    }

    let body = if framing.is_chunked {
        BodyDecoder::chunked()
    } else {
        BodyDecoder::for_length(framing.content_length.unwrap_or(0))
    };
    Ok(RequestHead {
        body,
        // A proxy in front takes a 200 to `CONNECT` for a tunnel, and no longer checks what it passes on.
        keep_alive: framing.is_persistent(parts.version) && parts.method != Method::CONNECT,
        expects_continue: expects_continue && is_http_1_1,
        accepts_trailers,
        may_upgrade: has_upgrade && is_http_1_1,
    })
}
