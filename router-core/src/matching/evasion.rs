//! Recognises a request that spells a path so as to miss the route that has a policy for it.
//!
//! Paths are matched as they are, but an application may read `//admin`, `/x/../admin` or `/ADMIN` as `/admin`.
//! If one route guards `/admin` and another passes on everything under `/`, such a request must not take the other.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::index::IndexedRoute;

/// Whether an application might take `path`, which has matched `matched`, for a path behind another policy.
/// `find` matches another path of the same request.
pub(super) fn evades_policy<R: IndexedRoute>(
    matched: &R,
    path: &str,
    find: impl Fn(&str) -> Option<Arc<R>>,
) -> bool {
    if has_one_reading(path) {
        return false;
    }
    // Only a route of the same namespace can lead to the same application.
    let has_other_policy = |other: &R| {
        let policy = &other.route().policy;
        policy.is_some() && *policy != matched.route().policy && other.namespace() == matched.namespace()
    };

    let resolved_path = resolve(path);
    let resolved = find(&resolved_path);
    if resolved.as_deref().is_some_and(has_other_policy) {
        return true;
    }
    // Without its capitals or its last slash, a path may also fall to a broader route, which evades nothing.
    let length = resolved.map_or(0, |resolved| resolved.route().template.len());
    let loosest = find(resolved_path.to_ascii_lowercase().trim_end_matches('/'));
    loosest.is_some_and(|other| has_other_policy(&other) && other.route().template.len() > length)
}

fn has_one_reading(path: &str) -> bool {
    let is_doubtful = |byte: u8| matches!(byte, b'%' | b'\\' | b';' | b'A'..=b'Z');
    !path.bytes().any(is_doubtful) && !path.contains("//") && !path.contains("/.") && !path.ends_with('/')
}

/// The path with its escapes decoded, and without `;` parameters, empty segments and dot segments.
fn resolve(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let mut segments = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => _ = segments.pop(),
            name => segments.push(name),
        }
    }
    if decoded.ends_with('/') {
        segments.push("");
    }
    format!("/{}", segments.join("/"))
}
