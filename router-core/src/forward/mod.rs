//! Sends leased requests to instances, streaming bodies both ways.
//!
//! Towards HTTP/1.1 instances the forwarder writes straight to a pooled socket from the request's
//! own task. That saves the channels and task switches of a general-purpose client, which cost a
//! fifth of a small request.

// How the files fit together, from the top down:
//
// - `forwarder` makes attempts until one gives a response. `request` is what they have in common,
//   including the `request_body` in its `upload`, and the `delivery` so far.
// - `http1` and `http2` each make one attempt, and end in a `response_body` or a `tunnel`.
// - `event_stream` and `websocket` know enough of their protocols to end a stream properly.
// - `deadline` limits an attempt's time. `abandoned` keeps the slot of a request that nobody waits for.
// - `transport` opens and pools connections. `encode` writes an HTTP/1.1 request, with `fissile_http1`.
// - `error` says why forwarding failed, and `error_response` tells the caller.

mod abandoned;
mod deadline;
mod delivery;
mod encode;
mod error;
mod error_response;
mod event_stream;
mod forwarder;
mod http1;
mod http2;
pub(crate) mod request;
mod request_body;
mod response_body;
mod transport;
mod tunnel;
mod upload;
mod websocket;

pub use delivery::Delivery;
pub use error::ForwardError;
pub use forwarder::Forwarder;
pub use request_body::RequestBody;
pub use response_body::ResponseBody;
pub use tunnel::{RunsTunnels, Tunnel, is_upgrade_request};
