//! Sets up one caller's connection: the TLS handshake, if any, and then the choice of who serves it.

use std::{io, net::SocketAddr, pin::pin, sync::Arc};

use tokio::{net::TcpStream, time::sleep};

use super::{
    http1::{self, Http1Exit},
    http2,
    socket::{Socket, Transport},
    timeouts::{self, SHUTDOWN_GRACE},
};
use crate::context::{ConnectionContext, ConnectionPermit, ListenerKind, ServerContext};

/// Serves a connection to its end. It must run on the Tokio runtime of the permit's worker.
///
/// Here and below, the futures of the rarer cases are boxed. A task is as large as its largest state,
/// and a plain HTTP/1.1 connection would otherwise pay for the state of TLS and hyper.
pub(crate) async fn serve(
    stream: TcpStream,
    peer_address: SocketAddr,
    listener: ListenerKind,
    permit: ConnectionPermit,
) {
    let connection = Arc::new(ConnectionContext::new(permit.worker.clone(), listener, peer_address));

    if let ListenerKind::Tls(acceptor) = &connection.listener {
        let handshake = Box::pin(with_handshake_timeout(connection.server(), acceptor.accept(stream)));
        let Some(stream) = handshake.await.map(Box::new) else { return };
        Box::pin(serve_http(Socket::new(stream, connection.clone()), &connection)).await;
    } else {
        serve_http(Socket::new(stream, connection.clone()), &connection).await;
    }
}

/// A TLS handshake may take as long as a request's head, but only a short grace once the router stops.
async fn with_handshake_timeout<T>(
    server: &ServerContext,
    handshake: impl Future<Output = io::Result<T>>,
) -> Option<T> {
    let deadline = async {
        let header_timeout = sleep(server.options.limits.header_timeout);
        let is_stopping = server.stop_accepting.run_until_cancelled(header_timeout).await.is_none();
        if is_stopping {
            sleep(SHUTDOWN_GRACE).await;
        }
    };

    tokio::select! {
        biased;
        outcome = handshake => outcome.ok(),
        () = deadline => None,
    }
}

async fn serve_http(mut socket: Socket<impl Transport>, connection: &Arc<ConnectionContext>) {
    let tunnel = {
        let serving = pin!(async {
            match http1::serve(&mut socket, connection).await {
                Ok(Http1Exit::Upgraded(tunnel)) => return Some(tunnel),
                Ok(Http1Exit::FoundHttp2Preface) => Box::pin(http2::serve(&mut socket, connection)).await,
                Ok(Http1Exit::CallerMayBeSending) => Box::pin(socket.linger()).await,
                Ok(Http1Exit::Closed) | Err(_) => {}
            }
            None
        });
        timeouts::enforce(serving, connection).await.flatten()
    };

    // A tunnel has its function's limits in place of the connection's.
    if let Some(tunnel) = tunnel {
        Box::pin(tunnel.run(socket)).await;
    }
}
