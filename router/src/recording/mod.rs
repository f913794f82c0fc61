//! Records the requests that the daemon asks for. While it asks for none, a request reads one flag.
//!
//! `recorder` keeps the stream to the daemon and picks the requests. `in_progress` collects one request
//! and its response, and `redact` takes the credentials out before they leave the router. `markers` has
//! the headers and the path prefix that mark a request as recorded or replayed.

mod in_progress;
mod markers;
mod recorder;
mod redact;

pub(crate) use in_progress::Recording;
pub(crate) use markers::{is_marked_as_replay, original_target, remove_forged_markers};
pub(crate) use recorder::Recorder;
pub(crate) use redact::is_credential;
