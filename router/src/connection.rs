//! Sets up one caller's connection: TLS if any, then HTTP/1.1 or HTTP/2.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use router_core::Peer;
use tokio::{net::TcpStream, time::sleep};

use crate::{
    accept::{Door, Seat, Worker},
    activity::Activity,
    direct,
    exchange::{self, Streams},
    patience::{LAST_CALL, supervise},
    server::Shared,
    socket::{Socket, Transport},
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
        if let Some(stream) = Box::pin(handshake(shared, acceptor.accept(stream))).await.map(Box::new) {
            Box::pin(serve_http(Socket::new(stream, caller.clone(), seat), &caller)).await;
        }
    } else {
        serve_http(Socket::new(stream, caller.clone(), seat), &caller).await;
    }
}

async fn handshake<T>(shared: &Shared, step: impl Future<Output = io::Result<T>>) -> Option<T> {
    let give_up = async {
        if shared.stop.run_until_cancelled(sleep(shared.options.limits.header_timeout)).await.is_none() {
            sleep(LAST_CALL).await;
        }
    };
    tokio::select! { biased; outcome = step => outcome.ok(), () = give_up => None }
}

async fn serve_http(mut socket: Socket<impl Transport>, caller: &Arc<Caller>) {
    let connection = async move {
        if let Ok(direct::Stop::Unusual) = direct::serve(&mut socket, caller).await {
            Box::pin(serve_with_hyper(socket, caller)).await;
        }
    };
    supervise(pin!(connection), caller).await;
}

async fn serve_with_hyper(mut socket: Socket<impl Transport>, caller: &Arc<Caller>) {
    const HTTP2_PREFACE: &[u8] = b"PRI ";
    while socket.unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&socket.unread) {
        if poll_fn(|cx| socket.poll_fill(cx)).await.is_err() {
            return;
        }
    }
    let http2 = socket.unread.starts_with(HTTP2_PREFACE) && !caller.activity.has_had_request();
    let limits = &caller.worker.shared.options.limits;
    let (socket, service) =
        (TokioIo::new(socket), service_fn(|request| exchange::for_hyper(caller, request)));
    if http2 {
        caller.activity.set_http2();
        let mut builder = http2::Builder::new(Streams { send_timeout: limits.send_timeout });
        builder.max_concurrent_streams(MAX_HTTP2_STREAMS).max_header_list_size(limits.max_header_bytes);
        let mut connection = Box::pin(builder.serve_connection(socket, service));
        drive(connection.as_mut(), http2::Connection::graceful_shutdown, caller).await;
    } else {
        let (mut builder, header_bytes) = (http1::Builder::new(), limits.max_header_bytes as usize);
        builder.title_case_headers(true).max_headers(MAX_HEADERS).header_read_timeout(None);
        builder.max_header_size(header_bytes).max_buf_size(header_bytes.max(BUFFER_BYTES));
        // hyper looks for a hang-up by reading, which takes a second buffer for every request.
        // `Socket` does without. TLS says goodbye in data, so there hyper must read.
        builder.half_close(!matches!(caller.door, Door::Tls(_)));
        let connection = pin!(builder.serve_connection(socket, service).with_upgrades());
        drive(connection, http1::UpgradeableConnection::graceful_shutdown, caller).await;
    }
}

/// `close` asks the connection to finish what it has and take no more.
async fn drive<C: Future>(mut connection: Pin<&mut C>, close: fn(Pin<&mut C>), caller: &Caller) {
    let mut closed = false;
    poll_fn(|cx| {
        // Polled first, so that it has taken up a request that is already here.
        while connection.as_mut().poll(cx).is_pending() {
            if !caller.activity.is_closing() || std::mem::replace(&mut closed, true) {
                return Poll::Pending;
            }
            close(connection.as_mut());
        }
        Poll::Ready(())
    })
    .await;
}
