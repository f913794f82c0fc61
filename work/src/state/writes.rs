//! Checks what a request asks to write, and turns it into the store's writes.

use std::time::Duration;

use bytes::Bytes;
use fissile_durable::{Increment, Put, Write, Written};
use fissile_resources::{ByteString, advice_on_days, parse_duration};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::error::StateError;
use super::index::Limits;
use super::scope::Scope;

const MAX_KEY_BYTES: usize = 1024;
/// The TTL with which a key keeps its expiry. A new key gets the keyspace's default.
const KEEP_EXPIRY: &str = "keep";

/// One write, as a transaction's JSON has it. An unknown field is refused, since it may be a misspelled
/// condition.
#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(super) enum Operation {
    Put { key: String, value: ByteString, expect_version: Option<u64>, ttl: Option<String> },
    Delete { key: String, expect_version: Option<u64> },
    Increment { key: String, by: Option<i64>, ttl: Option<String> },
}

/// What an [`Operation`] did. A deletion has neither field.
#[derive(Default, Serialize)]
pub(super) struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<u64>,
}

/// Makes all of the writes or none.
pub(super) async fn commit(scope: &Scope, operations: Vec<Operation>) -> Result<Vec<Outcome>, StateError> {
    let mut writes = Vec::with_capacity(operations.len());
    for operation in operations {
        writes.push(to_write(scope, operation).await?);
    }
    let written = scope.work().store().commit(writes).await;
    let written = written.map_err(|error| StateError::of_write(error, &scope.keyspace.name))?;
    Ok(written.into_iter().map(to_outcome).collect())
}

pub(super) fn check_key(key: String) -> Result<String, StateError> {
    if key.is_empty() || key.len() > MAX_KEY_BYTES {
        let cause = format!("a key must have 1 to {MAX_KEY_BYTES} bytes, and this one has {}", key.len());
        return Err(StateError::bad_request(cause));
    }
    Ok(key)
}

async fn to_write(scope: &Scope, operation: Operation) -> Result<Write, StateError> {
    let keyspace = scope.keyspace.stored_name();
    let quota = |limits: &Limits| Some(scope.work().quota(&scope.keyspace.namespace, limits.max_keys.into()));
    Ok(match operation {
        Operation::Put { key, value, expect_version, ttl } => {
            let limits = scope.limits().await?;
            Write::Put(Put {
                keyspace,
                key: check_key(key)?,
                value: check_value(value.0.into(), &limits)?,
                expected_version: expect_version,
                keeps_expiry: ttl.as_deref() == Some(KEEP_EXPIRY),
                time_to_live: time_to_live(ttl.as_deref(), &limits)?,
                quota: quota(&limits),
            })
        }
        Operation::Increment { key, by, ttl } => {
            let limits = scope.limits().await?;
            Write::Increment(Increment {
                keyspace,
                key: check_key(key)?,
                by: by.unwrap_or(1),
                time_to_live: time_to_live(ttl.as_deref(), &limits)?,
                quota: quota(&limits),
            })
        }
        Operation::Delete { expect_version: Some(0), .. } => {
            return Err(StateError::bad_request("the version that a deletion expects must be above 0"));
        }
        Operation::Delete { key, expect_version } => {
            Write::Delete { keyspace, key: check_key(key)?, expected_version: expect_version }
        }
    })
}

fn check_value(value: Bytes, limits: &Limits) -> Result<Bytes, StateError> {
    let limit = limits.max_value_bytes;
    if value.len() > limit as usize {
        let cause = format!("the value has {} bytes, and this keyspace allows {limit}", value.len());
        return Err(StateError::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    Ok(value)
}

/// No text means the keyspace's default, and a duration of 0 means for ever.
fn time_to_live(text: Option<&str>, limits: &Limits) -> Result<Option<Duration>, StateError> {
    let Some(text) = text.filter(|text| *text != KEEP_EXPIRY) else { return Ok(limits.default_ttl) };
    let Some(duration) = parse_duration(text) else {
        return Err(StateError::bad_request(format!(
            "the TTL {text:?} is not a duration, such as 90s or 1h{}",
            advice_on_days(text)
        )));
    };
    Ok(Some(duration).filter(|duration| !duration.is_zero()))
}

fn to_outcome(written: Written) -> Outcome {
    match written {
        Written::Version(version) => Outcome { value: None, version: Some(version) },
        Written::Incremented { value, version } => Outcome { value: Some(value), version: Some(version) },
        _ => Outcome::default(),
    }
}
