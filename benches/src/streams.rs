//! Loads a proxy with WebSockets or event streams, and prints how many messages came back.

use std::{
    io,
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use clap::{Parser, ValueEnum};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    task::JoinSet,
    time::timeout,
};

mod websocket;

static MESSAGES: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, ValueEnum)]
enum Protocol {
    Websocket,
    Events,
}

#[derive(Parser)]
struct StreamsArgs {
    protocol: Protocol,
    proxy: SocketAddr,
    #[arg(long)]
    connections: usize,
    #[arg(long)]
    seconds: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let args = StreamsArgs::parse();
    let mut connections = JoinSet::new();
    for _ in 0..args.connections {
        match args.protocol {
            Protocol::Websocket => connections.spawn(exchange_messages(args.proxy)),
            Protocol::Events => connections.spawn(read_events(args.proxy)),
        };
    }

    // A connection ends only if it fails.
    if let Ok(Some(outcome)) = timeout(Duration::from_secs(args.seconds), connections.join_next()).await {
        return outcome?;
    }
    println!("{} messages", MESSAGES.load(Relaxed));
    Ok(())
}

/// Sends a request, and reads the head of a response that must have this status.
async fn open(
    proxy: SocketAddr,
    path: &str,
    headers: &str,
    status: &str,
) -> io::Result<BufReader<TcpStream>> {
    let mut stream = BufReader::new(TcpStream::connect(proxy).await?);
    stream.get_ref().set_nodelay(true)?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: bench\r\n{headers}\r\n").as_bytes()).await?;

    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    if head.split(' ').nth(1) != Some(status) {
        return Err(io::Error::other(format!("the response is {head:?}")));
    }
    Ok(stream)
}

async fn exchange_messages(proxy: SocketAddr) -> io::Result<()> {
    let key = websocket::KEY;
    let headers = format!(
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n"
    );
    let mut stream = open(proxy, "/bench/socket", &headers, "101").await?;

    let message = websocket::client_message();
    let mut answer = websocket::server_message();
    loop {
        stream.write_all(&message).await?;
        stream.read_exact(&mut answer).await?;
        MESSAGES.fetch_add(1, Relaxed);
    }
}

async fn read_events(proxy: SocketAddr) -> io::Result<()> {
    let mut lines = open(proxy, "/bench/events", "", "200").await?.lines();
    while let Some(line) = lines.next_line().await? {
        if line.starts_with("data:") {
            MESSAGES.fetch_add(1, Relaxed);
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
