//! Function pods among what else a cluster has: policies, meshes, drains and nodes that are lost.

use fissile_tests::{Cluster, assert_has, until};
use serde_json::json;

use super::{PYTHON, WHERE, answer, count, environment, name, shows};
use crate::availability::settled;

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_new_namespace_has_a_network_policy_for_as_long_as_it_has_our_pods() {
    let cluster = Cluster::shared("policy").await;
    cluster.environment("python", "--poolsize 1").await;
    let policy = count(&cluster, "networkpolicies", 1).await.remove(0);
    let platform = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "fission"}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "fissile"}},
    });
    assert_eq!(policy["spec"]["ingress"], json!([{"from": [platform]}]));
    let pod = count(&cluster, "pods", 1).await.remove(0);
    for (label, value) in policy["spec"]["podSelector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&pod["metadata"]["labels"][label], value);
    }

    cluster.kubectl("delete networkpolicy fissile-functions").await;
    count(&cluster, "networkpolicies", 1).await;
    cluster
        .kubectl(r#"patch networkpolicy fissile-functions --type merge -p '{"spec":{"ingress":[{}]}}'"#)
        .await;
    shows(
        &cluster,
        "networkpolicy fissile-functions",
        ".spec.ingress[0].from[0].podSelector.matchLabels.*",
        "fissile",
    )
    .await;

    cluster.ok("env delete --name python").await;
    count(&cluster, "networkpolicies", 0).await;
    assert!(cluster.list("pods").await.is_empty());
    let made = cluster.list("events --field-selector reason=SuccessfulCreate").await;
    assert_eq!(made.len(), 1, "deleting the environment made a pod: {made:?}");
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_fetcher_tells_a_router_whose_address_it_has() {
    let cluster = Cluster::shared("identity").await;
    cluster.environment("python", "--poolsize 1").await;
    count(&cluster, "pods", 1).await;
    cluster.kubectl("wait pods --all --for condition=Ready --timeout 50s").await;
    let pod = cluster.live("pods").await.remove(0);
    let url = format!("http://{}:8000/identity", pod["status"]["podIP"].as_str().unwrap());
    let client = fissile_storage::http_client().no_proxy().build().unwrap();
    assert_eq!(client.get(url).send().await.unwrap().text().await.unwrap(), pod["metadata"]["uid"]);
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_restricted_namespace_builds_and_runs_functions_and_their_pods_can_be_drained() {
    let cluster = Cluster::shared("restricted").await;
    let namespace = &cluster.namespace;
    cluster
        .kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=restricted"))
        .await;
    cluster.environment("python", "--poolsize 1 --builder localhost/fissile/python-builder:test").await;
    cluster.write("app/main.py", WHERE);
    cluster.ok("pkg create --name app --env python --src 'app/*' --wait").await;
    cluster.function("pooled", "--pkg app").await;
    cluster.function("deployed", "--pkg app --executortype newdeploy").await;
    answer(&cluster, "deployed").await;
    let pod = answer(&cluster, "pooled").await;

    count(&cluster, "pods -l functionName=pooled", 1).await;
    let selector = format!("functionName=pooled,functionNamespace={namespace}");
    shows(&cluster, &format!("pod {pod}"), ".metadata.ownerReferences[*].kind", "Function").await;
    let drain = format!("drain node --dry-run=server --delete-emptydir-data --pod-selector {selector}");
    assert_has(&cluster.kubectl(&drain).await, &[&pod]);
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_proxy_that_is_injected_first_is_not_taken_for_the_function() {
    let cluster = Cluster::shared("mesh").await;
    let namespace = &cluster.namespace;
    let proxy = r#"Object.spec.containers{name: "proxy", image: "localhost/busybox:test",
        command: ["sh", "-c", "trap exit TERM; echo proxying; sleep 600 & wait"]}"#;
    let patch = format!(r#"[JSONPatch{{op: "add", path: "/spec/containers/0", value: {proxy}}}]"#);
    let object = |kind: &str, spec| {
        let metadata = json!({"name": namespace});
        json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        },
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    });
    cluster.apply(object("MutatingAdmissionPolicy", policy)).await;
    cluster.apply(object("MutatingAdmissionPolicyBinding", json!({"policyName": namespace}))).await;
    until("pods to get the proxy", async || {
        let trial = "run trial --image none --dry-run=server -o jsonpath={.spec.containers[0].name}";
        let output = cluster.try_kubectl(trial).await;
        if output.stdout == "proxy" { Ok(()) } else { Err(output) }
    })
    .await;

    cluster.environment("python", "--poolsize 0").await;
    cluster.write("where.py", WHERE);
    cluster.function("f", "--env python --code where.py").await;
    answer(&cluster, "f").await;
    for source in ["", "--dbtype daemon"] {
        let log = until("the function's line", async || {
            let log = cluster.ok(&format!("fn logs --name f {source}")).await;
            if log.contains("called") { Ok(log) } else { Err(log) }
        })
        .await;
        assert!(!log.contains("proxying"), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_shared_host_is_replaced_when_its_node_is_lost() {
    let cluster = Cluster::shared("lost").await;
    let spec = json!({"version": 3, "poolsize": 1, "runtime": {"image": PYTHON}, "allowedFunctionsPerContainer": "infinite"});
    cluster.apply(environment("python", spec)).await;
    cluster.write("where.py", WHERE);
    cluster.function("f", "--env python --code where.py").await;
    let lost = answer(&cluster, "f").await;
    // This is all that the node controller does to the pods of a node that has stopped reporting.
    let patch = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    cluster.kubectl(&format!("patch pod {lost} --subresource status -p '{patch}'")).await;
    count(&cluster, &format!("pods --field-selector metadata.name={lost}"), 0).await;
    assert_ne!(answer(&cluster, "f").await, lost);
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_new_leader_adopts_a_pod_whose_fetcher_answers_late() {
    let cluster = Cluster::exclusive("silent").await;
    cluster.environment("python", "--poolsize 0").await;
    cluster.write("where.py", WHERE);
    cluster.function("f", "--env python --code where.py").await;
    let pod = answer(&cluster, "f").await;
    count(&cluster, "pods -l functionName=f", 1).await;

    shows(&cluster, "function f", ".status.instances", "1").await;
    let fetcher = format!("{pod}/fetcher");
    cluster.signal(&cluster.namespace, &fetcher, "STOP").await;
    let holder = "-n fission get lease fissile-control -o jsonpath={.spec.holderIdentity}";
    cluster.kubectl(&format!("-n fission delete pod {}", cluster.kubectl(holder).await)).await;
    // The new leader is at work, without the pod.
    shows(&cluster, "function f", ".status.instances", "").await;
    cluster.signal(&cluster.namespace, &fetcher, "CONT").await;
    shows(&cluster, "function f", ".status.instances", "1").await;
    assert_eq!(name(&count(&cluster, "pods", 1).await[0]), pod);
    cluster.serves("f", &pod).await;
    settled(&cluster, "control").await;
}
