//! Keeps a command's routes from taking the requests of others, and finds out whether they are served.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use fissile_control::{RouteConflict, route_conflicts};
use fissile_resources::{
    Condition, Error, FissionTenant, HttpTrigger, HttpTriggerSpec, Query, Resource, Tenancy,
};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{policies, polling::PollBackoff};
use crate::platform::Platform;

/// Some of the reasons that the daemon gives in a route's `RouteAdmitted` condition.
const ROUTE_CONFLICT: &str = "RouteConflict";
const ROUTE_RESERVED: &str = "RouteReserved";
const FUNCTION_NOT_FOUND: &str = "FunctionNotFound";
const WORKFLOW_NOT_FOUND: &str = "WorkflowNotFound";

/// How long the daemon may go without deciding on any of the routes. A cluster may have no daemon running.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(30);
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(5);
/// A conflict with a route that the same command has moved or deleted takes a moment to clear.
const CONFLICT_CLEARING_TIME: Duration = Duration::from_secs(2);

/// The keys are `namespace/name`, as in a [`RouteConflict`].
type RoutesById = BTreeMap<String, HttpTrigger>;

/// Whether the routes have the same host and path, and a method in common. The daemon also finds
/// routes that differ and still take each other's requests.
pub(crate) fn are_duplicates(one: &HttpTriggerSpec, other: &HttpTriggerSpec) -> bool {
    let has_same_path = one.path() == other.path() && one.is_prefix() == other.is_prefix();
    if !has_same_path || !one.host.eq_ignore_ascii_case(&other.host) {
        return false;
    }
    let other_methods = other.effective_methods();
    one.effective_methods().iter().any(|method| other_methods.contains(method))
}

/// The routes that a command is about to write, and all routes as they were before that.
pub(crate) struct ConflictCheck<'a> {
    platform: &'a Platform,
    own_routes: RoutesById,
    existing_routes: RoutesById,
    tenancy: Tenancy,
}

impl<'a> ConflictCheck<'a> {
    /// Call this before the routes are written. Fails if the platform would ignore a policy that one names.
    pub(crate) async fn begin(platform: &'a Platform, routes: Vec<HttpTrigger>) -> Result<Self> {
        let mut own_routes = by_id(routes);
        if own_routes.values().any(|route| !route.spec.access_policy.is_empty()) {
            policies::require_support(platform).await?;
        }
        let mut existing_routes = list_visible(platform, &own_routes).await?;
        let tenancy =
            if own_routes.is_empty() { Tenancy::default() } else { visible_tenancy(platform).await };
        forget_outsiders(&tenancy, &own_routes, &mut existing_routes);

        // The older route wins a conflict, and one that is yet to be created is the newest.
        for (id, route) in &mut own_routes {
            let created =
                existing_routes.get(id).and_then(|stored| stored.metadata.creation_timestamp.clone());
            route.metadata.creation_timestamp = Some(created.unwrap_or(Timestamp::MAX.into()));
        }
        Ok(Self { platform, own_routes, existing_routes, tenancy })
    }

    /// [`Self::begin`] for one route. Fails if it would conflict with another in any way, and
    /// [avoids a tie](Self::avoid_tie).
    pub(crate) async fn begin_without_conflicts(platform: &'a Platform, route: &HttpTrigger) -> Result<Self> {
        let conflict_check = Self::begin(platform, vec![route.clone()]).await?;
        conflict_check.refuse_reserved()?;
        conflict_check.refuse_duplicates()?;
        conflict_check.refuse_losers()?;
        conflict_check.refuse_takeovers()?;
        conflict_check.avoid_tie().await;
        Ok(conflict_check)
    }

    /// Leaves a route out of the checks because the command will delete it, unless it is one of the
    /// routes to be written.
    pub(crate) fn expect_deletion(&mut self, namespace: &str, name: &str) {
        let id = route_id(namespace, name);
        if !self.own_routes.contains_key(&id) {
            self.existing_routes.remove(&id);
        }
    }

    fn other_routes(&self) -> impl Iterator<Item = &HttpTrigger> {
        self.existing_routes
            .iter()
            .filter(|(id, _)| !self.own_routes.contains_key(*id))
            .map(|(_, route)| route)
    }

    /// All routes as they will be once the command's are written.
    fn predicted_routes(&self) -> impl Iterator<Item = &HttpTrigger> {
        // A route whose function doesn't exist takes no requests, unless it has a policy.
        let takes_requests = |route: &&HttpTrigger| {
            !route.spec.access_policy.is_empty()
                || admitted_condition(route).is_none_or(|condition| condition.reason != FUNCTION_NOT_FOUND)
        };
        self.own_routes.values().chain(self.other_routes().filter(takes_requests))
    }

    /// The conflicts that there will be once the routes are written.
    fn predicted_conflicts(&self) -> Vec<RouteConflict> {
        route_conflicts(self.predicted_routes())
    }

