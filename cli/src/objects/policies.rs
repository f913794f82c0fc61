//! Makes sure that an access policy does what the user takes it to do.

use anyhow::{Result, ensure};
use fissile_resources::{AccessPolicy, Condition, HttpTrigger, Kind, Resource};

use super::conditions;
use crate::platform::Platform;

/// The condition that says what is wrong with some of a policy's API keys.
pub(crate) const KEYS_DOUBTFUL: &str = "KeysDoubtful";

/// Fails for a platform that has no such kind, since it would serve a route that names a policy to everyone.
pub(crate) async fn require_support(platform: &Platform) -> Result<()> {
    let listing =
        platform.store.raw().list(Kind::ACCESS_POLICY, &platform.namespace_query().metadata_only()).await;
    ensure!(
        !listing.is_err_and(|error| error.is_missing_kind()),
        "{} has no access policies; upgrade it, and on Kubernetes its CRDs too",
        platform.description
    );
    Ok(())
}

/// Waits for the daemon's verdict on a policy that has been written, and passes on what is wrong.
pub(crate) async fn warn_of_trouble(platform: &Platform, name: &str) -> Result<()> {
    let Some(found) = conditions::once_decided::<AccessPolicy>(platform, &platform.namespace, name).await?
    else {
        warn!("the platform has not said whether the policy is in force; run `fissile check`");
        return Ok(());
    };
    if let Some(trouble) = conditions::first_trouble(&found) {
        warn!("the policy lets nobody in: {}", trouble.message);
    }
    if let Some(doubt) = Condition::find(&found, KEYS_DOUBTFUL) {
        warn!("{}", doubt.message);
    }
    Ok(())
}

/// A policy guards a route, and not the function behind it. This names each pair of this route and another that
/// lead to one function, and of which only one has a policy.
pub(crate) async fn open_route_warnings(platform: &Platform, route: &HttpTrigger) -> Result<Vec<String>> {
    let functions: Vec<_> =
        route.spec.function_ref.targets().into_iter().map(|(name, _weight)| name).collect();
    let mut warnings = Vec::new();
    for other in platform.store.list::<HttpTrigger>(&platform.namespace_query()).await? {
        let shares_function =
            other.spec.function_ref.targets().iter().any(|(name, _weight)| functions.contains(name));
        if !shares_function || other.name() == route.name() {
            continue;
        }
        let (open, guarded) = match (route.spec.access_policy.is_empty(), other.spec.access_policy.is_empty())
        {
            (true, false) => (route, &other),
            (false, true) => (&other, route),
            _ => continue,
        };
        warnings.push(format!(
            "route '{}' guards this function, but route '{}' serves it at {} {}{} with no access policy",
            guarded.name(),
            open.name(),
            open.spec.describe_methods(),
            open.spec.host,
            open.spec.path()
        ));
    }
    Ok(warnings)
}
