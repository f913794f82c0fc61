//! Create, replace, patch and delete.

use axum::Json;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use fissile_resources::store::{Deletion, Mode};
use fissile_resources::{Error, FunctionVersion, Kind, Store, schema, validate_change, validate_json};
use serde_json::{Value, json};

use super::body::RequestBody;
use super::error::ApiError;
use super::patch;
use super::request::ResourceRequest;
use crate::versions;

const MAX_PATCH_ATTEMPTS: usize = 50;
const MAX_WARNINGS: usize = 20;
const MAX_WARNED_FIELD_CHARS: usize = 200;

/// The part of an object that a write changes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteTarget {
    /// All but the status.
    Object,
    Status,
}

pub(super) async fn handle(
    store: &Store,
    request: &ResourceRequest,
    method: &Method,
    target: WriteTarget,
    body: RequestBody,
) -> Result<Response, ApiError> {
    let json = body.to_json()?;
    let is_for_collection = request.is_for_collection();
    let written = match *method {
        Method::POST if is_for_collection => create(store, request, json).await?,
        Method::PUT if !is_for_collection => replace(store, request, target, json).await?,
        Method::PATCH if !is_for_collection => patch(store, request, target, &body.media_type, &json).await?,
        Method::DELETE if target == WriteTarget::Object => delete(store, request, &json).await?,
        _ => return Err(ApiError::method_not_allowed(format!("{method} is not allowed here"))),
    };

    let unknown_fields = match target {
        WriteTarget::Object => schema::unknown_fields(request.kind, &written),
        WriteTarget::Status => Vec::new(),
    };
    let status = if method == Method::POST { StatusCode::CREATED } else { StatusCode::OK };
    let mut response = (status, Json(written)).into_response();
    for field in unknown_fields.iter().take(MAX_WARNINGS) {
        if let Some(warning) = unknown_field_warning(field) {
            response.headers_mut().append(header::WARNING, warning);
        }
    }
    Ok(response)
}

/// A `Warning` header, which kubectl prints.
fn unknown_field_warning(field: &str) -> Option<HeaderValue> {
    let printable = |c: char| if c.is_ascii_graphic() { c } else { '?' };
    let field: String = field.chars().take(MAX_WARNED_FIELD_CHARS).map(printable).collect();
    // The header's text is a quoted string, whose escapes are JSON's for these characters.
    let quoted = Value::from(format!("{field} is kept, but Fissile doesn't act on it"));
    HeaderValue::try_from(format!("299 - {quoted}")).ok()
}

/// Checks that the object is the one that the URL names, and that it keeps its kind's rules.
fn admit(request: &ResourceRequest, mut object: Value) -> Result<Value, ApiError> {
    if !object["metadata"].is_object() {
        return Err(ApiError::bad_request("the body must be an object with metadata"));
    }
    let kind = request.kind;
    check_matches_url("apiVersion", &object["apiVersion"], kind.api_version)?;
    check_matches_url("kind", &object["kind"], kind.name)?;
    check_matches_url("metadata.namespace", &object["metadata"]["namespace"], &request.namespace)?;
    check_matches_url("metadata.name", &object["metadata"]["name"], &request.name)?;

    object["apiVersion"] = kind.api_version.into();
    object["kind"] = kind.name.into();
    object["metadata"]["namespace"] = request.namespace.as_str().into();
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    validate_json(kind, &object).map_err(|faults| faults.of(kind, name))?;
    Ok(object)
}

/// Either the body or the URL may leave the field out.
fn check_matches_url(field: &str, in_body: &Value, in_url: &str) -> Result<(), ApiError> {
    let in_body = in_body.as_str().unwrap_or_default();
    if in_body.is_empty() || in_url.is_empty() || in_body == in_url {
        return Ok(());
    }
    Err(ApiError::bad_request(format!("{field} is {in_body:?}, but the URL is for {in_url:?}")))
}

pub(super) async fn create(
    store: &Store,
    request: &ResourceRequest,
    object: Value,
) -> Result<Value, ApiError> {
    let object = admit(request, object)?;
    Ok(store.raw().create(request.kind, object, request.write_mode()).await?)
}

