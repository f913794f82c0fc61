//! Asks the leading daemon for live figures, logs and recordings, which only it has in memory.

use anyhow::{Context, Result, anyhow, bail};
use fissile_protocol::signing::{Key, Service};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;

use super::{
    connection::Platform,
    http::{direct_client, sign},
};
use crate::input::{self, MIB};

/// Room for many recorded requests with their bodies.
const MAX_ANSWER_BYTES: u64 = 256 * MIB;
const MAX_ERROR_BYTES: u64 = MIB;

/// A query's parameters. Those that are `None` are left out.
type QueryParameters<'a> = [(&'a str, Option<String>)];

pub(crate) struct DaemonClient<'a> {
    platform: &'a Platform,
    http: Client,
    /// Every daemon's URL. The one that last answered is first.
    daemon_urls: Vec<String>,
    authentication: Authentication,
}

enum Authentication {
    /// The local API's token.
    BearerToken(String),
    /// A cluster's signing key, if it has signing on.
    Signature(Option<Box<Key>>),
}

impl<'a> DaemonClient<'a> {
    pub(crate) async fn connect(platform: &'a Platform) -> Result<Self> {
        if let Some(local) = &platform.local {
            return Ok(Self {
                platform,
                http: local.api_client()?,
                daemon_urls: vec![local.api_url.clone()],
                authentication: Authentication::BearerToken(local.token.clone()),
            });
        }
        let key = platform.signing_key(Service::Observability).await?;
        Ok(Self {
            platform,
            http: direct_client()?,
            daemon_urls: platform.daemon_urls().await?,
            authentication: Authentication::Signature(key.map(Box::new)),
        })
    }

    /// `path` is the segments that follow `/v2`.
    pub(crate) async fn get<T: DeserializeOwned>(
        &mut self,
        path: &[&str],
        query: &QueryParameters<'_>,
    ) -> Result<T> {
        self.ask_leader(Method::GET, path, query).await
    }

    /// `path` is the segments that follow `/v2`.
    pub(crate) async fn post<T: DeserializeOwned>(&mut self, path: &[&str]) -> Result<T> {
        self.ask_leader(Method::POST, path, &[]).await
    }

    /// Tries each daemon in turn. One that isn't leading answers 503.
    async fn ask_leader<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &[&str],
        query: &QueryParameters<'_>,
    ) -> Result<T> {
        let mut last_error = anyhow!("no daemon of {} is leading yet; try again", self.platform.description);
        for _ in 0..self.daemon_urls.len() {
            let url = request_url(&self.daemon_urls[0], path, query)?;
            let request = self.authenticated_request(&method, url);
            match request.send().await.context("can't reach the daemon") {
                Ok(response) if response.status() == StatusCode::SERVICE_UNAVAILABLE => {}
                Ok(response) => return read_answer(response).await,
                Err(error) if method == Method::GET => last_error = error,
                // The daemon may have acted on it, so it is not sent to another.
                Err(error) => return Err(error),
            }
            self.daemon_urls.rotate_left(1);
        }
        Err(last_error)
    }

    fn authenticated_request(&self, method: &Method, url: Url) -> RequestBuilder {
        let request = self.http.request(method.clone(), url.clone());
        match &self.authentication {
            Authentication::BearerToken(token) => request.bearer_auth(token),
            Authentication::Signature(key) => sign(request, key.as_deref(), method.as_str(), &url, b""),
        }
    }
}

fn request_url(daemon_url: &str, path: &[&str], query: &QueryParameters<'_>) -> Result<Url> {
    let mut url = Url::parse(daemon_url)?;
    let mut segments = url.path_segments_mut().ok().context("the daemon's URL has no path")?;
    segments.clear().push("v2").extend(path);
    drop(segments);

    let given = query.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    url.query_pairs_mut().extend_pairs(given);
    Ok(url)
}

async fn read_answer<T: DeserializeOwned>(response: Response) -> Result<T> {
    const CANT_READ: &str = "can't read the daemon's answer";

    let status = response.status();
    if status != StatusCode::OK {
        let body = input::read_body(response, MAX_ERROR_BYTES).await?;
        bail!("{} ({status})", String::from_utf8_lossy(&body).trim_end());
    }
    let body = input::read_body(response, MAX_ANSWER_BYTES).await.context(CANT_READ)?;
    serde_json::from_slice(&body).context(CANT_READ)
}
