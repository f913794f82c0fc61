//! Says what the holder of a named token may do. Whatever is not allowed here is refused.

use axum::Extension;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use fissile_resources::Kind;

use super::authentication::{Authenticator, User, bearer_token};
use super::compat::builtin;
use super::error::ApiError;
use super::request::{QueryParameters, ResourceRequest};
use super::token::NamedToken;
use crate::home;
use crate::plain_text_error::PlainTextError;

/// These hold the named tokens and the signing secret.
const OWNERS_NAMESPACES: [&str; 2] = [home::PLATFORM_NAMESPACE, builtin::PLATFORM_NAMESPACE];

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    /// Reading what may hold credentials or callers' data.
    ReadPrivate,
    Write,
}

impl NamedToken {
    /// Whether a token may be limited to this namespace.
    pub fn may_be_granted(namespace: &str) -> bool {
        !OWNERS_NAMESPACES.contains(&namespace)
    }

    /// `namespace` is empty for all of them, and for objects that are in none.
    fn check(&self, access: Access, namespace: &str) -> Result<(), ApiError> {
        if self.read_only && access != Access::Read {
            return Err(self.refusal("is read-only, and may not read secrets or recordings either"));
        }
        let is_listed = self.namespaces.iter().any(|own| own == namespace) && Self::may_be_granted(namespace);
        let reads_everywhere = self.read_only && self.namespaces.is_empty();
        if is_listed || reads_everywhere {
            return Ok(());
        }
        Err(self.refusal(&format!("is only for these namespaces: {}", self.namespaces.join(", "))))
    }

    fn refusal(&self, cause: &str) -> ApiError {
        ApiError::new(StatusCode::FORBIDDEN, format!("the token {:?} {cause}", self.name))
    }

    fn owner_only(&self) -> ApiError {
        self.refusal("may not do this; only the platform's own token may")
    }
}

impl User {
    pub(super) fn check_resource(&self, method: &Method, request: &ResourceRequest) -> Result<(), ApiError> {
        let Self::Named(token) = self else { return Ok(()) };
        let access = match request.kind {
            _ if method != Method::GET => Access::Write,
            Kind::SECRET => Access::ReadPrivate,
            _ => Access::Read,
        };
        match request.kind {
            Kind::NAMESPACE => token.check(access, &request.name),
            Kind::TENANT if access == Access::Write || !token.namespaces.is_empty() => {
                Err(token.owner_only())
            }
            Kind::TENANT => token.check(access, ""),
            _ => token.check(access, &request.namespace),
        }
    }
}

/// For the older `/v2` API.
pub(super) async fn require_owner(
    Extension(user): Extension<User>,
    request: Request,
    next: Next,
) -> Result<Response, PlainTextError> {
    match user {
        User::Owner => Ok(next.run(request).await),
        User::Named(token) => Err(token.owner_only().into()),
    }
}

/// For logs, recordings and live figures, which all take the parameter `namespace`.
pub(super) async fn check_query(
    Extension(user): Extension<User>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, PlainTextError> {
    if let User::Named(token) = user {
        let access = match route.as_str() {
            "/v2/functions/{name}/logs" | "/v2/top" => Access::Read,
            path if path.starts_with("/v2/records") => Access::ReadPrivate,
            _ => return Err(token.owner_only().into()),
        };
        token.check(access, QueryParameters::of(request.uri()).text("namespace"))?;
    }
    Ok(next.run(request).await)
}

/// For the archive store, which knows only the owner's token. A request that a named token may make is given that.
///
/// Archives are in no namespace, and whoever knows one's checksum can use it in a package. So a named token may
/// fetch any by its id, but may neither list nor delete them.
pub(super) async fn check_archive(
    State(authenticator): State<Authenticator>,
    mut request: Request,
    next: Next,
) -> Result<Response, PlainTextError> {
    if let Some(text) = bearer_token(request.headers()).filter(|text| NamedToken::name_in(text).is_some())
        && let User::Named(token) = authenticator.authenticate(text).await?
    {
        let is_allowed = match *request.method() {
            Method::GET | Method::HEAD => !QueryParameters::of(request.uri()).text("id").is_empty(),
            Method::POST => !token.read_only,
            _ => false,
        };
        if !is_allowed {
            return Err(token.owner_only().into());
        }
        let owners = HeaderValue::try_from(format!("Bearer {}", authenticator.owner_token));
        request.headers_mut().insert(header::AUTHORIZATION, owners.map_err(ApiError::bad_request)?);
    }
    Ok(next.run(request).await)
}
