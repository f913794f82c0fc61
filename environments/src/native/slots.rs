//! An instance's slots. A call waits for one, or is declined.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::lease::{ConnectionGuard, SlotLease};
use super::response::{self, ResponseBody};

/// The router sends a token in this header if it can queue the request again.
const MAY_DECLINE_HEADER: HeaderName = HeaderName::from_static("x-fissile-may-decline");
/// A decline returns the token in this header, which proves that the function didn't run.
const DECLINED_HEADER: &str = "x-fissile-declined";
/// A short wait costs less than a trip to another instance.
const DECLINE_AFTER: Duration = Duration::from_millis(50);

pub(crate) struct Slots(Arc<Semaphore>);

pub(crate) enum Admission {
    Admitted(SlotLease),
    /// The answer to give in place of the function's.
    Refused(Response<ResponseBody>),
}

impl Slots {
    /// Without a valid count, there is no limit.
    pub(crate) fn new(count: Option<usize>) -> Self {
        let count = count.filter(|count| (1..Semaphore::MAX_PERMITS).contains(count));
        Self(Arc::new(Semaphore::new(count.unwrap_or(Semaphore::MAX_PERMITS))))
    }

    /// Waits for a slot, or declines the request. It removes the headers that are meant for the runtime.
    pub(crate) async fn admit(&self, headers: &mut HeaderMap, connection: ConnectionGuard) -> Admission {
        // The function must not see the token, or it could answer as if it had been declined.
        let decline_token = headers.remove(MAY_DECLINE_HEADER);
        // hyper has already noted `Expect`, and asks for the body when it is first read.
        headers.remove(http::header::EXPECT);

        let mut acquiring = Box::pin(self.0.clone().acquire_owned());
        let acquired = match decline_token {
            None => acquiring.await,
            Some(token) => match timeout(DECLINE_AFTER, &mut acquiring).await {
                Ok(acquired) => acquired,
                Err(_elapsed) => return Admission::Refused(decline(token, acquiring)),
            },
        };

        match acquired {
            Ok(permit) => Admission::Admitted(SlotLease { _permit: permit, _connection: connection }),
            Err(closed) => {
                Admission::Refused(response::text(StatusCode::INTERNAL_SERVER_ERROR, closed.to_string()))
            }
        }
    }
}

/// The response's head goes out at once, and its empty body ends when a slot is free. The router sends
/// nothing more in this request's place until then.
fn decline(
    token: HeaderValue,
    slot_is_free: impl Future<Output: Send> + Send + 'static,
) -> Response<ResponseBody> {
    let mut response = Response::new(response::empty_body_until(slot_is_free));
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response.headers_mut().insert(DECLINED_HEADER, token);
    response
}
