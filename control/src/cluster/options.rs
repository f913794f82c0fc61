//! The flags of `fissile-control --cluster`.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::PodSpec;
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use serde_json::{Map, Value};

use crate::tenants::TenancyOptions;

const PULL_POLICIES: [&str; 3] = ["Always", "IfNotPresent", "Never"];

#[derive(clap::Args)]
#[group(id = "kubernetes")]
#[command(next_help_heading = "Kubernetes")]
pub(crate) struct ClusterOptions {
    /// Keep objects in the cluster's API and run functions as pods. Needs FISSILE_FEED_TOKEN and
    /// FISSION_INTERNAL_AUTH_SECRET, and reads POD_NAME
    #[arg(long, requires = "fetcher_image")]
    pub(crate) cluster: bool,
    /// Where archives, logs, recordings and live figures are served
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8000")]
    pub(crate) storage_listen: SocketAddr,
    /// How long a standby waits for a leader that has vanished
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(3..=600))]
    pub(crate) lease_seconds: u64,
    /// FISSILE_HOME is not this daemon's own lasting volume, and there is no database. Asynchronous calls,
    /// topics and state are refused, and triggers queue their calls in memory
    #[arg(long, requires = "cluster", conflicts_with = "database_url")]
    pub(crate) no_durable_store: bool,
    /// An image that holds /usr/local/bin/fissile-fetcher
    #[arg(long, value_name = "IMAGE", requires = "cluster")]
    pub(crate) fetcher_image: Option<String>,
    /// That image's pull policy
    #[arg(long, value_name = "POLICY", default_value = "IfNotPresent", value_parser = PULL_POLICIES)]
    pub(crate) fetcher_pull_policy: String,
    /// The fetcher's resource requirements
    #[arg(long, value_name = "JSON", value_parser = json_object)]
    pub(crate) fetcher_resources: Option<Value>,
    /// The pull policy of runtimes and container functions that name none
    #[arg(long, value_name = "POLICY", default_value = "IfNotPresent", value_parser = PULL_POLICIES)]
    pub(crate) runtime_pull_policy: String,
    /// A PodSpec that every poolmgr and newdeploy pod starts from
    #[arg(long, value_name = "JSON", value_parser = pod_spec)]
    pub(crate) runtime_podspec: Option<Value>,
    /// A PodSpec that every builder pod starts from
    #[arg(long, value_name = "JSON", value_parser = pod_spec)]
    pub(crate) builder_podspec: Option<Value>,
    /// A NetworkPolicy peer that may reach function pods. Repeat it for more. With none, no policy is made
    #[arg(long, value_name = "JSON", value_parser = network_policy_peer)]
    pub(crate) function_peer: Vec<NetworkPolicyPeer>,
    /// The class of routes' Ingresses [default: the cluster's]
    #[arg(long, value_name = "NAME", requires = "cluster")]
    pub(crate) ingress_class: Option<String>,
    #[command(flatten)]
    pub(crate) tenancy: TenancyOptions,
}

fn json_object(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str::<Map<_, _>>(text).map(Value::Object)
}

/// Checks the text as a PodSpec, but keeps it as JSON, with any fields that are newer than that type.
fn pod_spec(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str::<PodSpec>(text)?;
    json_object(text)
}

fn network_policy_peer(text: &str) -> Result<NetworkPolicyPeer, String> {
    let peer: NetworkPolicyPeer = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if peer == NetworkPolicyPeer::default() {
        return Err("it needs a podSelector, a namespaceSelector or an ipBlock".into());
    }
    Ok(peer)
}
