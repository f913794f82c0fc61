//! Verifies the signatures of requests on the internal listener, which can call any function by name.

use std::time::{Duration, SystemTime};

use bytes::{Bytes, BytesMut};
use fissile_protocol::signing::{
    self, Key, SIGNATURE_HEADER, Service, Signature, SignedRequest, TIMESTAMP_HEADER,
};
use http::{HeaderValue, Response, StatusCode, request::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use router_core::forward::{Delivery, ResponseBody};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    message::{IncomingBody, reply},
    work,
};

const MAX_BODY_BYTES: usize = 64 << 20;
/// A signature covers the body, so anyone can make the router buffer one. This bounds them all together.
const MAX_UNVERIFIED_BYTES: usize = 256 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct SignatureVerifier {
    /// There are two while the secret is being rotated. With none, every request is refused.
    keys: Vec<Key>,
    /// These are taken too, but only for the state API.
    state_api_keys: Vec<Key>,
    /// And these only for a run's history.
    history_keys: Vec<Key>,
    /// One permit for each byte that may still be buffered.
    unverified_bytes: Semaphore,
}

impl SignatureVerifier {
    pub(crate) fn new(secrets: &[String]) -> Self {
        let secrets = secrets.iter().filter(|secret| !secret.is_empty());
        let keys_for = |service| secrets.clone().map(|secret| Key::new(secret.as_bytes(), service)).collect();
        Self {
            keys: keys_for(Service::RouterInternal),
            state_api_keys: keys_for(Service::StateApi),
            history_keys: keys_for(Service::Workflow),
            unverified_bytes: Semaphore::new(MAX_UNVERIFIED_BYTES),
        }
    }

    /// Returns the request's body if its signature holds, and otherwise the status to refuse it with.
    pub(crate) async fn verify(&self, request: &Parts, body: IncomingBody) -> Result<Bytes, StatusCode> {
        if reply::is_cors_preflight(request) {
            return Err(StatusCode::FORBIDDEN);
        }

        // The headers are checked first, so that an unsigned or stale request's body is never read.
        let Some(signature) = parse_signature(request) else { return Err(StatusCode::UNAUTHORIZED) };
        if self.keys.is_empty() {
            return Err(StatusCode::UNAUTHORIZED);
        }

        let body = match tokio::time::timeout(BODY_TIMEOUT, self.read_body(body)).await {
            Ok(outcome) => outcome?,
            Err(_) => return Err(StatusCode::REQUEST_TIMEOUT),
        };
        let message = SignedRequest {
            method: request.method.as_str(),
            target: request.uri.path_and_query().map_or("/", |target| target.as_str()),
            body_sha256: signing::digest(&body.bytes),
        };
        let is_signed_with = |keys: &[Key]| keys.iter().any(|key| key.verify(message, &signature).is_ok());
        let is_valid = is_signed_with(&self.keys)
            || (work::is_state_path(request.uri.path()) && is_signed_with(&self.state_api_keys))
            || (request.uri.path().starts_with("/history/") && is_signed_with(&self.history_keys));
        if is_valid { Ok(body.bytes) } else { Err(StatusCode::UNAUTHORIZED) }
    }

    async fn read_body(&self, mut body: IncomingBody) -> Result<UnverifiedBody<'_>, StatusCode> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(StatusCode::PAYLOAD_TOO_LARGE);
        }

        let mut bytes = BytesMut::new();
        let mut reservation = self.reserve(0)?;
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| StatusCode::BAD_REQUEST)?;
            let data = frame.into_data().unwrap_or_default();
            if bytes.len() + data.len() > MAX_BODY_BYTES {
                return Err(StatusCode::PAYLOAD_TOO_LARGE);
            }
            reservation.merge(self.reserve(data.len())?);
            bytes.extend_from_slice(&data);
        }
        Ok(UnverifiedBody { bytes: bytes.freeze(), _reservation: reservation })
    }

    fn reserve(&self, bytes: usize) -> Result<SemaphorePermit<'_>, StatusCode> {
        self.unverified_bytes.try_acquire_many(bytes as u32).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    }
}

/// A body that counts against [`MAX_UNVERIFIED_BYTES`].
struct UnverifiedBody<'a> {
    bytes: Bytes,
    _reservation: SemaphorePermit<'a>,
}

fn parse_signature(request: &Parts) -> Option<Signature> {
    let timestamp = request.headers.get(TIMESTAMP_HEADER).map(HeaderValue::as_bytes);
    let hex = request.headers.get(SIGNATURE_HEADER).map(HeaderValue::as_bytes);
    Signature::parse(timestamp, hex, SystemTime::now()).ok()
}

/// The answer to a request that [`SignatureVerifier::verify`] has refused. It tells the sender that no
/// function saw the request.
pub(crate) fn signature_refusal(status: StatusCode) -> Response<ResponseBody> {
    let mut response = reply::empty(status);
    response.headers_mut().insert(Delivery::HEADER, Delivery::NeverSent.into());
    response
}
