//! The conditions in an object's status: showing them, and waiting for one.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use fissile_resources::{Condition, Kind, Resource};
use serde_json::Value;
use tokio::time::Instant;

use super::polling::PollBackoff;
use crate::{
    arguments::flags::WaitFlags,
    platform::{Context, Platform},
};

/// A cluster may have no daemon running.
const DECISION_TIMEOUT: Duration = Duration::from_secs(5);

/// What `--for` asks for.
#[derive(Clone, Copy)]
enum WaitGoal<'a> {
    Condition { type_: &'a str, status: &'a str },
    Deletion,
}

impl<'a> WaitGoal<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        if text == "delete" {
            return Ok(Self::Deletion);
        }
        let Some(condition) = text.strip_prefix("condition=") else {
            bail!("--for takes `condition=TYPE`, `condition=TYPE=False` or `delete`, not {text:?}");
        };
        let (type_, status) = condition.split_once('=').unwrap_or((condition, "True"));
        Ok(Self::Condition { type_, status })
    }

    /// Why the goal is not met, if it isn't. `object` is `None` if it doesn't exist.
    fn why_unmet(self, object: Option<&Value>) -> Option<String> {
        match (self, object) {
            (Self::Deletion, None) => None,
            (Self::Deletion, Some(_)) => Some("it still exists".into()),
            (Self::Condition { .. }, None) => Some("it does not exist".into()),
            (Self::Condition { type_, status }, Some(object)) => {
                why_condition_is_unmet(object, type_, status)
            }
        }
    }
}

/// Waits until an object meets the goal of the flags, or their timeout has passed.
pub(crate) async fn wait_for(context: &Context, kind: Kind, flags: &WaitFlags) -> Result<()> {
    let name = &flags.name;
    let goal = WaitGoal::parse(&flags.goal)?;
    let platform = context.platform().await?;

    let start = Instant::now();
    let mut backoff = PollBackoff::new();
    loop {
        let object = match platform.store.raw().get(kind, &platform.namespace, name).await {
            Ok(object) => Some(object),
            Err(error) if error.is_not_found() => None,
            Err(error) => return Err(error.into()),
        };
        let Some(reason) = goal.why_unmet(object.as_ref()) else { return Ok(()) };
        if start.elapsed() >= flags.timeout {
            return Err(anyhow!(reason))
                .context(format!("timed out waiting for {} on {kind} '{name}'", flags.goal));
        }
        backoff.sleep().await;
    }
}

fn why_condition_is_unmet(object: &Value, wanted_type: &str, wanted_status: &str) -> Option<String> {
    let conditions = of_untyped(object);
    let found = conditions.iter().find(|condition| condition.type_.eq_ignore_ascii_case(wanted_type));
    let Some(Condition { type_, status, reason, message, observed_generation, .. }) = found else {
        return Some(format!("it has no condition {wanted_type}"));
    };

    // A condition that names no generation has 0, and is taken to be current.
    let generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
    let is_stale = *observed_generation > 0 && *observed_generation < generation;
    if is_stale {
        return Some("the platform has not acted on the last change".into());
    }

    if status.eq_ignore_ascii_case(wanted_status) {
        return None;
    }
    Some(format!("{type_} is {status}: {reason} {message}"))
}

/// An object's conditions once `Ready` is about its present spec. `None` if no daemon gets to it soon.
pub(crate) async fn once_decided<T: Resource>(
    platform: &Platform,
    namespace: &str,
    name: &str,
) -> Result<Option<Vec<Condition>>> {
    let deadline = Instant::now() + DECISION_TIMEOUT;
    let mut backoff = PollBackoff::new();
    while Instant::now() < deadline {
        let object: T = platform.store.get(namespace, name).await?;
        let conditions = of_untyped(&object.to_json());
        if Condition::find(&conditions, "Ready")
            .is_some_and(|it| it.observed_generation >= object.generation())
        {
            return Ok(Some(conditions));
        }
        backoff.sleep().await;
    }
    Ok(None)
}

/// The conditions of an object of any kind.
pub(crate) fn of_untyped(object: &Value) -> Vec<Condition> {
    serde_json::from_value(object["status"]["conditions"].clone()).unwrap_or_default()
}

/// The READY column. A workflow has `Validated` in place of `Ready`.
pub(crate) fn readiness(conditions: &[Condition]) -> String {
    let ready = ["Ready", "Validated"].into_iter().find_map(|type_| Condition::find(conditions, type_));
    ready.map(|ready| ready.status.clone()).unwrap_or_default()
}

/// The READY column of an event source, with the reason why it or its function doesn't work.
pub(crate) fn readiness_with_reason(conditions: &[Condition]) -> String {
    let readiness = readiness(conditions);
    match first_trouble(conditions) {
        Some(condition) => format!("{readiness} ({})", condition.reason),
        None => readiness,
    }
}

/// The condition that says why an event source or its function doesn't work.
pub(crate) fn first_trouble(conditions: &[Condition]) -> Option<&Condition> {
    let found = ["Ready", "Delivering"].map(|type_| Condition::find(conditions, type_));
    found.into_iter().flatten().find(|condition| !condition.is_true())
}
