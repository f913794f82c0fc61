//! Starts a router and plays its daemon.

use std::{collections::HashMap, net::SocketAddr, process::Stdio};

use fissile_protocol::{
    feed::{self, Part, change::Kind},
    scripted::{ScriptedFeed, Stream},
};
use fissile_test_wait::{soon, until};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::wire::{Message, Wire, get};

pub(crate) const SECRET: &str = "signing-secret";

pub(crate) fn name(name: &str) -> Option<feed::FunctionName> {
    Some(feed::FunctionName { namespace: "default".into(), name: name.into() })
}

/// A function, and the route that gives it everything under `/<name>`.
pub(crate) fn function(function: &str, edit: impl FnOnce(&mut feed::Function)) -> [Kind; 2] {
    let mut message = feed::Function { name: name(function), uid: "uid".into(), ..Default::default() };
    edit(&mut message);
    let route = feed::Route {
        id: format!("default/{function}"),
        methods: ["GET", "HEAD", "POST", "PUT"].map(Into::into).into(),
        path: format!("/{function}"),
        prefix: true,
        targets: vec![feed::Target { function: name(function), weight: 1 }],
        ..Default::default()
    };
    [Kind::PutFunction(message), Kind::PutRoute(route)]
}

/// Its id is its address.
pub(crate) fn endpoint(function: &str, address: impl ToString, slots: u32) -> Kind {
    let id = address.to_string();
    let address = address.to_string();
    Kind::PutEndpoint(feed::Endpoint { id, function: name(function), address, slots, ..Default::default() })
}

pub(crate) fn command(flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fissile-router"));
    command.env_clear().env("FISSILE_FEED_TOKEN", "token").env("FISSION_INTERNAL_AUTH_SECRET", SECRET);
    for (flag, value) in ["--listen", "--internal-listen", "--metrics-listen"]
        .map(|flag| (flag, "127.0.0.1:0"))
        .into_iter()
        .chain([("--workers", "1")])
    {
        if !flags.contains(&flag) {
            command.args([flag, value]);
        }
    }
    command.args(flags).kill_on_drop(true);
    command
}

pub(crate) struct Router {
    pub(crate) process: Child,
    pub(crate) feed: ScriptedFeed,
    pub(crate) stream: Stream,
    pub(crate) listeners: HashMap<String, SocketAddr>,
}

impl Router {
    /// Connected to the feed, with no snapshot yet.
    pub(crate) async fn unready(command: Command) -> Self {
        let feed = ScriptedFeed::start().await.unwrap();
        let url = feed.url();
        Self::unready_through(command, feed, &url).await
    }

    /// The same, for a feed that the router reaches at `url`.
    pub(crate) async fn unready_through(mut command: Command, mut feed: ScriptedFeed, url: &str) -> Self {
        command.args(["--feed", url]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut listeners = HashMap::new();
        while !listeners.contains_key("metrics") {
            let line = soon(log.next_line()).await.unwrap().expect("the router exited");
            match line.split_once("listener=").and_then(|(_, rest)| rest.split_once(" address=")) {
                Some((name, address)) => _ = listeners.insert(name.to_owned(), address.parse().unwrap()),
                None => eprintln!("{line}"),
            }
        }
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("{line}");
            }
        });
        let stream = soon(feed.accept()).await.unwrap();
        Self { process, feed, stream, listeners }
    }

    /// With the function `f`, which has no endpoint.
    pub(crate) async fn cold(command: Command) -> Self {
        let mut router = Self::unready(command).await;
        router.stream.send(Part::SnapshotEnd, []);
        router.apply(function("f", |_| {})).await;
        router
    }

    /// With one slot of the function `f` at `address`.
    pub(crate) async fn warm(flags: &[&str], address: impl ToString) -> Self {
        let mut router = Self::cold(command(flags)).await;
        router.apply([endpoint("f", address, 1)]).await;
        router
    }

    /// Returns once the router has applied the changes.
    pub(crate) async fn apply(&mut self, changes: impl IntoIterator<Item = Kind>) {
        let marker = format!("marker-{}", self.stream.sequence);
        self.stream.send(Part::Delta, changes.into_iter().chain([Kind::DrainEndpoint(marker.clone())]));
        self.report(|report| report.drained.contains(&marker)).await;
    }

    pub(crate) async fn report(&mut self, wanted: impl Fn(&feed::Report) -> bool) {
        soon(async {
            while !wanted(&self.stream.report().await.expect("the router left the feed")) {
                self.stream.send(Part::Delta, []);
            }
        })
        .await;
    }

    /// Runs a slow step while keeping the feed alive.
    pub(crate) async fn during<T>(&mut self, step: impl Future<Output = T>) -> T {
        tokio::select! { outcome = step => outcome, () = self.report(|_| false) => unreachable!() }
    }

    pub(crate) async fn holds(&mut self, held: u32) {
        self.report(|report| report.loads.iter().any(|load| load.held == held)).await;
    }

    pub(crate) fn public(&self) -> SocketAddr {
        self.listeners["public"]
    }

    pub(crate) async fn call(&self, request: impl AsRef<[u8]>) -> Wire {
        let mut wire = Wire::to(self.public()).await;
        wire.send(request).await;
        wire
    }

    pub(crate) async fn ask(&self, request: impl AsRef<[u8]>) -> Message {
        Wire::to(self.public()).await.ask(request).await
    }

    pub(crate) async fn shows_metric(&self, line: &str) {
        until(line, async || {
            let scraped = Wire::to(self.listeners["metrics"]).await.ask(get("/metrics")).await;
            let is_shown = scraped.text().lines().any(|shown| shown == line);
            if is_shown { Ok(()) } else { Err(scraped.text().to_owned()) }
        })
        .await;
    }

    pub(crate) fn terminate(&self) {
        let pid = rustix::process::Pid::from_raw(self.process.id().unwrap() as i32).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn descriptors(&self) -> Vec<i32> {
        let entries = std::fs::read_dir(format!("/proc/{}/fd", self.process.id().unwrap())).unwrap();
        entries.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
    }

    /// The most memory that the router has had, apart from its program text.
    #[cfg(target_os = "linux")]
    pub(crate) fn peak_kilobytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id().unwrap())).unwrap();
        let field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
        };
        field("VmHWM:").unwrap() - field("RssFile:").unwrap()
    }
}
