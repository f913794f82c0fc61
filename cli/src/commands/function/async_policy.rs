//! The flags of `spec.invocation`, and how `describe` shows it.

use clap::{Args, value_parser};
use fissile_resources::{
    Destination, FunctionReference, FunctionSpec, InvocationPolicy, Kind, TopicReference,
};

use crate::{
    arguments::{flags::set_if_given, values},
    commands::target,
    objects::{self, aliases},
    output,
    platform::Platform,
};

#[derive(Args)]
#[command(next_help_heading = "Asynchronous calls")]
pub(super) struct AsyncFlags {
    /// Attempts, the first included; 0 restores the default [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(0..=100))]
    async_retry_max_attempts: Option<u8>,
    /// The wait after the first failure, which doubles with each further one [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_setting)]
    async_retry_backoff_base: Option<String>,
    /// The longest wait between attempts [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_setting)]
    async_retry_backoff_cap: Option<String>,
    /// How long a call may wait to be delivered, at most 168h [default: 6h]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_setting)]
    async_max_age: Option<String>,
    /// Calls that run at once; 0 restores the default [default: 32]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(0..=1000))]
    async_max_concurrency: Option<u16>,
    /// The function, or FUNCTION:ALIAS, that gets the result of a call that succeeds; '' removes the destination
    #[arg(long, value_name = "FUNCTION", conflicts_with = "async_on_success_topic")]
    async_on_success: Option<String>,
    /// The topic that gets the result of a call that succeeds
    #[arg(long, value_name = "TOPIC")]
    async_on_success_topic: Option<String>,
    /// The function, or FUNCTION:ALIAS, that gets the result of a call that is given up; '' removes the destination
    #[arg(long, value_name = "FUNCTION", conflicts_with = "async_on_failure_topic")]
    async_on_failure: Option<String>,
    /// The topic that gets the result of a call that is given up
    #[arg(long, value_name = "TOPIC")]
    async_on_failure_topic: Option<String>,
}

impl AsyncFlags {
    pub(super) fn apply(&self, spec: &mut FunctionSpec) {
        let earlier = spec.invocation.clone().unwrap_or_default();
        let mut policy = earlier.clone();
        if let Some(attempts) = self.async_retry_max_attempts {
            policy.retry.max_attempts = (attempts > 0).then_some(attempts.into());
        }
        set_if_given(&mut policy.retry.backoff_base, &self.async_retry_backoff_base);
        set_if_given(&mut policy.retry.backoff_cap, &self.async_retry_backoff_cap);
        set_if_given(&mut policy.max_age, &self.async_max_age);
        set_if_given(&mut policy.max_concurrency, &self.async_max_concurrency);
        set_destination(&mut policy.on_success, &self.async_on_success, &self.async_on_success_topic);
        set_destination(&mut policy.on_failure, &self.async_on_failure, &self.async_on_failure_topic);
        if policy != earlier {
            spec.invocation = Some(policy).filter(|policy| **policy != InvocationPolicy::default());
        }
    }

    pub(super) async fn warn_of_missing_destinations(&self, platform: &Platform) {
        for name in [&self.async_on_success, &self.async_on_failure].into_iter().flatten() {
            if !name.is_empty() {
                let reference = function_reference(name);
                objects::warn_if_missing(platform, Kind::FUNCTION, &reference.name).await;
                target::warn_of_missing_qualifier(platform, &reference).await;
            }
        }
    }
}

/// Reads `function`, `function:alias` or `function:function-v3`.
fn function_reference(text: &str) -> FunctionReference {
    let (function, qualifier) = text.split_once(':').unwrap_or((text, ""));
    let mut reference = FunctionReference::named(function);
    let number = qualifier.strip_prefix(function).and_then(|rest| rest.strip_prefix("-v"));
    if number.is_some_and(|number| number.parse::<u64>().is_ok()) {
        reference.version = qualifier.to_owned();
    } else {
        reference.alias = aliases::short_name(function, qualifier).to_owned();
    }
    reference
}

fn set_destination(destination: &mut Option<Destination>, function: &Option<String>, topic: &Option<String>) {
    *destination = match (function.as_deref(), topic.as_deref()) {
        (None, None) => return,
        (Some(""), _) | (_, Some("")) => None,
        (Some(name), _) => {
            Some(Destination { function: Some(function_reference(name)), ..Destination::default() })
        }
        (_, Some(name)) => {
            let topic = TopicReference {
                message_queue_type: TopicReference::STATESTORE.into(),
                topic: name.into(),
                ..TopicReference::default()
            };
            Some(Destination { topic: Some(topic), ..Destination::default() })
        }
    };
}

/// The values in effect.
pub(super) fn summary(policy: &InvocationPolicy) -> String {
    format!(
        "{} attempts, waits from {} to {}; max age {}; {} at once",
        policy.retry.effective_max_attempts(),
        output::show_duration(policy.retry.effective_backoff_base()),
        output::show_duration(policy.retry.effective_backoff_cap()),
        output::show_duration(policy.effective_max_age()),
        policy.effective_max_concurrency()
    )
}

pub(super) fn destination_summary(destination: Option<&Destination>) -> String {
    match destination {
        Some(Destination { function: Some(function), .. }) => {
            format!("function {}", function.qualified_name())
        }
        Some(Destination { topic: Some(topic), .. }) => {
            format!("topic {} ({})", topic.topic, topic.effective_type())
        }
        _ => String::new(),
    }
}
