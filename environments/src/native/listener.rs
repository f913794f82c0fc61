//! Accepts a runtime's connections until a signal stops it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::signal::unix::{SignalKind, signal};

use super::connection::{self, Host};
use crate::env_vars::path_from_env;

const DEFAULT_PORT: u16 = 8888;
/// An accept most likely fails for lack of file descriptors, which lasts until a request ends.
const DELAY_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(50);

/// Serves on `RUNTIME_SOCKET`, else on `RUNTIME_PORT`, until SIGTERM or SIGINT.
pub(crate) async fn serve_until_signal(host: Arc<impl Host>) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        failure = serve(host) => failure.map_err(|error| io::Error::other(format!("it can't listen: {error}"))),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Returns only if it can't listen.
async fn serve(host: Arc<impl Host>) -> io::Result<()> {
    match path_from_env("RUNTIME_SOCKET") {
        Some(socket_path) => serve_unix(UnixListener::bind(socket_path)?, host).await,
        None => serve_tcp(bind_tcp().await?, host).await,
    }
}

async fn serve_unix(listener: UnixListener, host: Arc<impl Host>) -> ! {
    loop {
        match listener.accept().await {
            Ok((stream, _peer)) => _ = tokio::spawn(connection::serve(host.clone(), stream)),
            Err(_) => tokio::time::sleep(DELAY_AFTER_ACCEPT_ERROR).await,
        }
    }
}

async fn serve_tcp(listener: TcpListener, host: Arc<impl Host>) -> ! {
    loop {
        match accept_tcp(&listener).await {
            Ok(stream) => _ = tokio::spawn(connection::serve(host.clone(), stream)),
            Err(_) => tokio::time::sleep(DELAY_AFTER_ACCEPT_ERROR).await,
        }
    }
}

async fn accept_tcp(listener: &TcpListener) -> io::Result<TcpStream> {
    let (stream, _peer) = listener.accept().await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn bind_tcp() -> io::Result<TcpListener> {
    let port = match std::env::var("RUNTIME_PORT") {
        Ok(port) => port.parse().map_err(|_| io::Error::other(format!("RUNTIME_PORT is {port:?}")))?,
        Err(_) => DEFAULT_PORT,
    };
    if let Ok(address) = std::env::var("RUNTIME_HOST") {
        return TcpListener::bind((address, port)).await;
    }

    // The second address is for a kernel without IPv6.
    let every_address =
        [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
    TcpListener::bind(&every_address[..]).await
}
