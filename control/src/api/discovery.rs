//! What the API says about itself: version, groups, resources and OpenAPI.

use std::sync::Arc;

use axum::{Json, Router, http::header, routing::get};
use fissile_resources::{Kind, schema};
use serde_json::{Value, json};

use super::{Api, builtin};

const GROUP_VERSIONS: [(&str, &str); 2] = [("api/v1", "v1"), ("apis/fission.io/v1", "fission.io/v1")];

pub(super) fn routes() -> Router<Arc<Api>> {
    let fixed = |value: Value| get(move || std::future::ready(Json(value.clone())));
    let version = json!({"groupVersion": "fission.io/v1", "version": "v1"});
    let group = json!({
        "apiVersion": "v1", "kind": "APIGroup", "name": "fission.io", "versions": [version], "preferredVersion": version,
    });
    let git_version = concat!("v1.33.0+fissile.", env!("CARGO_PKG_VERSION"));
    let mut index = json!({"paths": {}});
    let mut routes = Router::new()
        .route("/version", fixed(json!({"major": "1", "minor": "33", "gitVersion": git_version})))
        .route(
            "/api",
            fixed(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        )
        .route("/apis", fixed(json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": [group]})))
        .route("/apis/fission.io", fixed(group))
        // kubectl turns to this for files of kind List. No bytes are an empty document, which
        // leaves validation to the server.
        .route("/openapi/v2", get(async || ([(header::CONTENT_TYPE, "application/octet-stream")], "")));
    for (path, api_version) in GROUP_VERSIONS {
        index["paths"][path] = json!({"serverRelativeURL": format!("/openapi/v3/{path}")});
        routes = routes
            .route(&format!("/{path}"), get(async || Json(resources(api_version))))
            .route(&format!("/openapi/v3/{path}"), get(async || Json(openapi(path, api_version))));
    }
    routes.route("/openapi/v3", fixed(index))
}

fn resources(api_version: &str) -> Value {
    let mut resources = Vec::new();
    let kinds = Kind::STORED.into_iter().chain([Kind::POD, Kind::SERVICE, builtin::NAMESPACE]);
    for kind in kinds.filter(|kind| kind.api_version == api_version) {
        let all = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];
        resources.push(json!({
            "name": kind.plural,
            "singularName": kind.to_string(),
            "kind": kind.name,
            "namespaced": kind != builtin::NAMESPACE,
            "shortNames": if kind == builtin::NAMESPACE { &["ns"] } else { kind.short_names },
            "categories": kind.is_fission().then_some(["fission"]),
            "verbs": if Kind::STORED.contains(&kind) { &all[..] } else { &all[..2] },
        }));
        if kind.is_fission() {
            resources.push(json!({
                "name": format!("{}/status", kind.plural),
                "singularName": "",
                "kind": kind.name,
                "namespaced": true,
                "verbs": ["get", "update", "patch"],
            }));
        }
    }
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources})
}

/// The schemas, for `kubectl explain`, and each kind's PATCH, where kubectl looks to learn that
/// the server validates.
fn openapi(root: &str, api_version: &str) -> Value {
    let info = json!({"title": "Fissile", "version": env!("CARGO_PKG_VERSION")});
    let mut document = json!({"openapi": "3.0.0", "info": info});
    for kind in Kind::STORED.into_iter().filter(|kind| kind.api_version == api_version) {
        let identity = json!({"group": kind.group(), "version": "v1", "kind": kind.name});
        let mut schema = schema::schema(kind);
        schema["x-kubernetes-group-version-kind"] = json!([identity]);
        document["components"]["schemas"][kind.name] = schema;
        let text = json!({"type": "string"});
        document["paths"][format!("/{root}/namespaces/{{namespace}}/{}/{{name}}", kind.plural)] = json!({
            "parameters": [
                {"name": "namespace", "in": "path", "required": true, "schema": text},
                {"name": "name", "in": "path", "required": true, "schema": text},
            ],
            "patch": {
                "x-kubernetes-group-version-kind": identity,
                "parameters": [
                    {"name": "dryRun", "in": "query", "schema": text},
                    {"name": "fieldValidation", "in": "query", "schema": text},
                ],
                "requestBody": {"content": {"application/merge-patch+json": {}, "application/json-patch+json": {}}},
                "responses": {"200": {"description": "The patched object."}},
            },
        });
    }
    document
}
