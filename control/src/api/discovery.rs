//! What the API says about itself: version, groups, resources and OpenAPI.

use std::future::ready;

use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use fissile_resources::{Kind, schema};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
struct GroupVersion {
    /// Where its resources are, without the first slash.
    root: &'static str,
    api_version: &'static str,
}

const GROUP_VERSIONS: [GroupVersion; 2] = [
    GroupVersion { root: "api/v1", api_version: "v1" },
    GroupVersion { root: "apis/fission.io/v1", api_version: "fission.io/v1" },
];

const READ_VERBS: &[&str] = &["get", "list"];
const ALL_VERBS: &[&str] =
    &["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];

pub(super) fn routes() -> Router {
    let git_version = concat!("v1.33.0+fissile.", env!("CARGO_PKG_VERSION"));
    let server_version = json!({"major": "1", "minor": "33", "gitVersion": git_version});
    let core_versions = json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []});
    let groups = json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": [fission_group()]});
    let mut routes = Router::new()
        .route("/version", get_fixed(server_version))
        .route("/api", get_fixed(core_versions))
        .route("/apis", get_fixed(groups))
        .route("/apis/fission.io", get_fixed(fission_group()))
        .route("/openapi/v2", get(empty_openapi_v2));

    let mut openapi_index = json!({"paths": {}});
    for group_version in GROUP_VERSIONS {
        let GroupVersion { root, api_version } = group_version;
        let openapi_path = format!("/openapi/v3/{root}");
        routes = routes
            .route(&format!("/{root}"), get(move || ready(Json(resource_list(api_version)))))
            .route(&openapi_path, get(move || ready(Json(openapi_v3(group_version)))));
        openapi_index["paths"][root] = json!({"serverRelativeURL": openapi_path});
    }
    routes.route("/openapi/v3", get_fixed(openapi_index))
}

fn get_fixed(document: Value) -> MethodRouter {
    get(move || ready(Json(document.clone())))
}

fn fission_group() -> Value {
    let version = json!({"groupVersion": "fission.io/v1", "version": "v1"});
    json!({
        "apiVersion": "v1",
        "kind": "APIGroup",
        "name": "fission.io",
        "versions": [version],
        "preferredVersion": version,
    })
}

/// kubectl asks for this to validate files of the kind List. In protobuf no bytes are an empty
/// document, which leaves validation to the server.
async fn empty_openapi_v2() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/octet-stream")], "")
}

fn resource_list(api_version: &str) -> Value {
    let mut resources = Vec::new();
    let kinds = Kind::STORED.into_iter().chain([Kind::POD, Kind::SERVICE, Kind::NAMESPACE]);
    for kind in kinds.filter(|kind| kind.api_version == api_version) {
        resources.push(json!({
            "name": kind.plural,
            "singularName": kind.to_string(),
            "kind": kind.name,
            "namespaced": kind.is_namespaced(),
            "shortNames": kind.short_names,
            "categories": kind.is_fission().then_some(["fission"]),
            "verbs": if Kind::STORED.contains(&kind) { ALL_VERBS } else { READ_VERBS },
        }));
        if kind.is_fission() {
            resources.push(json!({
                "name": format!("{}/status", kind.plural),
                "singularName": "",
                "kind": kind.name,
                "namespaced": kind.is_namespaced(),
                "verbs": ["get", "update", "patch"],
            }));
        }
    }
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources})
}

/// The schemas, for `kubectl explain`, and each kind's PATCH, where kubectl looks to learn that
/// the server validates.
fn openapi_v3(GroupVersion { root, api_version }: GroupVersion) -> Value {
    let info = json!({"title": "Fissile", "version": env!("CARGO_PKG_VERSION")});
    let mut document = json!({"openapi": "3.0.0", "info": info});
    for kind in Kind::STORED.into_iter().filter(|kind| kind.api_version == api_version) {
        let group_version_kind = json!({"group": kind.group(), "version": "v1", "kind": kind.name});
        let mut schema = schema::schema(kind);
        schema["x-kubernetes-group-version-kind"] = json!([group_version_kind]);
        document["components"]["schemas"][kind.name] = schema;

        let scope = if kind.is_namespaced() { "/namespaces/{namespace}" } else { "" };
        let object_path = format!("/{root}{scope}/{}/{{name}}", kind.plural);
        document["paths"][object_path] = patch_path_item(&group_version_kind);
    }
    document
}

fn patch_path_item(group_version_kind: &Value) -> Value {
    let string = json!({"type": "string"});
    json!({
        "parameters": [
            {"name": "namespace", "in": "path", "required": true, "schema": string},
            {"name": "name", "in": "path", "required": true, "schema": string},
        ],
        "patch": {
            "x-kubernetes-group-version-kind": group_version_kind,
            "parameters": [
                {"name": "dryRun", "in": "query", "schema": string},
                {"name": "fieldValidation", "in": "query", "schema": string},
            ],
            "requestBody": {"content": {"application/merge-patch+json": {}, "application/json-patch+json": {}}},
            "responses": {"200": {"description": "The patched object."}},
        },
    })
}
