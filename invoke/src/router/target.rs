//! The path and query of a request to a function's internal route.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::invoker::{Invocation, InvokeError};

/// What a request line can't hold. These come only from text that somebody has typed, as for a timer.
const ILLEGAL: &AsciiSet = &CONTROLS.add(b' ').add(b'<').add(b'>');
const ILLEGAL_IN_PATH: &AsciiSet = &ILLEGAL.add(b'`');
const ILLEGAL_IN_QUERY: &AsciiSet = &ILLEGAL.add(b'"');

/// Nothing is decoded or resolved, so that the function sees what its caller sent.
pub(super) fn request_target(invocation: &Invocation) -> Result<String, InvokeError> {
    let Invocation { namespace, function, subpath, .. } = invocation;
    let relative = subpath.strip_prefix('/').unwrap_or(subpath);
    let relative = relative.split_once('#').map_or(relative, |(before, _)| before);
    let (path, query) =
        relative.split_once('?').map_or((relative, None), |(path, query)| (path, Some(query)));
    if !is_one_segment(namespace) || !is_one_segment(function) || leaves_its_root(path) {
        return Err(InvokeError::failed(format!("{subpath:?} is not a path within function {function:?}")));
    }

    let mut target = format!("/fission-function/{namespace}/{function}/");
    target.extend(utf8_percent_encode(path, ILLEGAL_IN_PATH));
    if let Some(query) = query {
        target.push('?');
        target.extend(utf8_percent_encode(query, ILLEGAL_IN_QUERY));
    }
    Ok(target)
}

fn is_one_segment(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && !name.contains(['/', '\\', '?', '#', '%'])
}

/// The router resolves no `..`, but a proxy on the way might, and would then call another function.
fn leaves_its_root(path: &str) -> bool {
    let mut depth = 0;
    for segment in percent_decode_str(path).decode_utf8_lossy().split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." if depth == 0 => return true,
            ".." => depth -= 1,
            _ => depth += 1,
        }
    }
    false
}
