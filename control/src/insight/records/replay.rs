//! Sends a recorded request again.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use fissile_protocol::feed::{Exchange, REDACTED};
use fissile_protocol::signing::{Key, Message, REPLAY_PREFIX, Service, digest};
use reqwest::{StatusCode, Url, header};

const MAX_RESPONSE_BYTES: usize = 16 << 20;
/// The default limits of a cold start and a call, together.
const TIMEOUT: Duration = Duration::from_secs(180);

pub(in crate::insight) struct Replayer {
    router_url: String,
    key: Key,
}

impl Replayer {
    pub(in crate::insight) fn new(router_url: &str, secret: &str) -> Self {
        let key = Key::new(secret.as_bytes(), Service::RouterInternal);
        Self { router_url: router_url.trim_end_matches('/').into(), key }
    }

    /// A request that came through a route takes today's routes. A call by name is one again.
    pub(in crate::insight) async fn replay(&self, exchange: &Exchange) -> Result<(StatusCode, Vec<u8>)> {
        let content = exchange.request.clone().unwrap_or_default();
        let prefix = if exchange.route.is_empty() { "" } else { REPLAY_PREFIX };
        let url = Url::parse(&format!("{}{prefix}{}", self.router_url, exchange.target))?;
        // The client resolves dot segments, with which a caller could aim this signed request elsewhere.
        let path = exchange.target.split('?').next().unwrap_or_default();
        let depth = |path: &str| path.matches('/').count();
        let is_plain = !path.contains('\\') && depth(url.path()) == depth(prefix) + depth(path);
        ensure!(is_plain && url.path().starts_with(prefix), "its path can't be sent again as it was");

        let target = url.query().map_or(url.path().to_owned(), |query| format!("{}?{query}", url.path()));
        let message =
            Message { method: &exchange.method, target: &target, body_sha256: digest(&content.body) };
        let signature = self.key.sign(message, SystemTime::now());
        let client = fissile_storage::http_client().no_proxy().redirect(reqwest::redirect::Policy::none());
        let mut request =
            client.timeout(TIMEOUT).tls_certs_only([]).build()?.request(exchange.method.parse()?, url);
        for field in
            content.headers.into_iter().filter(|it| is_resent(&it.name) && it.value != REDACTED.as_bytes())
        {
            request = request.header(field.name, field.value);
        }
        for (name, value) in signature.headers() {
            request = request.header(name, value);
        }
        let request = request.header(header::HOST, &exchange.host).header("x-fission-replayed", "true");
        let mut response = request.body(content.body).send().await.context("can't reach the router")?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.context("the response broke off")? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_RESPONSE_BYTES, "the response is over 16 MiB");
        }
        Ok((response.status(), body))
    }
}

fn is_resent(name: &str) -> bool {
    const OF_ITS_FIRST_JOURNEY: [&str; 10] = [
        "accept-encoding",
        "connection",
        "content-length",
        "expect",
        "host",
        "traceparent",
        "transfer-encoding",
        "upgrade",
        "x-fission-replayed",
        "x-fission-request-id",
    ];
    !OF_ITS_FIRST_JOURNEY.contains(&name) && !name.starts_with("x-fission-auth-")
}
