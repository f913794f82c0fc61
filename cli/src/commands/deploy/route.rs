//! Chooses and writes a project's route.

use anyhow::{Context, Result};
use fissile_resources::{FunctionReference, HttpTrigger, HttpTriggerSpec, Resource};

use super::{flags::ProjectFlags, plan::Plan};
use crate::{
    arguments::flags::set_if_given,
    commands::{package::operations::generated_name, route::calls},
    objects::{self, route_conflicts::ConflictCheck},
    platform::Platform,
};

/// A route that has yet to be [edited](edit).
pub(super) fn new(namespace: Option<String>, function: &str, flags: &ProjectFlags) -> HttpTrigger {
    let mut route = HttpTrigger::named("", function);
    route.metadata.namespace = namespace;
    let has_own_host = flags.host.as_ref().is_some_and(|host| !host.is_empty());
    route.spec.prefix = if has_own_host { "/".to_owned() } else { format!("/{function}") };
    route.spec.methods = vec![HttpTriggerSpec::ANY_METHOD.to_owned()];
    route.spec.expand_any_method();
    route.spec.function_ref = FunctionReference::named(function);
    route
}

pub(super) fn edit(route: &mut HttpTrigger, flags: &ProjectFlags) {
    if let Some(prefix) = &flags.prefix {
        // With a final slash, the prefix itself would not be served.
        route.spec.prefix = format!("/{}", prefix.trim_matches('/'));
        route.spec.relative_url.clear();
    }
    if let Some(host) = &flags.host {
        route.spec.host.clone_from(host);
    }
    set_if_given(&mut route.spec.access_policy, &flags.access_policy);
}

pub(super) enum ChosenRoute<'a> {
    /// It needs no write. `None` if the user has deleted it.
    Kept(Option<HttpTrigger>),
    /// The route of a project's first deploy, which is created before the function.
    First(HttpTrigger, ConflictCheck<'a>),
    /// It is [written](write_deferred) once the new code serves, so that a failed deploy leaves the
    /// earlier code at its URL, and gives it no other.
    Deferred(HttpTrigger),
}

impl ChosenRoute<'_> {
    /// The route as it will be.
    pub(super) fn planned(&self) -> Option<&HttpTrigger> {
        match self {
            Self::Kept(route) => route.as_ref(),
            Self::First(route, _) | Self::Deferred(route) => Some(route),
        }
    }
}

/// Writes nothing yet. Fails if the route would conflict with another.
pub(super) async fn choose<'a>(
    platform: &'a Platform,
    plan: &Plan<'_>,
    function: &str,
) -> Result<ChosenRoute<'a>> {
    let routes: Vec<HttpTrigger> = platform.store.list(&platform.namespace_query()).await?;
    let is_name_taken = routes.iter().any(|route| route.name() == function);
    // Deploys name a route after its function. The user's other routes to it are only shown.
    let is_own = |route: &HttpTrigger| {
        route.name().strip_prefix(function).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    let mut callers: Vec<_> = routes.into_iter().filter(|route| calls(route, function)).collect();
    callers.sort_by_key(|route| !is_own(route));
    let stored = callers.into_iter().next();

    // A function whose route was deleted is meant to be private.
    if !plan.flags.sets_route() && (stored.is_some() || plan.earlier.is_some()) {
        return Ok(ChosenRoute::Kept(stored));
    }

    let stored = stored.filter(is_own);
    let mut route =
        stored.clone().unwrap_or_else(|| new(Some(platform.namespace.clone()), function, plan.flags));
    if stored.is_none() && is_name_taken {
        route.metadata.name = Some(generated_name(function));
    }
    edit(&mut route, plan.flags);
    if stored.as_ref().is_some_and(|stored| stored.spec == route.spec) {
        return Ok(ChosenRoute::Kept(Some(route)));
    }

    objects::validate(&route)?;
    let conflict_check = check_conflicts(platform, &route).await?;
    if stored.is_none() && plan.earlier.is_none() {
        return Ok(ChosenRoute::First(route, conflict_check));
    }
    Ok(ChosenRoute::Deferred(route))
}

async fn check_conflicts<'a>(platform: &'a Platform, route: &HttpTrigger) -> Result<ConflictCheck<'a>> {
    let conflict_check = ConflictCheck::begin_without_conflicts(platform, route).await;
    conflict_check.context("can't use this route; choose another with --prefix or --host")
}

pub(super) async fn create(platform: &Platform, route: &HttpTrigger) -> Result<HttpTrigger> {
    platform.store.create(route).await.context("can't create the route")
}

/// Gives a stored route its policy ahead of the rest of a [`ChosenRoute::Deferred`], so that code that is meant
/// to be behind the policy is never served without it.
pub(super) async fn write_policy(
    platform: &Platform,
    flags: &ProjectFlags,
    route: &HttpTrigger,
) -> Result<()> {
    if flags.access_policy.is_none() || route.uid().is_empty() {
        return Ok(());
    }
    let set_policy = |route: &mut HttpTrigger| {
        set_if_given(&mut route.spec.access_policy, &flags.access_policy);
        Ok(())
    };
    objects::update(platform, route.name(), set_policy).await?;
    Ok(())
}

/// Writes a [`ChosenRoute::Deferred`], and waits until the daemon has admitted it.
pub(super) async fn write_deferred(
    platform: &Platform,
    flags: &ProjectFlags,
    route: &HttpTrigger,
) -> Result<HttpTrigger> {
    // Other routes may have come during the build.
    let conflict_check = check_conflicts(platform, route).await?;
    let written = if route.uid().is_empty() {
        create(platform, route).await?
    } else {
        let apply_flags = |route: &mut HttpTrigger| {
            edit(route, flags);
            Ok(())
        };
        objects::update(platform, route.name(), apply_flags).await?
    };
    conflict_check.confirm_and_warn().await?;
    Ok(written)
}