    /// The other routes that get the requests for the very path of one of the command's, each with a
    /// message. A route for `/a` beside the prefix `/a` does that, and is no conflict.
    pub(crate) fn winners_of_own_paths(&self) -> Vec<(&HttpTrigger, String)> {
        let probes = by_id(self.own_routes.values().map(probe_for_path).collect());
        let mut winners = Vec::new();
        for conflict in route_conflicts(self.predicted_routes().chain(probes.values())) {
            if probes.contains_key(&conflict.loser)
                && !self.own_routes.contains_key(&conflict.winner)
                && let Some(winner) = self.existing_routes.get(&conflict.winner)
            {
                winners.push((winner, conflict.message));
            }
        }
        winners
    }

    fn refuse_reserved(&self) -> Result<()> {
        for route in self.own_routes.values() {
            let HttpTriggerSpec { host, .. } = &route.spec;
            let path = route.spec.path();
            if let Some(owner) = self.tenancy.owner_of(host, path).filter(|owner| *owner != route.namespace())
            {
                bail!("{ROUTE_RESERVED}: {host}{path} is reserved for namespace '{owner}'");
            }
        }
        Ok(())
    }

    /// Fails if another route has the same host, path and method, even one that is not served.
    fn refuse_duplicates(&self) -> Result<()> {
        for other in self.other_routes() {
            if self.own_routes.values().any(|own| are_duplicates(&own.spec, &other.spec)) {
                bail!("{ROUTE_CONFLICT}: {} already has this host, path and method", title(other));
            }
        }
        Ok(())
    }

    /// Fails if writing the routes would take the requests of another route that has them now.
    pub(crate) fn refuse_takeovers(&self) -> Result<()> {
        let existing_conflicts = route_conflicts(self.existing_routes.values());
        let already_losing: BTreeSet<_> =
            existing_conflicts.into_iter().map(|conflict| conflict.loser).collect();

        let mut takeovers = Vec::new();
        for RouteConflict { loser, winner, message, .. } in self.predicted_conflicts() {
            let own_beats_other =
                self.own_routes.contains_key(&winner) && !self.own_routes.contains_key(&loser);
            if own_beats_other
                && !already_losing.contains(&loser)
                && let Some(route) = self.existing_routes.get(&loser)
            {
                takeovers
                    .push(format!("{} would no longer be served: {ROUTE_CONFLICT}: {message}", title(route)));
            }
        }
        ensure!(takeovers.is_empty(), "{}", takeovers.join("\n"));
        Ok(())
    }

    /// Fails if one of the routes would lose to another.
    pub(crate) fn refuse_losers(&self) -> Result<()> {
        let losses = self.predicted_losses();
        ensure!(losses.is_empty(), "{}", losses.join("\n"));
        Ok(())
    }

    /// A message for each conflict that one of the routes would lose.
    fn predicted_losses(&self) -> Vec<String> {
        let mut losses = Vec::new();
        for conflict in self.predicted_conflicts() {
            if let Some(route) = self.own_routes.get(&conflict.loser) {
                losses.push(format!("{}: {ROUTE_CONFLICT}: {}", title(route), conflict.message));
            }
        }
        losses
    }

