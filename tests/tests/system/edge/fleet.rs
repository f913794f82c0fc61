//! `fissile-control` and any number of `fissile-router`s, joined through a relay that can be cut.

use std::{net::SocketAddr, sync::Arc};

use fissile_tests::{DEADLINE, Process, Program, Project, Reply, until};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub(super) struct Fleet {
    pub(super) daemon: Process,
    pub(super) routers: Vec<Router>,
    pub(super) project: Project,
    /// The relay's address, which stays the same when the daemon restarts.
    pub(super) feed: SocketAddr,
    relay: Arc<Mutex<Relay>>,
}

pub(super) struct Router {
    pub(super) process: Process,
    pub(super) public: SocketAddr,
    metrics: SocketAddr,
}

struct Relay {
    daemon: SocketAddr,
    streams: JoinSet<()>,
}

pub(super) fn http() -> reqwest::Client {
    fissile_storage::http_client().no_proxy().timeout(DEADLINE).build().unwrap()
}

/// The address that follows `marker` in a program's output.
pub(super) async fn logged_address(process: &Process, marker: &str) -> SocketAddr {
    until(marker, async || {
        let log = process.log();
        let line = log.split_once(marker).and_then(|(_, rest)| rest.split_once('\n'));
        line.map(|(address, _)| address.parse().unwrap()).ok_or(log.clone())
    })
    .await
}

async fn start_daemon(project: &Project) -> (Process, SocketAddr) {
    let flags = "--api-listen 127.0.0.1:0 --feed-listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0";
    let daemon = Process::spawn(project.command(Program::Control, flags));
    let feed = logged_address(&daemon, "listener=feed address=").await;
    (daemon, feed)
}

impl Fleet {
    pub(super) async fn start(routers: usize) -> Self {
        let project = Project::default();
        let (daemon, daemon_feed) = start_daemon(&project).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Arc::new(Mutex::new(Relay { daemon: daemon_feed, streams: JoinSet::new() }));
        let mut fleet = Self {
            daemon,
            routers: Vec::new(),
            project,
            feed: listener.local_addr().unwrap(),
            relay: relay.clone(),
        };
        tokio::spawn(async move {
            while let Ok((mut router, _)) = listener.accept().await {
                let mut relay = relay.lock();
                let daemon = relay.daemon;
                relay.streams.spawn(async move {
                    let Ok(mut daemon) = TcpStream::connect(daemon).await else { return };
                    _ = (router.set_nodelay(true), daemon.set_nodelay(true));
                    _ = tokio::io::copy_bidirectional(&mut router, &mut daemon).await;
                });
            }
        });
        for _ in 0..routers {
            fleet.add_router("").await;
        }
        fleet
    }

    pub(super) async fn add_router(&mut self, flags: &str) {
        let listen = "--listen 127.0.0.1:0 --internal-listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0";
        let flags = format!("--workers 1 --feed http://{} {listen} {flags}", self.feed);
        let process = Process::spawn(self.project.command(Program::Router, &flags));
        let public = logged_address(&process, "listener=public address=").await;
        let metrics = logged_address(&process, "listener=metrics address=").await;
        self.routers.push(Router { process, public, metrics });
    }

    pub(super) fn cut_feed(&self) {
        self.relay.lock().streams.abort_all();
    }

    /// Kills the daemon as `kill -9` does, and starts another.
    pub(super) async fn restart_daemon(&mut self) {
        self.daemon.kill();
        let feed = self.start_unreachable_daemon().await;
        self.relay_to(feed);
    }

    /// Returns the address of its feed. The last daemon must have ended.
    pub(super) async fn start_unreachable_daemon(&mut self) -> SocketAddr {
        let feed;
        (self.daemon, feed) = start_daemon(&self.project).await;
        feed
    }

    pub(super) fn relay_to(&self, feed: SocketAddr) {
        self.relay.lock().daemon = feed;
    }

    /// Deploys Python code at `POST /<name>`, and waits until every router has the route.
    pub(super) async fn deploy(&self, name: &str, code: &str, flags: &str) {
        self.project.run("env create --name py --image fission/python-env --poolsize 2").await;
        self.project.write("code.py", code);
        self.project
            .ok(&format!(
                "fn create --name {name} --env py --code code.py --url /{name} --method POST {flags}"
            ))
            .await;
        for router in &self.routers {
            let status =
                async || Reply::of(http().put(format!("http://{}/{name}", router.public))).await.status;
            until("the route", async || {
                Some(status().await).filter(|status| *status == 405).ok_or("no route")
            })
            .await;
        }
    }
}

impl Router {
    /// Waits until it has no request held or in flight.
    pub(super) async fn comes_to_rest(&self) {
        until("the gauges to reach 0", async || {
            let metrics = Reply::of(http().get(format!("http://{}/metrics", self.metrics))).await.body;
            let is_gauge = |line: &&str| {
                line.starts_with("http_requests_in_flight") || line.starts_with("fissile_function_held")
            };
            let gauges: Vec<_> = metrics.lines().filter(is_gauge).map(String::from).collect();
            if !gauges.is_empty() && gauges.iter().all(|line| line.ends_with(" 0")) {
                Ok(())
            } else {
                Err(gauges)
            }
        })
        .await;
    }
}
