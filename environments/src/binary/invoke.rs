//! Runs a program for one request: the body is its input, and its output is the reply.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode, request};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;

use super::program::Program;

/// Output is held back up to this size, so that the exit code can still decide the status.
const HELD_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;
const EVENT_STREAM: &str = "text/event-stream";
const TEXT: &str = "text/plain; charset=utf-8";

pub(super) type Output = Either<Full<Bytes>, Streamed>;

pub(super) fn text(status: StatusCode, message: String) -> Response<Output> {
    reply(status, TEXT, Either::Left(message.into()))
}

fn reply(status: StatusCode, content_type: &'static str, body: Output) -> Response<Output> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) async fn invoke(program: &Program, request: Request<Incoming>) -> Response<Output> {
    run(program, request).await.unwrap_or_else(|error| {
        let message = format!("the function failed: {error}");
        eprintln!("{message}");
        text(StatusCode::INTERNAL_SERVER_ERROR, message)
    })
}

async fn run(program: &Program, request: Request<Incoming>) -> io::Result<Response<Output>> {
    let (head, body) = request.into_parts();
    let mut command = program.command();
    describe_request(&mut command, &head, body.size_hint().exact());
    command.stdin(if body.is_end_stream() { Stdio::null() } else { Stdio::piped() });
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    if let Some(stdin) = child.stdin.take() {
        tokio::spawn(feed(body, stdin));
    }
    let stdout = child.stdout.take().ok_or_else(|| io::Error::other("its output is not connected"))?;
    let mut running = Running { child: Some(child), stdout };

    let mut held = BytesMut::new();
    if head.headers.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(EVENT_STREAM.as_bytes())) {
        return Ok(reply(StatusCode::OK, EVENT_STREAM, running.stream(held)));
    }
    while held.len() < HELD_BYTES {
        if !running.read(&mut held).await? {
            return Ok(reply(StatusCode::OK, sniff(&held), Either::Left(held.freeze().into())));
        }
    }
    Ok(reply(StatusCode::OK, sniff(&held), running.stream(held)))
}

fn describe_request(command: &mut Command, head: &request::Parts, length: Option<u64>) {
    command.env("REQUEST_METHOD", head.method.as_str());
    command.env("REQUEST_URI", head.uri.path_and_query().map_or("/", |target| target.as_str()));
    command.env("QUERY_STRING", head.uri.query().unwrap_or_default());
    command.env("CONTENT_LENGTH", length.map_or_else(|| "-1".into(), |length| length.to_string()));
    // `Proxy` would set HTTP_PROXY, and a name with `_` could pose as one that the router sets.
    for name in head.headers.keys().filter(|name| *name != "proxy" && !name.as_str().contains('_')) {
        let value = OsStr::from_bytes(head.headers[name].as_bytes());
        let variable = format!("HTTP_{}", name.as_str().to_ascii_uppercase());
        // Fission keeps the hyphens, which no shell can read. Both spellings are set.
        command.env(variable.replace('-', "_"), value).env(variable, value);
    }
}

/// Reads the whole body even if the program doesn't, so that the connection can be used again.
async fn feed(mut body: Incoming, stdin: ChildStdin) {
    let mut stdin = Some(stdin);
    while let Some(Ok(frame)) = body.frame().await {
        if let (Some(pipe), Some(data)) = (&mut stdin, frame.data_ref())
            && pipe.write_all(data).await.is_err()
        {
            stdin = None;
        }
    }
}

fn sniff(output: &[u8]) -> &'static str {
    let start = output[..output.len().min(512)].trim_ascii_start().to_ascii_lowercase();
    let signatures: [(&[u8], &str); 7] = [
        (b"<!doctype html", "text/html; charset=utf-8"),
        (b"<html", "text/html; charset=utf-8"),
        (b"<?xml", "text/xml; charset=utf-8"),
        (b"\x89png", "image/png"),
        (b"\xff\xd8\xff", "image/jpeg"),
        (b"gif8", "image/gif"),
        (b"%pdf-", "application/pdf"),
    ];
    match signatures.iter().find(|(signature, _)| start.starts_with(signature)) {
        Some((_, content_type)) => content_type,
        None if start.contains(&0) => "application/octet-stream",
        None => TEXT,
    }
}

/// Dropping it kills the program, as happens when the caller hangs up.
struct Running {
    child: Option<Child>,
    stdout: ChildStdout,
}

impl Drop for Running {
    fn drop(&mut self) {
        // `kill_on_drop` alone would leave a zombie until the runtime's next request.
        if let (Some(mut child), Ok(runtime)) = (self.child.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { child.kill().await });
        }
    }
}

impl Running {
    /// Appends more output. At its end, gives `false` if the program has succeeded.
    async fn read(&mut self, into: &mut BytesMut) -> io::Result<bool> {
        into.reserve(READ_BYTES);
        if self.stdout.read_buf(into).await? > 0 {
            return Ok(true);
        }
        let Some(child) = &mut self.child else { return Ok(false) };
        let status = child.wait().await?;
        self.child = None;
        if status.success() { Ok(false) } else { Err(io::Error::other(status.to_string())) }
    }

    fn stream(mut self, mut buffer: BytesMut) -> Output {
        let (sender, receiver) = mpsc::channel(2);
        tokio::spawn(async move {
            loop {
                let outcome = tokio::select! {
                    outcome = self.read(&mut buffer) => outcome,
                    () = sender.closed() => return,
                };
                let more = matches!(outcome, Ok(true));
                if sender.send(outcome.map(|_| buffer.split().freeze())).await.is_err() || !more {
                    return;
                }
            }
        });
        Either::Right(Streamed(receiver))
    }
}

/// Output that is sent as it comes. A failure breaks the connection, so it can't pass for complete.
pub(super) struct Streamed(mpsc::Receiver<io::Result<Bytes>>);

impl Body for Streamed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(cx).map_ok(Frame::data)
    }
}
