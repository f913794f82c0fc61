//! Guesses a response's type from its first bytes, as Go's server does for Fission's runtime.

use crate::native::response::PLAIN_TEXT;

const EXAMINED_BYTES: usize = 512;

/// Output that starts with one of these tags is HTML.
const HTML_TAGS: [&str; 17] = [
    "!doctype html",
    "!--",
    "a",
    "b",
    "body",
    "br",
    "div",
    "font",
    "h1",
    "head",
    "html",
    "iframe",
    "p",
    "script",
    "style",
    "table",
    "title",
];

/// Each format's signature: its offset, its bytes, and the format's content type.
const SIGNATURES: [(usize, &[u8], &str); 14] = [
    (0, b"\x89PNG\r\n", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF8", "image/gif"),
    (8, b"WEBPVP", "image/webp"),
    (0, b"\0\0\x01\0", "image/x-icon"),
    (0, b"%PDF-", "application/pdf"),
    (0, b"%!PS-Adobe-", "application/postscript"),
    (0, b"PK\x03\x04", "application/zip"),
    (0, b"\x1f\x8b\x08", "application/x-gzip"),
    (0, b"OggS\0", "application/ogg"),
    (0, b"\0asm", "application/wasm"),
    (8, b"WAVEfmt ", "audio/wave"),
    (0, b"\x1a\x45\xdf\xa3", "video/webm"),
    (4, b"ftypmp4", "video/mp4"),
];

pub(super) fn sniff(output: &[u8]) -> &'static str {
    let start = &output[..output.len().min(EXAMINED_BYTES)];
    let markup = start.trim_ascii_start().to_ascii_lowercase();
    if HTML_TAGS.iter().any(|tag| starts_with_tag(&markup, tag)) {
        return "text/html; charset=utf-8";
    }
    if markup.starts_with(b"<?xml") {
        return "text/xml; charset=utf-8";
    }

    for (offset, signature, content_type) in SIGNATURES {
        if start.get(offset..).is_some_and(|rest| rest.starts_with(signature)) {
            return content_type;
        }
    }

    let is_binary = start.contains(&0);
    if is_binary { "application/octet-stream" } else { PLAIN_TEXT }
}

fn starts_with_tag(markup: &[u8], tag: &str) -> bool {
    let after_name = markup.strip_prefix(b"<").and_then(|rest| rest.strip_prefix(tag.as_bytes()));
    matches!(after_name, Some([b' ' | b'>' | b'\r' | b'\n', ..]))
}
