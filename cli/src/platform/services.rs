//! Reaches the router and the archive store: at a URL that the user has set, else directly on this
//! machine, else through a port-forward into the cluster.

use anyhow::{Context, Result};
use fissile_protocol::signing::{Key, Service};
use fissile_resources::Secret;
use fissile_storage::{Credential, StorageClient};

use super::{connection::Platform, http::direct_client, port_forward};
use crate::input::variable;

const ROUTER_LABEL: &str = "application=fission-router";
/// The daemon serves the archive store, so this Service's pods are the daemons.
const STORAGE_LABEL: &str = "application=fission-storage";
const DAEMON_CONTAINER: &str = "control";
const ROUTER_INTERNAL_PORT: u16 = 8889;
const SIGNING_SECRET_NAME: &str = "fission-internal-auth";

/// The router's listener that calls functions by name.
pub(crate) struct InternalRouter {
    pub(crate) url: String,
    pub(crate) signing_key: Option<Key>,
}

impl Platform {
    /// The URL of the router's public listener.
    pub(crate) async fn router_url(&self) -> Result<String> {
        match (url_variable("FISSION_ROUTER_URL"), &self.local) {
            (Some(url), _) => Ok(url),
            (None, Some(local)) => local.listener_url("router"),
            (None, None) => self.forward(ROUTER_LABEL, None).await,
        }
    }

    /// A named token doesn't tell where the router is.
    pub(crate) fn knows_router_url(&self) -> bool {
        url_variable("FISSION_ROUTER_URL").is_some()
            || self.local.as_ref().is_none_or(|local| local.home().is_ok())
    }

    /// As [`Self::router_url`], but one that still works once the command has ended.
    pub(crate) async fn lasting_router_url(&self) -> Result<String> {
        if self.is_local() || url_variable("FISSION_ROUTER_URL").is_some() {
            return self.router_url().await;
        }
        let service = port_forward::find_service(self, ROUTER_LABEL).await?;
        let port = service.spec.iter().flat_map(|spec| &spec.ports).flatten().next().map_or(80, |it| it.port);
        let balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
        let mut ingresses = balancer.into_iter().flat_map(|balancer| &balancer.ingress).flatten();
        match ingresses.find_map(|ingress| ingress.hostname.as_ref().or(ingress.ip.as_ref())) {
            Some(ipv6) if ipv6.contains(':') => Ok(format!("http://[{ipv6}]:{port}")),
            Some(host) => Ok(format!("http://{host}:{port}")),
            None => {
                let namespace = port_forward::namespace_of(&service);
                let name = service.metadata.name.unwrap_or_default();
                note!(
                    "This URL works inside the cluster. From here, use \
                     `kubectl -n {namespace} port-forward service/{name} 8888:{port}`"
                );
                Ok(format!("http://{name}.{namespace}.svc:{port}"))
            }
        }
    }

    /// The image that a cluster's daemon runs.
    pub(crate) async fn daemon_image(&self) -> Result<String> {
        let service = port_forward::find_service(self, STORAGE_LABEL).await?;
        let pods = port_forward::ready_pods(self, &service).await?;
        let mut containers = pods.into_iter().flat_map(|pod| pod.spec).flat_map(|spec| spec.containers);
        let daemon = containers.find(|container| container.name == DAEMON_CONTAINER);
        daemon.and_then(|container| container.image).context("the daemon's pod has no daemon")
    }

    pub(crate) async fn internal_router(&self) -> Result<InternalRouter> {
        let url = match (url_variable("FISSION_ROUTER_INTERNAL_URL"), &self.local) {
            (Some(url), _) => url,
            (None, Some(local)) => local.listener_url("internal")?,
            (None, None) => self.forward(ROUTER_LABEL, Some(ROUTER_INTERNAL_PORT)).await?,
        };
        let signing_key = self.signing_key(Service::RouterInternal).await?;
        Ok(InternalRouter { url, signing_key })
    }

    /// The listener that serves the state API.
    pub(super) async fn state_api(&self) -> Result<InternalRouter> {
        let Some(url) = url_variable("FISSION_STATESVC_URL") else { return self.internal_router().await };
        Ok(InternalRouter { url, signing_key: self.signing_key(Service::RouterInternal).await? })
    }

    pub(crate) async fn storage(&self) -> Result<&StorageClient> {
        self.storage.get_or_try_init(|| self.connect_to_storage()).await
    }

    async fn connect_to_storage(&self) -> Result<StorageClient> {
        let url = match (url_variable("FISSION_STORAGESVC_URL"), &self.local) {
            (Some(url), _) => url,
            (None, Some(local)) => {
                // The local API serves the archives itself, and takes its own token for them.
                let client = local.api_client()?;
                let credential = Credential::Token(local.token.clone());
                return Ok(StorageClient::new(client, &local.api_url, credential)?);
            }
            (None, None) => self.forward(STORAGE_LABEL, None).await?,
        };
        let credential = match self.signing_key(Service::Storage).await? {
            Some(key) => Credential::Key(key.into()),
            None => Credential::None,
        };
        Ok(StorageClient::new(direct_client()?, &url, credential)?)
    }

    /// A URL for each daemon of a cluster.
    pub(super) async fn daemon_urls(&self) -> Result<Vec<String>> {
        let service = port_forward::find_service(self, STORAGE_LABEL).await?;
        port_forward::to_each_pod(self, &service).await
    }

    /// The key for signing requests to a service, unless the platform has signing off.
    pub(super) async fn signing_key(&self, service: Service) -> Result<Option<Key>> {
        let secret = match (variable("FISSION_INTERNAL_AUTH_SECRET"), &self.local) {
            (Some(secret), _) => secret.into_bytes(),
            (None, Some(local)) => local.home()?.credentials()?.internal_secret.into_bytes(),
            (None, None) => self.cluster_signing_secret().await?,
        };
        if secret.is_empty() {
            return Ok(None);
        }
        Ok(Some(Key::new(&secret, service)))
    }

    /// Empty if the cluster has none.
    async fn cluster_signing_secret(&self) -> Result<Vec<u8>> {
        let namespace = match variable("FISSION_NAMESPACE") {
            Some(namespace) => namespace,
            None => {
                let router = port_forward::find_service(self, ROUTER_LABEL).await?;
                port_forward::namespace_of(&router)
            }
        };
        let secret = self
            .store
            .find::<Secret>(&namespace, SIGNING_SECRET_NAME)
            .await
            .context("can't read the signing secret (or set FISSION_INTERNAL_AUTH_SECRET)")?;

        let value = secret.and_then(|secret| secret.data?.remove("secret"));
        Ok(value.unwrap_or_default().0)
    }

    async fn forward(&self, service_label: &str, port: Option<u16>) -> Result<String> {
        let service = port_forward::find_service(self, service_label).await?;
        port_forward::to_one_pod(self, &service, port).await
    }
}

/// The URL in a variable, with a scheme and without a final slash.
fn url_variable(name: &str) -> Option<String> {
    let value = variable(name)?;
    let url = value.trim_end_matches('/');
    if url.contains("://") { Some(url.to_owned()) } else { Some(format!("http://{url}")) }
}
