//! Percent-encoding in paths, and the paths that callers must never reach.

use std::{borrow::Cow, fmt::Write};

use percent_encoding::percent_decode;

/// The form of a path that routes are matched against.
///
/// Escapes are decoded, so `/caf%C3%A9` is `/café`, except those of `/`, `%`, control characters
/// and bytes that aren't UTF-8. Segments therefore stay as the caller drew them, and decoding a
/// parameter afterwards decodes each escape exactly once.
pub(crate) fn normalize(path: &str) -> Cow<'_, str> {
    if !path.as_bytes().contains(&b'%') {
        return Cow::Borrowed(path);
    }
    let mut normal = String::with_capacity(path.len());
    for (index, segment) in path.split('/').enumerate() {
        normal += if index > 0 { "/" } else { "" };
        for chunk in Cow::from(percent_decode(segment.as_bytes())).utf8_chunks() {
            for character in chunk.valid().chars() {
                if matches!(character, '/' | '%') || character.is_ascii_control() {
                    _ = write!(normal, "%{:02X}", character as u8);
                } else {
                    normal.push(character);
                }
            }
            chunk.invalid().iter().for_each(|byte| _ = write!(normal, "%{byte:02X}"));
        }
    }
    Cow::Owned(normal)
}

/// Decodes a piece of a normal path for a header. Control characters, which no header may hold,
/// stay escaped.
pub(crate) fn header_text(normal: &str) -> Cow<'_, [u8]> {
    let decoded = Cow::from(percent_decode(normal.as_bytes()));
    if !decoded.iter().any(u8::is_ascii_control) {
        return decoded;
    }
    let mut text = Vec::with_capacity(normal.len());
    for &byte in decoded.iter() {
        match byte.is_ascii_control() {
            true => text.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes()),
            false => text.push(byte),
        }
    }
    Cow::Owned(text)
}

/// Splits before the first slash, or at the end.
pub(crate) fn first_segment(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| byte == b'/').unwrap_or(text.len()))
}

/// What is left of `path` after `count` segments, from the next slash on.
pub(crate) fn skip_segments(path: &str, count: usize) -> &str {
    (0..count).fold(path, |rest, _| first_segment(rest.get(1..).unwrap_or_default()).1)
}

/// Whether some server might read `path` as one of a runtime's control endpoints.
///
/// Servers differ in what they ignore, so this ignores all of it: case, repeated escapes, empty
/// and dot segments, backslashes, `;` parameters, padding and a leading `//authority`.
pub(crate) fn is_control_endpoint(path: &str) -> bool {
    const ENDPOINTS: [&[&[u8]]; 3] = [&[b"specialize"], &[b"v2", b"specialize"], &[b"v2", b"unload"]];
    const MAX_DECODINGS: usize = 3;

    let mentions = |word: &[u8]| path.as_bytes().windows(word.len()).any(|w| w.eq_ignore_ascii_case(word));
    if !(path.contains('%') || mentions(b"specialize") || mentions(b"unload")) {
        return false;
    }
    let mut text = path.as_bytes().to_ascii_lowercase();
    for _ in 0..=MAX_DECODINGS {
        let before_query = text.split(|byte| matches!(byte, b'?' | b'#' | 0)).next().unwrap_or_default();
        let pieces: Vec<_> = before_query.split(|byte| matches!(byte, b'/' | b'\\')).collect();
        let after_authority = match pieces[..] {
            [[], [], ..] => pieces.iter().position(|piece| !piece.is_empty()).map(|at| &pieces[at + 1..]),
            _ => None,
        };
        for pieces in [Some(&pieces[..]), after_authority].into_iter().flatten() {
            // Servers merge slashes before resolving dots, or after.
            if [true, false].into_iter().any(|merge| ENDPOINTS.contains(&&resolve(pieces, merge)[..])) {
                return true;
            }
        }
        text = percent_decode(&text).map(|byte| byte.to_ascii_lowercase()).collect();
    }
    false
}

fn resolve<'a>(pieces: &[&'a [u8]], merge_slashes_first: bool) -> Vec<&'a [u8]> {
    let mut resolved = Vec::new();
    for piece in pieces {
        match piece.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii() {
            b"." => {}
            b"" if merge_slashes_first => {}
            b".." => _ = resolved.pop(),
            segment => resolved.push(segment),
        }
    }
    resolved.retain(|segment| !segment.is_empty());
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_a_parameter_exactly_once() {
        for (raw, value) in [
            ("a%2Fb", &b"a/b"[..]),
            ("a%252Fb", b"a%2Fb"),
            ("a%20b", b"a b"),
            ("a%0Ab%0d", b"a%0Ab%0D"),
            ("%FF", b"\xff"),
            ("caf%C3%A9", "café".as_bytes()),
            ("100%", b"100%"),
            ("%%32%46", b"%2F"),
        ] {
            assert_eq!(header_text(&normalize(raw)), value, "{raw}");
        }
    }

    #[test]
    fn knows_the_control_endpoints_under_any_spelling() {
        for path in [
            "/specialize",
            "/v2/specialize",
            "/v2/unload",
            "/V2/SPECIALIZE/",
            "//v2//specialize",
            "/./x/../specialize",
            "/v2/x//../../specialize",
            "/../specialize",
            "/%73pecialize",
            "/v2%2Fspecialize",
            "/v2%252f%2573pecialize",
            "/x/%2e%2e/specialize",
            "/v2\\specialize",
            "/v2;a=b/specialize;c",
            "/specialize%20",
            "/specialize%00.txt",
            "/specialize%3Fx",
            "//host/v2/specialize",
        ] {
            assert!(is_control_endpoint(path), "{path}");
        }
        for path in ["/", "/specialized", "/api/specialize", "/specialize/7", "/unload", "/a%20b"] {
            assert!(!is_control_endpoint(path), "{path}");
        }
    }
}
