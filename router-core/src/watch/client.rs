//! Connects to the daemon's feed, and connects again whenever the stream ends.

use std::{convert::Infallible, fmt, time::Duration};

use fissile_protocol::feed::{self, Cursor, SILENCE_LIMIT, feed_client::FeedClient};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Streaming,
    metadata::{Ascii, MetadataValue},
    transport::Endpoint,
};

use super::{
    backoff::ReconnectBackoff,
    encode,
    error::{StreamError, WatchError},
    session::{FeedSession, send_report},
};
use crate::router::Router;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_UPDATE_BYTES: usize = 64 << 20;
const MAX_UNSENT_REPORTS: usize = 16;
/// Some Windows editors start a file with this.
const BYTE_ORDER_MARK: char = '\u{feff}';

/// A client of the daemon's feed.
pub struct Watch {
    daemon: Endpoint,
    authorization: MetadataValue<Ascii>,
    /// The name by which the daemon knows this router, across reconnections.
    router_name: String,
    /// Empty for all of them.
    namespaces: Vec<String>,
    endpoints_on_demand: bool,
}

impl Watch {
    /// A client of the feed at `url`. Space around the token is ignored.
    pub fn new(url: &str, token: &str) -> Result<Self, WatchError> {
        let authorization = bearer_authorization(token)?;
        let daemon = parse_url(url)?.connect_timeout(CONNECT_TIMEOUT);
        let router_name = format!("router-{:016x}", fastrand::u64(..));
        Ok(Self { daemon, authorization, router_name, namespaces: Vec::new(), endpoints_on_demand: false })
    }

    /// Follows only these namespaces, in place of all. The router knows nothing of the others.
    #[must_use]
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { namespaces: namespaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// Hears of a function's endpoints only while the router has traffic for it.
    ///
    /// A function's first request in five minutes is then held until the daemon has answered, even if an
    /// instance is running.
    #[must_use]
    pub fn endpoints_on_demand(self, endpoints_on_demand: bool) -> Self {
        Self { endpoints_on_demand, ..self }
    }

    /// Trusts these PEM certificates, and no others, for an `https://` URL.
    #[cfg(feature = "watch-tls")]
    pub fn trust(mut self, authority_pem: &[u8]) -> Result<Self, WatchError> {
        use tonic::transport::{Certificate, ClientTlsConfig};

        use super::error::root_cause;

        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority_pem));
        self.daemon =
            self.daemon.tls_config(tls).map_err(|error| WatchError::Authority(root_cause(&error)))?;
        Ok(self)
    }

    /// Applies the daemon's changes to `router` and sends it the router's reports, until dropped.
    ///
    /// While the daemon is away the router keeps its last state, and this reconnects. It is then sent
    /// only what has changed, which it applies once it has all of it.
    pub async fn run(self, router: Router) -> Infallible {
        let mut backoff = ReconnectBackoff::new();
        let mut last_logged_cause = String::new();
        let mut cursor = Cursor::default();
        loop {
            let first_report = self.first_report(&router, &cursor);
            let mut session = FeedSession::new(&router, &mut cursor);
            let Err(error) = self.connect_and_follow(first_report, &mut session).await;
            router.set_endpoints_fresh_for(Duration::ZERO);

            // A stream that got as far as its snapshot ended the last outage, so this is a new one.
            if session.has_snapshot() {
                backoff = ReconnectBackoff::new();
                last_logged_cause.clear();
            }
            let cause = error.to_string();
            if cause != last_logged_cause {
                tracing::warn!(feed = %self.daemon.uri(), cause = ?cause, "no feed; retrying");
                last_logged_cause = cause;
            }

            let pause = if error.is_from_standby() {
                backoff.next_pause_after_standby()
            } else {
                backoff.next_pause()
            };
            sleep(pause).await;
        }
    }

    fn first_report(&self, router: &Router, cursor: &Cursor) -> feed::Report {
        let mut subscription = feed::Subscription {
            namespaces: self.namespaces.clone(),
            endpoints_on_demand: self.endpoints_on_demand,
            functions_with_endpoints: Vec::new(),
            cursor: cursor.for_resuming(),
        };
        if self.endpoints_on_demand {
            let functions = router.functions_with_endpoints();
            subscription.functions_with_endpoints = functions.iter().map(encode::function_name).collect();
        }
        feed::Report {
            router: self.router_name.clone(),
            subscription: Some(subscription),
            ..Default::default()
        }
    }

    async fn connect_and_follow(
        &self,
        first_report: feed::Report,
        session: &mut FeedSession<'_>,
    ) -> Result<Infallible, StreamError> {
        let (reports, unsent_reports) = mpsc::channel(MAX_UNSENT_REPORTS);
        send_report(&reports, first_report).await?;

        let opened = timeout(SILENCE_LIMIT, self.open_stream(unsent_reports)).await;
        let updates = opened.map_err(|_| StreamError::Silent)??;
        session.follow(updates, reports).await
    }

    async fn open_stream(
        &self,
        reports: mpsc::Receiver<feed::Report>,
    ) -> Result<Streaming<feed::Update>, StreamError> {
        // Each stream has a new connection, so that a load balancer can pick the other daemon.
        let channel = self.daemon.connect().await?;
        let mut client = FeedClient::new(channel).max_decoding_message_size(MAX_UPDATE_BYTES);

        let mut request = tonic::Request::new(ReceiverStream::new(reports));
        request.metadata_mut().insert("authorization", self.authorization.clone());
        Ok(client.watch(request).await?.into_inner())
    }
}

fn bearer_authorization(token: &str) -> Result<MetadataValue<Ascii>, WatchError> {
    let token = token.trim_start_matches(BYTE_ORDER_MARK).trim();
    if token.is_empty() {
        return Err(WatchError::Token);
    }
    let mut authorization: MetadataValue<Ascii> =
        format!("Bearer {token}").parse().map_err(|_| WatchError::Token)?;
    authorization.set_sensitive(true);
    Ok(authorization)
}

fn parse_url(url: &str) -> Result<Endpoint, WatchError> {
    match Endpoint::from_shared(url.to_owned()) {
        Ok(daemon) if matches!(daemon.uri().scheme_str(), Some("http" | "https")) => Ok(daemon),
        _ => Err(WatchError::Url(url.to_owned())),
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field("url", self.daemon.uri())
            .field("name", &self.router_name)
            .finish_non_exhaustive()
    }
}
