//! HTTP bodies as a command's standard input and output.

use std::sync::Mutex;

use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime_wasi::cli::{IsTerminal, StdinStream, StdoutStream};
use wasmtime_wasi::p2::pipe::{ClosedInputStream, ClosedOutputStream};
use wasmtime_wasi::p2::{InputStream, OutputStream};
use wasmtime_wasi_http::WasiBody;
use wasmtime_wasi_http::p2::body::{HostIncomingBody, HostOutgoingBody, StreamContext};

use crate::lock;
use crate::network::CHUNK_BYTES;

/// Writes that may wait to be sent before the command has to.
const QUEUED_WRITES: usize = 16;

/// A stream that can be opened once, which is all that preview 1 does. It never asks for tokio's kind.
pub struct Once<S>(Mutex<Option<S>>);

pub fn input(body: WasiBody) -> Once<Box<dyn InputStream>> {
    Once(Mutex::new(HostIncomingBody::new(body).take_stream().map(|stream| Box::new(stream) as _)))
}

/// The body ends when the sandbox does, even if the command closes its output before it fails.
pub fn output() -> (Stdout, WasiBody) {
    let (mut open, body) = HostOutgoingBody::new(StreamContext::Response, None, QUEUED_WRITES, CHUNK_BYTES);
    (Stdout { stream: Once(Mutex::new(open.take_output_stream())), _open: open }, body)
}

pub struct Stdout {
    stream: Once<Box<dyn OutputStream>>,
    _open: HostOutgoingBody,
}

impl<S> IsTerminal for Once<S> {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl IsTerminal for Stdout {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdinStream for Once<Box<dyn InputStream>> {
    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        Box::new(tokio::io::empty())
    }

    fn p2_stream(&self) -> Box<dyn InputStream> {
        lock(&self.0).take().unwrap_or_else(|| Box::new(ClosedInputStream))
    }
}

impl StdoutStream for Stdout {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        lock(&self.stream.0).take().unwrap_or_else(|| Box::new(ClosedOutputStream))
    }
}
