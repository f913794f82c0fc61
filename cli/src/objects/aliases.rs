//! Finds aliases and versions by the names that users type, and waits for an alias to take effect.

use std::time::Duration;

use anyhow::{Result, bail};
use fissile_resources::{Condition, FunctionAlias, FunctionVersion, Kind, Resource};
use tokio::time::{Instant, timeout};

use super::{access, polling::PollBackoff, rollouts::LINGER_LIMIT};
use crate::platform::Platform;

/// The reasons for which an alias is not ready yet, and may become so with no further change to it.
const PENDING_REASONS: [&str; 2] = ["Loading", "DigestUnmatched"];

/// A version's full name. `3` and `v3` stand for `<function>-v3`, and any other text is left as it is.
pub(crate) fn version_name(function: &str, text: &str) -> String {
    let digits = text.strip_prefix('v').unwrap_or(text);
    match digits.parse() {
        Ok(sequence) if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            FunctionVersion::name_for(function, sequence)
        }
        _ => text.to_owned(),
    }
}

/// The version of the function that `text` stands for.
pub(crate) async fn read_version(platform: &Platform, function: &str, text: &str) -> Result<FunctionVersion> {
    let name = version_name(function, text);
    if FunctionVersion::is_name_for(function, &name)
        && let Some(version) = platform.store.find(&platform.namespace, &name).await?
    {
        return Ok(version);
    }
    bail!(
        "function '{function}' has no version '{name}'; \
         `fissile function versions --name {function}` lists them"
    )
}

/// `sha256:` and the first 12 digits.
pub(crate) fn short_digest(digest: &str) -> String {
    digest.chars().take(19).collect()
}

/// `prod`, for either `prod` or `<function>.prod`.
pub(crate) fn short_name<'a>(function: &str, name: &'a str) -> &'a str {
    name.strip_prefix(function).and_then(|rest| rest.strip_prefix('.')).unwrap_or(name)
}

/// The alias that `name` stands for: `prod`, or `<function>.prod`. It fails if several functions have
/// an alias of that name, unless `function` says which.
pub(crate) async fn find(platform: &Platform, function: Option<&str>, name: &str) -> Result<FunctionAlias> {
    match (find_if_exists(platform, function, name).await?, function) {
        (Some(alias), _) => Ok(alias),
        (None, Some(function)) => {
            bail!("function '{function}' has no alias '{name}' in namespace '{}'", platform.namespace)
        }
        (None, None) => Err(access::not_found(Kind::FUNCTION_ALIAS, &platform.namespace, name)),
    }
}

/// Like [`find`], for an alias that may not exist.
pub(crate) async fn find_if_exists(
    platform: &Platform,
    function: Option<&str>,
    name: &str,
) -> Result<Option<FunctionAlias>> {
    let mut aliases: Vec<FunctionAlias> = platform.store.list(&platform.namespace_query()).await?;
    aliases.retain(|alias| {
        let owner = &alias.spec.function_name;
        alias.alias_name() == short_name(owner, name) && function.is_none_or(|function| function == owner)
    });
    if aliases.len() > 1 {
        let functions: Vec<_> = aliases.iter().map(|alias| alias.spec.function_name.as_str()).collect();
        bail!(
            "the name '{name}' is ambiguous: functions {} each have such an alias; \
             choose one with --function",
            functions.join(", ")
        );
    }
    Ok(aliases.pop())
}

/// Waits until requests follow the spec of `alias`, which is as it was just written or read. Fails as
/// soon as the platform says that they can't.
pub(crate) async fn wait_until_serving(
    platform: &Platform,
    alias: &FunctionAlias,
    limit: Duration,
) -> Result<()> {
    let name = alias.alias_name();
    let start = Instant::now();
    let mut backoff = PollBackoff::new();
    loop {
        let current: FunctionAlias = platform.store.get(alias.namespace(), alias.name()).await?;
        let ready = Condition::find(&current.status.conditions, "Ready");
        // An alias that has just been created may not know its generation.
        let generation = alias.generation().max(1);
        let cause = match ready.filter(|ready| ready.observed_generation >= generation) {
            Some(ready) if ready.is_true() => return Ok(()),
            Some(ready) if PENDING_REASONS.contains(&ready.reason.as_str()) => {
                format!("{} {}", ready.reason, ready.message)
            }
            Some(ready) => bail!("alias '{name}' did not take effect: {}\n{}", ready.reason, ready.message),
            None => "the platform has not acted on the last change".to_owned(),
        };
        if start.elapsed() >= limit {
            bail!("timed out waiting for alias '{name}': {}", cause.trim_end());
        }
        backoff.sleep().await;
    }
}

/// Gives a quick change the time to take the traffic, so that a call straight after the command follows it.
/// Says so if the change has failed or is still under way.
pub(crate) async fn linger(platform: &Platform, alias: &FunctionAlias) {
    match timeout(LINGER_LIMIT, wait_until_serving(platform, alias, Duration::MAX)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => warn!("{error:#}"),
        Err(_) => {
            note!("Alias '{}' has yet to move its traffic; `fissile alias wait` follows it", alias.name())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_stands_for_a_version_of_the_function() {
        for text in ["3", "v3", "03", "resize-v3"] {
            assert_eq!(version_name("resize", text), "resize-v3");
        }
        for text in ["", "v", "-3", "+3", "other-v3"] {
            assert_eq!(version_name("resize", text), text);
        }
    }
}
