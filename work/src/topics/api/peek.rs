//! Reads events without moving any cursor.

use std::collections::VecDeque;

use axum::{Json, extract::State};
use base64::prelude::{BASE64_STANDARD, Engine};
use fissile_durable::{Error, Event, Name, Store};
use jiff::Timestamp;
use serde::Serialize;

use super::parameters::{Parameters, number};
use crate::api::{Caller, Refusal};
use crate::context::Work;
use crate::topics::bounds::Bounds;
use crate::topics::event::{EventHeader, log_of};

const DEFAULT_LIMIT: u64 = 10;
const MAX_LIMIT: u64 = 100;
/// In base64, this still fits in the message that takes the answer to a router.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize)]
pub(super) struct Peeked {
    head: u64,
    events: Vec<PeekedEvent>,
}

#[derive(Serialize)]
struct PeekedEvent {
    seq: u64,
    #[serde(rename = "type")]
    content_type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    key: String,
    payload: String,
    at: Timestamp,
}

/// Which events to answer with if they are too large together.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    Oldest,
    Newest,
}

pub(super) async fn peek(
    State(work): State<Work>,
    caller: Caller,
    parameters: Parameters,
) -> Result<Json<Peeked>, Refusal> {
    let namespace = caller.namespace(parameters.namespace.as_deref())?;
    let log = log_of(&namespace, parameters.stored_topic()?);
    let limit = number("limit", &parameters.limit)?.filter(|limit| *limit > 0);
    let limit = limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
    let from = number("from", &parameters.from)?;

    let Bounds { trimmed, head } = Bounds::read(work.store(), &log).await?;
    let (after, keep) = match from {
        Some(from) => (from.saturating_sub(1), Keep::Oldest),
        None => (head.saturating_sub(limit), Keep::Newest),
    };
    let after = after.clamp(trimmed, head);
    let events = read(work.store(), &log, after, head.min(after + limit), keep).await?;
    Ok(Json(Peeked { head, events: events.iter().map(describe).collect() }))
}

async fn read(
    store: &Store,
    log: &Name,
    mut after: u64,
    through: u64,
    keep: Keep,
) -> Result<VecDeque<Event>, Error> {
    let mut events = VecDeque::new();
    let mut bytes = 0;
    while after < through {
        let page = store.events(log, after, (through - after) as usize).await?;
        after = page.last().map_or(through, |event| event.sequence);

        for event in page.into_iter().filter(|event| event.sequence <= through) {
            bytes += event.counted_bytes;
            if bytes > MAX_BYTES && keep == Keep::Oldest {
                return Ok(events);
            }
            events.push_back(event);
            while bytes > MAX_BYTES
                && let Some(oldest) = events.pop_front()
            {
                bytes -= oldest.counted_bytes;
            }
        }
    }
    Ok(events)
}

fn describe(event: &Event) -> PeekedEvent {
    let EventHeader { content_type, key } = EventHeader::of(event);
    let payload = BASE64_STANDARD.encode(&event.body);
    PeekedEvent { seq: event.sequence, content_type, key, payload, at: event.created_at }
}
