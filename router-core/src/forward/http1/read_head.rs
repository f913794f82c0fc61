//! Reads a response's head from a connection.

use std::task::{Context, Poll, ready};

use fissile_http1::{Malformed, ResponseHead};
use http::Method;

use crate::forward::{
    error::{BoxError, ForwardError},
    transport::connection::Connection,
};

/// Why a response's head didn't arrive.
pub(super) enum HeadError {
    /// The connection ended without a byte of a final response.
    SilentClose(BoxError),
    Other(ForwardError),
}

/// Leaves the headers in the connection. Sets `saw_interim` if it skips an interim response, such as `100 Continue`.
pub(super) fn poll_head(
    connection: &mut Connection,
    method: &Method,
    saw_interim: &mut bool,
    cx: &mut Context<'_>,
) -> Poll<Result<ResponseHead, HeadError>> {
    // Endless interim responses can't keep this loop going, since Tokio's cooperative budget makes a
    // read pending in the end.
    loop {
        let Connection { parser, input, response_headers, .. } = connection;
        if !input.bytes.is_empty() {
            match parser.parse(&mut input.bytes, method, response_headers) {
                Ok(Some(head)) if head.is_interim() => {
                    *saw_interim = true;
                    continue;
                }
                Ok(Some(head)) => return Poll::Ready(Ok(head)),
                Ok(None) => {}
                Err(error) => return Poll::Ready(Err(HeadError::Other(ForwardError::Broken(error.into())))),
            }
        }

        match ready!(connection.poll_read_more(cx)) {
            Ok(0) => return Poll::Ready(Err(connection_ended(connection, Malformed::Truncated.into()))),
            Err(error) => return Poll::Ready(Err(connection_ended(connection, error.into()))),
            Ok(_) => {}
        }
    }
}

fn connection_ended(connection: &Connection, cause: BoxError) -> HeadError {
    if connection.input.bytes.is_empty() {
        HeadError::SilentClose(cause)
    } else {
        HeadError::Other(ForwardError::Broken(cause))
    }
}
