use std::{process::Command, sync::Arc};

use fissile_control::home::Home;
use fissile_durable::Clock;
use fissile_invoke::RouterInvoker;
use fissile_resources::{KubernetesWatchTrigger, Resource, Store};
use fissile_tests::{Output, Platform, assert_has, until};
use fissile_triggers::{PlatformBrokers, PlatformPublisher, TriggerGate, run_watches};
use fissile_work::{Settings, Work, calls};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::sync::CancellationToken;

use super::{deploy, logged, reaches};

#[tokio::test]
async fn locally_a_watch_says_that_it_needs_a_cluster() {
    let platform = Platform::start().await;
    assert_has(
        &platform.run("watch create --name pods --function f").await.stderr,
        &["needs a Kubernetes cluster"],
    );
    assert_has(
        &reaches(&platform, "watch get --name pods", "Ready", "NeedsCluster").await,
        &["Kubernetes cluster"],
    );
}

async fn kubectl(line: &str) {
    let mut command = Command::new("kubectl");
    command.args(line.split(' '));
    let output = Output::of(command).await;
    assert!(output.status.success(), "kubectl {line}: {output:?}");
}

/// The test cluster, by way of a relay that carries connections only while the switch is on.
async fn cluster() -> (Store, watch::Sender<bool>) {
    let kubeconfig = std::env::var("CLUSTER_STATE").unwrap_or("/var/tmp/cluster".into()) + "/kubeconfig";
    assert_eq!(std::env::var("KUBECONFIG"), Ok(kubeconfig), "not the test cluster");
    let mut config = kube::Config::from_kubeconfig(&Default::default()).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (switch, state) = watch::channel(true);
    let server = config.cluster_url.authority().unwrap().to_string();
    config.tls_server_name = config.cluster_url.host().map(str::to_owned);
    config.cluster_url = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&server).await.unwrap();
            let mut state = state.clone();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = state.wait_for(|on| !on) => {}
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    });
    (Store::kubernetes(config.try_into().unwrap()), switch)
}

#[tokio::test]
#[ignore = "needs the test cluster: run under `tests/cluster/cluster exec`"]
async fn the_example_follows_a_cluster_through_a_disconnect() {
    let platform = Platform::start().await;
    let (cluster, link) = cluster().await;
    deploy(&platform, "watch").await;
    // Services are labelled by their names, so the example's selector picks this one alone.
    kubectl("delete service shop blog --ignore-not-found").await;
    kubectl("create service clusterip shop --tcp=80").await;

    let store = Store::in_memory();
    let trigger =
        KubernetesWatchTrigger::from_json(&platform.json("watch get --name shop-services").await).unwrap();
    store.create(&trigger).await.unwrap();
    let secret = Home::at(platform.home()).credentials().unwrap().internal_secret;
    let invoker =
        RouterInvoker::new(&format!("http://{}", platform.address("internal")), secret.as_bytes()).unwrap();
    let durable = fissile_durable::Store::in_memory(Clock::system()).unwrap();
    let work = Work::new(durable, store.clone(), Settings::default());
    let gate = Arc::new(TriggerGate::new(&work, Arc::new(invoker)));
    let brokers = Arc::new(PlatformPublisher::new(store.clone(), PlatformBrokers::default()));
    tokio::spawn(calls::dispatch(work.clone(), gate, brokers, CancellationToken::new()));
    tokio::spawn(run_watches(work, Some(cluster), CancellationToken::new()));
    let announced = async |expected: &[&str]| {
        until("events", async || {
            Some(logged(&platform, "announce").await).filter(|it| it.len() >= expected.len()).ok_or("too few")
        })
        .await;
        assert_eq!(logged(&platform, "announce").await, expected);
    };
    announced(&["ADDED Service shop"]).await;

    link.send_replace(false);
    until("the status to show the outage", async || {
        let status = store.get::<KubernetesWatchTrigger>("default", "shop-services").await.unwrap().status;
        status.conditions.iter().find(|it| it.reason == "WatchFailed").map(drop).ok_or(format!("{status:?}"))
    })
    .await;
    kubectl("create service clusterip blog --tcp=80").await;
    kubectl("annotate service shop owner=me").await;
    kubectl("delete service blog shop").await;
    link.send_replace(true);
    announced(&["ADDED Service shop", "MODIFIED Service shop", "DELETED Service shop"]).await;
}
