//! A project's URL, and whether that leads to the code that was deployed.

use anyhow::Result;
use fissile_resources::{FunctionReference, HttpTrigger, Resource};
use reqwest::Url;

use crate::{
    commands::route::calls,
    objects::{policies, route_conflicts::ConflictCheck},
    platform::Platform,
};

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
    } else if !platform.knows_router_url() {
        note!(
            "It is served at {}{}; with FISSION_ROUTER_URL set, the whole URL is printed",
            spec.host,
            spec.path()
        );
        return Ok(None);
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

/// A warning for each reason why a request for the route's URL may not get the function's present code, and for
/// each way around the route's policy.
pub(super) async fn warnings(
    platform: &Platform,
    function: &str,
    route: &HttpTrigger,
) -> Result<Vec<String>> {
    let mut warnings = Vec::from_iter(target_warning(function, route));
    warnings.extend(policies::open_route_warnings(platform, route).await?);
    let conflict_check = ConflictCheck::begin(platform, vec![route.clone()]).await?;
    for (winner, message) in conflict_check.winners_of_own_paths() {
        let serves_same_code = winner.namespace() == route.namespace()
            && calls(winner, function)
            && target_warning(function, winner).is_none();
        if !serves_same_code {
            warnings.push(format!(
                "another route answers at this URL: {message}; change that route, or choose another path \
                 with --prefix"
            ));
        }
    }
    Ok(warnings)
}

/// `None` if the route sends all of its requests to the function's present code.
fn target_warning(function: &str, route: &HttpTrigger) -> Option<String> {
    let name = route.name();
    let reference = &route.spec.function_ref;
    let FunctionReference { alias, version, .. } = reference;

    let problem = if reference.is_weighted() {
        let targets = reference.targets();
        if targets.iter().all(|(target, weight)| *target == function || *weight == 0) {
            return None;
        }
        let shares: Vec<_> = targets.iter().map(|(target, weight)| format!("{target}: {weight}")).collect();
        format!("splits its requests by weight ({}), so its URL serves other code", shares.join(", "))
    } else if !alias.is_empty() {
        format!("is pinned to alias '{alias}', so its URL serves that alias's version")
    } else if !version.is_empty() {
        format!("is pinned to version '{version}', so its URL serves that version")
    } else {
        return None;
    };
    Some(format!(
        "route '{name}' {problem}; `fissile route update --name {name} --function {function}` sends all of its \
         requests to the deployed code"
    ))
}
