//! Routing and request holding for proxies whose backends scale from zero.
//!
//! A proxy asks a [`Router`] for a request's [`Match`], and the match for a [`Lease`]: a slot on
//! one instance of the function. If no slot is free, the request waits in a bounded first-in,
//! first-out queue, and the control plane hears of it in a [`Report`]. The control plane answers
//! with a [`Change`] that adds an instance, and the request goes on.
//!
//! ```
//! use router_core::{Change, EndpointSpec, FunctionName, FunctionSpec, RouteSpec, Router};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::new();
//! let hello = FunctionName::new("default", "hello");
//! router.replace([
//!     Change::PutFunction(FunctionSpec::new(hello.clone())),
//!     Change::PutRoute(RouteSpec::new("greet", "/hello/{name}", hello)),
//! ]);
//!
//! // The control plane: start an instance when requests are waiting.
//! let control = router.clone();
//! tokio::spawn(async move {
//!     loop {
//!         for load in control.next_report().await.loads.into_iter().filter(|load| load.held > 0) {
//!             let address = std::net::SocketAddr::from(([127, 0, 0, 1], 9000));
//!             control.apply([Change::PutEndpoint(EndpointSpec::new("hello-1", load.function, address))]);
//!         }
//!     }
//! });
//!
//! // The proxy: the first request is held until that instance exists.
//! let lease = router.route("GET", "example.com", "/hello/world")?.acquire().await?;
//! assert_eq!(lease.address().to_string(), "127.0.0.1:9000");
//! # Ok(())
//! # }
//! ```
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | runtime | The program that loads functions and serves their requests |
//! | host | One process or pod that runs a runtime |
//! | instance | One version of one function, loaded on a host |
//! | endpoint | An instance as a router knows it: id, address, selector and slots |
//! | slot | Room for one request at an endpoint |
//! | alias | A name, `<function>:<alias>`, that stands for one function or a split between several |
//! | lease | A request's hold on a slot |
//! | stream | A WebSocket, another tunnel, or a `text/event-stream` response |
//! | held request | A request that waits in its function's queue for a slot |
//! | sticky key | A header's or query parameter's value, by which requests keep to one endpoint |
//! | delivery | An attempt at a queued call: a request to the internal route with `X-Fission-Invocation-Id` |
//! | decline | A full runtime's refusal of a request, which the router then queues again |
//!
//! # Layers
//!
//! The source has a folder for each layer. A layer imports only those that are listed before it.
//!
//! | Layer | Job | Main types |
//! |---|---|---|
//! | `shared` | The types that all layers use | [`FunctionSpec`], [`RouteSpec`], [`EndpointSpec`] |
//! | `matching` | Finds the route for a method, hostname and path | [`Template`], [`Miss`], [`Conflicts`] |
//! | `admission` | Leases a slot to a matched request, or holds it until one is free | [`Match`], [`Lease`] |
//! | `policy` | Judges a caller by one access policy | `PolicySpec`, `Denial` |
//! | `control` | Applies the control plane's changes, and reports back to it | [`Change`], [`Report`] |
//! | `edits` | Says which path and headers a function receives | [`Edits`], [`Peer`] |
//! | `forward` | Sends a leased request to its instance | `Forwarder` |
//! | `router.rs` | Puts matching, admission and control behind one handle | [`Router`] |
//! | `access` | Checks a matched request against its route's policy | `Authorizer`, `AccessLayer` |
//! | `service` | Takes a request through all of the above | `RouterService` |
//! | `watch` | Connects a router to a Fissile daemon | `Watch` |
//!
//! # Features
//!
//! By default the crate does no I/O, and depends on no HTTP, TLS or gRPC stack.
//!
//! | Feature | Adds |
//! |---|---|
//! | `access` | `access::Authorizer` and `access::AccessLayer`. Without them, a route that has a policy lets nobody in |
//! | `forward` | `forward::Forwarder`, which holds a matched request and sends it to an instance |
//! | `service` | `service::RouterService`, a tower service that routes, forwards and keeps metrics |
//! | `watch` | `watch::Watch`, which follows a Fissile daemon's feed |
//! | `watch-tls` | TLS for that feed |
//!
//! # What is lock-free
//!
//! Matching, taking and freeing a slot, joining and leaving a queue, and handing a slot to a
//! waiter take no lock. They use atomics, `arc-swap` snapshots, crossbeam's segmented queue and
//! Tokio's one-shot channel. Three things fall short of the textbook meaning:
//!
//! - Crossbeam's queue spins if another thread is descheduled in the middle of a push.
//! - While one thread sweeps cancelled waiters out of a queue, others leave it to serve that
//!   queue's waiters, and carry on.
//! - What the crate calls may lock: the allocator, a waiter's Tokio timer and waker, the regex
//!   crate's cache for routes with expressions, and a stream's wait for the order to close.
//!
//! [`Router::apply`], [`Router::replace`] and [`Router::next_report`] take locks that requests
//! never touch. A request to a route that has an access policy takes short locks, each on one shard of a
//! table: to find the policy, a token that was seen before, and its caller's rate.

#![forbid(unsafe_code)]

#[cfg(feature = "access")]
pub mod access;
mod admission;
mod control;
mod edits;
#[cfg(feature = "forward")]
pub mod forward;
mod matching;
#[cfg(feature = "access")]
mod policy;
mod router;
#[cfg(feature = "service")]
pub mod service;
mod shared;
#[cfg(feature = "watch")]
pub mod watch;

pub use admission::{
    context::Limits,
    error::AcquireError,
    lease::{Lease, Outcome},
    matched::Match,
};
pub use control::{
    change::{Change, NamespaceSpec, Refusal},
    report::{EndpointLoad, LatencyBucket, Load, Report, RouteCalls},
};
pub use edits::{caller::set_calling_function, peer::Peer, request::Edits, request_id::RequestId};
pub use matching::{
    conflicts::{Conflict, Conflicts},
    miss::{Miss, NameMiss},
    reservations::{InvalidReservation, Reservation, Reservations},
    template::Template,
};
pub use router::Router;
pub use shared::{
    address::Address,
    fault::{Fault, TemplateError},
    function_name::FunctionName,
    headers::request_host,
    identity::Identity,
    spec::{AliasSpec, Cors, EndpointSpec, FunctionSpec, RouteSpec, Sticky, Streaming},
    start_failure::{FailureReason, StartFailure},
};
