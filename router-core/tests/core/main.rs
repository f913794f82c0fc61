//! The crate's public API. Only `forwarding` and `tokens` open sockets; the router's own tests cover the rest.

#[cfg(feature = "access")]
mod access;
mod aliases;
mod conflicts;
mod edits;
#[cfg(feature = "forward")]
mod forwarding;
mod holding;
mod matching;
mod matching_model;
mod namespaces;
mod queue_model;
mod reports;
mod sticky;
#[cfg(feature = "access")]
mod tokens;

use std::net::SocketAddr;

use proptest::test_runner::{Config, RngSeed};
use router_core::{Change, EndpointSpec, FunctionName, FunctionSpec, Limits, Match, RouteSpec, Router};

fn name(name: &str) -> FunctionName {
    FunctionName::new("default", name)
}

fn function(function: &str) -> Change {
    Change::PutFunction(FunctionSpec::new(name(function)))
}

fn endpoint_spec(id: &str, slots: u32) -> EndpointSpec {
    let mut spec = EndpointSpec::new(id, name("f"), SocketAddr::from(([127, 0, 0, 1], 9)));
    spec.slots = slots;
    spec
}

/// An endpoint of the function `f`.
fn endpoint(id: &str, slots: u32) -> Change {
    Change::PutEndpoint(endpoint_spec(id, slots))
}

fn drain(id: &str) -> Change {
    Change::DrainEndpoint(id.into())
}

/// A route to the function `f`, whose id is its path.
fn route(path: &str, edit: impl FnOnce(&mut RouteSpec)) -> Change {
    let mut spec = RouteSpec::new(path, path, name("f"));
    edit(&mut spec);
    Change::PutRoute(spec)
}

fn apply(router: &Router, changes: impl IntoIterator<Item = Change>) {
    assert_eq!(router.apply(changes), []);
}

/// A router with the function `f` at `/f`, and no endpoint.
fn cold_router(limits: Limits) -> (Router, Match) {
    let router = Router::with_limits(limits);
    apply(&router, [function("f"), route("/f", |_| {})]);
    let matched = router.route("GET", "", "/f").unwrap();
    (router, matched)
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
