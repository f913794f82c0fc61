//! The proxies whose forwarding headers are believed.

use std::net::{IpAddr, SocketAddr};

use fissile_egress::{InvalidRange, IpNet, parse_range};
use http::HeaderMap;

/// The value of `--trusted-proxies`.
#[derive(Clone, Debug)]
pub(crate) struct TrustedProxies {
    networks: Vec<IpNet>,
}

impl TrustedProxies {
    /// Reads addresses and CIDR ranges, separated by commas or spaces.
    pub(super) fn parse(list: &str) -> Result<Self, InvalidRange> {
        let items = list.split(',').flat_map(str::split_whitespace);
        let networks = items.map(parse_range).collect::<Result<_, _>>()?;
        Ok(Self { networks })
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        // A listener on `[::]` sees IPv4 peers as `::ffff:a.b.c.d`.
        let address = address.to_canonical();
        self.networks.iter().any(|network| network.contains(&address))
    }

    /// The nearest address that is not a trusted proxy's. Each proxy appends its own peer to
    /// `X-Forwarded-For`, so anything to the left of that address is the caller's own claim.
    pub(crate) fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        if !self.contains(peer) {
            return peer.to_canonical();
        }
        let lines_from_last = headers.get_all("x-forwarded-for").into_iter().rev();
        let hops_from_nearest = lines_from_last.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));

        let mut client = peer;
        for hop in hops_from_nearest {
            if !self.contains(client) {
                break;
            }
            let Some(address) = parse_hop(hop) else { break };
            client = address;
        }
        client.to_canonical()
    }
}

/// Reads one item of `X-Forwarded-For`. Some proxies add the port to the address.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    match hop.parse::<SocketAddr>() {
        Ok(address_and_port) => Some(address_and_port.ip()),
        Err(_) => hop.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_the_nearest_untrusted_address() {
        let proxies = TrustedProxies::parse(" 10.0.0.0/8, fd00::1 ,").unwrap();
        for (peer, lines, expected) in [
            ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("::ffff:10.0.0.1", &["192.0.2.9, 192.0.2.2"], "192.0.2.2"),
            ("fd00::1", &["192.0.2.9", "192.0.2.2:4711, 10.1.1.1"], "192.0.2.2"),
            ("10.0.0.1", &["192.0.2.9, unknown"], "10.0.0.1"),
        ] {
            let field = |line: &&str| ("x-forwarded-for".parse().unwrap(), line.parse().unwrap());
            let headers = lines.iter().map(field).collect();
            assert_eq!(proxies.client_address(peer.parse().unwrap(), &headers).to_string(), expected);
        }
        assert!(TrustedProxies::parse("10.0.0.0/33").unwrap_err().to_string().contains("10.0.0.0/33"));
    }
}
