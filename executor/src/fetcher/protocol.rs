//! The paths and bodies of the requests between the daemon and a fetcher.
//!
//! Pods outlive an upgrade of the daemon, so fields may be added here but not changed.

use std::collections::BTreeMap;

use fissile_egress::EgressRules;
use fissile_resources::{Archive, ByteString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Where a fetcher listens.
pub const PORT: u16 = 8000;
/// Where a runtime listens.
pub(crate) const RUNTIME_PORT: u16 = 8888;

/// Answers once the pod can stop without failing a request. The runtime's `preStop` hook calls it.
pub(crate) const DRAINED_PATH: &str = "/drained";
/// Succeeds while a function is loaded.
pub(crate) const READY_PATH: &str = "/readyz";

// Requests for the paths below must be signed.
pub(super) const STATE_PATH: &str = "/v1/state";
pub(super) const LOAD_PATH: &str = "/v1/load";
pub(super) const UNLOAD_PATH: &str = "/v1/unload";
pub(super) const RELEASE_PATH: &str = "/v1/release";
/// Followed by a name in the shared volume.
pub(super) const FILES_PREFIX: &str = "/v1/files/";

/// The query that leaves a zip packed.
pub(super) const KEEP_QUERY: &str = "keep";
/// The query that gives the runtime a moment to start listening.
pub(super) const WAIT_QUERY: &str = "wait";

/// A POST that the fetcher is to send to the runtime.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RuntimeCall {
    pub(crate) path: String,
    /// Null for an empty body.
    pub(crate) body: Value,
    /// How many requests the function that it loads may have at once.
    #[serde(default)]
    pub(crate) request_limit: Option<u32>,
    /// Further headers, which may hold the function's token.
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, String>,
}

/// The body of [`LOAD_PATH`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LoadRequest {
    /// Empty unless the host is shared.
    pub(crate) selector: String,
    /// The fetcher keeps this for the next daemon, and doesn't read it.
    pub(crate) note: Value,
    /// The code's name in the shared volume.
    pub(crate) file: String,
    /// Where to get the code, unless it has been sent already.
    pub(crate) archive: Option<Archive>,
    /// Where that may be downloaded from.
    pub(crate) egress: EgressRules,
    pub(crate) keep_archive: bool,
    /// Decides whether a zip loses its wrapping folder. Without it, the folder stays.
    pub(crate) entry_point: Option<String>,
    pub(crate) secrets: BTreeMap<String, ByteString>,
    pub(crate) configs: BTreeMap<String, ByteString>,
    pub(crate) call: RuntimeCall,
}

/// The body of a POST to a file, which has the fetcher get an archive for itself.
#[derive(Serialize, Deserialize)]
pub(super) struct FetchRequest {
    /// It holds a literal or a URL.
    #[serde(flatten)]
    pub(super) archive: Archive,
    /// Where that may be downloaded from.
    #[serde(default)]
    pub(super) egress: EgressRules,
}

/// The body of [`UNLOAD_PATH`].
#[derive(Serialize, Deserialize)]
pub(crate) struct UnloadRequest {
    pub(crate) selector: String,
    /// `None` removes the function's files without telling the runtime.
    pub(crate) call: Option<RuntimeCall>,
}

/// The reply to [`STATE_PATH`], and the content of the fetcher's state file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FetcherState {
    /// Whether the runtime took a connection. It is found out only for [`WAIT_QUERY`].
    pub(crate) listening: bool,
    /// Whether this fetcher speaks TLS. One that doesn't is given no function.
    pub(crate) tls: bool,
    /// Whether the runtime has ended since it was given a function.
    #[serde(rename = "lost")]
    pub(crate) runtime_ended: bool,
    /// By selector.
    #[serde(rename = "tenants")]
    pub(crate) instances: BTreeMap<String, InstanceRecord>,
}

/// What a fetcher remembers of one [`LoadRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InstanceRecord {
    pub(crate) note: Value,
    pub(crate) file: String,
    /// False while it loads, and for good if that fails.
    pub(crate) loaded: bool,
}
