//! Recognises the paths with which a runtime is told to load or unload code. Callers must never
//! reach them.

use percent_encoding::percent_decode;

/// The segments of each such path.
const RUNTIME_API_PATHS: [&[&[u8]]; 4] =
    [&[b"specialize"], &[b"v2", b"specialize"], &[b"v3", b"specialize"], &[b"v2", b"unload"]];
/// How many times the servers between the router and a runtime might decode a path.
const MAX_DECODINGS: usize = 3;

/// Whether some server might read `path` as a path of the runtime's API.
///
/// Servers differ in what they ignore, so this ignores all of it: case, repeated escapes, empty
/// and dot segments, backslashes, `;` parameters, padding and a leading `//authority`.
pub(crate) fn is_runtime_api_path(path: &str) -> bool {
    // Nearly all paths are cleared here, without an allocation.
    let needs_closer_look = path.contains('%') || mentions(path, b"specialize") || mentions(path, b"unload");
    if !needs_closer_look {
        return false;
    }

    let mut text = path.as_bytes().to_ascii_lowercase();
    for _ in 0..=MAX_DECODINGS {
        if can_be_read_as_runtime_api(&text) {
            return true;
        }
        text = percent_decode(&text).map(|byte| byte.to_ascii_lowercase()).collect();
    }
    false
}

#[inline]
fn mentions(path: &str, word: &[u8]) -> bool {
    path.as_bytes().windows(word.len()).any(|window| window.eq_ignore_ascii_case(word))
}

/// Checks a path in lower case, without decoding it any further.
fn can_be_read_as_runtime_api(path: &[u8]) -> bool {
    let before_query = path.split(|byte| matches!(byte, b'?' | b'#' | 0)).next().unwrap_or_default();
    let segments: Vec<_> = before_query.split(|byte| matches!(byte, b'/' | b'\\')).collect();
    resolves_to_runtime_api(&segments) || after_authority(&segments).is_some_and(resolves_to_runtime_api)
}

/// The segments that follow `//authority`, if the path starts with one.
fn after_authority<'a>(segments: &'a [&'a [u8]]) -> Option<&'a [&'a [u8]]> {
    let starts_with_two_slashes = matches!(segments, [[], [], ..]);
    if !starts_with_two_slashes {
        return None;
    }
    let authority = segments.iter().position(|segment| !segment.is_empty())?;
    Some(&segments[authority + 1..])
}

fn resolves_to_runtime_api(segments: &[&[u8]]) -> bool {
    // Some servers merge repeated slashes before they resolve dot segments, and others after.
    [true, false].into_iter().any(|merge_slashes_first| {
        let resolved = resolve_dot_segments(segments, merge_slashes_first);
        RUNTIME_API_PATHS.contains(&resolved.as_slice())
    })
}

fn resolve_dot_segments<'a>(segments: &[&'a [u8]], merge_slashes_first: bool) -> Vec<&'a [u8]> {
    let mut resolved = Vec::new();
    for segment in segments {
        let before_parameters = segment.split(|&byte| byte == b';').next().unwrap_or_default();
        match before_parameters.trim_ascii() {
            b"." => {}
            b"" if merge_slashes_first => {}
            b".." => _ = resolved.pop(),
            name => resolved.push(name),
        }
    }
    resolved.retain(|segment| !segment.is_empty());
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_runtime_api_under_any_spelling() {
        for path in [
            "/specialize",
            "/v2/specialize",
            "/v3/specialize",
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
            assert!(is_runtime_api_path(path), "{path}");
        }
        for path in ["/", "/specialized", "/api/specialize", "/specialize/7", "/unload", "/a%20b"] {
            assert!(!is_runtime_api_path(path), "{path}");
        }
    }
}
