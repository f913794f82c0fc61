//! The rules of asynchronous calls, state, retries and topics.

use super::{check::Check, names::is_keyspace, reference::function_ref_at};
use crate::{
    Destination, InvocationPolicy, MessageQueueTriggerSpec, RetrySpec, StateSpec, TopicReference,
    parse_duration,
};

pub(super) fn invocation(check: &mut Check<'_>, policy: &InvocationPolicy) {
    retry(check, "spec.invocation.retry", &policy.retry);
    check.duration("spec.invocation.maxAge", &policy.max_age);
    if let Some(max_age) = parse_duration(&policy.max_age) {
        let holds = !max_age.is_zero() && max_age <= InvocationPolicy::LONGEST_MAX_AGE;
        check.that(holds, "spec.invocation.maxAge", "must be above 0, and at most 168h");
    }
    check.between("spec.invocation.maxConcurrency", policy.max_concurrency, 0, 1000);
    for (key, destination) in policy.destinations() {
        self::destination(check, &format!("spec.invocation.{key}"), destination);
    }
}

pub(super) fn retry(check: &mut Check<'_>, field: &str, retry: &RetrySpec) {
    let at = |key| format!("{field}.{key}");
    if let Some(attempts) = retry.max_attempts {
        check.between(&at("maxAttempts"), attempts, 1, 100);
    }
    check.duration(&at("backoffBase"), &retry.backoff_base);
    check.duration(&at("backoffCap"), &retry.backoff_cap);
    if let Some(base) = parse_duration(&retry.backoff_base)
        && let Some(cap) = parse_duration(&retry.backoff_cap)
    {
        // A cap of 0 means the default.
        check.that(cap.is_zero() || cap >= base, &at("backoffCap"), "must be at least backoffBase");
    }
}

fn destination(check: &mut Check<'_>, field: &str, destination: &Destination) {
    match (&destination.function, &destination.topic) {
        (Some(function), None) => function_ref_at(check, &format!("{field}.function"), function, &["name"]),
        (None, Some(topic)) => topic_reference(check, &format!("{field}.topic"), topic),
        _ => check.fail(field, "must have exactly one of function and topic"),
    }
}

fn topic_reference(check: &mut Check<'_>, field: &str, reference: &TopicReference) {
    let types = [TopicReference::STATESTORE, "kafka"];
    check.one_of(&format!("{field}.messageQueueType"), &reference.message_queue_type, &types);

    let name = &reference.topic;
    let field = format!("{field}.topic");
    check.required(&field, name);
    topic_name(check, &field, name);
    if reference.effective_type() == "kafka" && TopicReference::is_valid_name(name) {
        let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
        let holds = name.starts_with(is_alphanumeric) && name.ends_with(is_alphanumeric);
        check.that(holds, &field, "must begin and end with a letter or a digit, for Kafka");
    }
}

/// Passes `""`, which is unset.
fn topic_name(check: &mut Check<'_>, field: &str, name: &str) {
    if !name.is_empty() && !TopicReference::is_valid_name(name) {
        check.fail(field, format!("{name:?} must be at most 249 letters, digits, '.', '_' and '-'"));
    }
}

pub(super) fn state(check: &mut Check<'_>, state: &StateSpec) {
    if !state.keyspace.is_empty() && !is_keyspace(&state.keyspace) {
        let rule = "at most 63 lower-case letters, digits, '-' and '.', with no '-' or '.' at either end";
        check.fail("spec.state.keyspace", format!("{:?} must be {rule}", state.keyspace));
    }
    check.duration("spec.state.defaultTTL", &state.default_ttl);
    let largest_value = StateSpec::LARGEST_VALUE_BYTES.into();
    check.between("spec.state.maxValueBytes", state.max_value_bytes, 0, largest_value);
    check.not_negative("spec.state.maxKeys", state.max_keys);
    if let Some(sticky) = &state.sticky {
        check.required("spec.state.sticky.source", &sticky.source);
        check.one_of("spec.state.sticky.source", &sticky.source, &["header", "queryparam"]);
        check.required("spec.state.sticky.name", &sticky.name);
    }
}

/// A message queue trigger that reads one of the platform's own topics.
pub(super) fn topic_trigger(check: &mut Check<'_>, spec: &MessageQueueTriggerSpec) {
    topic_name(check, "spec.topic", &spec.topic);
    topic_name(check, "spec.respTopic", &spec.response_topic);
    topic_name(check, "spec.errorTopic", &spec.error_topic);
    if let Some(text) = spec.metadata.get("parallelism")
        && !text.parse().is_ok_and(|count: u32| (1..=1000).contains(&count))
    {
        check.fail("spec.metadata.parallelism", format!("must be from 1 to 1000, not {text:?}"));
    }
}
