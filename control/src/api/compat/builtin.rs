//! Read-only objects that clients expect of a cluster, describing the local platform.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use fissile_resources::{Error, Kind, Query, Store};
use serde_json::{Value, json};

use super::pods::{PodSource, pod_objects};
use super::storage_proxy::STORAGE_SERVICE;
use crate::api::request::ResourceRequest;

const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");

/// The kinds that are served but not stored.
pub(in crate::api) const KINDS: [Kind; 5] = [
    Kind::POD,
    Kind::SERVICE,
    Kind::NAMESPACE,
    DEPLOYMENT,
    // There are never any, but `kubectl describe` lists them.
    Kind::new("v1", "Event", "events"),
];

/// Where Fission's CLI looks for the platform.
pub(in crate::api) const PLATFORM_NAMESPACE: &str = "fission";
const INTERNAL_AUTH_SECRET: &str = "fission-internal-auth";

/// One of Fission's components, whose role the local platform fills.
struct Component {
    deployment: &'static str,
    service: &'static str,
    application_label: &'static str,
}

const COMPONENTS: [Component; 5] = [
    Component { deployment: "executor", service: "executor", application_label: "fission-executor" },
    Component { deployment: "router", service: "router", application_label: "fission-router" },
    Component { deployment: STORAGE_SERVICE, service: STORAGE_SERVICE, application_label: "fission-storage" },
    Component { deployment: "webhook", service: "webhook-service", application_label: "fission-webhook" },
    Component { deployment: "workflow", service: "workflow", application_label: "fission-workflow" },
];

impl Component {
    fn deployment_object(&self) -> Value {
        let mut deployment = self.labelled_object(DEPLOYMENT, self.deployment);
        deployment["status"] = json!({"replicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        deployment
    }

    fn service_object(&self) -> Value {
        let mut service = self.labelled_object(Kind::SERVICE, self.service);
        service["spec"] = json!({"ports": [{"port": 80}]});
        service
    }

    fn labelled_object(&self, kind: Kind, name: &str) -> Value {
        let mut object = platform_object(kind, name);
        object["metadata"]["labels"] = json!({"svc": self.deployment, "application": self.application_label});
        object
    }
}

/// What the built-in objects are made from.
#[derive(Clone)]
pub(in crate::api) struct BuiltinObjects {
    /// Its objects decide which Namespaces are listed.
    pub(in crate::api) store: Store,
    pub(in crate::api) pods: Option<Arc<dyn PodSource>>,
    pub(in crate::api) internal_secret: Option<Arc<str>>,
}

impl BuiltinObjects {
    pub(in crate::api) async fn list(&self, kind: Kind) -> Result<Vec<Value>, Error> {
        Ok(match kind {
            Kind::POD => match &self.pods {
                Some(pods) => pod_objects(pods.list().await),
                None => Vec::new(),
            },
            Kind::SERVICE => COMPONENTS.iter().map(Component::service_object).collect(),
            DEPLOYMENT => COMPONENTS.iter().map(Component::deployment_object).collect(),
            Kind::NAMESPACE => {
                self.namespaces_in_use().await?.iter().map(|name| namespace_object(name)).collect()
            }
            _ => Vec::new(),
        })
    }

    pub(in crate::api) async fn get(&self, request: &ResourceRequest) -> Result<Option<Value>, Error> {
        let namespace = request.namespace.as_str();
        let name = request.name.as_str();
        // Every namespace exists, although only those in use are listed.
        if request.kind == Kind::NAMESPACE {
            return Ok(Some(namespace_object(name)));
        }
        if request.kind == Kind::SECRET && namespace == PLATFORM_NAMESPACE && name == INTERNAL_AUTH_SECRET {
            return Ok(self.internal_secret.as_deref().map(internal_auth_secret));
        }

        let is_requested = |object: &Value| {
            object["metadata"]["namespace"] == namespace && object["metadata"]["name"] == name
        };
        Ok(self.list(request.kind).await?.into_iter().find(is_requested))
    }

    async fn namespaces_in_use(&self) -> Result<BTreeSet<String>, Error> {
        let mut namespaces = BTreeSet::from(["default".to_owned()]);
        for kind in Kind::STORED {
            for object in self.store.raw().list(kind, &Query::all()).await?.items {
                namespaces.extend(object["metadata"]["namespace"].as_str().map(str::to_owned));
            }
        }
        Ok(namespaces)
    }
}

fn internal_auth_secret(master: &str) -> Value {
    let mut secret = platform_object(Kind::SECRET, INTERNAL_AUTH_SECRET);
    secret["data"] = json!({"secret": BASE64_STANDARD.encode(master)});
    secret
}

fn platform_object(kind: Kind, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": PLATFORM_NAMESPACE});
    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})
}

fn namespace_object(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "status": {"phase": "Active"}})
}
