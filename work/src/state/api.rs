//! The routes of the state API.

use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use fissile_durable::Write;
use fissile_resources::ByteString;
use http::{HeaderMap, StatusCode, request::Parts};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::directory::Directory;
use super::error::StateError;
use super::scope::{Scope, Service, header};
use super::writes::{self, Operation, Outcome};
use crate::api::Caller;
use crate::context::Work;

const VERSION_HEADER: &str = "x-fission-state-version";
const TTL_HEADER: &str = "x-fission-state-ttl";
const DEFAULT_PAGE_KEYS: usize = 100;
const MAX_PAGE_KEYS: usize = 1000;
const MAX_TRANSACTION_WRITES: usize = 100;

type Reply = Result<Response, StateError>;

/// The state API. While it exists, it also erases the keyspace of each function that it sees deleted. So
/// it needs a tokio runtime.
pub fn routes(work: Work) -> Router {
    let service = Service { directory: Directory::follow(&work), work };
    let wrong_method =
        async || StateError::new(StatusCode::METHOD_NOT_ALLOWED, "this path doesn't take that method");
    let no_key = async || StateError::bad_request("the key is empty");
    let not_one_segment =
        async || StateError::bad_request("a key is one segment of the path; send a / as %2F");
    Router::new()
        .route("/v1/state", get(list).post(transact).delete(clear))
        .route("/v1/state/", any(no_key))
        .route("/v1/state/{key}", get(read).put(put).delete(delete))
        .route("/v1/state/{key}/cas", post(compare_and_swap))
        .route("/v1/state/{key}/increment", post(increment))
        .route("/v1/state/{key}/{*rest}", any(not_one_segment))
        .method_not_allowed_fallback(wrong_method)
        .with_state(Arc::new(service))
}

/// The key in a request's path, decoded.
struct Key(String);

impl<S: Send + Sync> FromRequestParts<S> for Key {
    type Rejection = StateError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, StateError> {
        let key: Result<Path<String>, PathRejection> = Path::from_request_parts(request, state).await;
        let Path(key) = key.map_err(|_| StateError::bad_request("the key is not UTF-8"))?;
        writes::check_key(key).map(Self)
    }
}

async fn read(scope: Scope, Key(key): Key) -> Reply {
    match scope.work().store().get(&scope.keyspace.stored_name(), &key).await? {
        Some(entry) => Ok(([(VERSION_HEADER, entry.version)], entry.value).into_response()),
        None => Err(StateError::new(StatusCode::NOT_FOUND, "the key doesn't exist")),
    }
}

async fn put(scope: Scope, Key(key): Key, headers: HeaderMap, body: Bytes) -> Reply {
    let expect_version = expected_version(&headers)?;
    let ttl = header(&headers, TTL_HEADER)?.map(str::to_owned);
    write_one(&scope, Operation::Put { key, value: ByteString(body.into()), expect_version, ttl }).await
}

