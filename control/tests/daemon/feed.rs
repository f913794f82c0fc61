//! The feed, as a router sees it.

use fissile_protocol::credential::{ROUTER_PROOF_METADATA, router_proof};
use fissile_protocol::feed::{
    Cursor, Part, Report, Subscription, Update, WorkRequest, change::Kind, work_client::WorkClient,
    work_request,
};
use fissile_resources::{Archive, CorsConfig, Function, FunctionReference, HttpTrigger, Package, Resource};
use fissile_test_wait::{soon, until_true};

use crate::harness::{Daemon, call, get};

fn trigger(name: &str, path: &str, function: &str) -> HttpTrigger {
    let mut trigger = HttpTrigger::named("default", name);
    trigger.spec.relative_url = path.into();
    trigger.spec.methods = vec!["GET".into()];
    trigger.spec.function_ref = FunctionReference::named(function);
    trigger
}

#[tokio::test]
async fn no_token_is_accepted_in_place_of_another() {
    let daemon = Daemon::start().await;
    let credentials = daemon.home.credentials().unwrap();
    for token in ["", &credentials.feed_token[1..], &credentials.token, &credentials.internal_secret] {
        assert_eq!(daemon.connect(token).await.err().unwrap().code(), tonic::Code::Unauthenticated);
    }
    let authority = reqwest::Certificate::from_pem(&std::fs::read(daemon.home.ca_certificate()).unwrap());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority.unwrap()]).build().unwrap();
    for path in ["/apis/fission.io/v1/functions", "/v1/archive"] {
        let request = client.get(format!("https://{}{path}", daemon.addresses["api"]));
        assert_eq!(request.bearer_auth(&credentials.feed_token).send().await.unwrap().status(), 401);
    }
}

#[tokio::test]
async fn a_large_snapshot_comes_in_parts_then_heartbeats_until_a_silent_router_is_dropped() {
    let daemon = Daemon::start().await;
    for number in 0..5 {
        let mut trigger = trigger(&format!("t{number}"), &format!("/{number}"), "f");
        let allow_headers = vec!["x".repeat(1000); 30];
        trigger.spec.cors_config = Some(Box::new(CorsConfig { allow_headers, ..CorsConfig::default() }));
        daemon.store.create(&trigger).await.unwrap();
    }
    daemon.ready::<HttpTrigger>("t4", "FunctionNotFound").await;

    let mut router = daemon.router().await;
    let updates =
        [router.update().await, router.update().await, router.update().await, router.update().await];
    let shape = updates.map(|update| (update.part(), update.changes.len()));
    assert_eq!(shape, [(Part::Snapshot, 2), (Part::Snapshot, 2), (Part::SnapshotEnd, 1), (Part::Delta, 0)]);
    let end = async {
        loop {
            if let Err(status) = router.updates.message().await {
                return status.code();
            }
        }
    };
    assert_eq!(soon(end).await, tonic::Code::DeadlineExceeded);
}

