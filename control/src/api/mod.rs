//! The local platform's API: the Kubernetes resource API over the embedded store, and the older
//! `/v2` controller API as a view of the same objects.
//!
//! A request passes through these files in this order, and each uses only those after it:
//!
//! - `listener` accepts TLS connections, and `router` picks a handler by the path.
//! - `authentication` finds out whose `token` a request has, and `authorization` says what a named one may do.
//! - `discovery` describes the API. `dispatch` hands a request for a resource to `read` or `write`,
//!   and `table` formats what `kubectl get` prints.
//! - `compat` has all that is there for Fission's clients: `/v2`, and the objects that are not stored.
//! - `write` changes stored objects, with the help of `patch`, once the `admission` service approves.
//! - `request`, `body`, `protobuf` and `error` are the types of requests and of failures.

mod admission;
mod authentication;
mod authorization;
mod body;
mod compat;
mod discovery;
mod dispatch;
mod error;
mod listener;
mod patch;
mod protobuf;
mod read;
mod request;
mod router;
mod table;
mod token;
mod write;

pub use self::admission::AdmissionOptions;
pub(crate) use self::admission::AdmissionService;
pub use self::compat::pods::{LocalPod, PodSource};
pub(crate) use self::compat::process_pods::ProcessPods;
#[cfg(test)]
pub(crate) use self::error::ApiError;
pub use self::listener::serve;
pub use self::router::Api;
pub use self::token::NamedToken;
pub use crate::logs::{LogLine, LogOptions};
