//! Lists topics, and how far behind their triggers are.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use fissile_durable::{CollectionKind, Error, Store};
use fissile_resources::{MessageQueueTrigger, Query, Resource, TopicReference};
use serde::Serialize;

use super::parameters::Parameters;
use crate::api::{Caller, Refusal};
use crate::context::Work;
use crate::topics::bounds::Bounds;
use crate::topics::cursor::Cursor;
use crate::topics::event::{LOG_PREFIX, topic_of};
use crate::topics::readers::reads_a_topic;

/// This keeps an answer within the message that takes it to a router.
const MAX_TOPICS: usize = 10_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Listing {
    topics: Vec<ListedTopic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_token: Option<String>,
}

#[derive(Serialize)]
struct ListedTopic {
    namespace: String,
    topic: String,
    head: u64,
    /// The number of its oldest event, or 0 if it has none.
    first: u64,
    events: u64,
    bytes: u64,
    triggers: Vec<ListedTrigger>,
}

#[derive(Serialize)]
struct ListedTrigger {
    name: String,
    cursor: u64,
    lag: u64,
}

/// What is known of a topic, which may have only events or only triggers.
#[derive(Default)]
struct Found {
    bounds: Bounds,
    bytes: u64,
    triggers: Vec<MessageQueueTrigger>,
}

pub(super) async fn list(
    State(work): State<Work>,
    caller: Caller,
    parameters: Parameters,
) -> Result<Json<Listing>, Refusal> {
    caller.require_administrator()?;
    let namespace = caller.optional_namespace(parameters.namespace.as_deref())?;
    let mut found = find_topics(&work, namespace.as_deref()).await?;
    if let Some(last_listed) = parameters.token.split_once('/') {
        found.retain(|(namespace, topic), _| (namespace.as_str(), topic.as_str()) > last_listed);
    }

    let has_more = found.len() > MAX_TOPICS;
    let mut topics = Vec::new();
    for ((namespace, topic), found) in found.into_iter().take(MAX_TOPICS) {
        topics.push(describe(work.store(), namespace, topic, found).await?);
    }
    let last = topics.last().filter(|_| has_more);
    let next_token = last.map(|last| format!("{}/{}", last.namespace, last.topic));
    Ok(Json(Listing { topics, next_token }))
}

/// The topics by namespace and name.
async fn find_topics(
    work: &Work,
    namespace: Option<&str>,
) -> Result<BTreeMap<(String, String), Found>, Refusal> {
    let mut found: BTreeMap<(String, String), Found> = BTreeMap::new();
    for log in work.store().collections_with_prefix(CollectionKind::Log, namespace, LOG_PREFIX).await? {
        if let Some(topic) = topic_of(&log.name) {
            let entry = Found { bounds: Bounds::of(&log), bytes: log.bytes, triggers: Vec::new() };
            found.insert((log.name.namespace().into(), topic.into()), entry);
        }
    }

    let query = namespace.map_or_else(Query::all, Query::namespace);
    for trigger in work.resources().list::<MessageQueueTrigger>(&query).await? {
        if reads_a_topic(&trigger) && TopicReference::is_valid_name(&trigger.spec.topic) {
            let key = (trigger.namespace().to_owned(), trigger.spec.topic.clone());
            found.entry(key).or_default().triggers.push(trigger);
        }
    }
    Ok(found)
}

async fn describe(
    store: &Store,
    namespace: String,
    topic: String,
    found: Found,
) -> Result<ListedTopic, Error> {
    let Found { bounds, bytes, triggers } = found;
    let mut listed_triggers = Vec::new();
    for trigger in &triggers {
        let progress = Cursor::load(store, trigger).await?.progress;
        let cursor = progress.floor().max(bounds.trimmed);
        listed_triggers.push(ListedTrigger {
            name: trigger.name().into(),
            cursor,
            lag: progress.lag(bounds),
        });
    }

    let events = bounds.events();
    let first = if events == 0 { 0 } else { bounds.trimmed + 1 };
    Ok(ListedTopic { namespace, topic, head: bounds.head, first, events, bytes, triggers: listed_triggers })
}