pub(super) async fn replace(
    store: &Store,
    request: &ResourceRequest,
    target: WriteTarget,
    mut object: Value,
) -> Result<Value, ApiError> {
    let ResourceRequest { kind, namespace, name, .. } = request;
    let stored = store.raw().get(*kind, namespace, name).await?;
    if object["metadata"]["name"] != *name {
        return Err(ApiError::bad_request(format!("metadata.name must be {name:?}, as in the URL")));
    }

    match target {
        WriteTarget::Object => {
            let object = admit(request, object)?;
            validate_change(*kind, &stored, &object).map_err(|faults| faults.of(*kind, name))?;
            Ok(store.raw().replace(*kind, object, request.write_mode()).await?)
        }
        WriteTarget::Status => {
            // A status write ignores the spec that it is sent, so faults there must not stop it.
            object["spec"] = stored["spec"].clone();
            let object = admit(request, object)?;
            Ok(store.raw().replace_status(*kind, object, request.write_mode()).await?)
        }
    }
}

/// Reads the object, patches it and writes it back. It starts again if someone else wrote in between.
async fn patch(
    store: &Store,
    request: &ResourceRequest,
    target: WriteTarget,
    media_type: &str,
    patch: &Value,
) -> Result<Value, ApiError> {
    for _ in 0..MAX_PATCH_ATTEMPTS {
        let mut object = store.raw().get(request.kind, &request.namespace, &request.name).await?;
        let read_version = object["metadata"]["resourceVersion"].clone();
        patch::apply(request.kind, &mut object, media_type, patch)?;

        // A patch that sets a version applies to that version alone, so the client gets the conflict.
        let patched_version = &object["metadata"]["resourceVersion"];
        let names_other_version = patched_version.is_string() && *patched_version != read_version;
        // The patch may have removed the version, without which a concurrent write would go unnoticed.
        if !names_other_version && object["metadata"].is_object() {
            object["metadata"]["resourceVersion"] = read_version;
        }

        match replace(store, request, target, object).await {
            Err(error) if error.cause.is_conflict() && !names_other_version => {}
            outcome => return outcome,
        }
    }
    Err(Error::Conflict { kind: request.kind, name: request.name.clone() }.into())
}

/// `options` is the request's body, a `DeleteOptions` or null.
async fn delete(store: &Store, request: &ResourceRequest, options: &Value) -> Result<Value, ApiError> {
    let has_dependents = [Kind::FUNCTION, Kind::FUNCTION_VERSION].contains(&request.kind);
    if has_dependents && (options["propagationPolicy"] == "Orphan" || options["orphanDependents"] == true) {
        return Err(ApiError::bad_request(format!(
            "a {} can't be deleted without what it owns",
            request.kind
        )));
    }

    let precondition = |key| options["preconditions"][key].as_str().map(str::to_owned);
    let body_asks_for_dry_run = !options["dryRun"][0].is_null();
    let deletion = Deletion {
        uid: precondition("uid"),
        resource_version: precondition("resourceVersion"),
        mode: if body_asks_for_dry_run { Mode::DryRun } else { request.write_mode() },
    };

    if request.is_for_collection() {
        delete_collection(store, request, &deletion).await?;
    } else {
        delete_one(store, request, &request.name, &deletion).await?;
    }

    let details = json!({"name": request.name, "group": request.kind.group(), "kind": request.kind.plural});
    Ok(json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details}))
}

async fn delete_one(
    store: &Store,
    request: &ResourceRequest,
    name: &str,
    deletion: &Deletion,
) -> Result<(), Error> {
    if request.kind == Kind::FUNCTION_VERSION {
        let version: FunctionVersion = store.get(&request.namespace, name).await?;
        let aliases = versions::aliases_that_hold(store, &version).await?.join(", ");
        if !aliases.is_empty() {
            let message =
                format!("version {name:?} is a target of alias {aliases}; move or delete that first");
            return Err(Error::Refused { status: StatusCode::FORBIDDEN.as_u16(), message });
        }
    }
    store.raw().delete(request.kind, &request.namespace, name, deletion).await
}

async fn delete_collection(
    store: &Store,
    request: &ResourceRequest,
    deletion: &Deletion,
) -> Result<(), Error> {
    let listing = store.raw().list(request.kind, &request.query()).await?;
    for object in listing.items {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        match delete_one(store, request, name, deletion).await {
            // Someone else has deleted it since the listing.
            Err(Error::NotFound { .. }) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
