//! Sends a request's body that is still arriving to an HTTP/2 instance.
//!
//! It has a task of its own, so that it goes on while the caller isn't reading the response. It shares the
//! request's deadline through a lock.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http::HeaderMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::{task::JoinSet, time::Instant};

use crate::{
    forward::{
        deadline::Deadline,
        error::{BoxError, ForwardError},
        request_body::RequestBody,
        upload::NextFrame,
    },
    shared::reserved,
};

/// A set of the one task. Dropping it stops the upload.
pub(super) type UploadTask = JoinSet<()>;

/// What the request's task and the upload's task both know of one exchange.
#[derive(Clone)]
pub(super) struct SharedProgress(Arc<Mutex<ExchangeProgress>>);

pub(super) struct ExchangeProgress {
    pub(super) deadline: Deadline,
    /// Whether all of the request has been taken from the caller.
    pub(super) is_uploaded: bool,
    /// Why the request's body failed, if it did.
    caller_error: Option<BoxError>,
}

impl SharedProgress {
    /// For a request that has been sent whole, unless [`spawn`] is called.
    pub(super) fn new(deadline: Deadline) -> Self {
        Self(Arc::new(Mutex::new(ExchangeProgress { deadline, is_uploaded: true, caller_error: None })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ExchangeProgress> {
        self.0.lock()
    }

    /// Says whose fault an error is. A stream whose request body fails is reset, and that looks like the
    /// instance's doing.
    pub(super) fn attribute_error(&self, error: h2::Error) -> ForwardError {
        match self.lock().caller_error.take() {
            Some(cause) => ForwardError::of_request_body(cause),
            None => ForwardError::Broken(error.into()),
        }
    }
}

struct Upload<B> {
    body: B,
    /// Taken from the body already.
    peeked: Option<NextFrame>,
    stream: SendStream<Bytes>,
    progress: SharedProgress,
}

pub(super) fn spawn(
    body: impl RequestBody,
    peeked: Option<NextFrame>,
    stream: SendStream<Bytes>,
    progress: &SharedProgress,
) -> UploadTask {
    progress.lock().is_uploaded = false;
    let mut upload = Upload { body, peeked, stream, progress: progress.clone() };

    let mut task = JoinSet::new();
    // If the stream fails, whoever reads the response gets the error too.
    task.spawn(async move { _ = upload.run().await });
    task
}

impl<B: RequestBody> Upload<B> {
    async fn run(&mut self) -> Result<(), h2::Error> {
        loop {
            let frame = match poll_fn(|cx| self.poll_next_frame(cx)).await? {
                Some(Ok(frame)) => frame,
                Some(Err(error)) => {
                    self.progress.lock().caller_error = Some(error);
                    self.stream.send_reset(Reason::CANCEL);
                    return Ok(());
                }
                None => return self.send_last_data(Bytes::new()),
            };

            match frame.into_data() {
                Ok(data) if self.body.is_end_stream() => return self.send_last_data(data),
                Ok(data) => self.send_data(data).await?,
                Err(frame) => {
                    self.progress.lock().is_uploaded = true;
                    let trailers = frame.into_trailers().unwrap_or_default();
                    return self.stream.send_trailers(allowed_trailers(&trailers));
                }
            }
        }
    }

    /// The error says that the instance wants no more.
    fn poll_next_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<NextFrame, h2::Error>> {
        if let Poll::Ready(reason) = self.stream.poll_reset(cx)? {
            return Poll::Ready(Err(reason.into()));
        }
        let frame = match self.peeked.take() {
            Some(frame) => Poll::Ready(frame),
            None => Pin::new(&mut self.body).poll_frame(cx).map_err(Into::into),
        };

        let deadline = &mut self.progress.lock().deadline;
        let now = Instant::now();
        deadline.set_awaiting_upload(frame.is_pending(), now);
        if frame.is_ready() {
            deadline.note_progress(now);
        }
        frame.map(Ok)
    }

    /// `h2` buffers any amount. This waits for the instance's window, so that it has only one piece.
    async fn send_data(&mut self, data: Bytes) -> Result<(), h2::Error> {
        self.stream.send_data(data, false)?;
        self.stream.reserve_capacity(1);
        while self.stream.capacity() == 0 {
            let capacity = poll_fn(|cx| self.stream.poll_capacity(cx)).await;
            capacity.ok_or(Reason::STREAM_CLOSED)??;
        }
        Ok(())
    }

    fn send_last_data(&mut self, data: Bytes) -> Result<(), h2::Error> {
        self.progress.lock().is_uploaded = true;
        self.stream.send_data(data, true)
    }
}

impl<B> Drop for Upload<B> {
    /// An instance may refuse the rest of the body, and then nothing waits for the caller.
    fn drop(&mut self) {
        self.progress.lock().deadline.set_awaiting_upload(false, Instant::now());
    }
}

fn allowed_trailers(trailers: &HeaderMap) -> HeaderMap {
    let allowed = trailers.iter().filter(|(name, _)| reserved::is_callers_own(name.as_str()));
    allowed.map(|(name, value)| (name.clone(), value.clone())).collect()
}
