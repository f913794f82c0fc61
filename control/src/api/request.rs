//! From a Kubernetes resource request to its handler.

use std::{collections::HashMap, str::FromStr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode, Uri, header},
    response::Response,
};
use fissile_resources::{Kind, Query, store::Mode};

use super::{Api, Refusal, body::Payload, builtin, instances, read, write};

/// A request's query string.
pub(super) struct Parameters(HashMap<String, String>);

impl Parameters {
    pub(super) fn of(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub(super) fn text(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    pub(super) fn flag(&self, key: &str) -> bool {
        ["true", "True", "1"].contains(&self.text(key))
    }

    pub(super) fn parse<T: FromStr>(&self, key: &str) -> Result<Option<T>, Refusal> {
        let parse =
            |text: &str| text.parse().map_err(|_| Refusal::bad_request(format!("invalid {key} {text:?}")));
        Some(self.text(key)).filter(|text| !text.is_empty()).map(parse).transpose()
    }
}

/// What a request addresses, and how it wants the answer.
pub(super) struct Call {
    pub(super) kind: Kind,
    /// Empty for all namespaces.
    pub(super) namespace: String,
    /// Empty for the collection.
    pub(super) name: String,
    pub(super) parameters: Parameters,
    pub(super) as_table: bool,
}

impl Call {
    pub(super) fn query(&self) -> Query {
        let scope = if self.namespace.is_empty() { Query::all() } else { Query::namespace(&self.namespace) };
        scope.labels(self.parameters.text("labelSelector")).fields(self.parameters.text("fieldSelector"))
    }

    pub(super) fn mode(&self) -> Mode {
        if self.parameters.text("dryRun").is_empty() { Mode::Commit } else { Mode::DryRun }
    }

    pub(super) fn is_stored(&self) -> bool {
        Kind::STORED.contains(&self.kind)
    }
}

pub(super) async fn dispatch(State(api): State<Arc<Api>>, request: Request) -> Result<Response, Refusal> {
    let uri = request.uri().clone();
    let segments: Vec<_> = uri.path().trim_matches('/').split('/').collect();
    let (api_version, rest) = match segments.as_slice() {
        ["api", "v1", rest @ ..] => ("v1".to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return Err(Refusal::no_such_path()),
    };
    let (namespace, plural, name, subresource) = match rest {
        ["namespaces", namespace, plural, name, subresource @ ..] => {
            (*namespace, *plural, *name, subresource)
        }
        ["namespaces", namespace, plural] => (*namespace, *plural, "", &[][..]),
        ["namespaces", name] => ("", "namespaces", *name, &[][..]),
        [plural] => ("", *plural, "", &[][..]),
        _ => return Err(Refusal::no_such_path()),
    };
    let mut kinds = Kind::STORED.into_iter().chain(builtin::KINDS);
    let kind = kinds.find(|it| it.api_version == api_version && it.plural == plural);
    let accept = request.headers().get(header::ACCEPT).and_then(|it| it.to_str().ok());
    let call = Call {
        kind: kind.ok_or_else(Refusal::no_such_path)?,
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        parameters: Parameters::of(&uri),
        as_table: accept.is_some_and(|it| it.contains("as=Table")),
    };
    let method = request.method().clone();
    let status = subresource == ["status"] && call.kind.is_fission();
    match (method, subresource) {
        (_, ["proxy", path @ ..]) if call.kind == Kind::SERVICE => {
            // The name may come with a scheme and a port, their colons escaped or not.
            if !name.replace("%3A", ":").split(':').any(|part| part == builtin::STORAGE) {
                return Err(Refusal::not_found(call.kind, name));
            }
            api.proxy(&path.join("/"), request).await
        }
        (Method::GET, ["log"]) if call.kind == Kind::POD => instances::log(&api, &call).await,
        (_, [_, ..]) if !status => Err(Refusal::no_such_path()),
        (Method::GET, _) => read::read(&api, call).await,
        (method, _) if call.is_stored() && !namespace.is_empty() => {
            write::write(&api, &call, &method, status, Payload::read(request).await?).await
        }
        _ if call.is_stored() => {
            Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "a write needs a namespace"))
        }
        _ if call.kind == builtin::NAMESPACE => {
            let message = "on the local platform every namespace exists; there is no need to create one";
            Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message))
        }
        _ => Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("{plural} are read-only on the local platform"),
        )),
    }
}
