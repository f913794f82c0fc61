//! From one trigger to its route, or to the reason why it can't have one.

use fissile_executor::Name;
use fissile_protocol::feed::{Cors, Guard, Route, Target};
use fissile_resources::{CorsConfig, HttpTrigger, Resource, Validate};

/// Fission's reason for a trigger that is wrong in a way that has no reason of its own.
pub(super) const OTHER_FAULT_REASON: &str = "MuxBuildFailed";

/// Whether a version of a trigger is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RouteStatus {
    pub(crate) trigger: Name,
    pub(crate) uid: String,
    pub(crate) generation: i64,
    pub(crate) rejection: Option<RouteRejection>,
}

/// Why a trigger is not served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RouteRejection {
    /// One of Fission's reasons.
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl RouteRejection {
    pub(super) fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message }
    }
}

pub(super) fn to_route(trigger: &HttpTrigger) -> Result<Route, RouteRejection> {
    validate_spec(trigger)?;

    let name = Name::of(trigger);
    let spec = &trigger.spec;
    let target = |function: &str, weight| Target { function: Some((&name.sibling(function)).into()), weight };
    let reference = &spec.function_ref;
    let workflow = reference.is_workflow().then(|| (&name.sibling(&reference.qualified_name())).into());
    let targets = if reference.is_workflow() {
        Vec::new()
    } else if reference.is_weighted() {
        reference.targets().into_iter().map(|(function, weight)| target(function, weight)).collect()
    } else {
        vec![target(&reference.qualified_name(), 1)]
    };
    if workflow.is_none() && targets.iter().all(|target| target.weight == 0) {
        return Err(RouteRejection::new(OTHER_FAULT_REASON, "spec.functionref: the weights total 0".into()));
    }

    // `FeedChanges` moves the targets into this.
    let policy = (!spec.access_policy.is_empty()).then(|| name.sibling(&spec.access_policy));
    let guard = policy.map(|policy| Guard { policy: policy.to_string(), ..Guard::default() });
    Ok(Route {
        id: name.to_string(),
        host: spec.host.clone(),
        methods: spec.effective_methods(),
        path: spec.path().to_owned(),
        prefix: spec.is_prefix(),
        keep_prefix: spec.keep_prefix,
        created: trigger.created().map_or(0, |time| time.as_second()),
        targets,
        cors: spec.cors_config.as_deref().map(cors_policy),
        asynchronous: spec.invocation_mode == "async",
        workflow,
        guard,
    })
}

/// The local API has validated its triggers, but a cluster's may hold anything. A fault outside the
/// spec doesn't affect the route, so it is let through.
fn validate_spec(trigger: &HttpTrigger) -> Result<(), RouteRejection> {
    let Err(faults) = trigger.validate() else { return Ok(()) };
    let Some(field) = faults.0.iter().find_map(|fault| fault.field.strip_prefix("spec.")) else {
        return Ok(());
    };

    let reason = match field.split('.').next() {
        Some("relativeurl" | "prefix") => "InvalidRouteTemplate",
        Some("corsConfig") => "InvalidCorsConfig",
        Some("ingressconfig" | "routeConfig") => "InvalidIngressConfig",
        _ => OTHER_FAULT_REASON,
    };
    Err(RouteRejection::new(reason, faults.to_string()))
}

fn cors_policy(config: &CorsConfig) -> Cors {
    Cors {
        allow_origins: config.allow_origins.clone(),
        allow_methods: config.allow_methods.clone(),
        allow_headers: config.allow_headers.clone(),
        expose_headers: config.expose_headers.clone(),
        allow_credentials: config.allow_credentials,
        max_age_seconds: config.effective_max_age().map_or(0, |age| age.as_secs()),
    }
}
