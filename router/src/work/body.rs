//! Reads a body whole, and bounds the memory of all such bodies together.
//!
//! Only bytes that have arrived count, so announcing a length takes nothing from others. A body that stops
//! arriving is given up early, so holding much of the budget takes steady traffic.

use std::{pin::pin, time::Duration};

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use super::refusal::Refusal;
use crate::message::BodyError;

const BUDGET_BYTES: usize = 128 << 20;
/// This much of each body doesn't count, so small requests pass even while large ones have used the budget up.
/// A connection's own buffers are as large.
const UNCOUNTED_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A body must end, or grow by [`MIN_PROGRESS_BYTES`], within this time.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_PROGRESS_BYTES: usize = 64 << 10;

pub(crate) struct BodyBudget {
    /// One permit for each byte that may still be buffered.
    free_bytes: Semaphore,
}

/// Keep it until the daemon has answered. It counts against the budget until it is dropped.
pub(crate) struct BufferedBody<'a> {
    pub(crate) bytes: Bytes,
    _reservation: SemaphorePermit<'a>,
}

impl Default for BodyBudget {
    fn default() -> Self {
        Self { free_bytes: Semaphore::new(BUDGET_BYTES) }
    }
}

impl BodyBudget {
    pub(crate) async fn read(
        &self,
        body: impl Body<Data = Bytes, Error: Into<BodyError>>,
        max_bytes: usize,
    ) -> Result<BufferedBody<'_>, Refusal> {
        if body.size_hint().lower() > max_bytes as u64 {
            return Err(too_large(max_bytes));
        }

        let mut body = pin!(body);
        let mut bytes = BytesMut::new();
        let mut reservation = self.reserve(0)?;
        let started = Instant::now();
        let mut deadline = started + PROGRESS_TIMEOUT;
        let mut length_at_last_progress = 0;
        while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| too_slow())? {
            let frame = frame.map_err(|error| unreadable(&error.into()))?;
            let data = frame.into_data().unwrap_or_default();
            let length = bytes.len() + data.len();
            if length > max_bytes {
                return Err(too_large(max_bytes));
            }

            let counted = length.saturating_sub(UNCOUNTED_BYTES);
            reservation.merge(self.reserve(counted - reservation.num_permits())?);
            bytes.extend_from_slice(&data);

            if length >= length_at_last_progress + MIN_PROGRESS_BYTES {
                length_at_last_progress = length;
                deadline = (Instant::now() + PROGRESS_TIMEOUT).min(started + BODY_TIMEOUT);
            }
        }
        Ok(BufferedBody { bytes: bytes.freeze(), _reservation: reservation })
    }

    fn reserve(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Refusal> {
        let reserved = self.free_bytes.try_acquire_many(bytes as u32);
        reserved.map_err(|_| Refusal::unavailable("the router is holding too many large bodies"))
    }
}

fn too_large(max_bytes: usize) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", max_bytes >> 20))
}

fn unreadable(error: &BodyError) -> Refusal {
    if error.is::<LengthLimitError>() {
        return Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body is larger than the route's policy allows",
        );
    }
    Refusal::new(StatusCode::BAD_REQUEST, "the body was cut short")
}

fn too_slow() -> Refusal {
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body arrived too slowly")
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::{Full, StreamBody};

    use super::*;

    const MAX_BYTES: usize = 16 << 20;

    /// Sends `first` bytes at once, and `each_second` more for ever.
    fn endless(first: usize, each_second: usize) -> impl Body<Data = Bytes, Error = Infallible> {
        let later = stream::repeat(each_second).then(async |length| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            length
        });
        let lengths = stream::iter([first]).chain(later);
        StreamBody::new(lengths.map(|length| Ok::<_, Infallible>(Frame::data(Bytes::from(vec![0; length])))))
    }

    async fn status_of(budget: &BodyBudget, body: impl Body<Data = Bytes, Error = Infallible>) -> u16 {
        budget
            .read(body, MAX_BYTES)
            .await
            .map_or_else(|refusal| refusal.into_text().status().as_u16(), |_| 200)
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_body_is_given_up_and_frees_its_bytes() {
        let budget = BodyBudget::default();
        for (each_second, limit) in [(1, PROGRESS_TIMEOUT), (MIN_PROGRESS_BYTES, BODY_TIMEOUT)] {
            let started = Instant::now();
            assert_eq!(status_of(&budget, endless(1 << 20, each_second)).await, 408);
            assert_eq!(started.elapsed().as_secs(), limit.as_secs());
            assert_eq!(budget.free_bytes.available_permits(), BUDGET_BYTES);
        }
    }

    #[tokio::test]
    async fn a_spent_budget_refuses_only_large_bodies() {
        let budget = BodyBudget { free_bytes: Semaphore::new(1000) };
        let of_length = |length| Full::new(Bytes::from(vec![0; length]));
        let held = budget.read(of_length(UNCOUNTED_BYTES + 1000), MAX_BYTES).await.unwrap();
        assert_eq!(status_of(&budget, of_length(UNCOUNTED_BYTES + 1)).await, 503);
        assert_eq!(status_of(&budget, of_length(UNCOUNTED_BYTES)).await, 200);

        drop(held);
        assert_eq!(status_of(&budget, of_length(UNCOUNTED_BYTES + 1)).await, 200);
    }
}
