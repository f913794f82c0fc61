//! Turns the feed's messages into a router's changes.

use std::{collections::HashSet, time::Duration};

use fissile_protocol::feed::{self, Bucket, change::Kind};

use crate::{
    control::{
        change::{Change, NamespaceSpec},
        snapshot::SnapshotScope,
    },
    shared::{
        address::AddressCheck,
        function_name::FunctionName,
        spec::{AliasSpec, Cors, EndpointSpec, FunctionSpec, RouteSpec, Sticky, Streaming},
        start_failure::{FailureReason, StartFailure},
    },
};

/// The scope of a snapshot that has only some buckets whole.
pub(super) struct ReplacedBuckets(HashSet<u32>);

impl From<feed::Buckets> for ReplacedBuckets {
    fn from(buckets: feed::Buckets) -> Self {
        Self(buckets.numbers.into_iter().collect())
    }
}

impl SnapshotScope for ReplacedBuckets {
    fn has_object(&self, namespace: &str, name: &str) -> bool {
        self.0.contains(&Bucket::of(namespace, name).into())
    }

    fn has_endpoints_of(&self, function: &FunctionName) -> bool {
        self.0.contains(&Bucket::of_endpoints(function.namespace(), function.name()).into())
    }
}

/// `None` for a change that this release doesn't know, or that names nothing it could act on.
pub(super) fn change(message: feed::Change) -> Option<Change> {
    let change = match message.kind? {
        Kind::PutFunction(function) => Change::PutFunction(function_spec(function)?),
        Kind::RemoveFunction(name) => Change::RemoveFunction(function_name(&name)),
        Kind::PutRoute(route) => Change::PutRoute(route_spec(route)),
        Kind::RemoveRoute(id) => Change::RemoveRoute(id),
        #[cfg(feature = "access")]
        Kind::PutPolicy(policy) => super::decode_policy::change(policy),
        #[cfg(feature = "access")]
        Kind::RemovePolicy(id) => Change::RemovePolicy(id),
        // The routes that name a policy then give no lease.
        #[cfg(not(feature = "access"))]
        Kind::PutPolicy(_) | Kind::RemovePolicy(_) => return None,
        Kind::PutNamespace(namespace) => Change::PutNamespace(namespace_spec(namespace)),
        Kind::RemoveNamespace(name) => Change::RemoveNamespace(name),
        Kind::PutEndpoint(endpoint) => Change::PutEndpoint(endpoint_spec(endpoint)?),
        Kind::DrainEndpoint(id) => Change::DrainEndpoint(id),
        Kind::CloseStreams(id) => Change::CloseStreams(id),
        Kind::PutAlias(alias) => {
            Change::PutAlias(AliasSpec { name: function_name(&alias.name?), targets: targets(alias.targets) })
        }
        Kind::RemoveAlias(name) => Change::RemoveAlias(function_name(&name)),
        Kind::SetAvailability(availability) => {
            let name = function_name(&availability.function?);
            Change::SetFailure(name, availability.failure.map(start_failure))
        }
    };
    Some(change)
}

fn function_name(message: &feed::FunctionName) -> FunctionName {
    FunctionName::new(&message.namespace, &message.name)
}

/// In the feed, a time of 0 means that none is set.
fn optional_millis(millis: u64) -> Option<Duration> {
    (millis > 0).then(|| Duration::from_millis(millis))
}

fn function_spec(message: feed::Function) -> Option<FunctionSpec> {
    let defaults = FunctionSpec::new(function_name(&message.name?));
    Some(FunctionSpec {
        name: defaults.name,
        uid: message.uid,
        resource_version: message.resource_version,
        timeout: optional_millis(message.timeout_ms).unwrap_or(defaults.timeout),
        hold_timeout: optional_millis(message.hold_timeout_ms).unwrap_or(defaults.hold_timeout),
        spread: message.spread,
        strict: message.strict,
        declines_when_full: message.declines_when_full,
        streaming: message.streaming.map(streaming),
        sticky: message.sticky.and_then(sticky),
    })
}

