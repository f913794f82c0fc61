//! The caller at the other end of a connection.

use std::{io::Write, net::IpAddr};

use http::{HeaderMap, HeaderName};

use crate::shared::reserved::{self, AllowedSender};

/// An IPv6 address with no zeros to leave out: eight groups of four digits, and seven colons.
const MAX_ADDRESS_LENGTH: usize = 39;

/// Who is calling. Make one for each connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    address: IpAddr,
    /// The address as text, so that it is formatted once and not for each request.
    address_buffer: [u8; MAX_ADDRESS_LENGTH],
    address_length: u8,
    pub(crate) uses_tls: bool,
    pub(super) is_trusted: bool,
}

impl Peer {
    /// A caller at this address, which functions find in `X-Forwarded-For`. Its own forwarding
    /// headers are removed, unless it is [`trusted`](Self::trusted).
    pub fn new(address: IpAddr) -> Self {
        let mut address_buffer = [0; MAX_ADDRESS_LENGTH];
        let mut unused = &mut address_buffer[..];
        _ = write!(unused, "{}", address.to_canonical());
        let address_length = (MAX_ADDRESS_LENGTH - unused.len()) as u8;
        Self { address, address_buffer, address_length, uses_tls: false, is_trusted: false }
    }

    /// The caller's address.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Says that the caller came over TLS, which sets `X-Forwarded-Proto: https`.
    #[must_use]
    pub fn over_tls(self) -> Self {
        Self { uses_tls: true, ..self }
    }

    /// Says that the caller is a proxy whose forwarding headers, such as `X-Forwarded-For` and
    /// `X-Real-Ip`, are kept.
    #[must_use]
    pub fn trusted(self) -> Self {
        Self { is_trusted: true, ..self }
    }

    /// The caller at `address`, for whom this one is a proxy. It came over TLS if a trusted proxy says so in
    /// `X-Forwarded-Proto`.
    #[must_use]
    pub fn client(&self, address: IpAddr, headers: &HeaderMap) -> Self {
        let protocol = if self.is_trusted { headers.get("x-forwarded-proto") } else { None };
        let uses_tls = protocol.map_or(self.uses_tls, |protocol| protocol == "https");
        // Formatting an address takes longer than copying its text.
        let client = if address == self.address { *self } else { Self::new(address) };
        Self { uses_tls, is_trusted: false, ..client }
    }

    /// Whether this is a forwarding header that the caller may not send.
    pub fn forges(&self, name: &HeaderName) -> bool {
        if reserved::allowed_sender(name.as_str()) != Some(AllowedSender::Proxy) {
            return false;
        }
        // A trusted proxy replaces its own caller's `X-Real-Ip`, but passes on an `X_Real_Ip`.
        let is_the_proxys_own = self.is_trusted && reserved::is_plainly_spelled(name.as_str());
        !is_the_proxys_own
    }

    #[inline]
    pub(super) fn address_text(&self) -> &[u8] {
        &self.address_buffer[..self.address_length.into()]
    }
}
