//! Request headers that functions believe, and that only certain senders may therefore set.
//!
//! Servers that turn headers into variables fold several spellings into one: WSGI and CGI read `_`
//! as `-`, and PHP does the same with `.`. Here any punctuation counts as `-`.

use super::identity::{CLAIMS_HEADER, METHOD_HEADER, SUBJECT_HEADER};

/// Who may set a reserved header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AllowedSender {
    /// The router itself.
    Router,
    /// A timer, message queue, watch, workflow or queue of asynchronous calls, which calls through the internal route.
    Trigger,
    /// A trusted proxy, which describes the original request.
    Proxy,
}

const ROUTER_PREFIXES: [&str; 9] = [
    "x-fissile-caller",
    "x-fissile-may-decline",
    "x-fissile-token",
    "x-fissile-verified-subject",
    "x-fission-auth-",
    "x-fission-full-url",
    "x-fission-function-",
    "x-fission-params-",
    "x-fission-request-id",
];

const TRIGGER_PREFIXES: [&str; 9] = [
    "keda-",
    "x-fissile-timer-",
    "x-fissile-trigger-",
    "x-fission-invocation-",
    "x-fission-mqtrigger-",
    "x-fission-timer-",
    "x-fission-workflow-",
    "x-kubernetes-event-type",
    "x-kubernetes-object-type",
];

const PROXY_PREFIXES: [&str; 2] = ["x-forwarded-", "x-original-forwarded-"];

/// What web frameworks read as the caller's address, scheme, host or URL.
const PROXY_NAMES: [&str; 23] = [
    "cf-connecting-ip",
    "cf-connecting-ipv6",
    "cf-pseudo-ipv4",
    "client-ip",
    "fastly-client-ip",
    "fly-client-ip",
    "forwarded",
    "forwarded-for",
    "front-end-https",
    "true-client-ip",
    "x-appengine-user-ip",
    "x-azure-clientip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-external-address",
    "x-forwarded",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
    "x-scheme",
    "x-url-scheme",
];

/// Who may set this header, which is named in lower case. `None` means anyone.
#[inline]
pub(crate) fn allowed_sender(name: &str) -> Option<AllowedSender> {
    // Every listed name starts with one of these letters, so most headers skip the lists. The test below
    // fails if a name with another first letter is added.
    if !matches!(name.as_bytes().first(), Some(b'c' | b'f' | b'k' | b't' | b'x')) {
        return None;
    }

    let has_prefix = |prefix: &&str| starts_with_in_any_spelling(name, prefix);
    let has_name = |listed: &&str| name.len() == listed.len() && starts_with_in_any_spelling(name, listed);
    if ROUTER_PREFIXES.iter().any(has_prefix) {
        Some(AllowedSender::Router)
    } else if TRIGGER_PREFIXES.iter().any(has_prefix) {
        Some(AllowedSender::Trigger)
    } else if PROXY_PREFIXES.iter().any(has_prefix) || PROXY_NAMES.iter().any(has_name) {
        Some(AllowedSender::Proxy)
    } else {
        None
    }
}

/// Whether a header is neither reserved nor hop-by-hop.
#[cfg(any(feature = "access", feature = "forward"))]
pub(crate) fn is_callers_own(name: &str) -> bool {
    allowed_sender(name).is_none() && !crate::shared::headers::is_hop_by_hop(name)
}

/// Whether this is one of the router's own headers that describe a request, and so are stored with a queued one.
pub(crate) fn describes_request(name: &str) -> bool {
    matches!(name, "x-fissile-caller" | "x-fission-full-url" | SUBJECT_HEADER | METHOD_HEADER | CLAIMS_HEADER)
        || name.starts_with("x-fission-params-")
}

/// Whether a name has no punctuation but `-`.
pub(crate) fn is_plainly_spelled(name: &str) -> bool {
    name.bytes().all(|byte| fold_punctuation(byte) == byte)
}

fn starts_with_in_any_spelling(name: &str, prefix: &str) -> bool {
    name.len() >= prefix.len()
        && name.bytes().zip(prefix.bytes()).all(|(byte, wanted)| fold_punctuation(byte) == wanted)
}

fn fold_punctuation(byte: u8) -> u8 {
    if byte.is_ascii_alphanumeric() { byte } else { b'-' }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_name_is_recognised_in_every_spelling() {
        for (names, expected) in [
            (&ROUTER_PREFIXES[..], AllowedSender::Router),
            (&TRIGGER_PREFIXES, AllowedSender::Trigger),
            (&PROXY_PREFIXES, AllowedSender::Proxy),
            (&PROXY_NAMES, AllowedSender::Proxy),
        ] {
            for name in names {
                for separator in ["-", "_", ".", "~"] {
                    assert_eq!(allowed_sender(&name.replace('-', separator)), Some(expected), "{name}");
                }
            }
        }
        for name in ["", "cookie", "kedas", "x-real-ips", "x-fission-debug", "x-forwardedx"] {
            assert_eq!(allowed_sender(name), None, "{name}");
        }
    }
}
