//! A function's scaling and routing settings, from its spec and annotations.

use std::ops::RangeInclusive;
use std::time::Duration;

use fissile_protocol::feed::{self, UNLIMITED_SLOTS};
use fissile_resources::{Environment, ExecutorType, Function, Resource, parse_duration};

use crate::plan::{ScalingPolicy, ScalingTarget, SlotSharing, speaks_http2};
use crate::{EnvironmentPlan, Fault, Name, Reason};

const TARGET_CONCURRENCY: &str = "fissile/target-concurrency";
const TARGET_LATENCY: &str = "fissile/target-latency";
const STREAM_DRAIN: &str = Function::STREAM_DRAIN;
const MAX_POOL_SIZE: &str = "fissile/max-poolsize";

/// A pod takes a second or more to start, so on a cluster a pool may grow to this many times `poolsize`.
const POOL_GROWTH: usize = 4;
const LARGEST_POOL: u32 = 10_000;

/// Routers report running requests four times a second, so idleness can't be judged more finely.
const SHORTEST_IDLE: Duration = Duration::from_millis(500);
/// Bounds the drain of a stream that has no limit of its own.
const LONGEST_STREAM: Duration = Duration::from_secs(3600);
const DEFAULT_STREAM_DRAIN: Duration = Duration::from_secs(3600);
const LONGEST_STREAM_DRAIN: Duration = Duration::from_secs(24 * 3600);
/// Covers a request that was leased while the order to drain was on its way.
const DRAIN_MARGIN: Duration = Duration::from_secs(1);

pub(super) fn longest_request(function: &Function) -> Duration {
    match &function.spec.streaming {
        Some(streaming) => streaming.effective_max_duration().unwrap_or(LONGEST_STREAM),
        None => function.spec.effective_timeout(),
    }
}

pub(super) fn policy(function: &Function, environment: Option<&EnvironmentPlan>) -> ScalingPolicy {
    let spec = &function.spec;
    let shared_host = environment.is_some_and(|plan| plan.shared);
    let sandboxed = environment.is_some_and(|plan| plan.sandboxed);
    let mut policy = ScalingPolicy {
        sharing: SlotSharing::Shared,
        slots: spec.effective_requests_per_pod(),
        workers: None,
        could_use_workers: false,
        min: 0,
        provisioning: None,
        max: spec.effective_concurrency(),
        retain: spec.effective_retain_pods(),
        target: None,
        idle_timeout: spec.effective_idle_timeout().max(SHORTEST_IDLE),
        load_timeout: spec.effective_specialization_timeout(),
        drain_timeout: longest_request(function) + DRAIN_MARGIN,
        stream_drain_timeout: stream_drain_timeout(function).unwrap_or(DEFAULT_STREAM_DRAIN),
    };
    if spec.executor() != ExecutorType::Poolmgr {
        let scale = spec.effective_scale();
        policy.min = *scale.start();
        policy.max = *scale.end();
        policy.retain = 0;
        policy.target = Some(target(function).unwrap_or(ScalingTarget::Concurrency(1)));
    } else if spec.once_only && !sandboxed {
        policy.sharing = SlotSharing::SingleUse;
        policy.slots = 1;
        policy.retain = 0;
    } else if function.is_strict() {
        policy.sharing = SlotSharing::Strict;
    }
    // A second copy on the same host would add nothing. A sandboxing host starts afresh for each
    // request and scales to zero by itself, so its one copy stays, and no request waits for the daemon.
    if shared_host && policy.sharing != SlotSharing::SingleUse {
        policy.min = if sandboxed { 1 } else { policy.min.min(1) };
        policy.max = 1;
        if policy.sharing == SlotSharing::Shared {
            policy.slots = UNLIMITED_SLOTS;
        }
    }
    policy
}

pub(super) fn stream_drain_timeout(function: &Function) -> Result<Duration, Fault> {
    let Some(text) = function.annotation(STREAM_DRAIN) else { return Ok(DEFAULT_STREAM_DRAIN) };
    parse_duration(text.trim()).filter(|timeout| *timeout <= LONGEST_STREAM_DRAIN).ok_or_else(|| {
        let message = format!(
            "the annotation {STREAM_DRAIN} must be a duration of up to 24h, such as 10m, not {text:?}"
        );
        Fault::new(Reason::InvalidAnnotation, message)
    })
}

/// How many requests a runtime is to let into the function at once. A replica's target is no limit, and
/// workers are one already.
pub(super) fn request_limit(policy: &ScalingPolicy) -> Option<u32> {
    let is_limited = policy.target.is_none() && policy.workers.is_none() && policy.slots != UNLIMITED_SLOTS;
    is_limited.then_some(policy.slots)
}

