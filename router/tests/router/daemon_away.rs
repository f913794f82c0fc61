//! Durable work while the daemon restarts, is gone, is frozen or is too old.

use std::{net::SocketAddr, time::Duration};

use fissile_protocol::{feed::Part, scripted::ScriptedFeed};
use tokio::{
    io::{AsyncBufReadExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};
use tonic::Status;

use crate::{harness::*, wire::*, work::*};

/// Stands between a router and its feed, so that the daemon can seem to die.
struct Link {
    address: SocketAddr,
    daemon: SocketAddr,
    task: JoinHandle<()>,
}

impl Link {
    async fn open(address: SocketAddr, daemon: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(daemon).await.unwrap();
                connections.spawn(async move { copy_bidirectional(&mut near, &mut far).await });
            }
        });
        Self { address, daemon, task }
    }

    async fn cut(&mut self) {
        self.task.abort();
        _ = (&mut self.task).await;
    }

    async fn restore_soon(&mut self) {
        sleep(Duration::from_millis(300)).await;
        *self = Self::open(self.address, self.daemon).await;
    }
}

async fn linked_router() -> (Router, Link) {
    let feed = ScriptedFeed::start().await.unwrap();
    let daemon = feed.url().strip_prefix("http://").unwrap().parse().unwrap();
    let link = Link::open("127.0.0.1:0".parse().unwrap(), daemon).await;
    let mut router = Router::unready_through(command(&[]), feed, &format!("http://{}", link.address)).await;
    router.stream.send(Part::SnapshotEnd, []);
    router.apply(function("f", |_| {})).await;
    (router, link)
}

async fn assert_unavailable(mut wire: Wire, cause: &str) {
    // The wait may be longer than `message` allows.
    timeout(Duration::from_secs(20), wire.0.fill_buf()).await.unwrap().unwrap();
    let reply = wire.message().await.unwrap();
    assert!(reply.status() == 503 && reply.text().contains(cause), "{}{}", reply.head, reply.text());
    assert_eq!(reply.header("Retry-After"), Some("1"));
}

#[tokio::test]
async fn a_restart_repeats_submissions_and_reads_and_only_unsent_writes() {
    let (mut router, mut link) = linked_router().await;
    let mut submitter = router.call(request("POST", "/f", ASYNC, "body")).await;
    let first_submission = router.next_submission().await;
    let mut reader = router.send_to("internal", signed("GET", "/v1/state/k", "", "")).await;
    let _first_read = router.next_relayed().await;
    let sent_writer = router.send_to("internal", signed("POST", "/v1/state/k/increment", "", "")).await;
    let _only_write = router.next_relayed().await;

    link.cut().await;
    assert_unavailable(sent_writer, "may have taken effect").await;
    let mut unsent_writer = router.send_to("internal", signed("PUT", "/v1/state/k", "", "1")).await;
    link.restore_soon().await;

    assert_eq!(answer(router.next_submission().await, 202), first_submission.request.into_inner());
    assert_eq!(submitter.message().await.unwrap().status(), 202);
    let mut methods =
        [answer(router.next_relayed().await, 200).method, answer(router.next_relayed().await, 200).method];
    methods.sort();
    assert_eq!(methods, ["GET", "PUT"]);
    assert_eq!(reader.message().await.unwrap().status(), 200);
    assert_eq!(unsent_writer.message().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_daemon_that_stays_away_gives_503() {
    let (router, mut link) = linked_router().await;
    link.cut().await;
    let submitter = router.call(request("POST", "/f", ASYNC, "")).await;
    let reader = router.send_to("internal", signed("GET", "/v1/state/k", "", "")).await;
    assert_unavailable(submitter, "has had no effect").await;
    assert_unavailable(reader, "capability_unavailable").await;
    router.shows_metric(r#"fissile_router_work_failures_total{reason="unreachable"} 2"#).await;
}

#[tokio::test]
async fn a_frozen_daemon_gives_503() {
    let (router, mut link) = linked_router().await;
    link.cut().await;
    // The system still accepts a frozen process's connections.
    let _frozen = TcpListener::bind(link.address).await.unwrap();
    assert_unavailable(router.call(request("POST", "/f", ASYNC, "")).await, "may have taken effect").await;
}

#[tokio::test]
async fn a_daemon_without_durable_work_gives_503() {
    let mut router = Router::cold(command(&[])).await;
    let submitter = router.call(request("POST", "/f", ASYNC, "")).await;
    router.next_submission().await.answer.send(Err(Status::unimplemented(""))).unwrap();
    assert_unavailable(submitter, "has no asynchronous calls").await;
}