/// `None` for a name that no header can have. No request would have a key then.
fn sticky(message: feed::function::Sticky) -> Option<Sticky> {
    match message {
        feed::function::Sticky::StickyHeader(name) => name.parse().ok().map(Sticky::Header),
        feed::function::Sticky::StickyQueryParameter(name) => Some(Sticky::QueryParameter(name)),
    }
}

fn streaming(message: feed::Streaming) -> Streaming {
    let defaults = Streaming::default();
    Streaming {
        idle_timeout: optional_millis(message.idle_timeout_ms).unwrap_or(defaults.idle_timeout),
        max_duration: optional_millis(message.max_duration_ms),
    }
}

fn targets(messages: Vec<feed::Target>) -> Vec<(FunctionName, u32)> {
    let mut targets = Vec::new();
    for target in messages {
        if let Some(name) = &target.function {
            targets.push((function_name(name), target.weight));
        }
    }
    targets
}

fn namespace_spec(message: feed::Namespace) -> NamespaceSpec {
    NamespaceSpec {
        name: message.name,
        max_held: message.max_held.map(|max_held| max_held as usize),
        reservations: message.reservations.iter().filter_map(|text| text.parse().ok()).collect(),
    }
}

fn route_spec(mut message: feed::Route) -> RouteSpec {
    let mut policy = None;
    if let Some(guard) = message.guard.take() {
        policy = Some(guard.policy);
        message.targets = guard.targets;
        message.workflow = guard.workflow;
    }
    let targets = match &message.workflow {
        Some(workflow) => vec![(function_name(workflow), 1)],
        None => targets(message.targets),
    };
    RouteSpec {
        id: message.id,
        host: message.host,
        methods: message.methods,
        path: message.path,
        prefix: message.prefix,
        keep_prefix: message.keep_prefix,
        created: message.created,
        targets,
        cors: message.cors.map(cors),
        asynchronous: message.asynchronous,
        starts_workflow: message.workflow.is_some(),
        policy,
    }
}

fn cors(message: feed::Cors) -> Cors {
    Cors {
        allow_origins: message.allow_origins,
        allow_methods: message.allow_methods,
        allow_headers: message.allow_headers,
        expose_headers: message.expose_headers,
        allow_credentials: message.allow_credentials,
        max_age: (message.max_age_seconds > 0).then(|| Duration::from_secs(message.max_age_seconds)),
    }
}

fn endpoint_spec(message: feed::Endpoint) -> Option<EndpointSpec> {
    let Ok(address) = message.address.parse() else {
        tracing::warn!(endpoint = ?message.id, address = ?message.address, "refused an endpoint's address");
        return None;
    };
    let address_check = match message.address_check {
        None => None,
        Some(feed::endpoint::AddressCheck::Service(name)) => Some(AddressCheck::Service(name)),
        Some(feed::endpoint::AddressCheck::Identity(identity)) => {
            let Ok(address) = identity.address.parse() else {
                tracing::warn!(endpoint = ?message.id, address = ?identity.address, "refused an endpoint's check");
                return None;
            };
            Some(AddressCheck::Identity { address, expected: identity.expected })
        }
    };

    Some(EndpointSpec {
        id: message.id,
        function: function_name(&message.function?),
        address,
        slots: message.slots,
        single_use: message.single_use,
        selector: message.selector,
        http2: message.http2,
        address_check,
    })
}

fn start_failure(message: feed::Failure) -> StartFailure {
    let reason = match message.reason() {
        feed::FailureReason::SpecializationFailed => FailureReason::Specialization,
        feed::FailureReason::ExecutorUnavailable => FailureReason::Unavailable,
        feed::FailureReason::CapacityExceeded => FailureReason::Capacity,
    };
    StartFailure::new(reason, &message.message)
}
