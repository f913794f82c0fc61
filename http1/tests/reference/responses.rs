//! Responses: what we read against what hyper's client reads, and what it makes of those that we write.

use bytes::Bytes;
use fissile_http1::{
    ResponseParser,
    encode::{self, Framing, InReplyTo},
};
use http::{HeaderMap, Method, Request, StatusCode, Version};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Body, Reads, block_on};

/// Room for the request that hyper sends before it reads the response.
const REQUEST_BUFFER_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: Body,
}

/// Which parsers accept a response.
#[derive(Debug, PartialEq)]
pub(crate) struct AcceptedBy {
    pub(crate) ours: bool,
    pub(crate) hyper: bool,
}

/// Panics if our reading depends on the size of reads, if we and hyper both accept the response and
/// disagree, or if hyper doesn't get the same from our writing of it.
pub(crate) fn compare(wire: &[u8], read_size: usize, method: &Method) -> AcceptedBy {
    let ours = read(wire, wire.len(), method);
    assert_eq!(ours, read(wire, read_size, method), "the reading depends on the size of reads");

    let theirs = read_with_hyper(wire, method);
    if let (Some(ours), Some(theirs)) = (&ours, &theirs) {
        assert_same(ours, theirs);
    }
    if let Some(ours) = &ours {
        check_writing(ours, method);
    }
    AcceptedBy { ours: ours.is_some(), hyper: theirs.is_some() }
}

fn assert_same(ours: &Response, theirs: &Response) {
    assert_eq!((ours.status, &ours.body), (theirs.status, &theirs.body));
    // We drop hop-by-hop headers and hyper doesn't, so only ours must all be among theirs.
    for (name, value) in &ours.headers {
        assert!(theirs.headers.get_all(name).iter().any(|other| other == value), "{name}: {value:?}");
    }
}

fn read(wire: &[u8], read_size: usize, method: &Method) -> Option<Response> {
    let mut reads = Reads::new(wire, read_size);
    let mut parser = ResponseParser::default();
    let mut headers = HeaderMap::new();
    loop {
        match parser.parse(&mut reads.input, method, &mut headers).ok()? {
            None => reads.read_more()?,
            Some(head) if head.is_interim() => {}
            Some(head) => {
                return Some(Response { status: head.status, headers, body: reads.body(head.body)? });
            }
        }
    }
}

fn read_with_hyper(wire: &[u8], method: &Method) -> Option<Response> {
    let (client, mut server) = tokio::io::duplex(wire.len() + REQUEST_BUFFER_BYTES);
    let wire = wire.to_vec();
    block_on(async {
        tokio::spawn(async move {
            _ = server.read(&mut [0; REQUEST_BUFFER_BYTES]).await;
            _ = server.write_all(&wire).await;
        });

        let handshake = http1::Builder::new().max_headers(512).handshake(TokioIo::new(client));
        let (mut sender, connection) = handshake.await.ok()?;
        tokio::spawn(connection);
        let request = Request::builder().method(method).body(Empty::<Bytes>::new()).ok()?;
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        Some(Response {
            status: head.status,
            headers: head.headers,
            body: Body::read_with_hyper(body).await?,
        })
    })
}

/// Writes the response in each framing that a caller can get.
fn check_writing(response: &Response, method: &Method) {
    let Response { status, headers, body } = response;
    let known_length = Some(body.data.len() as u64);
    for (version, length) in
        [(Version::HTTP_11, known_length), (Version::HTTP_11, None), (Version::HTTP_10, None)]
    {
        let mut wire = Vec::new();
        let request = InReplyTo { method, version, keep_alive: true };
        let framing = encode::response_head(&mut wire, *status, headers, length, request);
        let mut expected =
            Response { status: *status, headers: headers.clone(), body: body.write(&mut wire, framing) };
        if framing != Framing::Chunked {
            expected.body.trailers.clear();
        }
        if status.is_informational() || *status == StatusCode::NO_CONTENT {
            expected.headers.remove("content-length");
        }
        // Only a body that ends with its connection may swallow what follows it.
        if framing != Framing::UntilClose {
            wire.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
        }

        let theirs = read_with_hyper(&wire, method);
        assert_same(&expected, &theirs.unwrap_or_else(|| panic!("hyper refuses {:?}", Bytes::from(wire))));
    }
}
