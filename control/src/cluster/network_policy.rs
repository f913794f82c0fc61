//! Keeps a NetworkPolicy in every namespace that has function pods or builder pods.
//!
//! It follows Deployments, which exist before their pods do. An environment always has one, so the
//! pods of its builds are covered too. A namespace that is only for builds always has a policy.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fissile_executor::pods::LABEL_SELECTOR;
use fissile_resources::Tenancy;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::watcher;
use kube::{Client, ResourceExt};
use tracing::{Instrument, Span};

use super::reconcile_timer::ReconcileTimer;
use super::request::{RequestError, send};
use super::watch::watch;

/// The chart grants rights to policies of this name alone.
const POLICY_NAME: &str = "fissile-functions";
const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// That label's value on our objects, and our name in a server-side apply.
const MANAGER: &str = "fissile";
/// Lets a burst of changes share one pass. A pod takes far longer to start.
const DEBOUNCE: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(5);
const WATCH_ERROR_PREFIX: &str = "can't watch for namespaces that lack a network policy";

/// Lets only `peers` reach the pods. Without peers, it removes the policies that it has made. It looks at one
/// namespace, or at all.
pub(super) async fn run(
    client: Client,
    namespace: Option<String>,
    peers: Vec<NetworkPolicyPeer>,
    mut tenancy_events: BoxStream<'static, Arc<Tenancy>>,
) {
    let our_deployments = watcher::Config::default().labels(LABEL_SELECTOR);
    let mut deployment_events =
        watch(api_within(&client, namespace.as_deref()), our_deployments, WATCH_ERROR_PREFIX);
    let (deployments, mut deployment_writer) = reflector::store::<Deployment>();

    let policies_by_name = watcher::Config::default().fields(&format!("metadata.name={POLICY_NAME}"));
    let mut policy_events =
        watch(api_within(&client, namespace.as_deref()), policies_by_name, WATCH_ERROR_PREFIX);
    let (policies, mut policy_writer) = reflector::store::<NetworkPolicy>();

    let wanted = if peers.is_empty() { None } else { Some(policy_admitting(peers)) };
    let mut controller =
        PolicyController { client, wanted, deployments, policies, builder_namespaces: Vec::new() };
    let mut timer = ReconcileTimer::default();
    let mut deployments_are_listed = false;
    loop {
        tokio::select! {
            Some(event) = deployment_events.next() => {
                deployments_are_listed |= matches!(event, watcher::Event::InitDone);
                deployment_writer.apply_watcher_event(&event.modify(drop_unused_fields));
                timer.schedule_within(DEBOUNCE);
            }
            Some(event) = policy_events.next() => {
                policy_writer.apply_watcher_event(&event);
                timer.schedule_within(DEBOUNCE);
            }
            Some(tenancy) = tenancy_events.next() => {
                controller.builder_namespaces = separate_builder_namespaces(&tenancy);
                controller.builder_namespaces.retain(|name| namespace.as_ref().is_none_or(|own| own == name));
                timer.schedule_within(DEBOUNCE);
            }
            // Before the Deployments are listed, a pass would take every policy for unneeded.
            () = timer.wait(), if deployments_are_listed => {
                if !controller.reconcile().await {
                    timer.schedule_within(RETRY_DELAY);
                }
            }
        }
    }
}

fn api_within<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

fn separate_builder_namespaces(tenancy: &Tenancy) -> Vec<String> {
    let moved = tenancy.tenants().filter(|(namespace, _)| tenancy.builder_namespace(namespace) != *namespace);
    moved.map(|(namespace, _)| tenancy.builder_namespace(namespace).to_owned()).collect()
}

/// Only a Deployment's namespace matters here, so the cache is spared its largest fields.
fn drop_unused_fields(deployment: &mut Deployment) {
    deployment.spec = None;
    deployment.metadata.managed_fields = None;
}

struct PolicyController {
    client: Client,
    /// The policy for every namespace in use. `None` if network policies are turned off.
    wanted: Option<NetworkPolicy>,
    deployments: reflector::Store<Deployment>,
    policies: reflector::Store<NetworkPolicy>,
    builder_namespaces: Vec<String>,
}

impl PolicyController {
    /// Returns whether nothing is left to do.
    async fn reconcile(&self) -> bool {
        let deployments = self.deployments.state();
        let mut namespaces_in_use: HashSet<String> =
            deployments.iter().filter_map(|deployment| deployment.namespace()).collect();
        namespaces_in_use.extend(self.builder_namespaces.iter().cloned());
        let mut is_done = true;

        for namespace in &namespaces_in_use {
            if let Err(error) = self.apply(namespace).instrument(reconcile_span(namespace)).await {
                tracing::warn!(namespace, "can't make the network policy for function pods: {error}");
                is_done = false;
            }
        }

        for policy in self.policies.state() {
            let namespace = policy.namespace().unwrap_or_default();
            let is_needed = self.wanted.is_some() && namespaces_in_use.contains(&namespace);
            if is_needed || !is_ours(&policy) {
                continue;
            }
            match self.delete(&namespace).instrument(reconcile_span(&namespace)).await {
                Ok(is_gone) => is_done &= is_gone,
                Err(error) => {
                    tracing::warn!(namespace, "can't delete the network policy for function pods: {error}");
                    is_done = false;
                }
            }
        }
        is_done
    }

