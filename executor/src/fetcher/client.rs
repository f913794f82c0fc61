//! The daemon's client for fetchers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fissile_protocol::certificate::{Certificate, FETCHER_HOSTNAME};
use fissile_resources::Archive;
use fissile_storage::{ArchiveLoader, Digest};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::{Method, StatusCode};
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector};
use serde::Serialize;

use super::protocol::{
    FILES_PREFIX, FetchRequest, FetcherState, KEEP_QUERY, LOAD_PATH, LoadRequest, RELEASE_PATH, STATE_PATH,
    UNLOAD_PATH, UnloadRequest, WAIT_QUERY,
};
use super::settings::{
    FILES_VARIABLE, POD_UID_VARIABLE, PUBLIC_KEY_VARIABLE, SHARED_VARIABLE, TLS_CERTIFICATE_VARIABLE,
    TLS_KEY_VARIABLE,
};
use super::signing::{SIGNATURE_HEADER, Signer};

/// It includes the TLS handshake, which a fetcher on a busy node may be slow to answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Whatever runs in a pod can't make the daemon hold more than this.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// These requests hold nothing private, and go without TLS. They are all that it takes to adopt and
/// to stop a pod, which must also work once its fetcher has no certificate that we trust.
const PLAINTEXT_PATHS: [&str; 3] = [STATE_PATH, UNLOAD_PATH, RELEASE_PATH];

/// Why a request to a fetcher failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It didn't answer, or not in a way that can be read.
    #[error("can't reach the pod's fetcher: {0}")]
    Unreachable(String),
    /// An archive can't be fetched, unpacked or packed.
    #[error("{0}")]
    Archive(String),
    /// The fetcher or the runtime said no.
    #[error("{0}")]
    Refused(String),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        // The outer errors say only that a request failed.
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::Unreachable(cause.to_string())
    }
}

/// Holds the keys that fetchers trust, and makes a [`FetcherClient`] for each pod.
#[derive(Clone)]
pub struct FetcherConnector {
    plaintext_client: reqwest::Client,
    secret: Arc<[u8]>,
    signer: Arc<Signer>,
    loader: ArchiveLoader,
}

impl FetcherConnector {
    /// Derives the keys from the platform's secret. `loader` reads the stored archives that are sent.
    pub fn new(secret: &[u8], loader: ArchiveLoader) -> Result<Self, Error> {
        Ok(Self {
            plaintext_client: http_client_builder().tls_certs_only([]).build()?,
            secret: secret.into(),
            signer: Arc::new(Signer::new(secret)),
            loader,
        })
    }

    /// A client for the fetcher of the pod with this UID. If another pod has been given the address
    /// since, that pod refuses every request.
    pub fn client(&self, address: SocketAddr, namespace: &str, pod_uid: &str) -> FetcherClient {
        FetcherClient {
            connector: self.clone(),
            address,
            namespace: namespace.to_owned(),
            pod_uid: pod_uid.to_owned(),
        }
    }

    /// The `env` of a fetcher's container in this namespace. `files` is the volume that it shares with
    /// the runtime or the builder, and `shared` lets it load more than one function.
    pub fn container_variables(&self, namespace: &str, files: &str, shared: bool) -> Vec<EnvVar> {
        let literal = |name: &str, value: &str| EnvVar {
            name: name.into(),
            value: Some(value.into()),
            ..EnvVar::default()
        };
        let uid_field = ObjectFieldSelector { field_path: "metadata.uid".into(), api_version: None };
        let pod_uid = EnvVar {
            name: POD_UID_VARIABLE.into(),
            value_from: Some(EnvVarSource { field_ref: Some(uid_field), ..EnvVarSource::default() }),
            ..EnvVar::default()
        };
        let certificate = self.certificate(namespace);

        vec![
            literal(PUBLIC_KEY_VARIABLE, &self.public_key()),
            literal(TLS_CERTIFICATE_VARIABLE, &certificate.pem),
            literal(TLS_KEY_VARIABLE, &certificate.key_pem),
            pod_uid,
            literal(FILES_VARIABLE, files),
            literal(SHARED_VARIABLE, &shared.to_string()),
            // The container's root file system is read-only.
            literal("TMPDIR", files),
        ]
    }

    pub(super) fn public_key(&self) -> String {
        self.signer.public_key()
    }

    pub(super) fn certificate(&self, namespace: &str) -> Certificate {
        Certificate::of_fetchers(&self.secret, namespace).expect("only a hostname can be refused")
    }
}

fn http_client_builder() -> reqwest::ClientBuilder {
    fissile_storage::http_client()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_max_idle_per_host(0)
}

/// Calls one pod's fetcher. The caller sets the time limits.
#[derive(Clone)]
pub struct FetcherClient {
    connector: FetcherConnector,
    address: SocketAddr,
    namespace: String,
    pod_uid: String,
}

impl FetcherClient {
    /// Puts an archive in the shared volume under a new name: a zip as a folder, unless `keep_packed`.
    pub async fn put(&self, name: &str, archive: &Archive, keep_packed: bool) -> Result<(), Error> {
        let was_sent = self.put_if_stored(name, archive, keep_packed).await?;
        if !was_sent {
            let request =
                FetchRequest { archive: archive.clone(), egress: self.connector.loader.egress().clone() };
            self.send_json(Method::POST, &file_target(name, keep_packed), &request).await?;
        }
        Ok(())
    }

