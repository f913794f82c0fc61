//! The public paths of asynchronous calls, `/_fissile/invocations/<id>/<ticket>[/result]`. The ticket is a
//! credential. A workflow's run has such paths too, with `run-` before its id.

use fissile_protocol::feed::REDACTED;

const PREFIX: &str = "/_fissile/invocations/";

#[inline]
pub(crate) fn is_invocation_path(path: &str) -> bool {
    path.starts_with(PREFIX)
}

/// The path or URL as it may be logged. The prefix counts anywhere, since a caller may have joined the path to
/// a base URL wrongly.
pub(crate) fn redact(url: &str) -> String {
    let Some((base, rest)) = url.split_once(PREFIX) else { return url.to_owned() };
    let Some((id, after_id)) = rest.split_once('/') else { return url.to_owned() };
    let suffix = if after_id.ends_with("/result") { "/result" } else { "" };
    format!("{base}{PREFIX}{id}/{REDACTED}{suffix}")
}
