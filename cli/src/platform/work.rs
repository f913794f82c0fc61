//! Asks the router's internal listener about asynchronous calls, topics, state, timers and runs.
//!
//! This uses hyper and not reqwest, whose URLs drop the segments `.` and `..` however they are encoded.
//! Both are valid keys of the state API.

use std::{fmt, time::Duration, time::SystemTime};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use fissile_protocol::signing::{Key, SignedRequest, digest};
use http::{HeaderMap, Method, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls_platform_verifier::ConfigVerifierExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{connection::Platform, services::InternalRouter};
use crate::json;

/// Room for a hundred events of the largest size, in base64.
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_PAGE_SIZE: usize = 1000;
const MAX_CAUSE_CHARACTERS: usize = 2000;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// What is percent-encoded in a path's segment and in a parameter.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A client of the API under `/v1`, which signs as an administrator.
pub(crate) struct WorkClient {
    http: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: String,
    signing_key: Option<Key>,
}

/// A request that has not been sent yet.
pub(crate) struct WorkRequest<'a> {
    client: &'a WorkClient,
    method: Method,
    /// The URL, with the query so far.
    url: String,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
}

/// An answer with a 2xx status.
pub(crate) struct WorkAnswer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

/// An answer with any other status.
#[derive(Debug)]
pub(crate) struct WorkRefusal {
    status: StatusCode,
    cause: String,
}

impl WorkClient {
    pub(crate) async fn connect(platform: &Platform) -> Result<Self> {
        Self::new(platform.internal_router().await?)
    }

    /// For the state API, to which the user may give an address of its own.
    pub(crate) async fn connect_to_state(platform: &Platform) -> Result<Self> {
        Self::new(platform.state_api().await?)
    }

    fn new(InternalRouter { url, signing_key }: InternalRouter) -> Result<Self> {
        let tls = rustls::ClientConfig::with_platform_verifier()?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        let http = Client::builder(TokioExecutor::new()).build(connector.build());
        Ok(Self { http, url, signing_key })
    }

    /// Reads the pages of a list that has a `nextToken`, up to `limit` items. They are under `field`.
    pub(crate) async fn list<'a>(
        request: impl Fn() -> WorkRequest<'a>,
        field: &str,
        limit: usize,
    ) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        let mut token = None;
        loop {
            // One item more than the limit shows whether any are left out.
            let page_size = (limit - items.len()).saturating_add(1).min(MAX_PAGE_SIZE);
            let page: Value =
                request().query("limit", page_size).query_if_given("token", token).json().await?;
            items.extend_from_slice(json::items(&page[field]));
            if items.len() > limit {
                items.truncate(limit);
                note!("These are the first {limit}; --limit 0 lists all");
                return Ok(items);
            }
            token = Some(json::text(&page["nextToken"])).filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(items);
            }
        }
    }

    pub(crate) fn get(&self, path: &[&str]) -> WorkRequest<'_> {
        self.request(Method::GET, path)
    }

    pub(crate) fn post(&self, path: &[&str]) -> WorkRequest<'_> {
        self.request(Method::POST, path)
    }

    /// `path` is the segments that follow `/v1`. Each may hold any character.
    pub(crate) fn request(&self, method: Method, path: &[&str]) -> WorkRequest<'_> {
        let mut url = format!("{}/v1", self.url);
        for segment in path {
            url.push('/');
            url.extend(utf8_percent_encode(segment, ENCODED));
        }
        WorkRequest { client: self, method, url, headers: Vec::new(), body: Bytes::new() }
    }
}

impl WorkRequest<'_> {
    pub(crate) fn query(mut self, name: &str, value: impl ToString) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{separator}{name}={}", utf8_percent_encode(&value.to_string(), ENCODED));
        self
    }

    pub(crate) fn query_if_given(self, name: &str, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.query(name, value),
            None => self,
        }
    }

    pub(crate) fn header_if_given(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.headers.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub(crate) fn body(mut self, content_type: &str, body: impl Into<Bytes>) -> Self {
        self.headers.push((CONTENT_TYPE.as_str(), content_type.to_owned()));
        self.body = body.into();
        self
    }

    pub(crate) fn json_body(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// Sends the request, and reads the answer as JSON.
    pub(crate) async fn json<T: DeserializeOwned>(self) -> Result<T> {
        self.send().await?.json()
    }

    /// An answer whose status is not 2xx is a [`WorkRefusal`].
    pub(crate) async fn send(self) -> Result<WorkAnswer> {
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.exchange()).await;
        let answer =
            answer.map_err(|_| anyhow!("the router has not answered within {ANSWER_TIMEOUT:?}"))??;
        if !answer.status.is_success() {
            return Err(WorkRefusal::new(answer.status, &answer.body).into());
        }
        Ok(answer)
    }

    async fn exchange(self) -> Result<WorkAnswer> {
        let uri: http::Uri = self.url.parse().context("can't make the request's URL")?;
        let mut request = http::Request::builder().method(&self.method).uri(&uri);
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        if let Some(key) = &self.client.signing_key {
            let target = uri.path_and_query().map_or("/", |target| target.as_str());
            let signed =
                SignedRequest { method: self.method.as_str(), target, body_sha256: digest(&self.body) };
            for (name, value) in key.sign(signed, SystemTime::now()).headers() {
                request = request.header(name, value);
            }
        }
        let request = request.body(Full::new(self.body)).context("a value can't be sent in a header")?;

        let response = self.client.http.request(request).await.context("can't reach the router")?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|error| anyhow!("can't read the platform's answer: {error}"))?;
        Ok(WorkAnswer { status: head.status, headers: head.headers, body: body.to_bytes() })
    }
}

impl WorkAnswer {
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).context("can't read the platform's answer")
    }

    /// Empty if there is none.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

impl WorkRefusal {
    /// The state API gives its cause in JSON, and the others as plain text.
    pub(crate) fn new(status: StatusCode, body: &[u8]) -> Self {
        let report: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = String::from_utf8_lossy(body);
        let cause = match report["error"].as_str().unwrap_or(text.trim()) {
            "" if status == StatusCode::UNAUTHORIZED => {
                "the router refused the request's signature; set FISSION_INTERNAL_AUTH_SECRET"
            }
            "" => "the router refused the request",
            cause => cause,
        };
        Self { status, cause: cause.chars().take(MAX_CAUSE_CHARACTERS).collect() }
    }

    /// The status of the answer, if the error is a refusal.
    pub(crate) fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<Self>().map(|refusal| refusal.status)
    }
}

impl fmt::Display for WorkRefusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.cause, self.status)
    }
}

impl std::error::Error for WorkRefusal {}
