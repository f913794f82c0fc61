//! Finds the platform's Services in a cluster, and forwards loopback ports to their pods.

use anyhow::{Context, Result, bail, ensure};
use fissile_resources::{Error, Kind, Query};
use k8s_openapi::{
    api::core::v1::{Pod, Service},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

use super::connection::Platform;
use crate::input::variable;

/// Where the platform is looked for if the user may not list Services in all namespaces.
const USUAL_NAMESPACE: &str = "fission";
const TUNNEL_BUFFER_BYTES: usize = 64 << 10;

/// Finds one of the platform's Services by its label.
pub(super) async fn find_service(platform: &Platform, label: &str) -> Result<Service> {
    let store = platform.store.raw();
    let scope = match variable("FISSION_NAMESPACE") {
        Some(namespace) => Query::namespace(&namespace),
        None => Query::all(),
    };
    let is_cluster_wide = scope.namespace.is_none();
    let listing = match store.list(Kind::SERVICE, &scope.labels(label)).await {
        Err(Error::Refused { status: 403, .. }) if is_cluster_wide => {
            store.list(Kind::SERVICE, &Query::namespace(USUAL_NAMESPACE).labels(label)).await?
        }
        listing => listing?,
    };
    let mut services: Vec<Service> = typed(listing.items)?;

    // The router's two Services have the same label. The public one is wanted, so it goes first.
    services.sort_by_key(|service| service.name_any() == "router-internal");

    let mut namespaces: Vec<_> = services.iter().map(namespace_of).collect();
    namespaces.sort();
    namespaces.dedup();
    match namespaces.len() {
        0 => bail!("no Service has the label {label}; is Fissile installed in {}?", platform.description),
        1 => Ok(services.swap_remove(0)),
        _ => bail!("Fissile is installed in {}; choose one with FISSION_NAMESPACE", namespaces.join(" and ")),
    }
}

pub(super) fn namespace_of(service: &Service) -> String {
    service.namespace().unwrap_or_default()
}

/// A loopback URL that leads to one of a Service's pods, for as long as the command runs. The port
/// in the pod is `port`, or else the one behind the Service's first port.
pub(super) async fn to_one_pod(platform: &Platform, service: &Service, port: Option<u16>) -> Result<String> {
    let pods = ready_pods(platform, service).await?;
    forward(platform, service, &pods[0], port).await
}

/// As [`to_one_pod`], with a URL for each pod.
pub(super) async fn to_each_pod(platform: &Platform, service: &Service) -> Result<Vec<String>> {
    let mut urls = Vec::new();
    for pod in ready_pods(platform, service).await? {
        urls.push(forward(platform, service, &pod, None).await?);
    }
    Ok(urls)
}

/// The Service's pods that are ready. Fails if there is none.
pub(super) async fn ready_pods(platform: &Platform, service: &Service) -> Result<Vec<Pod>> {
    let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    let labels: Vec<_> =
        selector.into_iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
    ensure!(!labels.is_empty(), "{} selects no pods", title(service));

    let query = Query::namespace(&namespace_of(service)).labels(labels.join(","));
    let mut pods = typed(platform.store.raw().list(Kind::POD, &query).await?.items)?;
    pods.retain(is_ready);
    ensure!(!pods.is_empty(), "no pod of {} is ready", title(service));
    Ok(pods)
}

async fn forward(platform: &Platform, service: &Service, pod: &Pod, port: Option<u16>) -> Result<String> {
    let port = port.or_else(|| target_port(service, pod));
    let port = port.with_context(|| format!("{} has no usable port", title(service)))?;
    let pods = Api::<Pod>::namespaced(platform.kube.clone(), &namespace_of(service));
    let pod_name = pod.name_any();

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(tunnel(pods.clone(), pod_name.clone(), port, connection));
        }
    });
    Ok(url)
}

async fn tunnel(pods: Api<Pod>, pod_name: String, port: u16, mut connection: TcpStream) {
    let mut forwarder = match pods.portforward(&pod_name, &[port]).await {
        Ok(forwarder) => forwarder,
        Err(error) => {
            warn!("can't forward to port {port} of pod {pod_name}: {error}");
            return;
        }
    };
    let Some(mut stream) = forwarder.take_stream(port) else { return };

    // The HTTP client at the other end of `connection` reports a failure.
    let size = TUNNEL_BUFFER_BYTES;
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut connection, &mut stream, size, size).await;
}

fn typed<T: DeserializeOwned>(items: Vec<Value>) -> Result<Vec<T>> {
    Ok(serde_json::from_value(Value::Array(items))?)
}

fn title(service: &Service) -> String {
    format!("Service {}/{}", namespace_of(service), service.name_any())
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
    is_ready && pod.metadata.deletion_timestamp.is_none()
}

/// The pod's port behind a Service's first one, which may be given by name.
fn target_port(service: &Service, pod: &Pod) -> Option<u16> {
    let service_port = service.spec.as_ref()?.ports.as_ref()?.first()?;
    let number = match service_port.target_port.as_ref()? {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let containers = &pod.spec.as_ref()?.containers;
            let mut ports = containers.iter().flat_map(|container| &container.ports).flatten();
            ports.find(|port| port.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_ready_pods_port_is_found_by_number_or_by_name() {
        let mut pods: Vec<Pod> = typed(vec![json!({
            "metadata": {"name": "router-1"},
            "spec": {"containers": [{"name": "router", "ports": [{"name": "http", "containerPort": 8888}]}]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        })])
        .unwrap();
        let mut pod = pods.remove(0);
        let port_behind = |target: Value| {
            let service = json!({"metadata": {}, "spec": {"ports": [{"port": 80, "targetPort": target}]}});
            target_port(&serde_json::from_value(service).unwrap(), &pod)
        };
        assert_eq!(port_behind(json!(8000)), Some(8000));
        assert_eq!(port_behind(json!("http")), Some(8888));
        assert_eq!(port_behind(json!("other")), None);

        assert!(is_ready(&pod));
        pod.metadata.deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH.into());
        assert!(!is_ready(&pod));
    }
}