async fn delete(scope: Scope, Key(key): Key, headers: HeaderMap) -> Reply {
    write_one(&scope, Operation::Delete { key, expect_version: expected_version(&headers)? }).await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SwapBody {
    #[serde(default)]
    expect_version: u64,
    /// Go writes an empty value as null.
    value: Option<ByteString>,
}

async fn compare_and_swap(scope: Scope, Key(key): Key, body: Bytes) -> Reply {
    let swap: SwapBody = parse_body(&body)?;
    let value = swap.value.unwrap_or_default();
    write_one(&scope, Operation::Put { key, value, expect_version: Some(swap.expect_version), ttl: None })
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IncrementBody {
    by: Option<i64>,
}

async fn increment(scope: Scope, Key(key): Key, headers: HeaderMap, body: Bytes) -> Reply {
    if expected_version(&headers)?.is_some() {
        return Err(StateError::bad_request("an increment can't expect a version"));
    }
    let by = if body.is_empty() { None } else { parse_body::<IncrementBody>(&body)?.by };
    let ttl = header(&headers, TTL_HEADER)?.map(str::to_owned);
    let outcome = commit_one(&scope, Operation::Increment { key, by, ttl }).await?;
    Ok((version_header(&outcome), Json(outcome)).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Transaction {
    writes: Vec<Operation>,
}

async fn transact(scope: Scope, body: Bytes) -> Reply {
    let operations = parse_body::<Transaction>(&body)?.writes;
    let count = operations.len();
    if count == 0 || count > MAX_TRANSACTION_WRITES {
        let cause =
            format!("a transaction must have 1 to {MAX_TRANSACTION_WRITES} writes, and this one has {count}");
        return Err(StateError::bad_request(cause));
    }
    let results = writes::commit(&scope, operations).await?;
    Ok(Json(json!({"results": results})).into_response())
}

#[derive(Deserialize)]
struct ListParameters {
    #[serde(default)]
    prefix: String,
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Serialize)]
struct Page {
    keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

async fn list(scope: Scope, parameters: Result<Query<ListParameters>, QueryRejection>) -> Reply {
    let Query(parameters) = parameters.map_err(|rejection| StateError::bad_request(rejection.body_text()))?;
    let limit = parameters.limit.unwrap_or(DEFAULT_PAGE_KEYS).min(MAX_PAGE_KEYS);
    if limit == 0 {
        return Err(StateError::bad_request("the parameter `limit` must be above 0"));
    }

    // One key more than the page holds shows whether this is the last page.
    let keyspace = scope.keyspace.stored_name();
    let after = parameters.cursor.as_deref();
    let mut keys = scope.work().store().keys(&keyspace, &parameters.prefix, after, limit + 1).await?;
    let has_more = keys.len() > limit;
    keys.truncate(limit);
    let cursor = keys.last().filter(|_| has_more).cloned();
    Ok(Json(Page { keys, cursor }).into_response())
}

async fn clear(caller: Caller, scope: Scope, uri: http::Uri) -> Reply {
    caller.require_administrator()?;
    // Whoever sends a listing's prefix, or a key, doesn't mean the whole keyspace.
    let mut parameters = uri.query().unwrap_or_default().split('&');
    if parameters.any(|parameter| !parameter.is_empty() && !parameter.starts_with("scope-")) {
        return Err(StateError::bad_request(
            "this deletes a whole keyspace, and takes only the scope parameters",
        ));
    }
    scope.work().store().write(Write::Clear(scope.keyspace.stored_name())).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn write_one(scope: &Scope, operation: Operation) -> Reply {
    let outcome = commit_one(scope, operation).await?;
    Ok((StatusCode::NO_CONTENT, version_header(&outcome)).into_response())
}

async fn commit_one(scope: &Scope, operation: Operation) -> Result<Outcome, StateError> {
    Ok(writes::commit(scope, vec![operation]).await?.pop().unwrap_or_default())
}

/// A key that is absent has the version 0.
fn version_header(outcome: &Outcome) -> [(&'static str, u64); 1] {
    [(VERSION_HEADER, outcome.version.unwrap_or(0))]
}

fn expected_version(headers: &HeaderMap) -> Result<Option<u64>, StateError> {
    if let Some(value) = headers.get(http::header::IF_NONE_MATCH) {
        if value != "*" || headers.contains_key(http::header::IF_MATCH) {
            return Err(StateError::bad_request("If-None-Match must be *, and can't be given with If-Match"));
        }
        return Ok(Some(0));
    }
    // An empty value is refused, or a variable that is unset would make the write unconditional.
    let Some(value) = headers.get(http::header::IF_MATCH) else { return Ok(None) };
    match value.to_str().ok().and_then(|text| text.parse().ok()) {
        Some(version) => Ok(Some(version)),
        None => Err(StateError::bad_request("If-Match must be a version, which is a bare integer")),
    }
}

fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, StateError> {
    serde_json::from_slice(body)
        .map_err(|error| StateError::bad_request(format!("the body is wrong: {error}")))
}
