//! The chart's rendering, its refusals, and the rights that it grants.

use std::{fs, path::Path, process::Command};

use fissile_tests::{Cluster, Output, assert_has};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

async fn render(values: &str) -> Output {
    let mut command = Command::new(Path::new(DEPLOY).join("render"));
    command.args(values.split_whitespace().flat_map(|value| ["--set", value]));
    Output::of(command).await
}

#[tokio::test]
#[ignore = "needs helm, which the test cluster has"]
async fn the_rendered_manifest_is_current() {
    let kept = fs::read_to_string(Path::new(DEPLOY).join("fissile.yaml")).unwrap();
    assert!(render("").await.stdout == kept, "run `deploy/render > deploy/fissile.yaml`");
}

#[tokio::test]
#[ignore = "needs helm, which the test cluster has"]
async fn the_default_manifest_encrypts_the_feed_without_holding_a_key_and_listens_on_ipv6() {
    let manifest = render("").await.stdout;
    assert_has(
        &manifest,
        &["--feed=https://executor.fission.svc:80", "--feed-tls-name=executor.fission.svc"],
    );
    for absent in ["kind: Secret", "PRIVATE KEY", "listen=0.0.0.0"] {
        assert!(!manifest.contains(absent), "{absent}");
    }
}

#[tokio::test]
#[ignore = "needs helm, which the test cluster has"]
async fn chart_wide_podspecs_reach_the_daemon_as_written() {
    let values = "runtimePodSpec.enabled=true runtimePodSpec.podSpec.containers[0].args[0]=$(POD_NAME)";
    let manifest = render(values).await.stdout;
    assert_has(&manifest, &[r#"--runtime-podspec={\"containers\":[{\"args\":[\"$$(POD_NAME)\"]}],"#]);
    assert!(!manifest.contains("--builder-podspec"));
    assert_has(&render("builderPodSpec.enabled=true").await.stdout, &["--builder-podspec={"]);
}

#[tokio::test]
#[ignore = "needs helm, which the test cluster has"]
async fn durable_work_is_kept_only_where_it_lasts_and_routers_get_no_database() {
    let shared = "storage.volume.accessMode=ReadWriteMany";
    let s3 = "storage.type=s3 storage.s3.url=s3://archives";
    let database = "database.existingSecret=db";
    for (values, is_off, imports) in [
        (String::new(), false, false),
        (shared.into(), true, false),
        (s3.into(), true, false),
        (database.into(), false, true),
        (format!("{s3} {database}"), false, false),
    ] {
        let manifest = render(&values).await.stdout;
        assert_eq!(manifest.contains("--no-durable-store"), is_off, "{values}");
        assert_eq!(manifest.contains("--import-to-database"), imports, "{values}");
        let router = manifest.split("\n---\n").find(|object| object.contains("[fissile-router]")).unwrap();
        assert!(!router.contains("DATABASE"));
    }
}

#[tokio::test]
#[ignore = "needs helm, which the test cluster has"]
async fn values_that_cannot_work_are_refused() {
    for (values, cause) in [
        ("control.replicas=2", "needs shared archives"),
        ("control.replicas=2 storage.type=ephemeral", "needs shared archives"),
        ("storage.type=s3", "storage.s3.url"),
        ("database.url=postgres://db/a database.existingSecret=b", "not both"),
        ("additionalFissionNamespaces={shop}", "tenancy.mode=static"),
        ("tenancy.mode=static defaultNamespace=", "additionalFissionNamespaces"),
        ("router.replica=3", "replica"),
        ("router.service.type=Nodeport", "NodePort"),
    ] {
        let output = render(values).await;
        assert!(!output.status.success(), "{values}");
        assert_has(&output.stderr, &[cause]);
    }
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn the_api_server_accepts_every_option() {
    let cluster = Cluster::shared("options").await;
    let everything = "secrets.create=true control.replicas=2 control.feedTlsSecret=feed ingress.className=edge \
        storage.type=s3 storage.s3.url=s3://archives storage.s3.existingSecret=keys storage.s3.region=local \
        router.tlsSecrets={one,two} router.auth.enabled=true router.autoscaling.enabled=true router.workers=2 \
        router.nodeSelector.pool=edge router.extraEnv[0].name=A router.extraEnv[0].value=b \
        runtimePodSpec.enabled=true builderPodSpec.enabled=true database.url=postgres://db/a \
        networkPolicy.functionPeers[0].podSelector.matchLabels.app=web \
        imagePullSecrets[0].name=registry networkPolicy.trustedPeers[0].podSelector.matchLabels.app=ci";
    for values in ["", "database.existingSecret=db database.caSecret=ca", everything] {
        let output = render(values).await;
        assert!(output.status.success(), "{}", output.stderr);
        // Under other names, so that the objects aren't judged as changes to the installed ones.
        let manifest =
            output.stdout.replace("namespace: fission", &format!("namespace: {}", cluster.namespace));
        cluster.write("all.yaml", manifest);
        let checked =
            cluster.kubectl("apply --server-side --force-conflicts --dry-run=server -f all.yaml").await;
        assert_has(&checked, &["deployment.apps/router", "networkpolicy", "poddisruptionbudget"]);
    }
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn routers_have_no_token_and_the_daemon_cannot_write_secrets() {
    let cluster = Cluster::shared("rights").await;
    for router in cluster.list("-n fission pods -l svc=router").await {
        assert_eq!(router["spec"]["volumes"], serde_json::Value::Null);
    }
    for (action, answer) in [
        ("list secrets", "yes"),
        ("update secrets", "no"),
        ("update functions.fission.io", "no"),
        ("create pods --subresource=exec", "no"),
        ("create ingresses", "no"),
        ("patch networkpolicies/fissile-functions", "yes"),
        ("patch networkpolicies/another", "no"),
    ] {
        let line = format!("auth can-i {action} --as system:serviceaccount:fission:fissile-control");
        assert_eq!(cluster.try_kubectl(&line).await.stdout.trim(), answer, "{action}");
    }
}
