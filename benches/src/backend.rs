//! The instance behind every proxy that is benchmarked. It speaks HTTP/1.1 and HTTP/2, and is a runtime too.
//!
//! It reads each request's body, and the path's last segment chooses the response. The default is 14 bytes.

use std::{convert::Infallible, io, net::Ipv4Addr, time::Duration};

use bytes::Bytes;
use clap::Parser;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
    task::JoinSet,
    time::{MissedTickBehavior, interval},
};
use tokio_stream::wrappers::IntervalStream;

mod websocket;

type Reply = Response<BoxBody<Bytes, Infallible>>;

const BACKLOG: u32 = 4096;
const EVENT_PERIOD: Duration = Duration::from_millis(20);
const EVENT: &[u8] = b"event: price\ndata: {\"symbol\": \"ACME\", \"bid\": 101.25, \"ask\": 101.5}\n\n";
/// A flag for compression, the length, and a message with one string.
const GRPC_MESSAGE: &[u8] = b"\0\0\0\0\x0f\x0a\x0dHello, world!";
static LARGE_BODY: [u8; 1 << 20] = [b'x'; 1 << 20];

#[derive(Parser)]
struct BackendArgs {
    /// Ports of the loopback address
    #[arg(required = true, env = "RUNTIME_PORT")]
    ports: Vec<u16>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let mut listeners: JoinSet<_> = BackendArgs::parse().ports.into_iter().map(listen).collect();
    listeners.join_next().await.transpose()?.unwrap_or(Ok(()))
}

async fn listen(port: u16) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let listener = socket.listen(BACKLOG)?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut server = auto::Builder::new(TokioExecutor::new());
            server.http1().title_case_headers(true);
            _ = server.serve_connection_with_upgrades(TokioIo::new(stream), service_fn(respond)).await;
        });
    }
}

async fn respond(mut request: Request<Incoming>) -> hyper::Result<Reply> {
    while let Some(frame) = request.body_mut().frame().await {
        frame?;
    }

    let mut reply = match request.uri().path().rsplit('/').next() {
        Some("large") => whole(&LARGE_BODY[..]),
        Some("address") => whole(own_address(&request)),
        Some("events") => events(),
        Some("grpc") => grpc(),
        Some("socket") => accept_websocket(hyper::upgrade::on(request)),
        _ => whole("Hello, world!\n"),
    };
    reply.headers_mut().insert(header::SERVER, HeaderValue::from_static("bench"));
    Ok(reply)
}

fn typed(content_type: &'static str, body: BoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

fn whole(body: impl Into<Bytes>) -> Reply {
    typed("text/plain", Full::new(body.into()).boxed())
}

/// The router names the instance's address as the host.
fn own_address(request: &Request<Incoming>) -> String {
    let host_header = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    request.uri().authority().map(|authority| authority.as_str()).or(host_header).unwrap_or_default().into()
}

fn events() -> Reply {
    let mut ticks = interval(EVENT_PERIOD);
    // A burst of late events would reach the proxy in one read.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let frames = IntervalStream::new(ticks).map(|_| Ok(Frame::data(Bytes::from_static(EVENT))));
    typed("text/event-stream", BodyExt::boxed(StreamBody::new(frames)))
}

fn grpc() -> Reply {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    let frames = [Frame::data(Bytes::from_static(GRPC_MESSAGE)), Frame::trailers(trailers)];
    typed("application/grpc", BodyExt::boxed(StreamBody::new(stream::iter(frames.map(Ok)))))
}

fn accept_websocket(upgrade: OnUpgrade) -> Reply {
    tokio::spawn(answer_messages(upgrade));

    let mut reply = Reply::default();
    *reply.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    let headers = reply.headers_mut();
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(header::SEC_WEBSOCKET_ACCEPT, HeaderValue::from_static(websocket::ACCEPT));
    reply
}

async fn answer_messages(upgrade: OnUpgrade) -> io::Result<()> {
    let mut socket = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    let mut message = websocket::client_message();
    let answer = websocket::server_message();
    loop {
        socket.read_exact(&mut message).await?;
        socket.write_all(&answer).await?;
    }
}
