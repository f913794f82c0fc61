//! Finds out who has sent a request: the platform's owner, or the holder of a named token.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use fissile_resources::{Secret, Store};
use futures_util::StreamExt;
use hyper::body::Body as _;
use jiff::Timestamp;
use subtle::ConstantTimeEq;

use super::error::ApiError;
use super::token::NamedToken;
use crate::home::PLATFORM_NAMESPACE;

/// A watch or a followed log ends within this long of its token's end.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Each request that has passed [`require_token`] has one in its extensions.
#[derive(Clone)]
pub(super) enum User {
    /// The holder of the file `token`, who may do anything.
    Owner,
    Named(Arc<NamedToken>),
}

#[derive(Clone)]
pub(super) struct Authenticator {
    pub(super) owner_token: Arc<str>,
    pub(super) store: Store,
}

impl Authenticator {
    pub(super) async fn authenticate(&self, text: &str) -> Result<User, ApiError> {
        if bool::from(text.as_bytes().ct_eq(self.owner_token.as_bytes())) {
            return Ok(User::Owner);
        }
        let name = NamedToken::name_in(text).ok_or_else(no_token)?;
        let secret = self.store.find::<Secret>(PLATFORM_NAMESPACE, &NamedToken::secret_name(name)).await?;
        let token = secret.as_ref().and_then(NamedToken::from_secret).filter(|token| token.has_text(text));

        let unauthorized = |message| ApiError::new(StatusCode::UNAUTHORIZED, message);
        let token = token.ok_or_else(|| unauthorized("the token is unknown, or has been deleted"))?;
        if token.expires.is_some_and(|expires| expires <= Timestamp::now()) {
            return Err(unauthorized("the token has expired"));
        }
        Ok(User::Named(Arc::new(token)))
    }

    async fn until_invalid(self, text: String) {
        loop {
            tokio::time::sleep(RECHECK_INTERVAL).await;
            if self.authenticate(&text).await.is_err() {
                return;
            }
        }
    }
}

pub(super) async fn require_token(
    State(authenticator): State<Authenticator>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(text) = bearer_token(request.headers()).map(str::to_owned) else { return challenge(no_token()) };
    let user = match authenticator.authenticate(&text).await {
        Ok(user) => user,
        Err(error) => return challenge(error),
    };
    request.extensions_mut().insert(user.clone());
    let response = next.run(request).await;

    let is_open_ended = response.body().size_hint().exact().is_none();
    if matches!(user, User::Owner) || !is_open_ended {
        return response;
    }
    response
        .map(|body| Body::from_stream(body.into_data_stream().take_until(authenticator.until_invalid(text))))
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    (scheme.eq_ignore_ascii_case("bearer") && !token.is_empty()).then_some(token)
}

fn no_token() -> ApiError {
    ApiError::new(
        StatusCode::UNAUTHORIZED,
        "send the content of the file `token` in FISSILE_HOME as a bearer token",
    )
}

fn challenge(error: ApiError) -> Response {
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}
