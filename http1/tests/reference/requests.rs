//! Requests: what we read against what hyper's server reads, and what it makes of those that we write.

use std::{cell::RefCell, convert::Infallible};

use bytes::Bytes;
use fissile_http1::{
    RequestParser,
    encode::{self, Framing},
};
use http::{HeaderMap, Method, Response, Version, header, request::Parts};
use http_body_util::Empty;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;

use super::{Body, Reads, block_on};

pub(crate) const MAX_HEAD_BYTES: usize = 128 * 1024;

#[derive(Debug, PartialEq)]
pub(crate) struct Request {
    method: Method,
    pub(crate) target: String,
    version: Version,
    headers: HeaderMap,
    pub(crate) body: Body,
}

impl Request {
    fn new(parts: Parts, body: Body) -> Self {
        let Parts { method, uri, version, headers, .. } = parts;
        Self { method, target: uri.to_string(), version, headers, body }
    }
}

/// Returns the requests that we accept from one connection's input, and how many hyper accepts.
///
/// Panics if our reading depends on the size of reads, if hyper reads any of those requests differently,
/// or if hyper doesn't get the same from our writing of one.
pub(crate) fn compare(wire: &[u8], read_size: usize) -> (Vec<Request>, usize) {
    let ours = read(wire, wire.len());
    assert_eq!(ours, read(wire, read_size), "the reading depends on the size of reads");

    let theirs = read_with_hyper(wire);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs);
    }
    ours.iter().for_each(check_writing);
    (ours, theirs.len())
}

fn read(wire: &[u8], read_size: usize) -> Vec<Request> {
    let mut reads = Reads::new(wire, read_size);
    let mut parser = RequestParser::new(MAX_HEAD_BYTES);
    let mut requests = Vec::new();
    loop {
        let (mut parts, ()) = http::Request::new(()).into_parts();
        let head = match parser.parse(&mut reads.input, &mut parts) {
            Ok(Some(head)) => head,
            Ok(None) if reads.read_more().is_some() => continue,
            Ok(None) | Err(_) => return requests,
        };
        let Some(body) = reads.body(head.body) else { return requests };
        requests.push(Request::new(parts, body));
        if !head.keep_alive {
            return requests;
        }
    }
}

fn read_with_hyper(wire: &[u8]) -> Vec<Request> {
    let requests = RefCell::new(Vec::new());
    let service = service_fn(async |request: http::Request<Incoming>| {
        let (parts, body) = request.into_parts();
        if let Some(body) = Body::read_with_hyper(body).await {
            requests.borrow_mut().push(Request::new(parts, body));
        }
        Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new()))
    });
    let socket = TokioIo::new(tokio::io::join(wire, tokio::io::sink()));
    let mut builder = http1::Builder::new();
    builder.half_close(true).max_headers(512).header_read_timeout(None);
    _ = block_on(builder.serve_connection(socket, service));
    requests.into_inner()
}

/// Writes the request's headers and body as a proxy would, with framing of its own.
fn check_writing(request: &Request) {
    let mut headers = request.headers.clone();
    let is_chunked = headers.remove(header::TRANSFER_ENCODING).is_some();
    headers.remove(header::CONTENT_LENGTH);
    let framing = if is_chunked { Framing::Chunked } else { Framing::Length(request.body.data.len() as u64) };

    let mut wire = b"POST / HTTP/1.1\r\n".to_vec();
    for (name, value) in &headers {
        encode::field(&mut wire, name, value);
    }
    encode::end_of_head(&mut wire, framing);
    let body = request.body.write(&mut wire, framing);

    let mut theirs = read_with_hyper(&wire);
    assert_eq!(theirs.len(), 1, "{:?}", Bytes::from(wire));
    theirs[0].headers.remove(header::TRANSFER_ENCODING);
    theirs[0].headers.remove(header::CONTENT_LENGTH);
    assert_eq!((&theirs[0].headers, &theirs[0].body), (&headers, &body));
}
