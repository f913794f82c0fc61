//! Checks the codec against hyper, in both directions. The tests and the fuzz targets share it.

pub(crate) mod requests;
pub(crate) mod responses;

use bytes::BytesMut;
use fissile_http1::{BodyDecoder, encode};
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Body {
    pub(crate) data: Vec<u8>,
    pub(crate) trailers: HeaderMap,
}

impl Body {
    async fn read_with_hyper(body: Incoming) -> Option<Self> {
        let collected = body.collect().await.ok()?;
        let trailers = collected.trailers().cloned().unwrap_or_default();
        Some(Self { data: collected.to_bytes().into(), trailers })
    }

    /// Returns what a reader should make of it.
    fn write(&self, out: &mut Vec<u8>, framing: encode::Framing) -> Self {
        match framing {
            encode::Framing::NoBody => return Self::default(),
            encode::Framing::Length(_) | encode::Framing::UntilClose => out.extend_from_slice(&self.data),
            encode::Framing::Chunked => {
                for chunk in self.data.chunks(17) {
                    encode::chunk_size(out, chunk.len());
                    out.extend_from_slice(chunk);
                    out.extend_from_slice(encode::CRLF);
                }
                encode::last_chunk(out, &self.trailers);
            }
        }

        let mut expected = self.clone();
        for name in ["connection", "content-length", "host", "transfer-encoding"] {
            expected.trailers.remove(name);
        }
        expected
    }
}

/// A connection whose input arrives in reads of one size.
struct Reads<'a> {
    unread: std::slice::Chunks<'a, u8>,
    input: BytesMut,
}

impl<'a> Reads<'a> {
    fn new(wire: &'a [u8], read_size: usize) -> Self {
        Self { unread: wire.chunks(read_size.max(1)), input: BytesMut::new() }
    }

    fn read_more(&mut self) -> Option<()> {
        self.input.extend_from_slice(self.unread.next()?);
        Some(())
    }

    fn body(&mut self, mut decoder: BodyDecoder) -> Option<Body> {
        let mut body = Body::default();
        while !decoder.is_done() {
            let data = decoder.take_data(&mut self.input).ok()?;
            body.data.extend_from_slice(&data);
            if let Some(trailers) = decoder.take_trailers(&mut self.input).ok()? {
                body.trailers = trailers;
            }
            if data.is_empty() && !decoder.is_done() && self.read_more().is_none() {
                decoder.end_input().ok()?;
            }
        }
        Some(body)
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
