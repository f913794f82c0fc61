//! Keeps a restarted runtime from serving without its function.
//!
//! Kubernetes restarts a container in place, at the address that routers have for the function, and
//! the daemon may be away. So the fetcher takes the port once it is free, and never listens on it:
//! routers are refused, and try elsewhere.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::net::TcpSocket;

/// Two of these are well under the time that a container takes to restart.
const PERIOD: Duration = Duration::from_millis(100);

/// Returns the runtime's port, once the runtime has let go of it.
pub(super) async fn take_when_free(port: u16) -> TcpSocket {
    let mut was_free = false;
    loop {
        tokio::time::sleep(PERIOD).await;
        match take(port) {
            Ok(socket) if was_free => return socket,
            // A runtime may close its listener to hand the port to the function's own server.
            attempt => was_free = attempt.is_ok(),
        }
    }
}

fn take(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    // With this option only a listener is in the way, not its closed connections. Without it, this
    // socket is in the way of the next listener.
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::UNSPECIFIED, port).into())?;
    socket.set_reuseaddr(false)?;
    Ok(socket)
}
