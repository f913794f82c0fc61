//! The requests that policies make, to providers and to services.

use std::{error::Error, time::Duration};

use fissile_egress::{EgressRules, GuardedClient};
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder, Response, Url};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Makes its client at the first request, since that reads the system's certificates.
pub(super) struct HttpClient {
    max_redirects: usize,
    /// It is for the rules that were last asked for. A daemon gives all its policies the same.
    client: Mutex<Option<GuardedClient>>,
}

impl HttpClient {
    pub(super) fn new(max_redirects: usize) -> Self {
        Self { max_redirects, client: Mutex::new(None) }
    }

    pub(super) fn get(&self, url: &Url, rules: &EgressRules) -> Result<RequestBuilder, String> {
        let mut cached = self.client.lock();
        let client = match &mut *cached {
            Some(client) if client.rules() == rules => client,
            other => {
                let builder = Client::builder().timeout(TIMEOUT);
                let made = GuardedClient::new(builder, rules.clone(), self.max_redirects);
                other.insert(made.map_err(root_cause)?)
            }
        };
        client.request(Method::GET, url.clone()).map_err(root_cause)
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(format!("{text:?} is not an http or https URL")),
    }
}

pub(super) async fn read_body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
        if body.len() + chunk.len() > max_bytes {
            return Err(format!("the answer is longer than {max_bytes} bytes"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// reqwest's own message says only that a request failed, and has the URL with any secret in its query.
pub(super) fn root_cause(error: impl Error) -> String {
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
