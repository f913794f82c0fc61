//! The client of the environment protocol: the HTTP calls that load functions into a runtime and unload
//! them. The process backend uses it, and so does the fetcher in a pod.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use fissile_resources::Resource;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::Instant;

use crate::Workload;
use crate::load_extras::Headers;

const FINISH_PATH_HEADER: &str = "x-fissile-finish-path";
/// Reading a runtime's reply stops after this much.
const MAX_REPLY_BYTES: usize = 64 * 1024;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The pause between attempts to connect is the time so far, divided by this.
const POLL_INTERVAL_DIVISOR: u32 = 100;

/// Where a runtime listens.
#[derive(Clone, Debug)]
pub(crate) enum RuntimeAddress {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

/// Formats it as the feed does.
impl fmt::Display for RuntimeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

/// What a runtime has said in a successful reply.
pub(crate) struct Accepted {
    /// After a load: the path for [`RuntimeAddress::finish_calls`], if calls may outlast their responses.
    pub(crate) finish_path: Option<String>,
}

/// Why a call to a runtime has failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RuntimeCallError {
    #[error("the connection to the runtime failed: {0}")]
    Connection(#[from] io::Error),
    #[error("{}", if body.is_empty() { format!("the runtime answered {status}") } else { body.clone() })]
    Refused { status: StatusCode, body: String },
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl RuntimeAddress {
    /// Returns once something listens. The protocol has no other sign of readiness.
    pub(crate) async fn wait_until_listening(&self) {
        let began = Instant::now();
        while self.connect().await.is_err() {
            // An attempt costs microseconds, and these pauses add at most a hundredth to a long start.
            // An exponential backoff could add as much as the start itself.
            let pause = (began.elapsed() / POLL_INTERVAL_DIVISOR).max(MIN_POLL_INTERVAL);
            tokio::time::sleep(pause).await;
        }
    }

    /// Loads the code at `$USERFUNCVOL/user`, as version 1 of the protocol does.
    pub(super) async fn specialize_v1(
        &self,
        workload: &Workload,
        headers: &Headers,
    ) -> Result<Accepted, RuntimeCallError> {
        self.post("/specialize", "text/plain", String::new(), workload.request_limit, headers).await
    }

    /// Loads the code at the path `code`, as version 2 of the protocol does.
    pub(super) async fn specialize(
        &self,
        workload: &Workload,
        headers: &Headers,
        code: &Path,
        selector: &str,
        sandbox: Option<serde_json::Value>,
    ) -> Result<Accepted, RuntimeCallError> {
        let body = specialize_body(workload, code, selector, sandbox);
        let path = specialize_path(workload);
        self.post(path, "application/json", body.to_string(), workload.request_limit, headers).await
    }

    pub(super) async fn unload(&self, selector: &str) -> Result<(), RuntimeCallError> {
        let body = json!({"selector": selector});
        self.post("/v2/unload", "application/json", body.to_string(), None, &Headers::new()).await?;
        Ok(())
    }

    /// Returns once no call is running in the function.
    pub(super) async fn finish_calls(&self, finish_path: &str) -> Result<(), RuntimeCallError> {
        self.post(finish_path, "text/plain", String::new(), None, &Headers::new()).await?;
        Ok(())
    }

    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
        }
    }

    /// Makes one call, on a connection of its own. `request_limit` is how many requests the runtime is
    /// to let in at once.
    pub(crate) async fn post(
        &self,
        path: &str,
        content_type: &str,
        body: String,
        request_limit: Option<u32>,
        headers: &Headers,
    ) -> Result<Accepted, RuntimeCallError> {
        let request =
            build_request(path, content_type, body, request_limit, headers).map_err(io::Error::other)?;
        let stream = TokioIo::new(self.connect().await?);
        let handshake = http1::Builder::new().title_case_headers(true).handshake(stream);
        let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;

        let exchange = async {
            let response = sender.send_request(request).await.map_err(io::Error::other)?;
            read_reply(response).await
        };
        tokio::pin!(exchange);
        tokio::select! {
            result = &mut exchange => result,
            // The connection may end first. By then it has passed the whole reply or an error on.
            _ = connection => exchange.await,
        }
    }
}

fn build_request(
    path: &str,
    content_type: &str,
    body: String,
    request_limit: Option<u32>,
    headers: &Headers,
) -> http::Result<Request<Full<Bytes>>> {
    let mut request = Request::post(path).header(HOST, "localhost").header(CONTENT_TYPE, content_type);
    // The limit goes in a header, since version 1 has no body, and other runtimes may refuse a field
    // that they don't know.
    if let Some(limit) = request_limit {
        request = request.header(fissile_environments::REQUESTS_PER_POD_HEADER, limit);
    }
    for (name, value) in headers {
        request = request.header(name, value);
    }
    request.header(CONTENT_LENGTH, body.len()).body(Full::new(Bytes::from(body)))
}

async fn read_reply(response: Response<Incoming>) -> Result<Accepted, RuntimeCallError> {
    let status = response.status();
    let finish_path = response.headers().get(FINISH_PATH_HEADER).and_then(|path| path.to_str().ok());
    let finish_path = finish_path.map(str::to_owned);
    let mut frames = response.into_body();
    let mut body = Vec::new();
    while body.len() < MAX_REPLY_BYTES
        && let Some(Ok(frame)) = frames.frame().await
    {
        body.extend(frame.into_data().unwrap_or_default());
    }

    if status.is_success() || status.is_informational() {
        return Ok(Accepted { finish_path });
    }
    let body = String::from_utf8_lossy(&body).trim().to_owned();
    Err(RuntimeCallError::Refused { status, body })
}

/// Variables have a path of their own, so that a runtime which doesn't know them refuses the load. It would
/// otherwise run the function without them.
pub(crate) fn specialize_path(workload: &Workload) -> &'static str {
    if workload.variables_at_load().is_some() { "/v3/specialize" } else { "/v2/specialize" }
}

/// The body of a call to the [`specialize_path`].
pub(crate) fn specialize_body(
    workload: &Workload,
    code: &Path,
    selector: &str,
    sandbox: Option<serde_json::Value>,
) -> serde_json::Value {
    let function = &*workload.function;
    // A sandboxing runtime starts each line of output with this name, by which a version's logs are found.
    let name = if sandbox.is_some() { &*workload.name.name } else { function.name() };
    let metadata = json!({"name": name, "namespace": function.namespace(), "uid": function.uid()});
    let mut body = json!({
        "filepath": code.to_string_lossy(),
        "functionName": workload.entry_point,
        "url": "",
        "FunctionMetadata": metadata,
        "envVersion": workload.environment.resource.spec.version,
    });
    if !selector.is_empty() {
        body["selector"] = selector.into();
    }
    if let Some(sandbox) = sandbox {
        body["sandbox"] = sandbox;
    }
    if let Some(variables) = workload.variables_at_load() {
        body["variables"] = json!(variables.as_map());
    }
    body
}
