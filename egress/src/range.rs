//! Reads a range of addresses as people write it.

use std::net::IpAddr;

use ipnet::IpNet;

/// Text that is neither an address nor a range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address, or a range such as 10.0.0.0/8")]
pub struct InvalidRange(String);

/// Reads a range in CIDR notation, or a single address.
pub fn parse_range(text: &str) -> Result<IpNet, InvalidRange> {
    let text = text.trim();
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(IpNet::from(address.to_canonical()));
    }
    text.parse().map_err(|_| InvalidRange(text.to_owned()))
}
