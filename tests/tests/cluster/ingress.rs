//! The Ingresses that routes ask for. The cluster has no controller to serve them.

use fissile_tests::{Cluster, until};
use serde_json::{Value, json};

/// Waits until the Ingresses made for a namespace's routes pass `test`.
async fn ingresses(cluster: &Cluster, namespace: &str, test: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    until("the Ingresses", async || {
        let found = cluster.list(&format!("-n fission ingresses -l triggerNamespace={namespace}")).await;
        if test(&found) { Ok(found) } else { Err(found) }
    })
    .await
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn an_ingress_follows_its_route_and_is_repaired() {
    let cluster = Cluster::shared("ingress").await;
    let name = &cluster.namespace;
    let flags = "--ingressrule shop.test=/buy --ingresstls shop-tls --ingressannotation tier=edge";
    cluster
        .ok(&format!("route create --name {name} --function f --url /{name} --createingress {flags}"))
        .await;
    let made = ingresses(&cluster, name, |all| all.len() == 1).await.remove(0);
    let backend = json!({"service": {"name": "router", "port": {"number": 80}}});
    let paths = json!([{"path": "/buy", "pathType": "ImplementationSpecific", "backend": backend}]);
    let spec = json!({
        "rules": [{"host": "shop.test", "http": {"paths": paths}}],
        "tls": [{"hosts": ["shop.test"], "secretName": "shop-tls"}],
    });
    assert_eq!(made["spec"], spec);
    assert_eq!(made["metadata"]["name"], *name);
    assert_eq!(made["metadata"]["annotations"]["tier"], "edge");

    let drift = r#"[{"op": "replace", "path": "/spec/rules/0/host", "value": "other.test"}]"#;
    cluster.kubectl(&format!("-n fission patch ingress {name} --type json -p '{drift}'")).await;
    ingresses(&cluster, name, |all| all[0]["spec"] == spec).await;
    cluster.kubectl(&format!("-n fission delete ingress {name} --wait=false")).await;
    ingresses(&cluster, name, |all| all.iter().any(|it| it["metadata"]["uid"] != made["metadata"]["uid"]))
        .await;

    cluster.ok(&format!("route update --name {name} --ingressrule *=/any")).await;
    ingresses(&cluster, name, |all| all[0]["spec"]["rules"][0]["host"].is_null()).await;
    cluster.ok(&format!("route delete --name {name}")).await;
    ingresses(&cluster, name, <[Value]>::is_empty).await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_name_that_is_taken_is_left_alone_and_a_refusal_is_an_event() {
    let cluster = Cluster::shared("taken").await;
    let name = &cluster.namespace;
    cluster.kubectl(&format!("-n fission create ingress {name} --default-backend other:80")).await;
    cluster.ok(&format!("route create --name {name} --function f --url /{name} --createingress")).await;
    let made = ingresses(&cluster, name, |all| all.len() == 1).await.remove(0);
    assert_eq!(made["metadata"]["name"], format!("{name}.{name}"));
    assert_eq!(made["spec"]["rules"][0]["http"]["paths"][0]["path"], format!("/{name}"));

    let patch = json!({"spec": {"ingressconfig": {"tls": "Not A Name"}}});
    cluster.kubectl(&format!("patch httptrigger {name} --type merge -p '{patch}'")).await;
    until("an Event", async || {
        let events = cluster.kubectl("events --types Warning").await;
        if events.contains("Not A Name") { Ok(()) } else { Err(events) }
    })
    .await;
    cluster.ok(&format!("route delete --name {name}")).await;
    ingresses(&cluster, name, <[Value]>::is_empty).await;
    cluster.kubectl(&format!("-n fission delete ingress {name}")).await;
}
