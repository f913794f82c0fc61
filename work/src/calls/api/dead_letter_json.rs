//! Dead letters in Fission's JSON. The envelope's fields are picked one by one, so its ticket is never shown.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use fissile_durable::Job;
use serde_json::{Value, json};

use super::status::function_of;
use crate::calls::envelope::{Envelope, invocation_id};
use crate::calls::lane::{Lane, split_qualifier};
use crate::calls::{outcome::Outcome, publication::event_header};

pub(super) fn summary(job: &Job) -> Value {
    let outcome = Outcome::of(job);
    let mut summary = json!({
        "id": invocation_id(job.id),
        "namespace": job.queue.namespace(),
        "reason": outcome.reason,
        "cause": outcome.cause,
        "attempts": job.attempts,
        "enqueuedAt": job.created_at,
        "diedAt": job.changed_at,
    });
    match Lane::of(&job.queue) {
        Some(Lane::Publication { topic, .. }) => summary["topic"] = topic.into(),
        _ => summary["function"] = function_of(job).into(),
    }
    if let Some(Lane::Timer(_) | Lane::Watch(_) | Lane::TopicTrigger(_)) = Lane::of(&job.queue) {
        summary["source"] = job.queue.name().into();
    }
    summary
}

pub(super) fn details(job: &Job, body: &[u8]) -> Value {
    let mut details = summary(job);
    let body = STANDARD.encode(body);
    match (Envelope::of(job), Lane::of(&job.queue)) {
        (Ok(envelope), Some(Lane::Publication { topic, .. })) => {
            let header = event_header(&envelope);
            details["egressJob"] = json!({
                "namespace": job.queue.namespace(),
                "topic": topic,
                "contentType": header.content_type,
                "key": header.key,
                "payload": body,
            });
        }
        (Ok(envelope), _) => details["envelope"] = call(job, &envelope, body),
        (Err(_), _) => details["envelope"] = json!({ "body": body }),
    }
    details
}

fn call(job: &Job, envelope: &Envelope, body: String) -> Value {
    let mut headers: BTreeMap<&str, String> = BTreeMap::new();
    for (name, value) in &envelope.headers {
        headers
            .entry(name)
            .and_modify(|joined| *joined += &format!(",{value}"))
            .or_insert_with(|| value.clone());
    }
    let (function, version) = split_qualifier(&envelope.function);
    let (path, query) = envelope.target.split_once('?').unwrap_or((&envelope.target, ""));
    let mut policy = json!(envelope.retry);
    policy["maxAgeMs"] = envelope.max_age_ms.into();
    json!({
        "version": "1.0",
        "namespace": job.queue.namespace(),
        "function": function,
        "functionVersion": version.unwrap_or_default(),
        "method": envelope.method,
        "path": path,
        "query": query,
        "headers": headers,
        "body": body,
        "enqueueTime": job.created_at,
        "depth": envelope.depth,
        "policy": policy,
        "onSuccess": envelope.on_success,
        "onFailure": envelope.on_failure,
        "responseTopic": envelope.response_topic,
    })
}
