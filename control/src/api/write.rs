//! Create, replace, patch and delete.

use axum::{
    Json,
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use fissile_resources::{
    Error, Query, schema,
    store::{Deletion, Mode},
    validate_change, validate_json,
};
use serde_json::{Value, json};

use super::{Api, Refusal, body::Payload, request::Call};

const PATCH_ATTEMPTS: usize = 50;
const MAX_PATCH_OPERATIONS: usize = 1000;
const MAX_PATCHED_BYTES: usize = 6 << 20;
const MAX_WARNINGS: usize = 20;

pub(super) async fn write(
    api: &Api,
    call: &Call,
    method: &Method,
    status: bool,
    payload: Payload,
) -> Result<Response, Refusal> {
    let body = payload.json()?;
    let (code, object) = match (method, call.name.is_empty()) {
        (&Method::POST, true) => (StatusCode::CREATED, create(api, call, body).await?),
        (&Method::PUT, false) => (StatusCode::OK, replace(api, call, status, body).await?),
        (&Method::PATCH, false) => {
            (StatusCode::OK, patch(api, call, status, &payload.media_type, &body).await?)
        }
        (&Method::DELETE, _) if !status => (StatusCode::OK, delete(api, call, &body).await?),
        _ => {
            return Err(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("{method} is not allowed here"),
            ));
        }
    };
    let unknown = if status { Vec::new() } else { schema::unknown_fields(call.kind, &object) };
    let mut response = (code, Json(object)).into_response();
    for field in unknown.iter().take(MAX_WARNINGS) {
        let field: String =
            field.chars().take(200).map(|c| if c.is_ascii_graphic() { c } else { '?' }).collect();
        let text = Value::from(format!("{field} is kept, but Fissile doesn't act on it"));
        if let Ok(warning) = HeaderValue::try_from(format!("299 - {text}")) {
            response.headers_mut().append(header::WARNING, warning);
        }
    }
    Ok(response)
}

/// Checks that the object is the one that the URL names, and keeps its kind's rules.
fn admit(call: &Call, mut object: Value) -> Result<Value, Refusal> {
    if !object["metadata"].is_object() {
        return Err(Refusal::bad_request("the body must be an object with metadata"));
    }
    for (pointer, wanted) in [
        ("/apiVersion", call.kind.api_version),
        ("/kind", call.kind.name),
        ("/metadata/namespace", &call.namespace),
        ("/metadata/name", &call.name),
    ] {
        let given = object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        if !given.is_empty() && !wanted.is_empty() && given != wanted {
            let field = pointer[1..].replace('/', ".");
            return Err(Refusal::bad_request(format!("{field} is {given:?}, but the URL is for {wanted:?}")));
        }
    }
    object["apiVersion"] = call.kind.api_version.into();
    object["kind"] = call.kind.name.into();
    object["metadata"]["namespace"] = call.namespace.as_str().into();
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    validate_json(call.kind, &object).map_err(|faults| faults.of(call.kind, name))?;
    Ok(object)
}

pub(super) async fn create(api: &Api, call: &Call, object: Value) -> Result<Value, Refusal> {
    Ok(api.store.raw().create(call.kind, admit(call, object)?, call.mode()).await?)
}

pub(super) async fn replace(
    api: &Api,
    call: &Call,
    status: bool,
    mut object: Value,
) -> Result<Value, Refusal> {
    let store = api.store.raw();
    let old = store.get(call.kind, &call.namespace, &call.name).await?;
    if object["metadata"]["name"] != call.name {
        return Err(Refusal::bad_request(format!("metadata.name must be {:?}, as in the URL", call.name)));
    }
    if status {
        // A status write ignores the spec, so faults there must not stop it.
        object["spec"] = old["spec"].clone();
        return Ok(store.replace_status(call.kind, admit(call, object)?, call.mode()).await?);
    }
    let object = admit(call, object)?;
    validate_change(call.kind, &old, &object).map_err(|faults| faults.of(call.kind, &call.name))?;
    Ok(store.replace(call.kind, object, call.mode()).await?)
}

