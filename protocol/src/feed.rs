//! The watch stream between the control daemon and a router. `proto/feed.proto` is the reference.

use std::time::Duration;

pub use generated::*;

pub use crate::cursor::{BUCKETS, Bucket};

#[allow(missing_docs, clippy::all)]
mod generated {
    tonic::include_proto!("fissile.feed.v1");
}

/// Each side sends a message at least this often, even if it has nothing to say.
pub const HEARTBEAT: Duration = Duration::from_secs(2);

/// Each side gives up on a stream that has been silent for this long.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(7);

/// The slot count of an endpoint that takes any number of requests.
pub const UNLIMITED_SLOTS: u32 = u32::MAX;

/// The longest body of an asynchronous call.
pub const MAX_SUBMISSION_BODY_BYTES: usize = 10 << 20;

/// The longest body of a relayed request, which has room for the largest value in base64.
pub const MAX_WORK_REQUEST_BODY_BYTES: usize = 16 << 20;

/// The longest message of the service `Work`, in either direction.
pub const MAX_WORK_MESSAGE_BYTES: usize = 32 << 20;

/// The HTTP/2 window of one call of the service `Work`. The longest request needs no round trip for more.
pub const WORK_STREAM_WINDOW_BYTES: u32 = 17 << 20;

/// The HTTP/2 window of a connection that carries the service `Work`.
pub const WORK_CONNECTION_WINDOW_BYTES: u32 = 64 << 20;

/// What stands for a credential in a recording.
pub const REDACTED: &str = "REDACTED";

impl From<change::Kind> for Change {
    fn from(kind: change::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}