    async fn apply(&self, namespace: &str) -> Result<(), RequestError> {
        let Some(wanted) = &self.wanted else { return Ok(()) };
        let existing = self.policies.get(&ObjectRef::new(POLICY_NAME).within(namespace));
        if existing.is_some_and(|existing| existing.spec == wanted.spec && is_ours(&existing)) {
            return Ok(());
        }

        tracing::debug!("applying the network policy");
        let api = Api::<NetworkPolicy>::namespaced(self.client.clone(), namespace);
        let params = PatchParams::apply(MANAGER).force();
        match send(api.patch(POLICY_NAME, &params, &Patch::Apply(wanted))).await {
            Ok(_) => Ok(()),
            // The namespace is being deleted, so its Deployments are about to go too.
            Err(RequestError::Refused(status)) if status.message.contains("is being terminated") => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Returns false while the policy still protects a pod, which can outlast its Deployment.
    async fn delete(&self, namespace: &str) -> Result<bool, RequestError> {
        if self.wanted.is_some() && self.has_our_pods(namespace).await? {
            tracing::debug!("keeping the network policy until the last pod has gone");
            return Ok(false);
        }

        tracing::debug!("deleting the network policy");
        let api = Api::<NetworkPolicy>::namespaced(self.client.clone(), namespace);
        match send(api.delete(POLICY_NAME, &DeleteParams::default())).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(true),
        }
    }

    async fn has_our_pods(&self, namespace: &str) -> Result<bool, RequestError> {
        let any_of_ours = ListParams::default().labels(&format!("{MANAGED_BY_LABEL}={MANAGER}")).limit(1);
        let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let pods = send(api.list_metadata(&any_of_ours)).await?;
        Ok(!pods.items.is_empty())
    }
}

fn reconcile_span(namespace: &str) -> Span {
    tracing::debug_span!("reconcile_network_policy", namespace, name = POLICY_NAME)
}

fn is_ours(policy: &NetworkPolicy) -> bool {
    policy.labels().get(MANAGED_BY_LABEL).is_some_and(|manager| manager == MANAGER)
}

fn policy_admitting(peers: Vec<NetworkPolicyPeer>) -> NetworkPolicy {
    let labels = BTreeMap::from([(MANAGED_BY_LABEL.to_owned(), MANAGER.to_owned())]);
    let our_pods = LabelSelector { match_labels: Some(labels.clone()), ..LabelSelector::default() };
    let spec = NetworkPolicySpec {
        pod_selector: our_pods.into(),
        policy_types: Some(vec!["Ingress".into()]),
        ingress: Some(vec![NetworkPolicyIngressRule { from: Some(peers), ports: None }]),
        egress: None,
    };
    let metadata =
        ObjectMeta { name: Some(POLICY_NAME.into()), labels: Some(labels), ..ObjectMeta::default() };
    NetworkPolicy { metadata, spec: Some(spec) }
}

#[cfg(test)]
mod tests {
    use kube::api::PostParams;
    use tokio::time::sleep;

    use super::*;
    use crate::cluster::fake_api_server;

    #[tokio::test(start_paused = true)]
    async fn a_policy_is_repaired_and_outlasts_the_last_deployment_until_its_pods_have_gone() {
        let client = fake_api_server::client();
        let deployments = Api::<Deployment>::namespaced(client.clone(), "shop");
        let pods = Api::<Pod>::namespaced(client.clone(), "shop");
        let policies = Api::<NetworkPolicy>::namespaced(client.clone(), "shop");
        let policy_after_a_retry = async || {
            sleep(RETRY_DELAY * 2).await;
            policies.get_opt(POLICY_NAME).await.unwrap()
        };

        let labels = [(MANAGED_BY_LABEL.into(), MANAGER.into()), ("fissile/group".into(), "g".into())];
        let metadata =
            ObjectMeta { name: Some("pool".into()), labels: Some(labels.into()), ..Default::default() };
        let deployment = Deployment { metadata: metadata.clone(), ..Deployment::default() };
        deployments.create(&PostParams::default(), &deployment).await.unwrap();
        pods.create(&PostParams::default(), &Pod { metadata, ..Pod::default() }).await.unwrap();
        let peer = NetworkPolicyPeer { pod_selector: Some(LabelSelector::default()), ..Default::default() };
        tokio::spawn(run(client, None, vec![peer.clone()], futures_util::stream::pending().boxed()));
        let made = policy_after_a_retry().await.unwrap();
        assert_eq!(made.spec, policy_admitting(vec![peer]).spec);

        let edited = NetworkPolicy { spec: None, ..made.clone() };
        policies.replace(POLICY_NAME, &PostParams::default(), &edited).await.unwrap();
        assert_eq!(policy_after_a_retry().await.unwrap().spec, made.spec);

        deployments.delete("pool", &DeleteParams::default()).await.unwrap();
        assert!(policy_after_a_retry().await.is_some());
        pods.delete("pool", &DeleteParams::default()).await.unwrap();
        assert!(policy_after_a_retry().await.is_none());
    }
}
