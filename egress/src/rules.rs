//! Says whether an address may be connected to.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

/// Clouds serve a machine's credentials at link-local addresses.
const LINK_LOCAL: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(169, 254, 0, 0)), 16),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)), 10),
];
/// A NAT64 gateway sends these on to the IPv4 address in their last 32 bits.
const NAT64: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);

/// Which addresses may be connected to. By default, all but link-local ones.
///
/// The narrowest range that has an address decides, and `deny` wins a tie. So link-local addresses stay
/// closed unless `allow` has their range, or a part of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EgressRules {
    /// Empty allows every address.
    pub allow: Vec<IpNet>,
    /// Exceptions to `allow`.
    pub deny: Vec<IpNet>,
}

/// Why a host may not, or can't, be connected to.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EgressError {
    /// The rules refuse the host's address.
    #[error("the platform may not connect to {0}; its operator can allow that with --egress-allow")]
    Refused(IpAddr),
    /// The host's name has no address.
    #[error("can't resolve {0:?}: {1}")]
    Resolve(String, io::Error),
}

impl EgressRules {
    /// Rules that allow every address, for one that the operator has chosen.
    pub fn unrestricted() -> Self {
        let everything = [IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())];
        Self { allow: [everything, LINK_LOCAL].concat(), deny: Vec::new() }
    }

    /// Refuses an address that may not be connected to.
    pub fn check(&self, address: IpAddr) -> Result<(), EgressError> {
        let destination = destination_of(address);
        let narrowest = |ranges: &[IpNet]| {
            ranges.iter().filter(|range| range.contains(&destination)).map(IpNet::prefix_len).max()
        };

        // `None` is less than any length.
        let allowed_by = if self.allow.is_empty() { Some(0) } else { narrowest(&self.allow) };
        let is_allowed = allowed_by > narrowest(&self.deny) && allowed_by >= narrowest(&LINK_LOCAL);
        if is_allowed { Ok(()) } else { Err(EgressError::Refused(address)) }
    }

    /// The addresses of a host that may be connected to, of which there is at least one.
    ///
    /// Connect to these, and not to the name. Its owner could give it another address meanwhile.
    pub async fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, EgressError> {
        let (allowed, refused): (Vec<_>, Vec<_>) =
            look_up(host).await?.into_iter().partition(|address| self.check(*address).is_ok());
        match refused.first() {
            Some(address) if allowed.is_empty() => Err(EgressError::Refused(*address)),
            _ => Ok(allowed),
        }
    }

    /// Refuses a host that has any address which may not be connected to. It is for a client that looks the
    /// name up by itself, and may choose any of them. A name with no address is left for that client to report.
    pub async fn check_host(&self, host: &str) -> Result<(), EgressError> {
        let addresses = look_up(host).await.unwrap_or_default();
        addresses.into_iter().try_for_each(|address| self.check(address))
    }
}

/// `host` may be a name or an address, and an IPv6 address may be in brackets.
async fn look_up(host: &str) -> Result<Vec<IpAddr>, EgressError> {
    match tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await {
        Ok(found) => Ok(found.map(|address| address.ip()).collect()),
        Err(error) => Err(EgressError::Resolve(host.to_owned(), error)),
    }
}

/// Where a connection to this address ends up.
fn destination_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse_range;

    fn rules(allow: &[&str], deny: &[&str]) -> EgressRules {
        let ranges = |texts: &[&str]| texts.iter().map(|text| parse_range(text).unwrap()).collect();
        EgressRules { allow: ranges(allow), deny: ranges(deny) }
    }

    fn allows(rules: &EgressRules, address: &str) -> bool {
        rules.check(address.parse().unwrap()).is_ok()
    }

    #[test]
    fn by_default_only_link_local_addresses_are_refused_in_every_spelling() {
        let default = EgressRules::default();
        for address in ["10.0.0.1", "127.0.0.1", "192.0.2.1", "::1", "2001:db8::1", "169.255.0.1"] {
            assert!(allows(&default, address), "{address}");
        }
        for address in ["169.254.7.7", "::ffff:169.254.7.7", "64:ff9b::a9fe:707", "fe80::1", "febf::1"] {
            assert!(!allows(&default, address), "{address}");
        }
    }

    #[test]
    fn the_narrowest_range_decides_and_a_denial_wins_a_tie() {
        let nested = rules(&["10.0.0.0/8", "10.1.2.3", "192.0.2.0/24"], &["10.1.0.0/16", "192.0.2.0/24"]);
        assert!(allows(&nested, "10.2.0.1") && allows(&nested, "10.1.2.3"));
        assert!(!allows(&nested, "10.1.2.4") && !allows(&nested, "192.0.2.1"));
        assert!(!allows(&nested, "198.51.100.1") && !allows(&nested, "::1"));

        assert!(!allows(&rules(&[], &["0.0.0.0/0"]), "192.0.2.1"));
        assert!(!allows(&rules(&[], &["127.0.0.0/8"]), "0.0.0.0"));
    }

    #[test]
    fn link_local_addresses_open_only_to_a_range_within_theirs() {
        assert!(!allows(&rules(&["0.0.0.0/0"], &[]), "169.254.7.7"));
        assert!(allows(&rules(&["169.254.0.0/16"], &[]), "169.254.7.7"));
        assert!(allows(&rules(&["169.254.7.7"], &[]), "169.254.7.7"));
        assert!(allows(&EgressRules::unrestricted(), "fe80::1"));
    }

    #[tokio::test]
    async fn a_name_is_judged_by_its_addresses() {
        let no_loopback = rules(&[], &["127.0.0.0/8", "::1"]);
        for host in ["localhost", "127.0.0.1", "[::1]"] {
            assert!(matches!(no_loopback.resolve(host).await, Err(EgressError::Refused(_))), "{host}");
            assert!(matches!(no_loopback.check_host(host).await, Err(EgressError::Refused(_))), "{host}");
        }
        let only_ipv4 = rules(&["127.0.0.1"], &[]);
        assert_eq!(only_ipv4.resolve("localhost").await.unwrap()[0], Ipv4Addr::LOCALHOST);
    }
}
