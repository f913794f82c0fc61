//! A feed that is late, partial, broken or silent, and the router's own end.

use fissile_protocol::feed::{Bucket, Buckets, Digest, Part, Position, Update, change::Kind};

use crate::{harness::*, streams, wire::*};

async fn reconnects(router: &mut Router) {
    router.stream = soon(router.feed.accept()).await.unwrap();
}

#[tokio::test]
async fn a_router_is_healthy_at_once_and_ready_after_a_whole_snapshot() {
    let mut router = Router::unready(command(&[])).await;
    router.stream.send(Part::Snapshot, function("f", |_| {}));
    router.report(|report| report.applied >= 1).await;
    for (path, status) in [("/router-healthz", 200), ("/readyz", 503), ("/f", 503)] {
        assert_eq!(router.ask(get(path)).await.status(), status, "{path}");
    }
    router.stream.send(Part::SnapshotEnd, [endpoint("f", Instance::new().await.echo(), 1)]);
    router.apply([]).await;
    assert_eq!([router.ask(get("/readyz")).await.status(), router.ask(get("/f")).await.status()], [200, 200]);
}

#[tokio::test]
async fn after_a_gap_it_serves_its_last_state_then_resyncs_and_asks_again() {
    let mut router = Router::warm(&[], Instance::new().await.echo()).await;
    router.apply(function("g", |_| {})).await;
    let mut held = router.call(get("/g")).await;
    router.holds(1).await;
    router.stream.sequence += 1;
    router.stream.send(Part::Delta, []);
    reconnects(&mut router).await;

    router.stream.send(Part::Snapshot, function("g", |_| {}));
    assert_eq!(router.ask(get("/f")).await.status(), 200);
    router.stream.send(Part::SnapshotEnd, []);
    router.holds(1).await;
    assert_eq!(router.ask(get("/f")).await.status(), 404);
    router.apply([endpoint("g", Instance::new().await.echo(), 1)]).await;
    assert_eq!(held.message().await.unwrap().status(), 200);
}

#[tokio::test]
async fn it_offers_its_cursor_keeps_what_a_snapshot_leaves_alone_and_forgets_the_cursor_for_an_earlier_daemon()
 {
    let mut router = Router::unready(command(&["--namespaces", "default, b", "--endpoints-on-demand"])).await;
    let subscription = router.stream.report().await.unwrap().subscription.unwrap();
    assert_eq!((subscription.namespaces, subscription.cursor), (vec!["default".into(), "b".into()], None));

    let echo = Instance::new().await.echo();
    let state =
        [function("f", |_| {}), function("g", |_| {})].concat().into_iter().chain([endpoint("f", echo, 1)]);
    let position = Some(Position { log: 7, changes: 5 });
    let snapshot_end = || Update { part: Part::SnapshotEnd.into(), position, ..Update::default() };
    let digests = vec![Digest { bucket: 3, value: 9 }];
    router.stream.send_update(Update { changes: state.map(Into::into).collect(), digests, ..snapshot_end() });

    let break_and_read_subscription = async |router: &mut Router| {
        router.stream.sequence += 1;
        router.stream.send(Part::Delta, []);
        reconnects(router).await;
        router.stream.report().await.unwrap().subscription.unwrap()
    };
    let subscription = break_and_read_subscription(&mut router).await;
    let cursor = subscription.cursor.unwrap();
    assert_eq!((cursor.position, cursor.digests[3]), (position, 9));
    assert_eq!(subscription.functions_with_endpoints, [name("f").unwrap()]);

    let replaced = Some(Buckets { numbers: vec![Bucket::of("default", "g").into()] });
    router.stream.send_update(Update { replaced, ..snapshot_end() });
    // These updates have no position, like those of a daemon that keeps no log.
    router.apply([]).await;
    assert_eq!([router.ask(get("/f")).await.status(), router.ask(get("/g")).await.status()], [200, 404]);
    assert_eq!(break_and_read_subscription(&mut router).await.cursor, None);
}

#[tokio::test]
async fn a_stalled_feed_is_noticed_and_pooled_connections_go_with_their_endpoint() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&[], instance.address()).await;
    reconnects(&mut router).await;
    let mut caller = router.call(get("/f")).await;
    let mut old = instance.accept().await;
    old.message().await.unwrap();
    old.send(OK).await;
    caller.message().await.unwrap();

    // Another function's instance now has the address.
    let mut moved = endpoint("g", instance.address(), 1);
    if let Kind::PutEndpoint(endpoint) = &mut moved {
        endpoint.id = "new".into();
    }
    router.stream.send(
        Part::SnapshotEnd,
        function("f", |_| {}).into_iter().chain(function("g", |_| {})).chain([moved]),
    );
    router.apply([]).await;
    let _callers = [router.call(get("/f")).await, router.call(get("/g")).await];
    assert_eq!(instance.accept().await.message().await.unwrap().header("X-Fission-Function-Name"), Some("g"));
    router.holds(1).await;
    assert_eq!(old.until_closed().await, 0);
}

#[tokio::test]
async fn shutdown_fails_readiness_then_finishes_accepted_work() {
    let instance = Instance::new().await;
    let mut router =
        Router::warm(&["--shutdown-delay", "2s", "--header-timeout", "5m"], instance.address()).await;
    let mut silent = router.call("").await;
    let mut half = router.call("GET /f HTTP/1.1\r\nHo").await;
    let mut idle = router.call(get("/readyz")).await;
    idle.message().await.unwrap();
    let mut running = router.call(get("/f")).await;
    let mut upstream = instance.accept().await;
    upstream.message().await.unwrap();
    let mut held = router.call(get("/f")).await;
    router.holds(1).await;

    router.terminate();
    while router.ask(get("/readyz")).await.status() != 503 {}
    for waiting in [&mut silent, &mut half, &mut idle] {
        assert_eq!(router.during(waiting.until_closed()).await, 0);
    }
    assert!(tokio::net::TcpStream::connect(router.public()).await.is_err());
    router.apply([endpoint("f", Instance::new().await.echo(), 1)]).await;
    assert_eq!(held.message().await.unwrap().status(), 200);
    upstream.send(OK).await;
    assert_eq!(running.message().await.unwrap().header("Connection"), Some("close"));
    assert!(soon(router.process.wait()).await.unwrap().success());
}

#[tokio::test]
async fn shutdown_keeps_a_tunnel_until_its_deadline() {
    let mut router = Router::warm(&["--shutdown-timeout", "3s"], streams::chat().await).await;
    let mut tunnel = streams::joined(router.call(streams::upgrade()).await).await;
    let mut idle = router.call(get("/readyz")).await;
    router.terminate();
    idle.until_closed().await;
    tunnel.send("last words\n").await;
    assert_eq!(tunnel.line().await.unwrap(), "last words\n");
    assert!(soon(router.process.wait()).await.unwrap().success());
}
