//! The two ways to change what a trigger gets next: to move its cursor, and to purge its topic.

use axum::{Json, extract::State};
use fissile_durable::{JobId, Name, Store, Write};
use fissile_resources::{MessageQueueTrigger, Resource};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::parameters::Parameters;
use crate::api::{Caller, Refusal};
use crate::context::Work;
use crate::topics::bounds::Bounds;
use crate::topics::cursor::{Cursor, announce_change};
use crate::topics::event::log_of;
use crate::topics::readers::reads_a_topic;

pub(super) async fn replay(
    State(work): State<Work>,
    caller: Caller,
    parameters: Parameters,
) -> Result<Json<Value>, Refusal> {
    caller.require_administrator()?;
    let namespace = caller.namespace(parameters.namespace.as_deref())?;
    let trigger = find_trigger(&work, &namespace, &parameters.trigger).await?;
    let log = log_of(&namespace, &trigger.spec.topic);
    let bounds = Bounds::read(work.store(), &log).await?;
    let floor = floor_before(work.store(), &log, bounds, &parameters.from).await?;

    let cursor = Cursor { replay: JobId::generate().to_string(), ..Cursor::after(&trigger, floor, bounds) };
    // This expects no version, so a busy consumer can't make it fail. The consumer's next write does.
    let mut writes = vec![Write::Put(cursor.overwrite(&trigger))];
    writes.extend(announce_change(&namespace));
    work.store().commit(writes).await?;
    tracing::info!(namespace, trigger = trigger.name(), from = floor + 1, "moved a trigger's cursor");
    Ok(Json(json!({"from": floor + 1, "head": bounds.head})))
}

async fn find_trigger(work: &Work, namespace: &str, name: &str) -> Result<MessageQueueTrigger, Refusal> {
    if name.is_empty() {
        return Err(Refusal::bad_request("the parameter `trigger` is missing"));
    }
    match work.resources().find::<MessageQueueTrigger>(namespace, name).await? {
        Some(trigger) if reads_a_topic(&trigger) => Ok(trigger),
        Some(_) => Err(Refusal::bad_request(format!("the trigger {name:?} is not of the type statestore"))),
        None => {
            Err(Refusal::not_found(format!("namespace {namespace:?} has no message queue trigger {name:?}")))
        }
    }
}

/// The number before the first event to deliver.
async fn floor_before(store: &Store, log: &Name, bounds: Bounds, from: &str) -> Result<u64, Refusal> {
    if let Ok(sequence) = from.parse::<u64>() {
        if sequence > bounds.head + 1 {
            let cause = format!("the topic has no event {sequence}; its newest is {}", bounds.head);
            return Err(Refusal::bad_request(cause));
        }
        return Ok(sequence.saturating_sub(1).max(bounds.trimmed));
    }
    if let Ok(time) = from.parse::<Timestamp>() {
        return Ok(bounds.last_before(store, log, time).await?);
    }
    match from {
        "start" => Ok(bounds.trimmed),
        "end" => Ok(bounds.head),
        _ => Err(Refusal::bad_request(format!(
            "the parameter `from` is {from:?}; expected an event's number, start, end, \
             or a time such as 2026-01-31T12:00:00Z"
        ))),
    }
}

pub(super) async fn purge(
    State(work): State<Work>,
    caller: Caller,
    parameters: Parameters,
) -> Result<Json<Value>, Refusal> {
    caller.require_administrator()?;
    let namespace = caller.namespace(parameters.namespace.as_deref())?;
    let topic = parameters.stored_topic()?;
    let log = log_of(&namespace, topic);

    let bounds = Bounds::read(work.store(), &log).await?;
    work.store().trim(&log, bounds.head).await?;
    // Consumers hold some of those events in memory.
    work.store().commit(announce_change(&namespace).into()).await?;
    tracing::info!(namespace, topic, count = bounds.events(), "purged a topic");
    Ok(Json(json!({"count": bounds.events()})))
}