/// The routes and functions that an update puts or removes, in order.
fn summary(update: &Update) -> Vec<String> {
    let describe = |change: &Kind| match change {
        Kind::PutRoute(route) => Some(route.id.clone()),
        Kind::RemoveRoute(id) => Some(format!("no {id}")),
        Kind::PutFunction(function) => Some(function.name.clone()?.name),
        _ => None,
    };
    let mut names: Vec<_> =
        update.changes.iter().filter_map(|change| describe(change.kind.as_ref()?)).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_router_with_a_cursor_gets_what_differs_and_one_that_asks_for_nothing_gets_everything() {
    let daemon = Daemon::start().await;
    daemon.environment(|_| {}).await;
    daemon.function("f", "true", |_| {}).await;
    for name in ["kept", "deleted"] {
        daemon.store.create(&trigger(name, &format!("/{name}"), "f")).await.unwrap();
        daemon.ready::<HttpTrigger>(name, "RouteAdmitted").await;
    }
    daemon.ready::<Function>("f", "Available").await;

    let mut cursor = Cursor::default();
    let mut resume = async |daemon: &Daemon| {
        let subscription = Subscription { cursor: cursor.for_resuming(), ..Subscription::default() };
        let snapshot = daemon.subscribe(subscription).await.update().await;
        assert_eq!(snapshot.part(), Part::SnapshotEnd);
        cursor.advance(&snapshot);
        summary(&snapshot)
    };
    assert_eq!(resume(&daemon).await, ["default/deleted", "default/kept", "f"]);

    daemon.store.delete::<HttpTrigger>("default", "deleted").await.unwrap();
    daemon.store.create(&trigger("new", "/new", "f")).await.unwrap();
    daemon.ready::<HttpTrigger>("new", "RouteAdmitted").await;
    assert_eq!(resume(&daemon).await, ["default/new", "no default/deleted"]);

    // The function's status has been written since the first daemon read it.
    let daemon = daemon.restart().await;
    assert_eq!(resume(&daemon).await, [""; 0]);

    let whole = daemon.router().await.update().await;
    assert_eq!((whole.sequence, whole.part(), &whole.replaced), (1, Part::SnapshotEnd, &None));
    assert_eq!(summary(&whole), ["default/kept", "default/new", "f"]);
}

#[tokio::test]
async fn an_old_instance_stops_only_when_every_router_has_drained_it() {
    let daemon = Daemon::start().await;
    daemon.environment(|_| {}).await;
    daemon.function("f", "echo one", |function| function.spec.function_timeout = 600).await;
    daemon.ready::<Function>("f", "Available").await;
    let mut first = daemon.router().await;
    let mut second = daemon.router().await;
    let old = first.cold_start("f").await;
    assert_eq!((call(&old).await.unwrap().as_str(), old.slots), ("one", 1));
    second.update().await;

    let edit = |package: &mut Package| package.spec.deployment = Archive::from_literal(b"echo two");
    daemon.store.update("default", "f", edit).await.unwrap();
    let drained = Report { drained: vec![old.id.clone()], ..Report::default() };
    for router in [&mut first, &mut second] {
        router.expect(|kind| (kind == Kind::DrainEndpoint(old.id.clone())).then_some(())).await;
    }
    first.report(drained.clone()).await;
    assert_eq!(call(&first.cold_start("f").await).await.unwrap(), "two");
    assert_eq!(call(&old).await.unwrap(), "one");
    second.report(drained).await;
    until_true("the old instance to stop", async || call(&old).await.is_none()).await;

    let instances = async || daemon.store.get::<Function>("default", "f").await.unwrap().status.instances;
    until_true("the status to count the instance", async || instances().await == 1).await;
    let metrics = get(&daemon.addresses["metrics"], "/metrics", "").await.unwrap();
    let series = r#"fission_function_cold_starts_total{function_name="f",function_namespace="default"} 2"#;
    assert!(metrics.contains(series), "{metrics}");
}

#[tokio::test]
async fn each_trigger_gets_its_own_status_and_is_judged_again_when_its_cause_goes() {
    let daemon = Daemon::start().await;
    daemon.function("f", "true", |_| {}).await;
    for trigger in [trigger("a", "/same", "f"), trigger("b", "/same", "f"), trigger("c", "/other", "g")] {
        daemon.store.create(&trigger).await.unwrap();
    }
    assert!(daemon.ready::<HttpTrigger>("a", "RouteAdmitted").await.is_true());
    assert!(daemon.ready::<HttpTrigger>("b", "RouteConflict").await.message.contains("default/a"));
    assert!(!daemon.ready::<HttpTrigger>("c", "FunctionNotFound").await.is_true());

    let daemon = daemon.restart().await;
    let mut router = daemon.router().await;
    let routes = router
        .update()
        .await
        .changes
        .into_iter()
        .filter(|change| matches!(change.kind, Some(Kind::PutRoute(_))));
    assert_eq!(routes.count(), 3);
    daemon.ready::<HttpTrigger>("b", "RouteConflict").await;
    daemon.store.delete::<HttpTrigger>("default", "a").await.unwrap();
    router.expect(|kind| (kind == Kind::RemoveRoute("default/a".into())).then_some(())).await;
    daemon.function("g", "true", |_| {}).await;
    daemon.ready::<HttpTrigger>("b", "RouteAdmitted").await;
    daemon.ready::<HttpTrigger>("c", "RouteAdmitted").await;
}

#[tokio::test]
async fn durable_work_needs_the_signing_secret_as_well_as_the_feeds_token() {
    let daemon = Daemon::start().await;
    let credentials = daemon.home.credentials().unwrap();
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", daemon.addresses["feed"]));
    let client = WorkClient::new(endpoint.unwrap().connect().await.unwrap());
    let list_queues = async |token: &str, secrets: &[&str]| {
        let mut request = tonic::Request::new(WorkRequest {
            caller: Some(work_request::Caller::Administrator(true)),
            method: "GET".into(),
            target: "/v1/async/queues".into(),
            ..WorkRequest::default()
        });
        let metadata = request.metadata_mut();
        metadata.insert("authorization", format!("Bearer {token}").parse().unwrap());
        for secret in secrets {
            metadata.append(ROUTER_PROOF_METADATA, router_proof(secret.as_bytes()).parse().unwrap());
        }
        let reply = client.clone().relay(request).await;
        reply.map(|reply| reply.into_inner().status).map_err(|status| status.code())
    };

    let token = &credentials.feed_token;
    let secret = &credentials.internal_secret;
    assert_eq!(list_queues(token, &["newer", secret]).await, Ok(200));
    assert_eq!(list_queues(token, &[]).await, Err(tonic::Code::PermissionDenied));
    assert_eq!(list_queues(token, &["", token]).await, Err(tonic::Code::PermissionDenied));
    assert_eq!(list_queues("wrong", &[secret]).await, Err(tonic::Code::Unauthenticated));
}