pub(super) fn max_pool_size(environment: &Environment, on_cluster: bool) -> Result<usize, Fault> {
    let pool_size = environment.spec.effective_pool_size() as usize;
    match whole_number(environment, MAX_POOL_SIZE, 0..=LARGEST_POOL)? {
        Some(most) => Ok(most as usize),
        None if on_cluster => Ok(pool_size.saturating_mul(POOL_GROWTH)),
        None => Ok(pool_size),
    }
}

/// The value of an annotation, if the object has it.
pub(super) fn whole_number(
    object: &impl Resource,
    annotation: &str,
    range: RangeInclusive<u32>,
) -> Result<Option<u32>, Fault> {
    let Some(text) = object.annotation(annotation) else { return Ok(None) };
    match text.trim().parse() {
        Ok(number) if range.contains(&number) => Ok(Some(number)),
        _ => {
            let (least, most) = range.into_inner();
            let message = format!(
                "the annotation {annotation} must be a whole number from {least} to {most}, not {text:?}"
            );
            Err(Fault::new(Reason::InvalidAnnotation, message))
        }
    }
}

pub(super) fn has_target(function: &Function) -> bool {
    function.annotation(TARGET_CONCURRENCY).or(function.annotation(TARGET_LATENCY)).is_some()
}

pub(super) fn target(function: &Function) -> Result<ScalingTarget, Fault> {
    let invalid = |message| Fault::new(Reason::InvalidAnnotation, message);
    match (function.annotation(TARGET_CONCURRENCY), function.annotation(TARGET_LATENCY)) {
        (None, None) => Ok(ScalingTarget::Concurrency(1)),
        (Some(text), None) => match text.trim().parse() {
            Ok(requests @ 1..) => Ok(ScalingTarget::Concurrency(requests)),
            _ => Err(invalid(format!(
                "the annotation {TARGET_CONCURRENCY} must be a whole number above 0, not {text:?}"
            ))),
        },
        (None, Some(text)) => match parse_duration(text.trim()) {
            Some(latency) if !latency.is_zero() => Ok(ScalingTarget::Latency(latency)),
            _ => Err(invalid(format!(
                "the annotation {TARGET_LATENCY} must be a duration such as 250ms, not {text:?}"
            ))),
        },
        (Some(_), Some(_)) => Err(invalid(format!("set {TARGET_CONCURRENCY} or {TARGET_LATENCY}, not both"))),
    }
}

/// What routers are told of the function.
pub(super) fn routing(
    name: &Name,
    function: &Function,
    policy: &ScalingPolicy,
    environment: Option<&EnvironmentPlan>,
) -> feed::Function {
    // When a caller hangs up, the router normally passes that on, and frees the slot once the runtime closes
    // the connection. Only a bundled runtime on HTTP/1 waits for its handler to end before it closes. With
    // any other, `requestsPerPod` could be exceeded, so `strict` has the router wait for the response
    // instead.
    let limits_requests = policy.target.is_none() && policy.slots != UNLIMITED_SLOTS;
    let reports_handler_end =
        environment.is_some_and(|plan| plan.bundled && !speaks_http2(function, &plan.resource));
    let millis = |duration: Duration| duration.as_millis() as u64;
    feed::Function {
        name: Some(name.into()),
        uid: function.uid().to_owned(),
        resource_version: function.resource_version().to_owned(),
        generation: function.generation(),
        timeout_ms: millis(function.spec.effective_timeout()),
        hold_timeout_ms: millis(policy.load_timeout),
        spread: policy.target.is_some(),
        streaming: function.spec.streaming.as_ref().map(|streaming| feed::Streaming {
            idle_timeout_ms: millis(streaming.effective_idle_timeout()),
            max_duration_ms: streaming.effective_max_duration().map_or(0, millis),
        }),
        strict: policy.sharing != SlotSharing::Shared || (limits_requests && !reports_handler_end),
        declines_when_full: policy.sharing == SlotSharing::Shared
            && reports_handler_end
            && request_limit(policy).is_some(),
        sticky: sticky(function),
    }
}

fn sticky(function: &Function) -> Option<feed::function::Sticky> {
    let sticky = function.spec.state.as_ref()?.sticky.as_ref()?;
    match sticky.source.as_str() {
        "header" => Some(feed::function::Sticky::StickyHeader(sticky.name.clone())),
        "queryparam" => Some(feed::function::Sticky::StickyQueryParameter(sticky.name.clone())),
        _ => None,
    }
}
