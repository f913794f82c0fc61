//! Simulates many routers on a daemon's feed. They keep their cursors, acknowledge what they get, and serve
//! nothing.
//!
//! Whenever every router has had a snapshot, it prints `synced`, the bytes that those took, and the seconds
//! since the daemon accepted the first of them. It prints the name of each function, and the id of each route, once a
//! change to it has reached all the routers of its shard. A line on standard input takes the first router away
//! for 5 s, and it prints `returned` and the bytes that went each way.

use std::{
    collections::HashMap,
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use clap::Parser;
use fissile_protocol::feed::{
    Cursor, HEARTBEAT, Part, Report, Subscription, Update, change::Kind, feed_client::FeedClient,
};
use prost::Message;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::{Notify, mpsc},
    time::sleep,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Streaming, transport::Endpoint};

type BoxError = Box<dyn Error + Send + Sync>;

const TIME_AWAY: Duration = Duration::from_secs(5);
/// A real router pauses this long after a standby's refusal.
const RETRY_MILLIS: std::ops::Range<u64> = 75..150;

#[derive(Parser)]
struct RoutersArgs {
    /// The feed's URL
    feed: String,
    /// The feed's token
    #[arg(long, env = "FISSILE_FEED_TOKEN")]
    token: String,
    /// How many routers to simulate
    #[arg(long, default_value_t = 50)]
    count: usize,
    /// Deal the routers out evenly, each to one of these namespaces
    #[arg(long, value_delimiter = ',')]
    shards: Vec<String>,
}

enum Event {
    Accepted,
    Synced { bytes: usize },
    Returned { bytes_down: usize, bytes_up: usize },
    Changed(String),
}

struct SimulatedRouter {
    args: Arc<RoutersArgs>,
    number: usize,
    cursor: Cursor,
    events: mpsc::UnboundedSender<Event>,
    /// Takes it away for a while.
    leave: Arc<Notify>,
    is_returning: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let args = Arc::new(RoutersArgs::parse());
    let (event_sender, mut events) = mpsc::unbounded_channel();
    let first_leaves = Arc::new(Notify::new());
    for number in 0..args.count {
        let leave = if number == 0 { first_leaves.clone() } else { Arc::default() };
        let events = event_sender.clone();
        let cursor = Cursor::default();
        tokio::spawn(
            SimulatedRouter { args: args.clone(), number, cursor, events, leave, is_returning: false }.run(),
        );
    }

    let routers_in_shard = args.count / args.shards.len().max(1);
    let mut arrival_counts = HashMap::<String, usize>::new();
    let mut snapshot_sizes = Vec::new();
    let mut first_accepted = None;
    let mut input_lines = BufReader::new(tokio::io::stdin()).lines();
    loop {
        let event = tokio::select! {
            Some(event) = events.recv() => event,
            line = input_lines.next_line() => {
                let Some(_) = line? else { return Ok(()) };
                first_leaves.notify_one();
                continue;
            }
        };
        match event {
            Event::Accepted => _ = first_accepted.get_or_insert_with(Instant::now),
            Event::Returned { bytes_down, bytes_up } => println!("returned {bytes_down} {bytes_up}"),
            Event::Synced { bytes } => {
                snapshot_sizes.push(bytes);
                if snapshot_sizes.len() == args.count {
                    let total: usize = snapshot_sizes.drain(..).sum();
                    let time = first_accepted.take().ok_or("a snapshot came without a stream")?.elapsed();
                    println!("synced {total} {}", time.as_secs_f64());
                }
            }
            Event::Changed(name) => {
                let count = arrival_counts.entry(name.clone()).or_default();
                *count += 1;
                if count.is_multiple_of(routers_in_shard) {
                    println!("{name}");
                }
            }
        }
    }
}

impl SimulatedRouter {
    async fn run(mut self) {
        loop {
            if self.follow().await.is_ok() {
                self.is_returning = true;
                sleep(TIME_AWAY).await;
            } else {
                sleep(Duration::from_millis(fastrand::u64(RETRY_MILLIS))).await;
            }
        }
    }

    /// Returns without an error when it is told to leave.
    async fn follow(&mut self) -> Result<(), BoxError> {
        let first_report = self.first_report();
        let bytes_up = first_report.encoded_len();
        let (reports, outgoing) = mpsc::unbounded_channel();
        reports.send(first_report)?;
        let mut updates = self.open_stream(outgoing).await?;
        if !self.is_returning {
            _ = self.events.send(Event::Accepted);
        }

        let mut heartbeat = tokio::time::interval(HEARTBEAT);
        let mut applied = 0;
        let mut bytes_down = 0;
        loop {
            tokio::select! {
                update = updates.message() => {
                    let update = update?.ok_or("the daemon ended the stream")?;
                    applied = update.sequence;
                    bytes_down += update.encoded_len();
                    self.apply(update, bytes_down, bytes_up);
                }
                _ = heartbeat.tick() => reports.send(Report { applied, ..Default::default() })?,
                () = self.leave.notified() => return Ok(()),
            }
        }
    }

    fn first_report(&self) -> Report {
        let shard = self.args.shards.iter().cycle().nth(self.number);
        let subscription = Subscription {
            namespaces: shard.into_iter().cloned().collect(),
            cursor: self.cursor.for_resuming(),
            ..Default::default()
        };
        Report {
            router: format!("bench-{}", self.number),
            subscription: Some(subscription),
            ..Default::default()
        }
    }

    async fn open_stream(
        &self,
        reports: mpsc::UnboundedReceiver<Report>,
    ) -> Result<Streaming<Update>, BoxError> {
        let authorization = format!("Bearer {}", self.args.token.trim()).parse()?;
        let mut request = tonic::Request::new(UnboundedReceiverStream::new(reports));
        request.metadata_mut().insert("authorization", authorization);

        let channel = Endpoint::from_shared(self.args.feed.clone())?.connect().await?;
        Ok(FeedClient::new(channel).watch(request).await?.into_inner())
    }

    fn apply(&mut self, update: Update, bytes_down: usize, bytes_up: usize) {
        self.cursor.advance(&update);
        match update.part() {
            Part::Snapshot => {}
            Part::SnapshotEnd if self.is_returning => {
                self.is_returning = false;
                _ = self.events.send(Event::Returned { bytes_down, bytes_up });
            }
            Part::SnapshotEnd => _ = self.events.send(Event::Synced { bytes: bytes_down }),
            Part::Delta => {
                for name in update.changes.into_iter().filter_map(|change| changed_name(change.kind?)) {
                    _ = self.events.send(Event::Changed(name));
                }
            }
        }
    }
}

fn changed_name(change: Kind) -> Option<String> {
    match change {
        Kind::PutRoute(route) => Some(route.id),
        Kind::PutFunction(function) => Some(function.name.unwrap_or_default().name),
        _ => None,
    }
}
