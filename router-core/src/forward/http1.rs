//! One exchange with an HTTP/1.1 instance.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use http_body::Frame;
use tokio::time::Instant;

use super::{
    BoxError, Call, ForwardError, RequestBody, ResponseBody, Setback, connect,
    connection::Connection,
    deadline::Deadline,
    decode::Decoder,
    head::{self, Malformed, ResponseHead},
    pool::Pool,
    tunnel,
    upload::{Sending, UploadError},
};
use crate::{Lease, Outcome};

/// A response's head, and how far the request had got when it arrived.
pub(super) struct Answer {
    head: ResponseHead,
    upload: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Sending,
    Sent,
    /// The instance stopped reading. It may still have answered.
    Refused,
}

enum Stumble {
    /// The connection ended without a byte in reply.
    Silent(BoxError),
    Fatal(ForwardError),
}

/// Sends the request and reads the response's head.
pub(super) async fn exchange<B: RequestBody>(
    pool: &Pool,
    lease: &Lease,
    call: &mut Call<'_, B>,
    deadline: Deadline,
) -> Result<(Answer, Box<Connection>), Setback> {
    let mut pooled = pool.take(&lease.endpoint, call.granted);
    loop {
        let reused = pooled.is_some();
        let mut connection = match pooled.take() {
            Some(connection) => connection,
            None => connect(lease).await?,
        };
        let Call { request, upload, .. } = call;
        let edits = lease.edits(request, call.peer, call.id);
        head::write_request(&mut connection.head, request, &edits, upload.framing, call.wants_upgrade);
        connection.timer.as_mut().reset(deadline.at(call.granted));

        let mut progress = Progress::Sending;
        let head =
            poll_fn(|cx| poll_head(&mut connection, upload, &mut progress, &request.method, deadline, cx));
        return match head.await {
            Ok(head) => Ok((Answer { head, upload: progress }, connection)),
            // The instance may have closed an idle connection just as we used it.
            Err(Stumble::Silent(_)) if reused && upload.rewind(request.method.is_idempotent()) => continue,
            Err(Stumble::Silent(error)) if upload.is_unwritten() => {
                Err(Setback::Unreachable(std::io::Error::other(error)))
            }
            Err(Stumble::Silent(error)) => Err(Setback::Fatal(ForwardError::Broken(error))),
            Err(Stumble::Fatal(error)) => Err(Setback::Fatal(error)),
        };
    }
}

fn poll_head(
    connection: &mut Connection,
    upload: &mut impl Sending,
    progress: &mut Progress,
    method: &Method,
    deadline: Deadline,
    cx: &mut Context<'_>,
) -> Poll<Result<ResponseHead, Stumble>> {
    let broken = |error: BoxError| Stumble::Fatal(ForwardError::Broken(error));
    poll_upload(connection, upload, progress, deadline, cx).map_err(Stumble::Fatal)?;
    while let Poll::Ready(read) = connection.poll_fill(cx) {
        let error: BoxError = match read {
            Ok(0) => Malformed::Truncated.into(),
            Err(error) => error.into(),
            Ok(_) => match ResponseHead::parse(&mut connection.input, method)
                .map_err(|error| broken(error.into()))?
            {
                Some(head) => return Poll::Ready(Ok(head)),
                None if connection.timer.is_elapsed() => break,
                None => continue,
            },
        };
        return Poll::Ready(Err(if connection.input.is_empty() {
            Stumble::Silent(error)
        } else {
            broken(error)
        }));
    }
    if !connection.timer.is_elapsed() {
        ready!(connection.timer.as_mut().poll(cx));
    }
    Poll::Ready(Err(Stumble::Fatal(deadline.error())))
}

/// Moves the request along. The response is read alongside, so neither side can block the other.
fn poll_upload(
    connection: &mut Connection,
    upload: &mut (impl Sending + ?Sized),
    progress: &mut Progress,
    deadline: Deadline,
    cx: &mut Context<'_>,
) -> Result<(), ForwardError> {
    if *progress == Progress::Sending {
        let before = upload.progress();
        match upload.poll_send(connection, cx) {
            Poll::Pending => {}
            Poll::Ready(Ok(())) => *progress = Progress::Sent,
            Poll::Ready(Err(UploadError::Instance)) => *progress = Progress::Refused,
            Poll::Ready(Err(UploadError::Caller(error))) => return Err(ForwardError::Caller(error)),
        }
        if deadline.is_streaming() && upload.progress() != before {
            connection.timer.as_mut().reset(deadline.at(Instant::now()));
        }
    }
    Ok(())
}

