//! The settings of function pods and builder pods.

use std::sync::Arc;

use fissile_resources::Tenancy;
use fissile_storage::ArchiveLoader;
use kube::Api;
use kube::core::NamespaceResourceScope;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::CallAccess;

/// Settings of [`Pods`](super::Pods).
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// Reaches the API server.
    pub client: kube::Client,
    /// Reads stored archives, which the daemon sends to pods. Pods never call the storage service.
    pub loader: ArchiveLoader,
    /// The platform's signing secret. Pods get only keys that are derived from it.
    pub secret: Vec<u8>,
    /// An image that holds `/usr/local/bin/fissile-fetcher`, and that every namespace can pull.
    pub fetcher_image: String,
    /// The pull policy of the fetcher's image. `IfNotPresent` by default.
    pub fetcher_pull_policy: String,
    /// The pull policy of runtimes and container functions that name none. `IfNotPresent` by default.
    pub runtime_pull_policy: String,
    /// The fetcher's Kubernetes resource requirements, as the chart's values give them.
    pub fetcher_resources: Value,
    /// A PodSpec that every poolmgr and newdeploy pod starts from. Null by default.
    pub runtime_podspec: Value,
    /// The same for builder pods.
    pub builder_podspec: Value,
    /// How functions call one another. By default they are given no way to.
    pub calls: Option<CallAccess>,
    /// Says in which namespace each namespace's pods run. By default, in itself.
    pub tenancy: watch::Receiver<Arc<Tenancy>>,
    /// Set if the daemon has rights only in these namespaces.
    pub listed_namespaces: Option<Arc<[String]>>,
}

impl Config {
    /// The default settings.
    pub fn new(
        client: kube::Client,
        loader: ArchiveLoader,
        secret: impl Into<Vec<u8>>,
        fetcher_image: impl Into<String>,
    ) -> Self {
        Self {
            client,
            loader,
            secret: secret.into(),
            fetcher_image: fetcher_image.into(),
            fetcher_pull_policy: "IfNotPresent".into(),
            runtime_pull_policy: "IfNotPresent".into(),
            fetcher_resources: json!({"requests": {"cpu": "5m", "memory": "8Mi"}}),
            runtime_podspec: Value::Null,
            builder_podspec: Value::Null,
            calls: None,
            tenancy: Tenancy::default().fixed(),
            listed_namespaces: None,
        }
    }

    /// The APIs that together list a kind wherever the daemon may: one for the cluster, or one for each listed
    /// namespace, with its name.
    pub fn apis<K>(&self) -> Vec<(Option<&str>, Api<K>)>
    where
        K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        let Some(namespaces) = &self.listed_namespaces else {
            return vec![(None, Api::all(self.client.clone()))];
        };
        let api_of = |namespace| (Some(namespace), Api::namespaced(self.client.clone(), namespace));
        namespaces.iter().map(String::as_str).map(api_of).collect()
    }
}