async fn patch(
    api: &Api,
    call: &Call,
    status: bool,
    media_type: &str,
    patch: &Value,
) -> Result<Value, Refusal> {
    for _ in 0..PATCH_ATTEMPTS {
        let mut object = api.store.raw().get(call.kind, &call.namespace, &call.name).await?;
        let version = object["metadata"]["resourceVersion"].clone();
        match media_type {
            "application/merge-patch+json" => json_patch::merge(&mut object, patch),
            "application/strategic-merge-patch+json" if !call.kind.is_fission() => {
                strategic(&mut object, patch)
            }
            "application/json-patch+json" => operations(&mut object, patch)?,
            other => {
                let message =
                    format!("{other:?} can't patch {}; use a merge patch or a JSON patch", call.kind.plural);
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
        }
        // A patch that names another version asks for the check to fail.
        let pinned = object["metadata"]["resourceVersion"].is_string()
            && object["metadata"]["resourceVersion"] != version;
        if !pinned && object["metadata"].is_object() {
            object["metadata"]["resourceVersion"] = version;
        }
        match replace(api, call, status, object).await {
            Err(Refusal(Error::Conflict { .. })) if !pinned => {}
            outcome => return outcome,
        }
    }
    Err(Error::Conflict { kind: call.kind, name: call.name.clone() }.into())
}

/// Applies a JSON patch. Each `copy` or `move` can double the size or the depth, so those are
/// checked as it goes.
fn operations(object: &mut Value, patch: &Value) -> Result<(), Refusal> {
    let patch: json_patch::Patch = serde_json::from_value(patch.clone()).map_err(Refusal::bad_request)?;
    let too_much = |what: &str| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the patch {what}"));
    if patch.len() > MAX_PATCH_OPERATIONS {
        return Err(too_much("has over 1,000 operations"));
    }
    for (index, operation) in patch.iter().enumerate() {
        json_patch::patch(object, std::slice::from_ref(operation)).map_err(|error| {
            let message = format!("operation {index} of the patch failed at {}: {}", error.path, error.kind);
            Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, message)
        })?;
        if weight(object, 0).is_none_or(|bytes| bytes > MAX_PATCHED_BYTES) {
            return Err(too_much("makes the object too large or too deep"));
        }
    }
    Ok(())
}

/// Roughly the size of a value, or `None` if it is nested beyond reason.
fn weight(value: &Value, depth: usize) -> Option<usize> {
    let inner: Option<usize> = match value {
        _ if depth > 128 => None,
        Value::Array(items) => items.iter().map(|item| weight(item, depth + 1)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| Some(key.len() + weight(it, depth + 1)?)).sum()
        }
        other => Some(other.as_str().map_or(0, str::len)),
    };
    Some(inner? + 16)
}

/// A strategic merge patch. Secrets and configmaps are all maps, so it differs from a merge patch
/// only in its directives.
fn strategic(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return patch.clone_into(target) };
    if !target.is_object() || patch["$patch"] == "replace" || patch["$patch"] == "delete" {
        *target = json!({});
    }
    let Some(target) = target.as_object_mut() else { return };
    for (key, value) in fields.iter().filter(|(key, _)| !key.starts_with('$')) {
        if value.is_null() {
            target.shift_remove(key);
        } else {
            strategic(target.entry(key).or_insert(Value::Null), value);
        }
    }
}

async fn delete(api: &Api, call: &Call, options: &Value) -> Result<Value, Refusal> {
    let store = api.store.raw();
    let condition = |key| options["preconditions"][key].as_str().map(str::to_owned);
    let mode = if options["dryRun"][0].is_null() { call.mode() } else { Mode::DryRun };
    let deletion = Deletion { uid: condition("uid"), resource_version: condition("resourceVersion"), mode };
    if call.name.is_empty() {
        let query: Query = call.query();
        for object in store.list(call.kind, &query).await?.items {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            match store.delete(call.kind, &call.namespace, name, &deletion).await {
                Err(Error::NotFound { .. }) => {}
                outcome => outcome?,
            }
        }
    } else {
        store.delete(call.kind, &call.namespace, &call.name, &deletion).await?;
    }
    let details = json!({"name": call.name, "group": call.kind.group(), "kind": call.kind.plural});
    Ok(json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details}))
}