    /// Reads a file of the shared volume as it is, or a folder as a zip.
    pub async fn get(
        &self,
        name: &str,
    ) -> Result<BoxStream<'static, Result<Bytes, fissile_storage::Error>>, Error> {
        let response = self.send_json(Method::GET, &file_target(name, false), &()).await?;
        let transfer_error = |error| fissile_storage::Error::Transfer(Error::from(error).to_string());
        Ok(response.bytes_stream().map_err(transfer_error).boxed())
    }

    /// Removes a file or a folder from the shared volume, if it is there.
    pub async fn remove(&self, name: &str) -> Result<(), Error> {
        self.send_json(Method::DELETE, &file_target(name, false), &()).await?;
        Ok(())
    }

    pub(crate) async fn load(&self, mut request: LoadRequest) -> Result<(), Error> {
        if let Some(archive) = &request.archive {
            let was_sent = self.put_if_stored(&request.file, archive, request.keep_archive).await?;
            if was_sent {
                request.archive = None;
            }
        }
        request.egress = self.connector.loader.egress().clone();
        self.send_json(Method::POST, LOAD_PATH, &request).await?;
        Ok(())
    }

    pub(crate) async fn unload(&self, request: &UnloadRequest) -> Result<(), Error> {
        self.send_json(Method::POST, UNLOAD_PATH, request).await?;
        Ok(())
    }

    /// Says that the pod has drained, and may stop as soon as it is deleted.
    pub(crate) async fn release(&self) -> Result<(), Error> {
        self.send_json(Method::POST, RELEASE_PATH, &()).await?;
        Ok(())
    }

    /// With `wait_for_runtime`, also finds out whether the runtime listens, and gives it a moment to.
    pub(crate) async fn state(&self, wait_for_runtime: bool) -> Result<FetcherState, Error> {
        let query = if wait_for_runtime { WAIT_QUERY } else { "now" };
        let response = self.send_json(Method::GET, &format!("{STATE_PATH}?{query}"), &()).await?;
        let reply = read_reply(response).await?;
        serde_json::from_slice(&reply).map_err(|error| Error::Unreachable(error.to_string()))
    }

    /// Sends an archive's content if it is in the archive store, and returns whether it was. The pod
    /// gets other archives for itself, so that a package's URL reaches only what its function could.
    async fn put_if_stored(&self, name: &str, archive: &Archive, keep_packed: bool) -> Result<bool, Error> {
        let stored = self.connector.loader.open_if_stored(archive).await;
        let stored = stored.map_err(|error| Error::Archive(error.to_string()))?;
        let Some((digest, chunks)) = stored else { return Ok(false) };

        let body = reqwest::Body::wrap_stream(chunks);
        self.send(Method::PUT, &file_target(name, keep_packed), digest, body).await?;
        Ok(true)
    }

    async fn send_json(
        &self,
        method: Method,
        target: &str,
        body: &impl Serialize,
    ) -> Result<reqwest::Response, Error> {
        let body = serde_json::to_vec(body).map_err(|error| Error::Refused(error.to_string()))?;
        self.send(method, target, Digest::of(&body), body.into()).await
    }

    /// Signs and sends a request. Any status but 200 is an error.
    async fn send(
        &self,
        method: Method,
        target: &str,
        body_digest: Digest,
        body: reqwest::Body,
    ) -> Result<reqwest::Response, Error> {
        let signature = self.connector.signer.sign(&self.pod_uid, method.as_str(), target, body_digest);
        let request = self.request(method, target)?.header(SIGNATURE_HEADER, signature).body(body);
        let response = request.send().await?;
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(response);
        }

        let reply = read_reply(response).await?;
        let message = String::from_utf8_lossy(&reply).into_owned();
        match status {
            StatusCode::UNPROCESSABLE_ENTITY => Err(Error::Archive(message)),
            _ => Err(Error::Refused(message)),
        }
    }

    fn request(&self, method: Method, target: &str) -> Result<reqwest::RequestBuilder, Error> {
        if PLAINTEXT_PATHS.iter().any(|path| target.starts_with(path)) {
            let url = format!("http://{}{target}", self.address);
            return Ok(self.connector.plaintext_client.request(method, url));
        }

        // Each namespace has its own certificate, so this client trusts that one alone. The certificate
        // is for a fixed hostname, which is resolved to the pod's address.
        let certificate = self.connector.certificate(&self.namespace);
        let trusted = reqwest::Certificate::from_pem(certificate.pem.as_bytes())?;
        let tls_client = http_client_builder()
            .tls_certs_only([trusted])
            .resolve(FETCHER_HOSTNAME, self.address)
            .build()?;
        let url = format!("https://{FETCHER_HOSTNAME}:{}{target}", self.address.port());
        Ok(tls_client.request(method, url))
    }
}

fn file_target(name: &str, keep_packed: bool) -> String {
    if keep_packed { format!("{FILES_PREFIX}{name}?{KEEP_QUERY}") } else { format!("{FILES_PREFIX}{name}") }
}

/// Reads the body, and stops early at [`MAX_REPLY_BYTES`].
async fn read_reply(mut response: reqwest::Response) -> Result<Vec<u8>, Error> {
    let mut reply = Vec::new();
    while reply.len() < MAX_REPLY_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        reply.extend(chunk);
    }
    Ok(reply)
}
