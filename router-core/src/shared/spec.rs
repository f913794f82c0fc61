//! How a control plane describes functions, aliases, routes and endpoints.

use std::time::Duration;

use http::HeaderName;

use super::{
    address::{Address, AddressCheck},
    function_name::FunctionName,
};

/// A function's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FunctionSpec {
    /// The function.
    pub name: FunctionName,
    /// Sent as `X-Fission-Function-Uid`.
    pub uid: String,
    /// Sent as `X-Fission-Function-Resourceversion`.
    pub resource_version: String,
    /// Time for one request, to the end of its response, without waits for the caller. Default: 60 s.
    pub timeout: Duration,
    /// Longest time that a request is held. Default: 120 s.
    pub hold_timeout: Duration,
    /// Balance over the endpoints. By default the first free one is taken, so the rest go idle.
    pub spread: bool,
    /// Don't tell the instance that a caller has left. Many servers would close the connection
    /// while their handler runs on, and its slot would be freed too soon.
    pub strict: bool,
    /// The instances' runtime declines a request when it is full, as Fissile's own do.
    pub declines_when_full: bool,
    /// Limits that replace `timeout`. With them, a WebSocket keeps its slot.
    pub streaming: Option<Streaming>,
    /// Where a request has its [sticky key](crate::Match::with_sticky_key).
    pub sticky: Option<Sticky>,
}

impl FunctionSpec {
    /// A function with default settings.
    pub fn new(name: FunctionName) -> Self {
        Self {
            name,
            uid: String::new(),
            resource_version: String::new(),
            timeout: Duration::from_secs(60),
            hold_timeout: Duration::from_secs(120),
            spread: false,
            strict: false,
            declines_when_full: false,
            streaming: None,
            sticky: None,
        }
    }
}

/// Where a request has its sticky key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sticky {
    /// The first value of this header.
    Header(HeaderName),
    /// The first value of this query parameter, decoded.
    QueryParameter(String),
}

/// The limits of a streaming function.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Streaming {
    /// Longest silence. Default: 60 s.
    pub idle_timeout: Duration,
    /// Longest stream. Default: no limit.
    pub max_duration: Option<Duration>,
}

impl Default for Streaming {
    fn default() -> Self {
        Self { idle_timeout: Duration::from_secs(60), max_duration: None }
    }
}

/// A name that stands for one function, or for a split between several.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AliasSpec {
    /// `<function>:<alias>`.
    pub name: FunctionName,
    /// Functions, not other aliases, and their weights. Each request draws one.
    pub targets: Vec<(FunctionName, u32)>,
}

impl AliasSpec {
    /// An alias of one function.
    pub fn new(name: FunctionName, function: FunctionName) -> Self {
        Self { name, targets: vec![(function, 1)] }
    }
}

/// Which requests go to which functions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteSpec {
    /// Unique among routes. The smaller id wins between routes of the same age.
    pub id: String,
    /// A hostname, compared without case and port. Empty, the default, matches every hostname.
    pub host: String,
    /// Upper case. A route that names all nine standard methods takes any other too, such as `PROPFIND`.
    /// Default: `GET`.
    pub methods: Vec<String>,
    /// A [template](crate::Template).
    pub path: String,
    /// Whether `path` is a prefix rather than the whole path.
    pub prefix: bool,
    /// Whether the function sees the prefix.
    pub keep_prefix: bool,
    /// Any measure of age. The smaller value wins a tie.
    pub created: i64,
    /// Functions or aliases, and their weights. Each request draws one.
    pub targets: Vec<(FunctionName, u32)>,
    /// The CORS policy. Without one, CORS is left to the function.
    pub cors: Option<Cors>,
    /// Its requests are to be queued and answered with 202. This crate only [says so](crate::Match::is_asynchronous).
    pub asynchronous: bool,
    /// Its one target names a workflow, and it is served though no function has that name. This crate only
    /// [says so](crate::Match::starts_workflow), and grants no lease for it.
    pub starts_workflow: bool,
    /// The id of the access policy that callers must pass. The route then keeps its requests even while its
    /// functions are missing, so that none falls to a route that is open.
    pub policy: Option<String>,
}

impl RouteSpec {
    /// A `GET` route for exactly `path`, to one function.
    pub fn new(id: impl Into<String>, path: impl Into<String>, function: FunctionName) -> Self {
        Self {
            id: id.into(),
            host: String::new(),
            methods: vec!["GET".into()],
            path: path.into(),
            prefix: false,
            keep_prefix: false,
            created: 0,
            targets: vec![(function, 1)],
            cors: None,
            asynchronous: false,
            starts_workflow: false,
            policy: None,
        }
    }
}

/// Which web origins may call a route, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cors {
    /// `scheme://host[:port]`, or `*` for all. `*` never allows credentials.
    pub allow_origins: Vec<String>,
    /// Empty means the route's methods.
    pub allow_methods: Vec<String>,
    /// Request headers that a preflight allows.
    pub allow_headers: Vec<String>,
    /// Response headers that scripts may read.
    pub expose_headers: Vec<String>,
    /// Whether cookies and other credentials may be sent.
    pub allow_credentials: bool,
    /// How long a preflight may be cached.
    pub max_age: Option<Duration>,
}

/// One instance of a function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EndpointSpec {
    /// Unique among endpoints, and never reused for another instance.
    pub id: String,
    /// The function that it runs.
    pub function: FunctionName,
    /// Where it listens. Fixed for the life of the id.
    pub address: Address,
    /// How many requests may be in flight there. Default: 1. Above a million there is no limit.
    pub slots: u32,
    /// Serves one request, then counts as drained.
    pub single_use: bool,
    /// Sent as `X-Fission-Function-Selector` unless empty, for hosts that run many functions.
    pub selector: String,
    /// Speaks HTTP/2 without TLS.
    pub http2: bool,
    #[cfg_attr(not(feature = "forward"), allow(dead_code))]
    pub(crate) address_check: Option<AddressCheck>,
}

impl EndpointSpec {
    /// An HTTP/1.1 endpoint with one slot.
    pub fn new(id: impl Into<String>, function: FunctionName, address: impl Into<Address>) -> Self {
        Self {
            id: id.into(),
            function,
            address: address.into(),
            slots: 1,
            single_use: false,
            selector: String::new(),
            http2: false,
            address_check: None,
        }
    }
}
