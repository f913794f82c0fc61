//! Runs a program for one request: the body is its input, and its output is the response.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use bytes::{Bytes, BytesMut};
use http::header::ACCEPT;
use http::{Request, Response, StatusCode, request};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use tokio::sync::mpsc;

use super::content_type::sniff;
use super::program::Program;
use super::running_program::{ReadOutcome, RunningProgram};
use crate::native::lease::SlotLease;
use crate::native::response::{self, ResponseBody};

/// Output is buffered up to this size, so that the exit code can still decide the status.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
/// How many pieces of streamed output are read ahead of the caller.
const STREAM_QUEUE_LENGTH: usize = 2;
const EVENT_STREAM: &str = "text/event-stream";

pub(super) async fn invoke(
    program: &Program,
    request: Request<Incoming>,
    lease: SlotLease,
) -> Response<ResponseBody> {
    match run_program(program, request, lease).await {
        Ok(response) => response,
        Err(error) => {
            let message = format!("the function failed: {error}");
            eprintln!("{message}");
            response::text(StatusCode::INTERNAL_SERVER_ERROR, message)
        }
    }
}

async fn run_program(
    program: &Program,
    request: Request<Incoming>,
    lease: SlotLease,
) -> io::Result<Response<ResponseBody>> {
    let (head, body) = request.into_parts();
    let mut command = program.command();
    set_cgi_variables(&mut command, program, &head, body.size_hint().exact());
    command.stdin(if body.is_end_stream() { Stdio::null() } else { Stdio::piped() });

    let (mut running, stdin) = RunningProgram::start(command, lease)?;
    if let Some(stdin) = stdin {
        tokio::spawn(copy_body_to_stdin(body, stdin));
    }

    let mut output = BytesMut::new();
    if accepts_event_stream(&head) {
        return Ok(response::new(StatusCode::OK, EVENT_STREAM, stream_output(running, output)));
    }

    while output.len() < MAX_BUFFERED_BYTES {
        if running.read_output(&mut output).await? == ReadOutcome::Succeeded {
            let content_type = sniff(&output);
            return Ok(response::new(StatusCode::OK, content_type, response::whole_body(output.freeze())));
        }
    }
    let content_type = sniff(&output);
    Ok(response::new(StatusCode::OK, content_type, stream_output(running, output)))
}

fn accepts_event_stream(head: &request::Parts) -> bool {
    head.headers.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(EVENT_STREAM.as_bytes()))
}

fn set_cgi_variables(
    command: &mut Command,
    program: &Program,
    head: &request::Parts,
    body_length: Option<u64>,
) {
    let content_length = match body_length {
        Some(length) => length.to_string(),
        None => "-1".to_owned(),
    };
    command.env("REQUEST_METHOD", head.method.as_str());
    command.env("REQUEST_URI", head.uri.path_and_query().map_or("/", |target| target.as_str()));
    command.env("QUERY_STRING", head.uri.query().unwrap_or_default());
    command.env("CONTENT_LENGTH", content_length);

    for name in head.headers.keys() {
        // `Proxy` would set HTTP_PROXY, and a name with `_` could pose as one that the router sets.
        if name == "proxy" || name.as_str().contains('_') {
            continue;
        }

        // Fission keeps the hyphens, which no shell can read. Both spellings are set.
        let value = OsStr::from_bytes(head.headers[name].as_bytes());
        let variable = format!("HTTP_{}", name.as_str().to_ascii_uppercase());
        for spelling in [variable.replace('-', "_"), variable] {
            // A caller must not be able to replace one of the function's own variables.
            if !program.has_variable(&spelling) {
                command.env(spelling, value);
            }
        }
    }
}

/// Reads the whole body even if the program doesn't, so that the connection can be used again.
async fn copy_body_to_stdin(mut body: Incoming, stdin: ChildStdin) {
    let mut open_stdin = Some(stdin);
    while let Some(Ok(frame)) = body.frame().await {
        let Some(stdin) = &mut open_stdin else { continue };
        let Some(data) = frame.data_ref() else { continue };
        if stdin.write_all(data).await.is_err() {
            open_stdin = None;
        }
    }
}

/// A body that starts with `output_so_far`, and goes on with the rest of the program's output.
fn stream_output(running: RunningProgram, output_so_far: BytesMut) -> ResponseBody {
    let (sender, receiver) = mpsc::channel(STREAM_QUEUE_LENGTH);
    tokio::spawn(send_output(running, output_so_far, sender));
    response::streamed_body(receiver)
}

/// If the caller leaves, this returns, and dropping `running` kills the program.
async fn send_output(
    mut running: RunningProgram,
    mut output: BytesMut,
    sender: mpsc::Sender<io::Result<Bytes>>,
) {
    loop {
        let outcome = tokio::select! {
            outcome = running.read_output(&mut output) => outcome,
            () = sender.closed() => return,
        };

        let may_have_more = matches!(outcome, Ok(ReadOutcome::MoreOutput));
        let piece = outcome.map(|_| output.split().freeze());
        let caller_has_left = sender.send(piece).await.is_err();
        if caller_has_left || !may_have_more {
            return;
        }
    }
}
