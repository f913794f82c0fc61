//! Sets up one caller's connection: TLS if any, then HTTP/1.1 or HTTP/2.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use router_core::Peer;
use tokio::{net::TcpStream, time::sleep};

use crate::{
    accept::{Door, Seat, Worker},
    activity::{Activity, Transport, Watched},
    exchange::{self, Streams},
    patience::{LAST_CALL, supervise},
    server::Shared,
};

const MAX_HEADERS: usize = 256;
const MAX_HTTP2_STREAMS: u32 = 256;
/// How much of a response is taken from an instance ahead of the caller.
const BUFFER_BYTES: usize = 400 * 1024;

/// The other end of a connection.
pub(crate) struct Caller {
    pub(crate) worker: Arc<Worker>,
    pub(crate) door: Door,
    pub(crate) address: SocketAddr,
    pub(crate) peer: Peer,
    pub(crate) activity: Activity,
}

pub(crate) async fn serve(stream: std::net::TcpStream, address: SocketAddr, door: Door, seat: Seat) {
    let Ok(stream) = stream.set_nodelay(true).and_then(|()| TcpStream::from_std(stream)) else { return };
    let (worker, peer) = (seat.worker.clone(), Peer::new(address.ip()));
    let peer = if matches!(door, Door::Tls(_)) { peer.over_tls() } else { peer };
    let caller = Arc::new(Caller { worker, door, address, peer, activity: Activity::default() });
    let shared = &caller.worker.shared;
    if let Door::Tls(acceptor) = &caller.door {
        // Boxed, so that plain connections don't carry TLS's state around.
        if let Some(stream) = Box::pin(opening(shared, acceptor.accept(stream))).await.map(Box::new) {
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Box::pin(serve_http(stream, http2, &caller, seat)).await;
        }
    } else if let Some(http2) = opening(shared, starts_with_http2(&stream)).await {
        serve_http(stream, http2, &caller, seat).await;
    }
}

/// Bounds the steps before a connection's first request.
async fn opening<T>(shared: &Shared, step: impl Future<Output = io::Result<T>>) -> Option<T> {
    let give_up = async {
        if shared.stop.run_until_cancelled(sleep(shared.options.limits.header_timeout)).await.is_none() {
            sleep(LAST_CALL).await;
        }
    };
    tokio::select! { biased; outcome = step => outcome.ok(), () = give_up => None }
}

async fn starts_with_http2(stream: &TcpStream) -> io::Result<bool> {
    const PREFACE: &[u8; 4] = b"PRI ";
    loop {
        let mut start = [0; PREFACE.len()];
        match stream.peek(&mut start).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            seen if seen < PREFACE.len() && PREFACE.starts_with(&start[..seen]) => {
                sleep(Duration::from_millis(20)).await
            }
            _ => return Ok(start == *PREFACE),
        }
    }
}

async fn serve_http(stream: impl Transport, http2: bool, caller: &Arc<Caller>, seat: Seat) {
    let limits = &caller.worker.shared.options.limits;
    let socket = TokioIo::new(Watched::new(stream, caller.clone(), seat));
    let service = service_fn(|request| exchange::begin(caller, request));
    if http2 {
        let mut builder = http2::Builder::new(Streams { send_timeout: limits.send_timeout });
        builder.max_concurrent_streams(MAX_HTTP2_STREAMS).max_header_list_size(limits.max_header_bytes);
        let mut connection = Box::pin(builder.serve_connection(socket, service));
        supervise(connection.as_mut(), http2::Connection::graceful_shutdown, caller, true).await;
    } else {
        let (mut builder, header_bytes) = (http1::Builder::new(), limits.max_header_bytes as usize);
        builder.title_case_headers(true).max_headers(MAX_HEADERS).header_read_timeout(None);
        builder.max_header_size(header_bytes).max_buf_size(header_bytes.max(BUFFER_BYTES));
        // hyper looks for a hang-up by reading, which takes a second buffer for every request.
        // `Watched` does without. TLS says goodbye in data, so there hyper must read.
        builder.half_close(!matches!(caller.door, Door::Tls(_)));
        let connection = pin!(builder.serve_connection(socket, service).with_upgrades());
        supervise(connection, http1::UpgradeableConnection::graceful_shutdown, caller, false).await;
    }
}
