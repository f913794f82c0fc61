//! Fission's login: a password buys a short-lived token, which every route without a policy requires.

use std::{net::IpAddr, time::Duration};

use http::{HeaderValue, Method, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Limited};
use router_core::{Match, Router, forward::ResponseBody};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{
    login_limit::{LoginLimit, LoginOutcome},
    token::{TokenAuthority, TokenError},
};
use crate::{
    config::{LoginOptions, env_var},
    error::Error,
    message::{IncomingBody, reply, without_byte_order_mark},
    request::VERSION_PATH,
};

const MAX_BODY_BYTES: usize = 8 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_USERNAME: &str = "admin";

pub(crate) struct Login {
    /// Where callers log in.
    path: String,
    credentials: Credentials,
    tokens: TokenAuthority,
    limit: LoginLimit,
}

pub(crate) enum LoginVerdict {
    HasToken,
    /// It needs no token for this route. Another lookup could find a route for which it does.
    Exempt(Match),
    /// It is a login, or lacks a valid token. Give it to [`Login::answer`].
    Refused,
}

/// A username and a password. They are kept as digests, so that comparing them takes the same time
/// whatever their lengths.
struct Credentials {
    username_sha256: [u8; 32],
    password_sha256: [u8; 32],
}

impl Login {
    /// `None` without `--auth`.
    pub(crate) fn new(options: &LoginOptions) -> Result<Option<Self>, Error> {
        if !options.auth {
            return Ok(None);
        }
        if !options.auth_path.starts_with('/') {
            return Err(Error::Setting("--auth-path must start with '/'".into()));
        }

        let username = env_var("AUTH_USERNAME").unwrap_or_else(|| DEFAULT_USERNAME.into());
        let password = required_env_var("AUTH_PASSWORD")?;
        let signing_key = required_env_var("JWT_SIGNING_KEY")?;
        let tokens = TokenAuthority::new(&signing_key, &options.jwt_issuer, options.jwt_expiry)
            .map_err(|error| Error::Setting(format!("can't use JWT_SIGNING_KEY: {error}")))?;

        Ok(Some(Self {
            path: options.auth_path.clone(),
            credentials: Credentials::new(&username, &password),
            tokens,
            limit: LoginLimit::new(),
        }))
    }

    pub(crate) fn admit(&self, request: &Parts, router: &Router) -> LoginVerdict {
        if request.uri.path() == self.path {
            return LoginVerdict::Refused;
        }
        // The version is the router's own path, even under a route's prefix.
        if request.uri.path() != VERSION_PATH
            && let Ok(matched) = router.route_request(request)
            // Browsers send no credentials with a preflight. One that the router answers reaches no function.
            && (matched.policy().is_some() || matched.preflight(request).is_some())
        {
            return LoginVerdict::Exempt(matched);
        }
        match self.tokens.verify(&request.headers, unix_seconds_now()) {
            Ok(()) => LoginVerdict::HasToken,
            Err(_) => LoginVerdict::Refused,
        }
    }

    /// Answers a request that wasn't admitted: either a login, or a request without a valid token.
    pub(crate) async fn answer(
        &self,
        request: &Parts,
        body: IncomingBody,
        client: IpAddr,
    ) -> Response<ResponseBody> {
        if request.uri.path() != self.path {
            return self.refuse_token(request);
        }
        if request.method != Method::POST {
            return reply::wrong_method(request);
        }
        let Some(offered) = Credentials::read(body).await else {
            return reply::text(
                StatusCode::BAD_REQUEST,
                r#"expected JSON: {"username": "…", "password": "…"}"#,
            );
        };

        let is_correct = offered.matches(&self.credentials);
        match self.limit.attempt(client, is_correct) {
            LoginOutcome::Accepted => self.grant_token(),
            LoginOutcome::WrongCredentials => unauthorized("wrong username or password"),
            LoginOutcome::RateLimited { retry_after } => too_many_failures(retry_after),
        }
    }

    fn grant_token(&self) -> Response<ResponseBody> {
        match self.tokens.issue(unix_seconds_now()) {
            Ok(token) => {
                reply::json(StatusCode::CREATED, &json!({"accesstoken": token, "tokentype": "Bearer"}))
            }
            Err(error) => {
                tracing::error!(%error, "can't sign a token");
                reply::empty(StatusCode::INTERNAL_SERVER_ERROR)
            }
        }
    }

    fn refuse_token(&self, request: &Parts) -> Response<ResponseBody> {
        let error = match self.tokens.verify(&request.headers, unix_seconds_now()) {
            Err(error) => error,
            // The token's start time has come in the moment since `admit` refused it.
            Ok(()) => TokenError::NotValidYet,
        };
        unauthorized(&error.to_string())
    }
}

impl Credentials {
    fn new(username: &str, password: &str) -> Self {
        Self {
            username_sha256: Sha256::digest(username).into(),
            password_sha256: Sha256::digest(password).into(),
        }
    }

    /// Reads a login's body. `None` if it is too slow, too long, or not a JSON object.
    async fn read(body: IncomingBody) -> Option<Self> {
        let reading = Limited::new(body, MAX_BODY_BYTES).collect();
        let Ok(Ok(collected)) = tokio::time::timeout(BODY_TIMEOUT, reading).await else { return None };
        let json = collected.to_bytes();
        let fields: Map<String, Value> = serde_json::from_slice(without_byte_order_mark(&json)).ok()?;

        // A field that is missing or is not a string counts as wrong, and not as a malformed request.
        let text_of = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default();
        Some(Self::new(text_of("username"), text_of("password")))
    }

    /// Always compares both parts, so that the time taken doesn't tell which was wrong.
    fn matches(&self, other: &Self) -> bool {
        let same_username = self.username_sha256.ct_eq(&other.username_sha256);
        let same_password = self.password_sha256.ct_eq(&other.password_sha256);
        (same_username & same_password).into()
    }
}

fn required_env_var(name: &str) -> Result<String, Error> {
    env_var(name).ok_or_else(|| Error::Setting(format!("--auth needs the variable {name}")))
}

fn unix_seconds_now() -> u64 {
    jiff::Timestamp::now().as_second().unsigned_abs()
}

fn unauthorized(reason: &str) -> Response<ResponseBody> {
    let mut response = reply::text(StatusCode::UNAUTHORIZED, &format!("unauthorized: {reason}"));
    response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}

fn too_many_failures(retry_after: Duration) -> Response<ResponseBody> {
    let seconds = retry_after.as_secs_f64().ceil() as u64;
    let text = format!("too many failed logins: try again in {seconds} s");
    let mut response = reply::text(StatusCode::TOO_MANY_REQUESTS, &text);
    response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    response
}
