//! Sends signed requests to a storage account's queue service.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use fissile_egress::GuardedClient;
use hmac::{Hmac, KeyInit, Mac};
use http::Method;
use reqwest::{Client, Response, Url};
use sha2::Sha256;

use crate::queue::{error::BrokerError, settings::Settings, tls};

const API_VERSION: &str = "2021-12-02";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct StorageAccount {
    client: GuardedClient,
    service_url: Url,
    credential: AccountCredential,
}

enum AccountCredential {
    SharedKey(SharedKey),
    /// As a query string.
    SharedAccessSignature(String),
}

struct SharedKey {
    account_name: String,
    mac: Hmac<Sha256>,
}

impl StorageAccount {
    /// Takes a connection string, or the same fields as separate settings.
    pub(super) fn new(settings: &Settings) -> Result<Self, BrokerError> {
        let fields = match settings.get("connection") {
            Some(connection_string) => parse_connection_string(connection_string),
            None => settings.clone(),
        };
        let service_url = service_url(&fields)?;
        let credential = credential(&fields)?;

        let builder = Client::builder().timeout(REQUEST_TIMEOUT);
        let builder = match service_url.scheme() {
            "https" => builder.tls_backend_preconfigured(tls::client_config(settings)?),
            _ => builder.tls_certs_only([]).no_proxy(),
        };
        let client =
            GuardedClient::new(builder, settings.egress.clone(), 0).map_err(BrokerError::unavailable)?;
        Ok(Self { client, service_url, credential })
    }

    /// Sends a request. The names in `query` must be in lower case and sorted, as the signature needs.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: String,
    ) -> Result<Response, BrokerError> {
        let url = self.url(path, query);
        let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %T GMT").to_string();

        let mut request =
            self.client.request(method.clone(), url.clone()).map_err(BrokerError::unavailable)?;
        if let AccountCredential::SharedKey(key) = &self.credential {
            let authorization = key.authorization(&method, url.path(), query, body.len(), &date);
            request = request.header("authorization", authorization);
        }
        let request = request
            .header("x-ms-date", date)
            .header("x-ms-version", API_VERSION)
            .header("content-length", body.len())
            .body(body);

        // The URL is left out of the error, because it may hold a shared access signature.
        request.send().await.map_err(|error| BrokerError::unavailable(error.without_url()))
    }

    fn url(&self, path: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.service_url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if let AccountCredential::SharedAccessSignature(signature) = &self.credential {
            url.set_query(Some(signature));
        }
        for (name, value) in query {
            url.query_pairs_mut().append_pair(name, value);
        }
        url
    }
}

impl SharedKey {
    /// The value of a request's `Authorization` header.
    fn authorization(
        &self,
        method: &Method,
        path: &str,
        query: &[(&str, &str)],
        body_length: usize,
        date: &str,
    ) -> String {
        let account_name = &self.account_name;
        let content_length = if body_length == 0 { String::new() } else { body_length.to_string() };

        // After the method come eleven standard headers, of which we send only the third.
        let mut string_to_sign = format!("{method}\n\n\n{content_length}\n\n\n\n\n\n\n\n\n");
        string_to_sign += &format!("x-ms-date:{date}\nx-ms-version:{API_VERSION}\n");
        string_to_sign += &format!("/{account_name}{path}");
        for (name, value) in query {
            string_to_sign += &format!("\n{name}:{value}");
        }

        let signature = self.mac.clone().chain_update(string_to_sign).finalize().into_bytes();
        format!("SharedKey {account_name}:{}", BASE64_STANDARD.encode(signature))
    }
}

fn parse_connection_string(text: &str) -> Settings {
    let mut fields = Settings::default();
    for field in text.split(';') {
        if let Some((key, value)) = field.split_once('=') {
            fields.set(key, value.trim());
        }
    }
    fields
}

fn service_url(fields: &Settings) -> Result<Url, BrokerError> {
    let text = match fields.get("queueEndpoint") {
        Some(url) => url.to_owned(),
        None => {
            let scheme = fields.get("defaultEndpointsProtocol").unwrap_or("https");
            let account_name = fields.require("accountName")?;
            let suffix = fields.get("endpointSuffix").unwrap_or("core.windows.net");
            format!("{scheme}://{account_name}.queue.{suffix}")
        }
    };
    match Url::parse(&text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(BrokerError::Invalid("the queue endpoint is not an HTTP or HTTPS URL".into())),
    }
}

fn credential(fields: &Settings) -> Result<AccountCredential, BrokerError> {
    if let Some(query) = fields.get("sharedAccessSignature") {
        return Ok(AccountCredential::SharedAccessSignature(query.trim_start_matches('?').to_owned()));
    }

    let invalid_key = || BrokerError::Invalid("the account key is not base64".into());
    let key = BASE64_STANDARD.decode(fields.require("accountKey")?).map_err(|_| invalid_key())?;
    let mac = Hmac::new_from_slice(&key).map_err(|_| invalid_key())?;
    let account_name = fields.require("accountName")?.to_owned();
    Ok(AccountCredential::SharedKey(SharedKey { account_name, mac }))
}
