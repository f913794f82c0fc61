//! Opens the listening sockets.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
};

use tokio::net::TcpSocket;

use crate::{config::Options, error::Error};

/// Callers wait here while the router is at its connection limit. `TcpListener::bind` can't set it.
const BACKLOG: u32 = 16_384;

/// Where a router listens.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Addresses {
    /// For callers.
    pub public: SocketAddr,
    /// For callers over TLS.
    pub tls: Option<SocketAddr>,
    /// For signed requests.
    pub internal: SocketAddr,
    /// For functions that call one another.
    pub calls: Option<SocketAddr>,
    /// For Prometheus and probes.
    pub metrics: SocketAddr,
}

impl Addresses {
    /// `metrics` is always last, so a program that reads the log knows when it has seen them all.
    pub(crate) fn by_listener_name(&self) -> Vec<(&'static str, SocketAddr)> {
        let mut addresses = Vec::new();
        if let Some(tls) = self.tls {
            addresses.push(("tls", tls));
        }
        if let Some(calls) = self.calls {
            addresses.push(("calls", calls));
        }
        addresses.extend([("public", self.public), ("internal", self.internal), ("metrics", self.metrics)]);
        addresses
    }
}

/// A router's sockets, bound but not yet served.
#[derive(Debug)]
pub struct Listeners {
    // These are std's listeners, since each is registered later with the Tokio runtime that accepts on it.
    pub(crate) public: TcpListener,
    pub(crate) internal: TcpListener,
    pub(crate) metrics: TcpListener,
    pub(crate) tls: Option<TcpListener>,
    pub(crate) calls: Option<TcpListener>,
}

impl Listeners {
    /// Binds the addresses in `options`. It needs a Tokio runtime.
    pub fn bind(options: &Options) -> Result<Self, Error> {
        let public = bind(options.listen, "--listen")?;
        let internal = bind(options.internal_listen, "--internal-listen")?;
        let metrics = bind(options.metrics_listen, "--metrics-listen")?;
        let tls = options.tls.tls_listen.map(|address| bind(address, "--tls-listen")).transpose()?;
        let calls = options.call_listen.map(|address| bind(address, "--call-listen")).transpose()?;
        Ok(Self { public, internal, metrics, tls, calls })
    }

    /// The bound addresses, with real ports in place of 0.
    pub fn addresses(&self) -> io::Result<Addresses> {
        Ok(Addresses {
            public: self.public.local_addr()?,
            tls: self.tls.as_ref().map(TcpListener::local_addr).transpose()?,
            internal: self.internal.local_addr()?,
            calls: self.calls.as_ref().map(TcpListener::local_addr).transpose()?,
            metrics: self.metrics.local_addr()?,
        })
    }
}

fn bind(address: SocketAddr, flag: &'static str) -> Result<TcpListener, Error> {
    let mut bound = listen_on(address);

    // `[::]` stands for every address, so on a kernel without IPv6 it means `0.0.0.0`.
    let may_lack_ipv6 = bound.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse);
    if address.ip() == Ipv6Addr::UNSPECIFIED && may_lack_ipv6 {
        bound = listen_on((Ipv4Addr::UNSPECIFIED, address.port()).into());
    }

    bound.map_err(|cause| Error::Bind { address, flag, cause })
}

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    // Accepted connections inherit this, which saves each a system call.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}
