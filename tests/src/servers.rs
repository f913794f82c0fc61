//! Finds and starts the servers that `.ci/install-servers` installs.

use std::{net::TcpListener, path::PathBuf};

use crate::{Process, until};

/// Where an installed program is.
pub fn tool(path: &str) -> PathBuf {
    let path =
        PathBuf::from(std::env::var("FISSILE_TOOLS").unwrap_or("/var/tmp/fissile-tools".into())).join(path);
    assert!(path.exists(), "{} is missing: run .ci/install-servers", path.display());
    path
}

/// A port below those that the system hands out, so that none takes it while its server restarts.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(20_000..30_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Waits until a server accepts connections on loopback.
pub async fn listening(mut process: Process, port: u16) -> Process {
    until("a server to listen", async || {
        assert_eq!(process.status(), None, "the server ended");
        tokio::net::TcpStream::connect(("127.0.0.1", port)).await
    })
    .await;
    process
}