    /// Creation times are in whole seconds, and names break a tie. This waits so that a new route
    /// can't win against one that was created in the same second. It doesn't ask how old that one
    /// is, since our clock may differ from the platform's.
    pub(crate) async fn avoid_tie(&self) {
        let creates_route = self.own_routes.keys().any(|id| !self.existing_routes.contains_key(id));
        let has_rival = || !self.predicted_losses().is_empty() || !self.winners_of_own_paths().is_empty();
        if creates_route && has_rival() {
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Call this once the routes are written. Returns any warnings. Fails if the daemon finds that one
    /// of them loses, as to a route that was written meanwhile or that the user may not see.
    pub(crate) async fn confirm(&self) -> Result<Vec<String>> {
        let routes = self.wait_for_daemon().await?;

        let mut conflicts = Vec::new();
        let mut warnings = Vec::new();
        let mut undecided = 0;
        for route in &routes {
            let Some(condition) = admitted_condition(route) else {
                undecided += 1;
                continue;
            };
            let Condition { reason, message, .. } = condition;
            // A route may be created before its function or workflow, and the commands warn of that themselves.
            let needs_warning =
                !condition.is_true() && reason != FUNCTION_NOT_FOUND && reason != WORKFLOW_NOT_FOUND;
            if reason == ROUTE_CONFLICT || reason == ROUTE_RESERVED {
                conflicts.push(format!("{}: {reason}: {message}", title(route)));
            } else if needs_warning {
                warnings.push(format!("{} is not served: {reason}: {message}", title(route)));
            }
        }

        ensure!(conflicts.is_empty(), "{}", conflicts.join("\n"));
        if undecided > 0 {
            warnings.push(format!(
                "the platform has not said whether it serves {undecided} of the routes; run `fissile check`"
            ));
        }
        Ok(warnings)
    }

    /// As [`Self::confirm`], and prints the warnings.
    pub(crate) async fn confirm_and_warn(&self) -> Result<()> {
        for warning in self.confirm().await? {
            warn!("{warning}");
        }
        Ok(())
    }

    /// The command's routes as they are stored, once the daemon has decided on them all or has
    /// stopped making progress.
    async fn wait_for_daemon(&self) -> Result<Vec<HttpTrigger>> {
        let decision_timeout = if self.platform.is_local() { LOCAL_TIMEOUT } else { CLUSTER_TIMEOUT };
        let mut backoff = PollBackoff::new();
        let mut fewest_unresolved = usize::MAX;
        let mut last_progress = Instant::now();
        loop {
            let mut stored = list_visible(self.platform, &self.own_routes).await?;
            let routes: Vec<_> = self.own_routes.keys().filter_map(|id| stored.remove(id)).collect();

            let decisions: Vec<_> = routes.iter().filter_map(admitted_condition).collect();
            let undecided = routes.len() - decisions.len();
            let conflicting = decisions.iter().filter(|condition| condition.reason == ROUTE_CONFLICT).count();
            let unresolved = undecided + conflicting;
            if unresolved < fewest_unresolved {
                fewest_unresolved = unresolved;
                last_progress = Instant::now();
            }

            let timeout = if undecided > 0 { decision_timeout } else { CONFLICT_CLEARING_TIME };
            if unresolved == 0 || last_progress.elapsed() >= timeout {
                return Ok(routes);
            }
            backoff.sleep().await;
        }
    }
}

/// The routes of all namespaces, since they share one routing table. If the user may not list those,
/// the routes in the namespaces of `own_routes`.
async fn list_visible(platform: &Platform, own_routes: &RoutesById) -> Result<RoutesById> {
    if own_routes.is_empty() {
        return Ok(RoutesById::new());
    }
    match platform.store.list(&Query::all()).await {
        Err(Error::Refused { status: 403, .. }) => {}
        listing => return Ok(by_id(listing?)),
    }

    let namespaces: BTreeSet<_> = own_routes.values().map(Resource::namespace).collect();
    let mut routes = Vec::new();
    for namespace in namespaces {
        routes.extend(platform.store.list::<HttpTrigger>(&Query::namespace(namespace)).await?);
    }
    Ok(by_id(routes))
}

/// It is empty for a user who may not read the tenants. They hear of a reservation from the daemon, after the write.
async fn visible_tenancy(platform: &Platform) -> Tenancy {
    let tenants: Vec<FissionTenant> = platform.store.list(&Query::all()).await.unwrap_or_default();
    Tenancy::of(&tenants)
}

/// Drops the other namespaces' routes that a reservation keeps from being rivals.
fn forget_outsiders(tenancy: &Tenancy, own_routes: &RoutesById, existing_routes: &mut RoutesById) {
    let own_namespaces: BTreeSet<_> = own_routes.values().map(Resource::namespace).collect();
    // There, a route either wins against all other namespaces, or is refused by the daemon.
    let is_reserved = |route: &HttpTrigger| {
        tenancy.owner_of(&route.spec.host, route.spec.path()).is_some()
            || admitted_condition(route).is_some_and(|condition| condition.reason == ROUTE_RESERVED)
    };
    let all_are_reserved = own_routes.values().all(is_reserved);
    existing_routes.retain(|_, route| {
        own_namespaces.contains(route.namespace()) || !(all_are_reserved || is_reserved(route))
    });
}

/// A route for only the path of `route`. It is the newest, so it loses to whichever route has that path.
fn probe_for_path(route: &HttpTrigger) -> HttpTrigger {
    // No stored route has a space in its name.
    let mut probe = HttpTrigger::named(route.namespace(), &format!("{} probe", route.name()));
    probe.metadata.creation_timestamp = Some(Timestamp::MAX.into());
    probe.spec.relative_url = route.spec.path().to_owned();
    probe.spec.host.clone_from(&route.spec.host);
    probe.spec.methods = route.spec.effective_methods();
    probe.spec.function_ref = route.spec.function_ref.clone();
    probe
}

/// What the daemon says of the route's present spec, if it has seen that.
fn admitted_condition(route: &HttpTrigger) -> Option<&Condition> {
    Condition::find(&route.status.conditions, "RouteAdmitted")
        .filter(|condition| condition.observed_generation >= route.generation())
}

fn route_id(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

fn by_id(routes: Vec<HttpTrigger>) -> RoutesById {
    routes.into_iter().map(|route| (route_id(route.namespace(), route.name()), route)).collect()
}

fn title(route: &HttpTrigger) -> String {
    format!("trigger '{}' in namespace '{}'", route.name(), route.namespace())
}
