//! Asks a policy's own service whether to let a request in.
//!
//! The question has the form that Traefik's ForwardAuth and Caddy's `forward_auth` use, so the services
//! that are written for those work here.

use std::{net::IpAddr, time::Duration};

use fissile_egress::EgressRules;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, request::Parts};
use parking_lot::Mutex;
use reqwest::{Response, Url};
use serde_json::Value;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    denial::{Denial, ServiceRefusal},
    http_client::{HttpClient, parse_url, read_body, root_cause},
};
use crate::shared::{
    headers::request_host,
    identity::{CLAIMS_HEADER, Identity, SUBJECT_HEADER},
    reserved,
};

/// Each question takes a connection, and a service that hangs must not use up the router's.
const MAX_OPEN_QUESTIONS: usize = 512;
const MAX_ANSWER_BYTES: usize = 64 << 10;
const MIN_LOG_INTERVAL: Duration = Duration::from_secs(5);
/// It has the subject of a key or token that the policy has verified. The name is not the one that functions
/// believe, because a policy's author could give another team's instance as the service.
const VERIFIED_SUBJECT_HEADER: &str = "x-fissile-verified-subject";
/// The headers of a refusal that the caller gets.
const PASSED_BACK: [HeaderName; 5] = [
    header::CONTENT_TYPE,
    header::LOCATION,
    header::RETRY_AFTER,
    header::SET_COOKIE,
    header::WWW_AUTHENTICATE,
];

pub(super) struct AuthService {
    url: Url,
    egress: EgressRules,
    open_questions: Semaphore,
    last_logged_at: Mutex<Option<Instant>>,
}

/// What the service is told of a request.
pub(super) struct Question<'a> {
    pub(super) request: &'a Parts,
    pub(super) address: Option<IpAddr>,
    pub(super) uses_tls: bool,
    pub(super) identity: Option<&'a Identity>,
}

enum Answer {
    Allowed(Option<Identity>),
    Refused(ServiceRefusal),
}

impl AuthService {
    pub(super) fn new(url: &str, egress: &EgressRules) -> Result<Self, String> {
        Ok(Self {
            url: parse_url(url)?,
            egress: egress.clone(),
            open_questions: Semaphore::new(MAX_OPEN_QUESTIONS),
            last_logged_at: Mutex::new(None),
        })
    }

    /// Gives the caller's identity, if the service names one.
    pub(super) async fn ask(
        &self,
        question: Question<'_>,
        http: &HttpClient,
    ) -> Result<Option<Identity>, Denial> {
        match self.exchange(question, http).await {
            Ok(Answer::Allowed(identity)) => Ok(identity),
            Ok(Answer::Refused(refusal)) => Err(Denial::Service(Box::new(refusal))),
            Err(cause) => {
                self.log_failure(&cause);
                Err(Denial::ServiceUnavailable)
            }
        }
    }

    async fn exchange(&self, question: Question<'_>, http: &HttpClient) -> Result<Answer, String> {
        let _permit =
            self.open_questions.try_acquire().map_err(|_| "too many requests are waiting for it")?;
        let request = http.get(&self.url, &self.egress)?.headers(question.headers());
        let response = request.send().await.map_err(root_cause)?;

        let status = response.status();
        if status.is_success() {
            let identity = identity_in(response.headers())?;
            // A connection is used again only if its response has been read to the end.
            _ = read_body(response, MAX_ANSWER_BYTES).await;
            return Ok(Answer::Allowed(identity));
        }
        let is_verdict = status.is_redirection()
            || matches!(
                status,
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS
            );
        if !is_verdict {
            return Err(format!("it answered {status}"));
        }
        Ok(Answer::Refused(refusal_in(response).await))
    }

    fn log_failure(&self, cause: &str) {
        let mut last_logged_at = self.last_logged_at.lock();
        if last_logged_at.is_none_or(|at| at.elapsed() >= MIN_LOG_INTERVAL) {
            *last_logged_at = Some(Instant::now());
            let service = self.url.origin().ascii_serialization();
            tracing::warn!(service, ?cause, "an authorization service gives no verdict");
        }
    }
}

impl Question<'_> {
    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, value) in self.request.headers.iter().filter(|(name, _)| is_passed_on(name)) {
            _ = headers.try_append(name.clone(), value.clone());
        }

        let mut add = |name: &'static str, text: &str| {
            if let Ok(value) = HeaderValue::from_str(text) {
                _ = headers.try_insert(name, value);
            }
        };
        add("x-forwarded-method", self.request.method.as_str());
        add("x-forwarded-proto", if self.uses_tls { "https" } else { "http" });
        add("x-forwarded-host", request_host(self.request));
        add("x-forwarded-uri", self.request.uri.path_and_query().map_or("/", |target| target.as_str()));
        if let Some(address) = self.address {
            add("x-forwarded-for", &address.to_string());
        }
        if let Some(identity) = self.identity {
            add(VERIFIED_SUBJECT_HEADER, identity.subject());
        }
        headers
    }
}

fn is_passed_on(name: &HeaderName) -> bool {
    // These describe the caller's own exchange. A refusal's body must also come back as plain text.
    let is_of_exchange = matches!(name.as_str(), "accept-encoding" | "content-length" | "expect" | "host");
    !is_of_exchange && reserved::is_callers_own(name.as_str())
}

fn identity_in(headers: &HeaderMap) -> Result<Option<Identity>, String> {
    let Some(subject) = headers.get(SUBJECT_HEADER).filter(|subject| !subject.is_empty()) else {
        return Ok(None);
    };
    let claims = match headers.get(CLAIMS_HEADER).map(|claims| serde_json::from_slice(claims.as_bytes())) {
        None => None,
        Some(Ok(claims @ Value::Object(_))) => Some(claims),
        Some(_) => return Err("its X-Fission-Auth-Claims is not a JSON object".into()),
    };
    Ok(Some(Identity::new("service", subject.as_bytes(), claims.as_ref())))
}

async fn refusal_in(response: Response) -> ServiceRefusal {
    let status = response.status();
    let passed_back = response.headers().iter().filter(|(name, _)| PASSED_BACK.contains(name));
    let headers = passed_back.map(|(name, value)| (name.clone(), value.clone())).collect();
    // The refusal stands even if its body can't be read.
    let body = read_body(response, MAX_ANSWER_BYTES).await.unwrap_or_default();
    ServiceRefusal { status, headers, body: String::from_utf8_lossy(&body).into_owned() }
}
