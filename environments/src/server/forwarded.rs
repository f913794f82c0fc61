//! What the router's headers say of the caller's request: its host, and the prefix that its route stripped.

use http::header::{FORWARDED, HOST, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue};

const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
const SCHEMES_AND_DEFAULT_PORTS: [(&str, &str); 2] = [("http://", ":80"), ("https://", ":443")];

/// Replaces the endpoint's address in `Host` with the host that the caller asked for.
pub(super) fn restore_host(headers: &mut HeaderMap) {
    if let Some(host) = original_host(headers).filter(|host| !host.is_empty()) {
        headers.insert(HOST, host);
    }
}

/// Each proxy adds its entry after those of the ones before it, so the first is the caller's.
fn original_host(headers: &HeaderMap) -> Option<HeaderValue> {
    if let Some(hosts) = headers.get(FORWARDED_HOST) {
        return match hosts.to_str().ok()?.split_once(',') {
            None => Some(hosts.clone()),
            Some((first, _)) => first.trim().parse().ok(),
        };
    }

    let parameters = headers.get(FORWARDED)?.to_str().ok()?.split([';', ',']);
    let mut pairs = parameters.filter_map(|parameter| parameter.trim().split_once('='));
    let (_, host) = pairs.find(|(name, _)| name.eq_ignore_ascii_case("host"))?;
    host.trim_matches('"').parse().ok()
}

/// Where a server is mounted. It knows nothing of that, and redirects as if it had the whole host.
pub(super) struct Mount {
    prefix: HeaderValue,
    host: HeaderValue,
}

impl Mount {
    /// `None` if the route stripped nothing. Call [`restore_host`] first.
    pub(super) fn of(request_headers: &HeaderMap) -> Option<Self> {
        let prefix = request_headers.get(FORWARDED_PREFIX)?.clone();
        Some(Self { prefix, host: request_headers.get(HOST)?.clone() })
    }

    pub(super) fn correct_location(&self, response_headers: &mut HeaderMap) {
        if let Some(location) = response_headers.get_mut(LOCATION)
            && let Some(corrected) = self.corrected(location.as_bytes())
        {
            *location = corrected;
        }
    }

    /// `None` if the location is relative, on another host, or under the mount already.
    fn corrected(&self, location: &[u8]) -> Option<HeaderValue> {
        let prefix = self.prefix.as_bytes();
        let prefix = prefix.strip_suffix(b"/").unwrap_or(prefix);
        let (origin, target) = location.split_at(self.start_of_path(location)?);

        let is_under_mount =
            target.strip_prefix(prefix).is_some_and(|rest| rest.first().is_none_or(ends_segment));
        if is_under_mount {
            return None;
        }
        HeaderValue::from_bytes(&[origin, prefix, target].concat()).ok()
    }

    /// Where the path starts, in a path from the root or a URL on the request's own host.
    fn start_of_path(&self, location: &[u8]) -> Option<usize> {
        match location {
            // Browsers read both of these as the start of another host.
            [b'/', b'/' | b'\\', ..] => return None,
            [b'/', ..] => return Some(0),
            _ => {}
        }

        // Either scheme counts, since a server that ignores `X-Forwarded-Proto` takes its own to be `http`.
        let (scheme, default_port) = SCHEMES_AND_DEFAULT_PORTS.into_iter().find(|(scheme, _)| {
            location.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
        })?;
        let authority = location[scheme.len()..].split(ends_segment).next()?;
        let own_host = without_suffix(self.host.as_bytes(), default_port);
        let is_own_host = without_suffix(authority, default_port).eq_ignore_ascii_case(own_host);
        is_own_host.then_some(scheme.len() + authority.len())
    }
}

fn ends_segment(byte: &u8) -> bool {
    matches!(byte, b'/' | b'?' | b'#')
}

fn without_suffix<'a>(text: &'a [u8], suffix: &str) -> &'a [u8] {
    text.strip_suffix(suffix.as_bytes()).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_location_outside_the_mount_on_our_own_host_is_corrected() {
        let mount = Mount { prefix: "/app".parse().unwrap(), host: "shop.test".parse().unwrap() };
        for (location, expected) in [
            ("/", "/app/"),
            ("/login?next=/a", "/app/login?next=/a"),
            ("/apple", "/app/apple"),
            ("http://shop.test/login", "http://shop.test/app/login"),
            ("HTTPS://Shop.test:443?a", "HTTPS://Shop.test:443/app?a"),
            ("http://shop.test", "http://shop.test/app"),
        ] {
            assert_eq!(mount.corrected(location.as_bytes()).unwrap(), expected);
        }
        for location in [
            "",
            "login",
            "?a",
            "/app",
            "/app/login",
            "/app?a",
            "//other.test/a",
            "/\\other.test",
            "http://shop.test/app/a",
            "http://shop.test:8080/a",
            "http://shop.test.other.test/a",
            "mailto:a@shop.test",
        ] {
            assert_eq!(mount.corrected(location.as_bytes()), None, "{location}");
        }
    }

    #[test]
    fn the_host_is_the_one_that_the_first_proxy_saw() {
        for (name, value, expected) in [
            ("x-forwarded-host", "a.test:8", "a.test:8"),
            ("x-forwarded-host", "a.test, b.test", "a.test"),
            ("x-forwarded-host", "", "localhost"),
            ("forwarded", "for=x;Host=\"[::1]:8\", host=b.test;", "[::1]:8"),
            ("other", "a.test", "localhost"),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(HOST, HeaderValue::from_static("localhost"));
            headers.insert(name, HeaderValue::from_static(value));
            restore_host(&mut headers);
            assert_eq!(headers[HOST], expected);
        }
    }
}
