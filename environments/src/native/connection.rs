//! Serves one connection, and keeps it open until the function has finished its last request.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::UnixStream;

use super::lease::{ConnectionGuard, connection_guard};

pub(crate) const MAX_HEADERS: usize = 1024;

/// What a runtime does with its requests.
pub(crate) trait Host: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error = Box<dyn Error + Send + Sync>> + Send + 'static;

    /// A hang-up drops the future or the body. Whatever still runs for the request must keep `connection`.
    fn answer(
        &self,
        request: Request<Incoming>,
        connection: ConnectionGuard,
    ) -> impl Future<Output = Response<Self::Body>> + Send;
}

pub(crate) async fn serve(
    host: Arc<impl Host>,
    stream: impl AsyncRead + AsyncWrite + AsFd + Unpin + Send + 'static,
) -> io::Result<()> {
    // hyper has the stream, so a hang-up is watched for on a duplicate of its descriptor. The duplicate
    // is never read, so it doesn't matter that a TCP connection is given the type of a Unix one.
    let duplicate_fd = stream.as_fd().try_clone_to_owned()?;
    let duplicate = UnixStream::from_std(duplicate_fd.into())?;

    let (guard, guard_watcher) = connection_guard();
    let service = service_fn(move |request| {
        let host = host.clone();
        let guard = guard.clone();
        async move { Ok::<_, Infallible>(host.answer(request, guard).await) }
    });
    let serving = http1::Builder::new()
        .max_headers(MAX_HEADERS)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();

    // A hang-up drops the request: one that waits for a slot never runs, and one that runs is stopped.
    tokio::select! {
        biased;
        _ = wait_for_hang_up(&duplicate) => {}
        _ = serving => {}
    }

    // The router takes the end of the connection to mean that the slot is free, so the duplicate
    // keeps it open while a request is being stopped.
    guard_watcher.all_dropped().await;
    Ok(())
}

/// Returns once the peer has closed its half. hyper sees that only after a request's whole body is read.
async fn wait_for_hang_up(socket: &UnixStream) -> io::Result<()> {
    loop {
        let readiness = socket.ready(Interest::READABLE).await?;
        if readiness.is_read_closed() {
            return Ok(());
        }

        // Data has arrived, which is hyper's to read. Reporting `WouldBlock` makes Tokio clear the
        // readiness, so that the next wait lasts until there is a new event.
        _ = socket.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }
}
