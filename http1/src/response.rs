//! Parses the head of a response, and decides how its body is framed.

use std::mem::MaybeUninit;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderName, Method, StatusCode, header};

use crate::{
    BodyDecoder, Malformed,
    fields::{self, FramingFields, MAX_FIELDS},
    head_end::{HeadEndSearch, skip_empty_lines},
};

const MAX_HEAD_BYTES: usize = 128 * 1024;
const STATUS_LINE_START: &[u8] = b"HTTP/1.";
const FIELDS_THAT_PROXIES_ADD: usize = 3;
const KEEP_ALIVE: &str = "keep-alive";

/// A response's head, apart from its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseHead {
    /// Its status.
    pub status: StatusCode,
    /// Takes the response's body.
    pub body: BodyDecoder,
    /// Whether the connection can take another request after this response.
    pub keep_alive: bool,
}

impl ResponseHead {
    /// Whether another head follows this one, as it does after `100 Continue`.
    pub fn is_interim(&self) -> bool {
        self.status.is_informational() && self.status != StatusCode::SWITCHING_PROTOCOLS
    }
}

/// Takes the heads of one connection's responses off its input. It refuses a head of more than 128 KiB, or
/// of more than 256 fields.
#[derive(Debug, Default)]
pub struct ResponseParser {
    search: HeadEndSearch,
}

impl ResponseParser {
    /// Takes the head of a response to `method` off `input`. `None` means that more input is needed.
    ///
    /// It replaces `headers` with those that a proxy passes on, which share the input's memory. They have a
    /// `Content-Length` only if it describes a body that is not sent, and `Connection` and `Upgrade` only in
    /// a 101.
    pub fn parse(
        &mut self,
        input: &mut BytesMut,
        method: &Method,
        headers: &mut HeaderMap,
    ) -> Result<Option<ResponseHead>, Malformed> {
        skip_empty_lines(input);
        // A server that speaks another protocol may never send a blank line.
        if input.len() >= STATUS_LINE_START.len() && !input.starts_with(STATUS_LINE_START) {
            return Err(Malformed::Syntax(httparse::Error::Version));
        }
        let Some(head) = self.search.take_head(input, MAX_HEAD_BYTES)? else { return Ok(None) };
        parse_whole_head(&head, method, headers).map(Some)
    }
}

fn parse_whole_head(
    head: &Bytes,
    method: &Method,
    headers: &mut HeaderMap,
) -> Result<ResponseHead, Malformed> {
    let mut storage = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut response = httparse::Response::new(&mut []);
    let parser = httparse::ParserConfig::default();
    let parsed = parser.parse_response_with_uninit_headers(&mut response, head, &mut storage)?;
    if parsed != httparse::Status::Complete(head.len()) {
        return Err(Malformed::Invalid("head"));
    }

    let status = response.code.and_then(|code| StatusCode::from_u16(code).ok());
    let status = status.ok_or(Malformed::Invalid("status"))?;
    let version = fields::version_of(response.version);
    let is_switching_protocols = status == StatusCode::SWITCHING_PROTOCOLS;
    // A 304 and a response to `HEAD` have no body. Their fields describe one that is not sent.
    let describes_unsent_body = method == Method::HEAD || status == StatusCode::NOT_MODIFIED;

    let mut framing = FramingFields::default();
    headers.clear();
    headers.try_reserve(response.headers.len() + FIELDS_THAT_PROXIES_ADD).map_err(|_| Malformed::TooLarge)?;
    for field in response.headers.iter() {
        let name = fields::name_of(field)?;
        let is_passed_on = match name {
            header::CONTENT_LENGTH => framing.read_content_length(field.value)? && describes_unsent_body,
            header::TRANSFER_ENCODING => {
                framing.read_transfer_encoding(field.value, version)?;
                false
            }
            header::CONNECTION => {
                framing.read_connection(field.value);
                is_switching_protocols
            }
            header::UPGRADE => is_switching_protocols,
            header::PROXY_AUTHENTICATE | header::TE => false,
            _ => name.as_str() != KEEP_ALIVE,
        };
        if is_passed_on {
            fields::append(headers, name, field.value, head)?;
        }
    }

    // Whether these go on can be decided only once all the fields have been read.
    if framing.connection_names_fields && !is_switching_protocols {
        remove_fields_named_by_connection(response.headers, headers);
    }
    if framing.has_both_framings() {
        headers.remove(header::CONTENT_LENGTH);
    }

    let has_no_body = describes_unsent_body || status.is_informational() || status == StatusCode::NO_CONTENT;
    let body = match framing.content_length {
        _ if has_no_body => BodyDecoder::for_length(0),
        _ if framing.is_chunked => BodyDecoder::chunked(),
        Some(length) => BodyDecoder::for_length(length),
        None => BodyDecoder::until_close(),
    };
    // With both kinds of framing, nobody can be sure where the next response starts.
    let has_clear_end = body != BodyDecoder::until_close() && !framing.has_both_framings();
    let keep_alive = framing.is_persistent(version) && has_clear_end && !is_switching_protocols;
    Ok(ResponseHead { status, body, keep_alive })
}

#[cold]
fn remove_fields_named_by_connection(parsed_fields: &[httparse::Header<'_>], headers: &mut HeaderMap) {
    let lists = parsed_fields.iter().filter(|field| field.name.eq_ignore_ascii_case("connection"));
    for item in lists.flat_map(|field| fields::list_items(field.value)) {
        if let Ok(name) = HeaderName::from_bytes(item) {
            headers.remove(name);
        }
    }
}
