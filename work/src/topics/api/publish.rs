//! Publishes an event, to a topic in the store or by way of a queue to a broker.

use std::sync::Arc;

use axum::{Extension, Json, body::Body, extract::State};
use bytes::Bytes;
use fissile_durable::{Enqueue, Error, QuotaKind, Write, Written};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::parameters::Parameters;
use crate::api::{Caller, Refusal};
use crate::topics::broker::BrokerPublisher;
use crate::topics::event::{EventHeader, MAX_PAYLOAD_BYTES, append};
use crate::topics::request::MAX_QUEUED_JOBS;
use crate::topics::room;
use crate::{calls, context::Work};

pub(super) async fn publish(
    State(work): State<Work>,
    Extension(brokers): Extension<Arc<dyn BrokerPublisher>>,
    caller: Caller,
    parameters: Parameters,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    let namespace = caller.namespace(parameters.namespace.as_deref())?;
    let topic = parameters.topic()?;
    let header = event_header(&headers, &parameters.key)?;
    let payload = read_payload(body).await?;

    let Some(broker_type) = parameters.broker_type() else {
        let write = append(&work, &namespace, topic, &header, payload);
        let written = room::commit(&work, vec![write]).await.map_err(|error| refusal(error, topic))?;
        let [Written::Appended(sequence)] = written[..] else { unreachable!("an append gives a number") };
        return Ok(Json(json!({"published": true, "seq": sequence})));
    };

    brokers.check_type(broker_type).map_err(Refusal::bad_request)?;
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    if !topic.starts_with(is_alphanumeric) || !topic.ends_with(is_alphanumeric) {
        let cause = format!("a broker's topic must begin and end with a letter or digit, unlike {topic:?}");
        return Err(Refusal::bad_request(cause));
    }

    let job = calls::publication(&namespace, broker_type, topic, &header, payload);
    let job = Enqueue { quota: Some(work.quota(&namespace, MAX_QUEUED_JOBS)), ..job };
    let queue = format!("the queue for the {broker_type} topic {topic:?}");
    let written = work.store().write(Write::Enqueue(job)).await;
    written.map_err(|error| Refusal::of_write(error, &queue, "events", "queues"))?;
    Ok(Json(json!({"published": true})))
}

fn event_header(headers: &HeaderMap, key: &str) -> Result<EventHeader, Refusal> {
    let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let header = EventHeader { content_type: String::from_utf8_lossy(content_type).into(), key: key.into() };
    header.check().map_err(Refusal::bad_request)?;
    Ok(header)
}

/// The body is in memory already, so its size is all that can be wrong with it.
async fn read_payload(body: Body) -> Result<Bytes, Refusal> {
    axum::body::to_bytes(body, MAX_PAYLOAD_BYTES).await.map_err(|_| {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("an event may have {MAX_PAYLOAD_BYTES} bytes"))
    })
}

fn refusal(error: Error, topic: &str) -> Refusal {
    let is_full =
        matches!(error, Error::QuotaExceeded { kind, .. } if kind != QuotaKind::NamespaceCollections);
    let mut refusal = Refusal::of_write(error, &format!("the topic {topic:?}"), "events", "topics");
    if is_full {
        refusal.cause += "; `fissile topic list` shows which triggers are behind";
    }
    refusal
}
