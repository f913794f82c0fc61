//! A project's route, and its URL.

use anyhow::{Context, Result};
use fissile_resources::{FunctionReference, HttpTrigger, HttpTriggerSpec, Resource};
use reqwest::Url;

use super::{flags::ProjectFlags, plan::Plan};
use crate::{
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
}

pub(super) struct ChosenRoute<'a> {
    /// As it will be. `None` if the user has deleted it.
    pub(super) route: Option<HttpTrigger>,
    /// Set if the route is to be written.
    conflict_check: Option<ConflictCheck<'a>>,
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
        return Ok(ChosenRoute { route: stored, conflict_check: None });
    }

    let stored = stored.filter(is_own);
    let mut route =
        stored.clone().unwrap_or_else(|| new(Some(platform.namespace.clone()), function, plan.flags));
    if stored.is_none() && is_name_taken {
        route.metadata.name = Some(generated_name(function));
    }
    edit(&mut route, plan.flags);
    if stored.is_some_and(|stored| stored.spec == route.spec) {
        return Ok(ChosenRoute { route: Some(route), conflict_check: None });
    }

    objects::validate(&route)?;
    let conflict_check = ConflictCheck::begin_without_conflicts(platform, &route).await;
    let conflict_check =
        conflict_check.context("can't use this route; choose another with --prefix or --host")?;
    Ok(ChosenRoute { route: Some(route), conflict_check: Some(conflict_check) })
}

impl ChosenRoute<'_> {
    /// Returns whether there was anything to write.
    pub(super) async fn write(&self, platform: &Platform, flags: &ProjectFlags) -> Result<bool> {
        let Some(route) = self.route.as_ref().filter(|_| self.conflict_check.is_some()) else {
            return Ok(false);
        };
        if route.uid().is_empty() {
            platform.store.create(route).await.context("can't create the route")?;
        } else {
            let apply_flags = |route: &mut HttpTrigger| {
                edit(route, flags);
                Ok(())
            };
            objects::update(platform, route.name(), apply_flags).await?;
        }
        Ok(true)
    }

    /// Waits until the daemon has admitted what was written.
    pub(super) async fn confirm(&self) -> Result<()> {
        match &self.conflict_check {
            Some(conflict_check) => conflict_check.confirm_and_warn().await,
            None => Ok(()),
        }
    }
}

/// Where callers reach a function. Says so if it has no route, or if the URL works only inside the cluster.
pub(crate) async fn public_url(
    platform: &Platform,
    function: &str,
    route: Option<&HttpTrigger>,
) -> Result<Option<String>> {
    let Some(HttpTrigger { spec, .. }) = route else {
        note!("Function '{function}' has no route; --prefix gives it one");
        return Ok(None);
    };

    let ingress = &spec.ingress_config;
    let ingress_host = if ingress.host.is_empty() { &spec.host } else { &ingress.host };
    let mut url = if spec.create_ingress && !platform.is_local() && !["", "*"].contains(&&**ingress_host) {
        let scheme = if ingress.tls.is_empty() { "http" } else { "https" };
        Url::parse(&format!("{scheme}://{ingress_host}"))?
    } else {
        let mut url = Url::parse(&platform.lasting_router_url().await?)?;
        if !spec.host.is_empty() {
            note!("The route takes only requests for {}, so that name must lead to {url}", spec.host);
            // A host that is a template is no name for a URL.
            let _ = url.set_host(Some(&spec.host));
        }
        url
    };
    url.set_path(spec.path());
    Ok(Some(url.into()))
}
