//! The fetcher's HTTP interface.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use fissile_storage::{ArchiveFile, ArchiveLoader, Digest};
use futures_util::{StreamExt, TryStreamExt};
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::ReaderStream;

use super::error::RequestError;
use super::protocol::{
    DRAINED_PATH, FILES_PREFIX, FetchRequest, KEEP_QUERY, LOAD_PATH, READY_PATH, RELEASE_PATH, STATE_PATH,
    UNLOAD_PATH, WAIT_QUERY,
};
use super::sidecar::Sidecar;
use super::signing::SIGNATURE_HEADER;
use super::{tls, volumes};

/// Room for dozens of secrets of the largest size.
const MAX_JSON_BODY_BYTES: usize = 64 << 20;
const DOWNLOAD_CHUNK_BYTES: usize = 256 << 10;
/// The pause after a failed `accept`, as when file descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
/// For a client's first byte, and again for its TLS handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn serve(listener: TcpListener, acceptor: TlsAcceptor, sidecar: Arc<Sidecar>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        tokio::spawn(serve_connection(stream, acceptor.clone(), sidecar.clone()));
    }
}

async fn serve_connection(stream: TcpStream, acceptor: TlsAcceptor, sidecar: Arc<Sidecar>) {
    let Ok(is_tls) = timeout(HANDSHAKE_TIMEOUT, tls::starts_with_handshake(&stream)).await else { return };
    if !is_tls {
        serve_http(stream, sidecar).await;
    } else if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
        serve_http(stream, sidecar).await;
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, sidecar: Arc<Sidecar>) {
    let service = hyper::service::service_fn(move |request| {
        let response = handle(sidecar.clone(), request);
        async { Ok::<_, Infallible>(response.await.into_response()) }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new());
    _ = server.serve_connection(TokioIo::new(stream), service).await;
}

/// Answers the paths that anyone may call, and demands a signature for the rest.
async fn handle(sidecar: Arc<Sidecar>, request: Request<Incoming>) -> Result<Response, RequestError> {
    let (head, body) = request.into_parts();
    match head.uri.path() {
        // Routers count open WebSockets themselves, so the runtimes' reports need only an answer.
        "/healthz" | "/wsevent/start" | "/wsevent/end" => Ok(empty_response()),
        // A router that is cut off from the feed asks this before it trusts the pod's address.
        "/identity" => Ok(sidecar.settings.verifier.pod_uid().to_owned().into_response()),
        READY_PATH if sidecar.is_serving() => Ok(empty_response()),
        READY_PATH => Err(RequestError::new(StatusCode::SERVICE_UNAVAILABLE, "no function is loaded")),
        DRAINED_PATH => {
            sidecar.drained().await;
            Ok(empty_response())
        }
        _ => {
            let digest = verify_signature(&sidecar, &head).ok_or_else(not_signed)?;
            let body = SignedBody { body: Body::new(body), digest };
            handle_signed(sidecar, &head, body).await
        }
    }
}

/// The digest that the body must have, if the request is signed for this pod.
fn verify_signature(sidecar: &Sidecar, head: &Parts) -> Option<Digest> {
    let header = head.headers.get(SIGNATURE_HEADER)?.to_str().ok()?;
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    sidecar.settings.verifier.verify(head.method.as_str(), target, header)
}

async fn handle_signed(
    sidecar: Arc<Sidecar>,
    head: &Parts,
    body: SignedBody,
) -> Result<Response, RequestError> {
    let path = head.uri.path();
    if let Some(name) = path.strip_prefix(FILES_PREFIX) {
        return handle_file(sidecar.file_path(name)?, head, body).await;
    }

    match path {
        STATE_PATH => {
            let wait_for_runtime = head.uri.query() == Some(WAIT_QUERY);
            let state = sidecar.state(wait_for_runtime).await;
            return Ok(axum::Json(state).into_response());
        }
        LOAD_PATH => {
            let request = body.read_json().await?;
            // In a task of its own the load goes on if the daemon disconnects, so that the next
            // daemon finds a clear outcome.
            let load = tokio::spawn(sidecar.load(request));
            load.await.map_err(io::Error::other)??;
        }
        UNLOAD_PATH => {
            let request = body.read_json().await?;
            sidecar.unload(request).await?;
        }
        RELEASE_PATH => sidecar.release(),
        _ => return Err(RequestError::new(StatusCode::NOT_FOUND, "no such path")),
    }
    Ok(empty_response())
}

async fn handle_file(path: PathBuf, head: &Parts, body: SignedBody) -> Result<Response, RequestError> {
    let keep_packed = head.uri.query() == Some(KEEP_QUERY);
    match head.method {
        // The body is the archive's content.
        Method::PUT => {
            let chunks = body.body.into_data_stream();
            let chunks = chunks.map_err(|error| fissile_storage::Error::Transfer(error.to_string()));
            ArchiveLoader::lay_out_stream(chunks.boxed(), body.digest, &path, keep_packed).await?;
        }
        Method::POST => {
            let FetchRequest { archive, egress } = body.read_json().await?;
            ArchiveLoader::default().with_egress(egress).lay_out(&archive, &path, keep_packed).await?;
        }
        Method::DELETE => volumes::remove(path).await?,
        _ => return download(path).await,
    }
    Ok(empty_response())
}

/// Sends a file as it is, or a folder as a zip.
async fn download(path: PathBuf) -> Result<Response, RequestError> {
    let pack = move || if path.is_dir() { ArchiveFile::folder(&path) } else { ArchiveFile::file(path) };
    let packed = tokio::task::spawn_blocking(pack).await.map_err(io::Error::other)??;

    let file = tokio::fs::File::open(packed.path()).await?;
    let body = Body::from_stream(ReaderStream::with_capacity(file, DOWNLOAD_CHUNK_BYTES));
    Ok(([(CONTENT_LENGTH, packed.size())], body).into_response())
}

/// A body that has yet to be checked against the digest that the daemon signed.
struct SignedBody {
    body: Body,
    digest: Digest,
}

impl SignedBody {
    async fn read_json<T: DeserializeOwned>(self) -> Result<T, RequestError> {
        let bytes = to_bytes(self.body, MAX_JSON_BODY_BYTES).await.map_err(unreadable)?;
        if Digest::of(&bytes) != self.digest {
            return Err(not_signed());
        }
        serde_json::from_slice(&bytes).map_err(unreadable)
    }
}

fn empty_response() -> Response {
    StatusCode::OK.into_response()
}

fn unreadable(cause: impl std::fmt::Display) -> RequestError {
    RequestError::new(StatusCode::BAD_REQUEST, format!("can't read the order: {cause}"))
}

fn not_signed() -> RequestError {
    RequestError::new(StatusCode::UNAUTHORIZED, "this order is not signed for this pod")
}
