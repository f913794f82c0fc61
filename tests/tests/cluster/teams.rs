//! Policies, tenants and the tenancy modes on a real cluster.

use fissile_tests::{Cluster, Reply, assert_has, until};
use reqwest::Method;

use crate::{answering, release::Release};

/// A function that is built from source, at `/<namespace>/app`.
async fn deploy_built(cluster: &Cluster) {
    cluster.environment("python", "--poolsize 1 --builder localhost/fissile/python-builder:test").await;
    cluster.write("app/main.py", answering("built"));
    cluster.write("app/build.sh", "#!/bin/sh\ncat /proc/sys/kernel/hostname\ncp -r $SRC_PKG $DEPLOY_PKG\n");
    cluster.ok("pkg create --name app --env python --src 'app/*' --buildcmd ./build.sh --wait").await;
    cluster.function("app", "--pkg app").await;
    cluster.serves("app", "built").await;
}

async fn answers(cluster: &Cluster, path: &str, status: u16) {
    until(&format!("{path} to answer {status}"), async || {
        let reply = cluster.get(path).await;
        if reply.status == status { Ok(()) } else { Err(reply) }
    })
    .await;
}

async fn becomes_empty(cluster: &Cluster, arguments: &str) {
    until(arguments, async || {
        Some(cluster.live(arguments).await.len()).filter(|left| *left > 0).map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_policy_guards_a_route_and_one_that_only_the_daemon_finds_invalid_lets_nobody_in() {
    let cluster = Cluster::shared("access").await;
    cluster.environment("python", "--poolsize 1").await;
    cluster.write(
        "who.py",
        "import flask\ndef main():\n    return flask.request.headers['X-Fission-Auth-Subject']\n",
    );
    cluster.function("who", "--env python --code who.py").await;
    cluster.kubectl("create secret generic keys --from-literal acme=acme-0123456789abcdef").await;
    cluster.ok("access create --name partners --api-keys keys").await;
    cluster.ok("route update --name who --access partners").await;
    answers(&cluster, "who", 401).await;
    let with_key = cluster.request(Method::GET, "who").header("x-api-key", "acme-0123456789abcdef");
    assert_eq!(Reply::of(with_key).await.body, "acme");

    cluster.kubectl(r#"patch accesspolicy partners --type merge -p '{"spec":{"apiKeys":null,"apiKey":{"secret":"keys"}}}'"#).await;
    answers(&cluster, "who", 503).await;
    cluster.ok("access wait --name partners --for condition=Ready=False").await;
    assert_has(&cluster.ok("access get --name partners").await, &["InvalidSpec", "spec.apiKey"]);
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_tenants_pods_run_in_namespaces_of_their_own_and_go_with_their_objects() {
    let cluster = Cluster::exclusive("moved").await;
    let namespace = &cluster.namespace;
    let [pods, builds] = ["pods", "builds"].map(|suffix| format!("{namespace}-{suffix}"));
    let enable =
        format!("tenant enable -n {namespace} --function-namespace {pods} --builder-namespace {builds}");
    assert_has(&cluster.run(&enable).await.stderr, &["NamespaceNotFound"]);
    cluster.kubectl(&format!("create namespace {pods}")).await;
    cluster.kubectl(&format!("create namespace {builds}")).await;
    cluster.kubectl(&format!("wait --for condition=Ready fissiontenant/{namespace}")).await;

    deploy_built(&cluster).await;
    cluster.write("own.py", "def main():\n    print('called', flush=True)\n    return 'own'\n");
    cluster.function("own", "--env python --code own.py --executortype newdeploy").await;
    cluster.serves("own", "own").await;
    assert!(cluster.list("pods,deployments,services").await.is_empty());
    assert_has(
        &cluster.kubectl(&format!("-n {builds} get events,networkpolicies")).await,
        &["Started", "fissile-functions"],
    );
    assert_has(&cluster.ok("fn pods --name app").await, &[&pods]);
    for source in ["daemon", "kubernetes"] {
        until(source, async || {
            let output = cluster.run(&format!("fn logs --name own --dbtype {source}")).await;
            if output.stdout.contains("called") { Ok(()) } else { Err(output) }
        })
        .await;
    }

    cluster.ok("fn delete --name own").await;
    becomes_empty(&cluster, &format!("-n {pods} pods,deployments,services -l functionName=own")).await;
    // Without its tenant, the namespace has its pods itself.
    cluster.ok(&format!("tenant disable -n {namespace} --force")).await;
    becomes_empty(&cluster, &format!("-n {pods} pods,deployments")).await;
    cluster.serves("app", "built").await;
    cluster.kubectl(&format!("delete namespace {pods} {builds} --wait=false")).await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn an_installation_serves_listed_namespaces_with_rights_in_no_other() {
    let cluster = Cluster::exclusive("listed").await;
    let namespace = &cluster.namespace;
    let release = Release::current().await;
    release.set(&cluster, &format!("tenancy.mode=static,additionalFissionNamespaces={{{namespace}}}")).await;
    for (action, answer) in [
        (&*format!("list secrets -n {namespace}"), "yes"),
        ("list secrets -n kube-system", "no"),
        ("list secrets -A", "no"),
        ("list functions.fission.io -A", "no"),
        ("list pods -A", "no"),
        ("create pods -n kube-system", "no"),
        ("list namespaces", "no"),
    ] {
        let line = format!("auth can-i {action} --as system:serviceaccount:fission:fissile-control");
        assert_eq!(cluster.try_kubectl(&line).await.stdout.trim(), answer, "{action}");
    }

    deploy_built(&cluster).await;
    cluster.write("two.py", answering("two"));
    cluster.function("two", "--env python --code two.py --executortype newdeploy").await;
    cluster.serves("two", "two").await;
    cluster.ok("timer create --name tick --function two --cron '@every 1s'").await;
    cluster.ok("timer wait --name tick").await;
    let logs = cluster.kubectl("-n fission logs -l svc=executor --tail -1").await;
    assert!(!logs.to_lowercase().contains("forbidden"), "{logs}");

    release.set(&cluster, "tenancy.mode=dynamic,additionalFissionNamespaces={}").await;
    answers(&cluster, "app", 404).await;
    cluster.kubectl(&format!("label namespace {namespace} fission.io/enabled=true")).await;
    cluster.serves("app", "built").await;
    assert_has(&cluster.ok("tenant list").await, &[namespace, "label"]);

    cluster.kubectl(&format!("label namespace {namespace} fission.io/enabled-")).await;
    cluster.ok(&format!("tenant disable -n {namespace} --force")).await;
    answers(&cluster, "app", 404).await;
    becomes_empty(&cluster, "pods,deployments").await;
}
