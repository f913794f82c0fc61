//! What a control plane tells a [`Router`](crate::Router).

use crate::matching::reservations::Reservation;
use crate::shared::{
    fault::Fault,
    function_name::FunctionName,
    spec::{AliasSpec, EndpointSpec, FunctionSpec, RouteSpec},
    start_failure::StartFailure,
};

/// One change to a router's state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// Adds or replaces a function. Its queue and endpoints stay.
    PutFunction(FunctionSpec),
    /// Removes a function, drains its endpoints and fails its held requests.
    RemoveFunction(FunctionName),
    /// Adds or replaces an alias. The routes that name it move to its targets, with no gap.
    PutAlias(AliasSpec),
    /// Removes an alias. The routes that name it are not served until it is put again.
    RemoveAlias(FunctionName),
    /// Adds or replaces a route. It is served while all its functions and aliases exist.
    PutRoute(RouteSpec),
    /// Removes the route with this id.
    RemoveRoute(String),
    /// Adds or replaces an access policy. Its provider's keys and its callers' rates carry over, unless the
    /// rule that they belong to changes.
    #[cfg(feature = "access")]
    PutPolicy(Box<crate::access::PolicySpec>),
    /// Removes the policy with this id. The routes that name it let nobody in until it is put again.
    #[cfg(feature = "access")]
    RemovePolicy(String),
    /// Sets a namespace's limit and reservations. A namespace needs none to have functions.
    PutNamespace(NamespaceSpec),
    /// Ends the limit and the reservations of the namespace with this name. Its functions stay.
    RemoveNamespace(String),
    /// Adds an endpoint to a known function, or changes its slots and undoes a drain. Requests
    /// in flight stay counted.
    PutEndpoint(EndpointSpec),
    /// Stops new requests to the endpoint with this id.
    /// [`Report::drained`](crate::Report::drained) names it once it has none in flight.
    DrainEndpoint(String),
    /// Drains the endpoint with this id, and [ends its streams](crate::Lease::close_order).
    CloseStreams(String),
    /// Sets or clears the reason why a function can't be started. While one is set and the
    /// function has no open endpoint, its requests fail at once.
    SetFailure(FunctionName, Option<StartFailure>),
}

/// What applies to all of a namespace's functions and routes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NamespaceSpec {
    /// As in a [`FunctionName`].
    pub name: String,
    /// How many requests may be held for all its functions together.
    pub max_held: Option<usize>,
    /// Where only the routes to its functions are served.
    pub reservations: Vec<Reservation>,
}

impl NamespaceSpec {
    /// A namespace with no limit and no reservations.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), max_held: None, reservations: Vec::new() }
    }
}

/// A change that was not applied. The others in its batch were.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{subject}: {fault}")]
#[non_exhaustive]
pub struct Refusal {
    /// The route's, policy's or endpoint's id, or the function's or alias's name.
    pub subject: String,
    /// What is wrong with it.
    pub fault: Fault,
}
