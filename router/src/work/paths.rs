//! The paths of the API that the internal listener and the call listener relay.

pub(crate) fn is_api_path(path: &str) -> bool {
    let prefixes = ["/v1/async/", "/v1/eventing/", "/v1/timers/", "/v1/workflow/", "/history/"];
    prefixes.iter().any(|prefix| path.starts_with(prefix)) || is_state_path(path)
}

pub(crate) fn is_state_path(path: &str) -> bool {
    path == "/v1/state" || path.starts_with("/v1/state/")
}
