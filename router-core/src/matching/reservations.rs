//! Hosts and path prefixes at which only one namespace's routes are served.

use std::{collections::HashMap, fmt, str::FromStr, sync::Arc};

use super::{path, route::hostname};

/// A host, a path prefix, or a prefix on one host: `shop.example.com`, `*.example.com`, `/shop` or
/// `api.example.com/shop`. A prefix is of whole segments, and a wildcard covers subdomains at any depth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// In lower case. A wildcard is kept as `.example.com`. Empty for every host.
    host: String,
    /// Without a final slash. Empty for every path.
    prefix: String,
}

/// Text that is no [`Reservation`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a host, a prefix or both, such as shop.example.com, *.example.com, /shop or example.com/shop"
)]
pub struct InvalidReservation(String);

impl FromStr for Reservation {
    type Err = InvalidReservation;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, prefix) = path::split_first_segment(text.trim());
        let prefix = prefix.trim_end_matches('/');
        let domain = host.strip_prefix("*.").unwrap_or(host);

        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
        };
        let has_valid_host =
            if host.is_empty() { !prefix.is_empty() } else { domain.split('.').all(is_label) };
        let has_valid_prefix = !prefix.contains(['{', '}', '*', '?', '#', '%']) && !prefix.contains("//");
        if !has_valid_host || !has_valid_prefix {
            return Err(InvalidReservation(text.to_owned()));
        }
        Ok(Self { host: host.trim_start_matches('*').to_ascii_lowercase(), prefix: prefix.to_owned() })
    }
}

impl fmt::Display for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wildcard = if self.host.starts_with('.') { "*" } else { "" };
        write!(f, "{wildcard}{}{}", self.host, self.prefix)
    }
}

/// Says which namespace a host and path are reserved for.
///
/// The narrowest reservation decides. A host comes before a wildcard, and that before a prefix on every host.
/// Of those with the same host, the longest prefix wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservations {
    /// Each namespace by the host, and then by the prefix, of its [`Reservation`].
    owners: HashMap<String, HashMap<String, Arc<str>>>,
    /// These two bound the lookups for a request, however long its host and its path are.
    longest_host: usize,
    longest_prefix: usize,
}

impl Reservations {
    /// Fails, with the owner's name, if another namespace has this very reservation.
    pub fn insert(&mut self, reservation: &Reservation, namespace: &str) -> Result<(), Arc<str>> {
        self.longest_host = self.longest_host.max(reservation.host.len());
        self.longest_prefix = self.longest_prefix.max(reservation.prefix.len());
        let on_host = self.owners.entry(reservation.host.clone()).or_default();
        let owner = on_host.entry(reservation.prefix.clone()).or_insert_with(|| namespace.into());
        if **owner == *namespace { Ok(()) } else { Err(owner.clone()) }
    }

    /// Whether nothing is reserved.
    pub fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// `host` may have a port. `path` is as on the wire, or is a route's template.
    pub fn owner_of(&self, host: &str, path: &str) -> Option<&str> {
        let host = hostname(host).to_ascii_lowercase();
        let path = path::normalize(path);

        let wildcards = host.match_indices('.').map(|(dot, _)| &host[dot..]);
        let narrowest_first = [host.as_str()].into_iter().chain(wildcards).chain([""]);
        let reserved_hosts = narrowest_first
            .filter(|host| host.len() <= self.longest_host)
            .filter_map(|host| self.owners.get(host));
        for on_host in reserved_hosts {
            let parents = path.rmatch_indices('/').map(|(slash, _)| &path[..slash]);
            let longest_first = [&*path].into_iter().chain(parents);
            let mut prefixes = longest_first.filter(|prefix| prefix.len() <= self.longest_prefix);
            if let Some(owner) = prefixes.find_map(|prefix| on_host.get(prefix)) {
                return Some(owner);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrowest_reservation_decides() {
        let mut reservations = Reservations::default();
        for (text, namespace) in [
            ("/shop/", "prefix"),
            ("/shop/café", "deeper"),
            ("*.example.com", "wildcard"),
            ("API.example.com", "host"),
            ("api.example.com/v2", "both"),
        ] {
            reservations.insert(&text.parse().unwrap(), namespace).unwrap();
        }
        for (host, path, owner) in [
            ("other.test", "/shop", Some("prefix")),
            ("", "/shop/{id}", Some("prefix")),
            ("other.test", "/%73hop/x", Some("prefix")),
            ("other.test", "/shop/caf%C3%A9/menu", Some("deeper")),
            ("other.test", "/shopping", None),
            ("example.com", "/", None),
            ("a.b.example.com", "/shop", Some("wildcard")),
            ("Api.Example.com.:8443", "/", Some("host")),
            ("api.example.com", "/v2/x", Some("both")),
        ] {
            assert_eq!(reservations.owner_of(host, path), owner, "{host}{path}");
        }
        assert_eq!(reservations.insert(&"/shop".parse().unwrap(), "late"), Err("prefix".into()));
    }

    #[test]
    fn only_hosts_and_literal_prefixes_are_taken() {
        for text in ["", "/", "*", "*.", "a..b", "https://example.com", "example.com:80", "/a/{id}", "/a/*"] {
            assert!(text.parse::<Reservation>().is_err(), "{text}");
        }
        assert_eq!(" *.Example.com/a/ ".parse::<Reservation>().unwrap().to_string(), "*.example.com/a");
    }
}