/// Builds the caller's response, and decides who has the lease and the connection from here on.
pub(super) fn respond<B: RequestBody>(
    Answer { head, upload: progress }: Answer,
    mut connection: Box<Connection>,
    mut lease: Lease,
    call: &mut Call<'_, B>,
    deadline: Deadline,
    pool: &Arc<Pool>,
) -> Result<Response<ResponseBody>, ForwardError> {
    // hyper hands a response's map to the connection's next request, so this one goes round and round.
    let mut headers = std::mem::take(&mut call.request.headers);
    headers.clear();
    let switching = head.status == StatusCode::SWITCHING_PROTOCOLS;
    let unasked =
        if switching && !call.wants_upgrade { Err(Malformed::Invalid("status 101")) } else { Ok(()) };
    if let Err(error) = unasked.and_then(|()| head.copy_headers(&mut headers)) {
        lease.record(Outcome::Failed);
        return Err(ForwardError::Broken(error.into()));
    }
    call.record_answer(&mut lease, head.status);

    let buffered = connection.input.len() as u64;
    let body = if switching {
        tunnel::open(call.request, *connection, lease, deadline);
        ResponseBody::default()
    } else if head.decoder == Decoder::Length(buffered) || (head.decoder == Decoder::Done && buffered == 0) {
        // It is all here, so the instance is free before the caller has read a byte.
        let data = connection.input.split().freeze();
        if head.keep_alive && progress == Progress::Sent {
            pool.put(&lease.endpoint, connection, call.answered);
        }
        data.into()
    } else {
        let deadline = deadline.for_response(&headers);
        connection.timer.as_mut().reset(deadline.at(call.answered));
        ResponseBody::http1(Download {
            upload: (progress == Progress::Sending).then(|| Box::new(std::mem::take(&mut call.upload)) as _),
            pool: head.keep_alive.then(|| pool.clone()),
            live: Some((connection, lease)),
            decoder: head.decoder,
            progress,
            deadline,
        })
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, headers);
    Ok(response)
}

/// A response's body that is still arriving.
pub(super) struct Download {
    /// Until the body ends or fails.
    live: Option<(Box<Connection>, Lease)>,
    pub(super) decoder: Decoder,
    upload: Option<Box<dyn Sending>>,
    progress: Progress,
    deadline: Deadline,
    /// Where the connection goes afterwards, if it can be used again.
    pool: Option<Arc<Pool>>,
}

impl Download {
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ForwardError>>> {
        let frame = ready!(self.poll_next(cx));
        self.settle(frame.is_err());
        Poll::Ready(frame.transpose())
    }

    #[cfg(target_os = "linux")]
    pub(super) fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        pipe: std::os::fd::BorrowedFd<'_>,
    ) -> Poll<Result<usize, ForwardError>> {
        // Whatever is out of the ordinary is left for `poll_frame` to handle or report.
        let (Some((connection, _)), Decoder::Length(left)) = (&mut self.live, self.decoder) else {
            return Poll::Ready(Ok(0));
        };
        if self.progress == Progress::Sending || !connection.input.is_empty() || connection.timer.is_elapsed()
        {
            return Poll::Ready(Ok(0));
        }
        let moved = match connection.socket.poll_splice(cx, pipe, left.min(1 << 30) as usize) {
            Poll::Ready(moved) => moved.map_err(|error| ForwardError::Broken(error.into())),
            Poll::Pending => return connection.timer.as_mut().poll(cx).map(|()| Ok(0)),
        };
        if let Ok(moved @ 1..) = moved {
            self.decoder =
                if left == moved as u64 { Decoder::Done } else { Decoder::Length(left - moved as u64) };
            if self.deadline.is_streaming() {
                connection.timer.as_mut().reset(self.deadline.at(Instant::now()));
            }
        }
        self.settle(moved.is_err());
        Poll::Ready(moved)
    }

    /// Gives up the lease and the connection if the body has failed or ended.
    fn settle(&mut self, failed: bool) {
        if failed {
            self.live = None;
        } else if self.decoder == Decoder::Done
            && let Some((connection, lease)) = self.live.take()
            && let Some(pool) = &self.pool
            && self.progress == Progress::Sent
            && connection.input.is_empty()
        {
            pool.put(&lease.endpoint, connection, Instant::now());
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, ForwardError>> {
        let broken = |error: Malformed| ForwardError::Broken(error.into());
        let Some((connection, _)) = &mut self.live else { return Poll::Ready(Ok(None)) };
        if let Some(upload) = &mut self.upload {
            poll_upload(connection, &mut **upload, &mut self.progress, self.deadline, cx)?;
        }
        loop {
            let frame = self.decoder.decode(&mut connection.input).map_err(broken)?;
            if frame.is_some() || self.decoder == Decoder::Done {
                return Poll::Ready(Ok(frame));
            }
            // Checked first, since an instance that never pauses never lets the timer be polled.
            if connection.timer.is_elapsed() {
                return Poll::Ready(Err(self.deadline.error()));
            }
            match connection.poll_fill(cx).map_err(|error| ForwardError::Broken(error.into()))? {
                Poll::Ready(0) if self.decoder == Decoder::UntilClose => self.decoder = Decoder::Done,
                Poll::Ready(0) => return Poll::Ready(Err(broken(Malformed::Truncated))),
                Poll::Ready(_) if self.deadline.is_streaming() => {
                    connection.timer.as_mut().reset(self.deadline.at(Instant::now()));
                }
                Poll::Ready(_) => {}
                Poll::Pending => ready!(connection.timer.as_mut().poll(cx)),
            }
        }
    }
}
