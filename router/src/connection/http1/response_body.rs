//! Sends a response's body to an HTTP/1 caller, joining its small pieces into one write.

use std::{future::poll_fn, io};

use fissile_http1::encode::{self, CRLF, Framing};
use http::HeaderMap;
use http_body::Body;
use router_core::forward::ResponseBody;

use super::duplex::Duplex;
#[cfg(target_os = "linux")]
use super::splice;
use crate::{connection::socket::Transport, request::Exchange};

/// Pieces of a response are copied together up to this size, to be written as one.
const MAX_BUFFERED_BYTES: usize = 4096;

/// Sends the output, which holds the response's head, and then the body. The last bytes are left in the
/// output, so a small response is written by the caller of this function in one piece.
pub(super) async fn send<S: Transport>(
    duplex: &mut Duplex<'_, S>,
    exchange: &mut Exchange,
    body: &mut ResponseBody,
    framing: Framing,
    sends_trailers: bool,
) -> io::Result<()> {
    if framing == Framing::NoBody {
        return Ok(());
    }

    while !body.is_end_stream() {
        let frame = poll_fn(|cx| duplex.poll_step(cx, |cx| exchange.poll_response_frame(body, cx))).await?;
        let Some(frame) = frame.transpose().map_err(io::Error::other)? else { break };
        let data = match frame.into_data() {
            // An empty chunk would end the body.
            Ok(data) if data.is_empty() => continue,
            Ok(data) => data,
            Err(frame) => {
                end(&mut duplex.output, framing, frame.trailers_ref().filter(|_| sends_trailers));
                return Ok(());
            }
        };

        if framing == Framing::Chunked {
            encode::chunk_size(&mut duplex.output, data.len());
        }
        if duplex.output.len() + data.len() <= MAX_BUFFERED_BYTES {
            duplex.output.extend_from_slice(&data);
        } else {
            duplex.write_with(data).await?;
            // Only a body of known length is spliced, so this never lands inside a chunk. The future is
            // boxed to keep the connection's task small.
            #[cfg(target_os = "linux")]
            if splice::is_worthwhile(duplex, exchange, body) {
                Box::pin(splice::send(duplex.socket, exchange, body)).await?;
            }
        }
        if framing == Framing::Chunked {
            duplex.output.extend_from_slice(CRLF);
        }
    }

    end(&mut duplex.output, framing, None);
    Ok(())
}

fn end(output: &mut Vec<u8>, framing: Framing, trailers: Option<&HeaderMap>) {
    if framing == Framing::Chunked {
        encode::last_chunk(output, trailers.into_iter().flatten());
    }
}
