//! Signed requests to a storage account's queue service.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use http::Method;
use reqwest::{Client, Response, Url};
use sha2::Sha256;

use crate::queue::{broker::BrokerError, settings::Settings, tls};

const API_VERSION: &str = "2021-12-02";

pub(super) struct Account {
    client: Client,
    endpoint: Url,
    credential: Credential,
}

enum Credential {
    SharedKey {
        account: String,
        mac: Hmac<Sha256>,
    },
    /// A shared access signature, as a query string.
    Signature(String),
}

impl Account {
    /// Takes a connection string, or the same fields as separate settings.
    pub(super) fn new(settings: &Settings) -> Result<Self, BrokerError> {
        let invalid = |message: &str| BrokerError::Invalid(message.to_owned());
        let mut parsed = Settings::default();
        let connection = settings.get("connection").into_iter().flat_map(|text| text.split(';'));
        connection
            .filter_map(|field| field.split_once('='))
            .for_each(|(key, value)| parsed.set(key, value.trim()));
        let fields = if settings.get("connection").is_some() { &parsed } else { settings };

        let endpoint = match fields.get("queueEndpoint") {
            Some(endpoint) => endpoint.to_owned(),
            None => format!(
                "{}://{}.queue.{}",
                fields.get("defaultEndpointsProtocol").unwrap_or("https"),
                fields.require("accountName")?,
                fields.get("endpointSuffix").unwrap_or("core.windows.net"),
            ),
        };
        let endpoint = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.ok_or_else(|| invalid("the queue endpoint is not an HTTP or HTTPS URL"))?;
        let credential = match fields.get("sharedAccessSignature") {
            Some(query) => Credential::Signature(query.trim_start_matches('?').to_owned()),
            None => {
                let key = BASE64_STANDARD.decode(fields.require("accountKey")?).ok();
                let mac = key.and_then(|key| Hmac::new_from_slice(&key).ok());
                let mac = mac.ok_or_else(|| invalid("the account key is not base64"))?;
                Credential::SharedKey { account: fields.require("accountName")?.to_owned(), mac }
            }
        };
        let client =
            Client::builder().timeout(Duration::from_secs(15)).redirect(reqwest::redirect::Policy::none());
        let client = match endpoint.scheme() {
            "https" => client.tls_backend_preconfigured(tls::client_config(settings)?),
            _ => client.tls_certs_only([]).no_proxy(),
        };
        Ok(Self { client: client.build().map_err(BrokerError::unavailable)?, endpoint, credential })
    }

    /// Sends a request. The names in `query` must be in lower case and in order.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: String,
    ) -> Result<Response, BrokerError> {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if let Credential::Signature(signature) = &self.credential {
            url.set_query(Some(signature));
        }
        for (name, value) in query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %T GMT").to_string();
        let mut request = self.client.request(method.clone(), url.clone());
        if let Credential::SharedKey { account, mac } = &self.credential {
            // After the method come eleven standard headers, of which we send only the third.
            let length = if body.is_empty() { String::new() } else { body.len().to_string() };
            let mut text = format!("{method}\n\n\n{length}\n\n\n\n\n\n\n\n\n");
            text += &format!("x-ms-date:{date}\nx-ms-version:{API_VERSION}\n/{account}{}", url.path());
            text.extend(query.iter().map(|(name, value)| format!("\n{name}:{value}")));
            let signature = BASE64_STANDARD.encode(mac.clone().chain_update(text).finalize().into_bytes());
            request = request.header("authorization", format!("SharedKey {account}:{signature}"));
        }
        let request = request.header("x-ms-date", date).header("x-ms-version", API_VERSION);
        // The URL may hold a signature.
        let sent = request.header("content-length", body.len()).body(body).send().await;
        sent.map_err(|error| BrokerError::unavailable(error.without_url()))
    }
}
