//! The Ingress that an HTTP trigger asks for.
//!
//! An owner reference can't cross namespaces, so an Ingress is tied to its trigger by Fission's
//! labels. That also adopts those that Fission made.

use std::collections::BTreeMap;

use fissile_executor::Name;
use fissile_resources::{HttpTrigger, Resource, Tenancy, Validate};
use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, Ingress, IngressBackend, IngressRule, IngressServiceBackend,
    IngressSpec, IngressTLS, ServiceBackendPort,
};
use kube::api::ObjectMeta;
use serde::Deserialize;

const TRIGGER_NAME_LABEL: &str = "triggerName";
const TRIGGER_NAMESPACE_LABEL: &str = "triggerNamespace";
const FUNCTION_NAME_LABEL: &str = "functionName";
/// The older way for an Ingress to name its class.
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const ROUTER_SERVICE: &str = "router";
const ROUTER_PORT: i32 = 80;

/// The fields of a trigger's `routeConfig`. The older `ingressconfig` is read into the same shape.
#[derive(Deserialize)]
struct IngressSettings {
    hostnames: Option<Vec<String>>,
    path: Option<String>,
    /// The name of the certificate's Secret.
    tls: Option<String>,
    annotations: Option<BTreeMap<String, String>>,
}

pub(super) fn asks_for_ingress(trigger: &HttpTrigger) -> bool {
    let asks = trigger.spec.create_ingress || !provider(trigger).is_empty();
    asks && trigger.validate().is_ok()
}

/// Whether the trigger's route, or its Ingress, names a host and path that are reserved for another namespace.
/// An Ingress's annotations could send that traffic anywhere.
pub(super) fn claims_reserved(trigger: &HttpTrigger, tenancy: &Tenancy) -> bool {
    let is_reserved = |host: &str, path: &str| {
        tenancy.owner_of(host, path).is_some_and(|owner| owner != trigger.namespace())
    };
    let rules = ingress_for(trigger, None).ok().and_then(|ingress| ingress.spec?.rules).unwrap_or_default();
    let has_reserved_rule = rules.iter().any(|rule| {
        let mut paths = rule.http.iter().flat_map(|http| &http.paths).flat_map(|path| &path.path);
        paths.any(|path| is_reserved(rule.host.as_deref().unwrap_or_default(), path))
    });
    has_reserved_rule || is_reserved(&trigger.spec.host, trigger.spec.path())
}

/// The trigger that an Ingress was made for. Other Ingresses have none.
pub(super) fn owning_trigger(ingress: &Ingress) -> Option<Name> {
    let labels = ingress.metadata.labels.as_ref()?;
    Some(Name::new(labels.get(TRIGGER_NAMESPACE_LABEL)?, labels.get(TRIGGER_NAME_LABEL)?))
}

/// The trigger's Ingress, still without a name, or the reason why it can't have one.
pub(super) fn ingress_for(trigger: &HttpTrigger, default_class: Option<&str>) -> Result<Ingress, String> {
    let settings = settings(trigger)?;
    let hostnames = hostnames(settings.hostnames.unwrap_or_default(), &trigger.spec.host);
    let path = settings.path.filter(|path| !path.is_empty());
    let path = path.as_deref().unwrap_or(trigger.spec.path());

    let rules = hostnames.iter().map(|hostname| rule_to_router(hostname.clone(), path)).collect();
    let tls = settings.tls.filter(|secret| !secret.is_empty()).map(|secret| {
        let named_hosts = hostnames.into_iter().flatten().collect();
        vec![IngressTLS { hosts: Some(named_hosts), secret_name: Some(secret) }]
    });

    // The API refuses to make an Ingress that names its class in both ways.
    let annotations = settings.annotations;
    let has_class =
        annotations.as_ref().is_some_and(|annotations| annotations.contains_key(CLASS_ANNOTATION));
    let ingress_class_name = if has_class { None } else { default_class.map(str::to_owned) };

    let reference = &trigger.spec.function_ref;
    let function = if reference.is_workflow() { "" } else { &reference.name };
    let labels = BTreeMap::from([
        (TRIGGER_NAME_LABEL.to_owned(), trigger.name().to_owned()),
        (TRIGGER_NAMESPACE_LABEL.to_owned(), trigger.namespace().to_owned()),
        (FUNCTION_NAME_LABEL.to_owned(), function.to_owned()),
    ]);
    Ok(Ingress {
        metadata: ObjectMeta { labels: Some(labels), annotations, ..ObjectMeta::default() },
        spec: Some(IngressSpec { ingress_class_name, rules: Some(rules), tls, default_backend: None }),
        status: None,
    })
}

fn provider(trigger: &HttpTrigger) -> &str {
    trigger.spec.route_config["provider"].as_str().unwrap_or_default()
}

fn settings(trigger: &HttpTrigger) -> Result<IngressSettings, String> {
    match provider(trigger) {
        "gateway" => {
            Err("the gateway provider is not supported; make an HTTPRoute to the router's Service".into())
        }
        "ingress" => IngressSettings::deserialize(&trigger.spec.route_config)
            .map_err(|error| format!("spec.routeConfig: {error}")),
        _ => {
            let config = trigger.spec.ingress_config.clone();
            Ok(IngressSettings {
                hostnames: Some(vec![config.host]),
                path: Some(config.path),
                tls: Some(config.tls),
                annotations: Some(config.annotations),
            })
        }
    }
}

/// One for each rule, where `None` matches every hostname. The route's own is the default.
fn hostnames(mut configured: Vec<String>, route_hostname: &str) -> Vec<Option<String>> {
    configured.retain(|hostname| !hostname.is_empty());
    if configured.is_empty() {
        configured.push(route_hostname.to_owned());
    }

    let unless_any =
        |hostname: String| if hostname.is_empty() || hostname == "*" { None } else { Some(hostname) };
    configured.into_iter().map(unless_any).collect()
}

fn rule_to_router(hostname: Option<String>, path: &str) -> IngressRule {
    let port = ServiceBackendPort { number: Some(ROUTER_PORT), name: None };
    let service = IngressServiceBackend { name: ROUTER_SERVICE.to_owned(), port: Some(port) };
    let path = HTTPIngressPath {
        path: Some(path.to_owned()),
        path_type: "ImplementationSpecific".to_owned(),
        backend: IngressBackend { service: Some(service), resource: None },
    };
    IngressRule { host: hostname, http: Some(HTTPIngressRuleValue { paths: vec![path] }) }
}
