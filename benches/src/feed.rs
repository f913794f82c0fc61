//! Feeds a router that is being benchmarked: routes to one function, whose endpoints are given.
//!
//! It prints the feed's URL. Each line on standard input then sets the endpoints' slot count.

use std::{io, net::SocketAddr, time::Duration};

use clap::Parser;
use fissile_protocol::{
    feed::{self, Part, change::Kind},
    scripted::{ScriptedFeed, Stream},
};
use tokio::io::{AsyncBufReadExt, BufReader};

const CHURN_PERIOD: Duration = Duration::from_millis(10);
const CHURN_PERIODS_PER_SECOND: usize = 100;
/// A replacement adds one endpoint and drains another.
const CHANGES_PER_REPLACEMENT: usize = 2;
/// Keeps each update well below gRPC's limit on the size of a message.
const ROUTES_PER_UPDATE: usize = 5000;
/// The function whose requests are measured.
const MEASURED_FUNCTION: &str = "hello";

#[derive(Parser)]
struct FeedArgs {
    /// The function's endpoints
    #[arg(required = true)]
    backends: Vec<SocketAddr>,
    /// Slots on each endpoint
    #[arg(long, default_value_t = feed::UNLIMITED_SLOTS)]
    slots: u32,
    /// Static routes, /r/0 and up, beside the prefix /bench
    #[arg(long, default_value_t = 0)]
    routes: usize,
    /// Endpoints of other functions to add or drain each second
    #[arg(long, default_value_t = 0)]
    churn: usize,
    /// The endpoint of a second function, at /neighbour
    #[arg(long)]
    neighbour: Option<SocketAddr>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let args = FeedArgs::parse();
    let mut feed = ScriptedFeed::start().await?;
    println!("{}", feed.url());

    let Some(mut stream) = feed.accept().await else { return Ok(()) };
    send_snapshot(&mut stream, &args);

    // Without churn, each tick's empty delta is the heartbeat.
    let period = if args.churn > 0 { CHURN_PERIOD } else { feed::HEARTBEAT };
    let mut ticks = tokio::time::interval(period);
    let mut input_lines = BufReader::new(tokio::io::stdin()).lines();
    let mut last_churned_id = 0;
    loop {
        tokio::select! {
            // The router's reports are read only so that they don't pile up.
            Some(_) = stream.report() => {}
            line = input_lines.next_line() => {
                let Some(line) = line? else { return Ok(()) };
                let Ok(slots) = line.parse() else { return Ok(()) };
                stream.send(Part::Delta, measured_endpoints(&args, slots));
            }
            _ = ticks.tick() => stream.send(Part::Delta, churn(&args, &mut last_churned_id)),
        }
    }
}

fn send_snapshot(stream: &mut Stream, args: &FeedArgs) {
    let churned_functions = (0..args.churn).map(|number| put_function(&format!("f{number}")));
    stream.send(Part::Snapshot, churned_functions.chain([put_function(MEASURED_FUNCTION)]));

    for first in (0..args.routes).step_by(ROUTES_PER_UPDATE) {
        let end = args.routes.min(first + ROUTES_PER_UPDATE);
        let routes = (first..end).map(|number| route(&format!("/r/{number}"), MEASURED_FUNCTION));
        stream.send(Part::Snapshot, routes.map(Kind::PutRoute));
    }

    if let Some(address) = args.neighbour {
        let changes = [
            put_function("neighbour"),
            Kind::PutRoute(route("/neighbour", "neighbour")),
            put_endpoint("neighbour".into(), "neighbour", address, 1),
        ];
        stream.send(Part::Snapshot, changes);
    }

    stream.send(Part::Snapshot, grpc_function(args.backends[0]));

    let mut changes = measured_endpoints(args, args.slots);
    changes.push(Kind::PutRoute(feed::Route { prefix: true, ..route("/bench", MEASURED_FUNCTION) }));
    stream.send(Part::SnapshotEnd, changes);
}

/// The same backend over HTTP/2, under the prefix /rpc.
fn grpc_function(address: SocketAddr) -> [Kind; 3] {
    let endpoint =
        feed::Endpoint { http2: true, ..endpoint("grpc".into(), "grpc", address, feed::UNLIMITED_SLOTS) };
    [
        put_function("grpc"),
        Kind::PutEndpoint(endpoint),
        Kind::PutRoute(feed::Route { prefix: true, ..route("/rpc", "grpc") }),
    ]
}

fn measured_endpoints(args: &FeedArgs, slots: u32) -> Vec<Kind> {
    let put = |address: &SocketAddr| put_endpoint(address.to_string(), MEASURED_FUNCTION, *address, slots);
    args.backends.iter().map(put).collect()
}

/// One period's changes. Each adds an endpoint to a random function, and drains the one that was added
/// `--churn` endpoints earlier.
fn churn(args: &FeedArgs, last_id: &mut usize) -> Vec<Kind> {
    let replacements = args.churn / (CHURN_PERIODS_PER_SECOND * CHANGES_PER_REPLACEMENT);
    let mut changes = Vec::new();
    for _ in 0..replacements {
        *last_id += 1;
        let function = format!("f{}", fastrand::usize(..args.churn));
        changes.push(put_endpoint(last_id.to_string(), &function, args.backends[0], 1));

        // At first this names an endpoint that never existed, which the router acknowledges at once.
        let old_id = last_id.wrapping_sub(args.churn);
        changes.push(Kind::DrainEndpoint(old_id.to_string()));
    }
    changes
}

fn function_name(name: &str) -> Option<feed::FunctionName> {
    Some(feed::FunctionName { namespace: "default".into(), name: name.into() })
}

/// The uid and the version have realistic lengths, since every request carries them as headers.
fn put_function(name: &str) -> Kind {
    Kind::PutFunction(feed::Function {
        name: function_name(name),
        uid: "c8b70026-2bec-4a81-a6f0-9a009f53ca5c".into(),
        resource_version: "10136".into(),
        ..Default::default()
    })
}

fn route(path: &str, function: &str) -> feed::Route {
    feed::Route {
        id: format!("default/{}", path.replace('/', "-")),
        path: path.into(),
        keep_prefix: true,
        methods: vec!["GET".into(), "POST".into()],
        targets: vec![feed::Target { function: function_name(function), weight: 1 }],
        ..Default::default()
    }
}

fn put_endpoint(id: String, function: &str, address: SocketAddr, slots: u32) -> Kind {
    Kind::PutEndpoint(endpoint(id, function, address, slots))
}

fn endpoint(id: String, function: &str, address: SocketAddr, slots: u32) -> feed::Endpoint {
    feed::Endpoint {
        id,
        function: function_name(function),
        address: address.to_string(),
        slots,
        ..Default::default()
    }
}
