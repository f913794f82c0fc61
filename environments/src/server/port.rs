//! Reserves a port for a server, among all the instances on the machine.
//!
//! The TCP port can't be held until the server binds it, since many servers don't set `SO_REUSEADDR`.
//! So a runtime holds the UDP port of the same number, as a lock that ends with its process.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;

use tokio::net::TcpSocket;

/// Linux by default gives these neither to outgoing connections nor to a program that asks for any port.
const PORTS: RangeInclusive<u16> = 61000..=65535;

pub(super) struct ReservedPort {
    pub(super) number: u16,
    _lock: UdpSocket,
}

impl ReservedPort {
    pub(super) fn any() -> io::Result<Self> {
        // A random start keeps runtimes from all trying the same ports.
        let start = fastrand::u16(PORTS);
        for number in (start..=*PORTS.end()).chain(*PORTS.start()..start) {
            match Self::reserve(number) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                outcome => return outcome,
            }
        }
        Err(io::Error::other(format!("every port from {} to {} is in use", PORTS.start(), PORTS.end())))
    }

    fn reserve(number: u16) -> io::Result<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;

        // Without `SO_REUSEADDR`, these fail if any address has the port, even for a connection that is closing.
        TcpSocket::new_v4()?.bind(SocketAddr::from((Ipv4Addr::UNSPECIFIED, number)))?;
        let ipv6_address = SocketAddr::from((Ipv6Addr::UNSPECIFIED, number));
        match TcpSocket::new_v6().and_then(|socket| socket.bind(ipv6_address)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            // Any other error means that the machine has no IPv6.
            _ => Ok(Self { number, _lock: lock }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_port_is_taken_while_it_is_reserved_or_has_a_listener() {
        let is_taken = |number| {
            ReservedPort::reserve(number).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        };
        let reserved = ReservedPort::any().unwrap();
        let number = reserved.number;
        assert!(is_taken(number));

        let _server = TcpListener::bind((Ipv4Addr::LOCALHOST, number)).unwrap();
        drop(reserved);
        assert!(is_taken(number));
    }
}
