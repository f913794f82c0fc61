//! Starts the controllers of the kinds that exist only in a cluster.

use std::sync::Arc;

use fissile_resources::Store;
use fissile_tasks::Supervisor;
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;

use super::ingress::IngressController;
use super::{events, network_policy};

/// The settings of the controllers of Events, NetworkPolicies and Ingresses.
pub(crate) struct ClusterControllers {
    pub(crate) client: kube::Client,
    /// The namespace of the routers, and so of the Ingresses.
    pub(crate) platform_namespace: String,
    /// Who may reach function pods.
    pub(crate) function_peers: Vec<NetworkPolicyPeer>,
    pub(crate) ingress_class: Option<String>,
    /// Set if the daemon may have pods only in these namespaces.
    pub(crate) pod_namespaces: Option<Arc<[String]>>,
}

impl ClusterControllers {
    pub(crate) fn spawn(self, store: &Store, tasks: &mut Supervisor) {
        let Self { client, platform_namespace, function_peers, ingress_class, pod_namespaces } = self;
        tasks.spawn_restarting("events", {
            let store = store.clone();
            let client = client.clone();
            move || events::run(store.clone(), client.clone())
        });
        let scopes = pod_namespaces.map_or(vec![None], |listed| listed.iter().cloned().map(Some).collect());
        for namespace in scopes {
            let store = store.clone();
            let client = client.clone();
            let peers = function_peers.clone();
            tasks.spawn_restarting("network policies", move || {
                network_policy::run(client.clone(), namespace.clone(), peers.clone(), store.follow_tenancy())
            });
        }
        tasks.spawn_restarting("ingresses", {
            let store = store.clone();
            move || {
                let controller = IngressController::new(&client, &platform_namespace, ingress_class.clone());
                controller.run(store.clone())
            }
        });
    }
}
