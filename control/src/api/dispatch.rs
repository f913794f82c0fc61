//! From a Kubernetes resource request to its handler.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, header};
use axum::response::Response;
use axum::routing::any;
use axum::{Extension, Router};
use fissile_resources::{Kind, Store};

use super::admission::AdmissionService;
use super::authentication::User;
use super::body::RequestBody;
use super::compat::builtin::{self, BuiltinObjects};
use super::compat::pods;
use super::compat::storage_proxy::{self, StorageProxy};
use super::error::ApiError;
use super::read::{self, ResponseFormat};
use super::request::{QueryParameters, ResourceRequest};
use super::write::{self, WriteTarget};

struct ResourceBackends {
    store: Store,
    admission: Option<AdmissionService>,
    builtin: BuiltinObjects,
    storage_proxy: StorageProxy,
}

pub(super) fn routes(
    store: Store,
    admission: Option<AdmissionService>,
    builtin: BuiltinObjects,
    storage_proxy: StorageProxy,
) -> Router {
    Router::new()
        .route("/api/v1/{*path}", any(dispatch))
        .route("/apis/{group}/{version}/{*path}", any(dispatch))
        .with_state(Arc::new(ResourceBackends { store, admission, builtin, storage_proxy }))
}

async fn dispatch(
    State(backends): State<Arc<ResourceBackends>>,
    Extension(user): Extension<User>,
    http_request: Request,
) -> Result<Response, ApiError> {
    let uri = http_request.uri().clone();
    let method = http_request.method().clone();
    let segments: Vec<&str> = uri.path().trim_matches('/').split('/').collect();
    let path = ResourcePath::parse(&segments).ok_or_else(ApiError::no_such_path)?;
    let request = ResourceRequest {
        kind: path.kind,
        namespace: path.namespace.to_owned(),
        name: path.name.to_owned(),
        parameters: QueryParameters::of(&uri),
    };

    // The archive store checks its own requests.
    if let ["proxy", proxied_path @ ..] = path.subresource
        && request.kind == Kind::SERVICE
    {
        if !storage_proxy::names_storage_service(&request.name) {
            return Err(ApiError::not_found(request.kind, &request.name));
        }
        return backends.storage_proxy.forward(&proxied_path.join("/"), http_request).await;
    }
    user.check_resource(&method, &request)?;

    let target = match path.subresource {
        [] => WriteTarget::Object,
        ["status"] if request.kind.is_fission() => WriteTarget::Status,
        ["log"] if request.kind == Kind::POD && method == Method::GET => {
            return pods::log(backends.builtin.pods.as_deref(), &request).await;
        }
        _ => return Err(ApiError::no_such_path()),
    };

    if method == Method::GET {
        let format = response_format(http_request.headers());
        return read::handle(&backends.store, &backends.builtin, request, format).await;
    }
    check_writable(&request)?;
    let body = RequestBody::read(http_request).await?;
    let reviewed = backends.admission.as_ref().map(|service| service.guard(&backends.store, &user));
    write::handle(reviewed.as_ref().unwrap_or(&backends.store), &request, &method, target, body).await
}

/// The parts of a path such as `/apis/fission.io/v1/namespaces/default/functions/hello/status`.
/// Those that the path lacks are empty.
struct ResourcePath<'a> {
    kind: Kind,
    namespace: &'a str,
    name: &'a str,
    subresource: &'a [&'a str],
}

impl<'a> ResourcePath<'a> {
    fn parse(segments: &'a [&'a str]) -> Option<Self> {
        let (api_version, rest) = match segments {
            ["api", "v1", rest @ ..] => ("v1".to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let kind = |plural: &str| {
            let mut kinds = Kind::STORED.into_iter().chain(builtin::KINDS);
            kinds.find(|kind| kind.api_version == api_version && kind.plural == plural)
        };

        let namespaced_kind = |plural| kind(plural).filter(|kind| kind.is_namespaced());

        Some(match rest {
            ["namespaces", namespace, plural, name, subresource @ ..] => {
                Self { kind: namespaced_kind(plural)?, namespace, name, subresource }
            }
            ["namespaces", namespace, plural] => {
                Self { kind: namespaced_kind(plural)?, namespace, name: "", subresource: &[] }
            }
            [plural, name, subresource @ ..] => Self {
                kind: kind(plural).filter(|kind| !kind.is_namespaced())?,
                namespace: "",
                name,
                subresource,
            },
            [plural] => Self { kind: kind(plural)?, namespace: "", name: "", subresource: &[] },
            [] => return None,
        })
    }
}

fn response_format(headers: &HeaderMap) -> ResponseFormat {
    let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if accept.contains("as=Table") { ResponseFormat::Table } else { ResponseFormat::Objects }
}

fn check_writable(request: &ResourceRequest) -> Result<(), ApiError> {
    if request.kind == Kind::NAMESPACE {
        let message = "on the local platform every namespace exists; there is no need to create one";
        return Err(ApiError::method_not_allowed(message));
    }
    if !request.is_for_stored_kind() {
        let message = format!("{} are read-only on the local platform", request.kind.plural);
        return Err(ApiError::method_not_allowed(message));
    }
    if request.namespace.is_empty() && request.kind.is_namespaced() {
        return Err(ApiError::method_not_allowed("a write needs a namespace"));
    }
    Ok(())
}
