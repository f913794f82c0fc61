//! The HTTP/1 codec alone, and the whole router's cold path from a held request to its first byte.

#![allow(missing_docs, reason = "criterion's macros make public items")]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use bytes::BytesMut;
use clap::{Args, FromArgMatches};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fissile_http1::{
    RequestParser, ResponseParser,
    encode::{self, InReplyTo},
};
use fissile_router::{Feed, Metrics, Options, Server};
use http::{HeaderMap, Method, Request, StatusCode, Version};
use router_core::{Change, EndpointSpec, FunctionName, FunctionSpec, RouteSpec, Router};
use tokio::runtime::Builder;

const MAX_HEAD_BYTES: usize = 128 * 1024;
const SMALL_REQUEST: &str =
    "GET /hello HTTP/1.1\r\nHost: example.com\r\nUser-Agent: curl/8\r\nAccept: */*\r\n\r\n";
const RESPONSE: &str = "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Fri, 01 Jan 2027 00:00:00 GMT\r\n\
                        Content-Type: text/plain\r\nContent-Length: 0\r\n\r\n";

/// Sixteen headers, in 1.3 KB.
fn large_request() -> String {
    let custom: String =
        (0..14).map(|number| format!("Sec-Header-{number}: {}\r\n", "v".repeat(30))).collect();
    format!("GET /hello HTTP/1.1\r\nHost: example.com\r\n{custom}Cookie: {}\r\n\r\n", "c".repeat(600))
}

fn chunked_request() -> String {
    let chunks = format!("400\r\n{}\r\n", "x".repeat(1024)).repeat(16);
    format!(
        "POST /hello HTTP/1.1\r\nHost: example.com\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"
    )
}

/// Like a connection, each benchmark reuses its buffers and its header map.
fn codec(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    let mut input = BytesMut::new();

    let requests = [
        ("small_request", SMALL_REQUEST.into()),
        ("large_request", large_request()),
        ("chunked", chunked_request()),
    ];
    for (name, wire) in requests {
        let mut parser = RequestParser::new(MAX_HEAD_BYTES);
        let (mut parts, ()) = Request::new(()).into_parts();
        group.throughput(Throughput::Bytes(wire.len() as u64));
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                parts.headers.clear();
                parts.uri = Default::default();
                input.extend_from_slice(wire.as_bytes());
                let mut head = parser.parse(&mut input, &mut parts).unwrap().unwrap();
                head.body.take_data(&mut input).unwrap()
            });
        });
    }

    let mut parser = ResponseParser::default();
    let mut headers = HeaderMap::new();
    group.throughput(Throughput::Bytes(RESPONSE.len() as u64));
    group.bench_function("read_response", |bencher| {
        bencher.iter(|| {
            headers.clear();
            input.extend_from_slice(RESPONSE.as_bytes());
            parser.parse(&mut input, &Method::GET, &mut headers).unwrap().unwrap()
        });
    });

    input.extend_from_slice(RESPONSE.as_bytes());
    parser.parse(&mut input, &Method::GET, &mut headers).unwrap();
    let mut output = Vec::new();
    let request = InReplyTo { method: &Method::GET, version: Version::HTTP_11, keep_alive: true };
    group.bench_function("write_response", |bencher| {
        bencher.iter(|| {
            output.clear();
            encode::response_head(&mut output, StatusCode::OK, &headers, Some(0), request)
        });
    });
}

/// Answers one request on each connection, and closes it.
fn instance() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            (&stream).write_all(RESPONSE.replace("Server: bench", "Connection: close").as_bytes()).unwrap();
        }
    });
    address
}

fn cold_path(criterion: &mut Criterion) {
    let flags =
        "router --workers=1 --listen=127.0.0.1:0 --internal-listen=127.0.0.1:0 --metrics-listen=127.0.0.1:0";
    let command = Options::augment_args(clap::Command::new("router"));
    let options = Options::from_arg_matches(&command.get_matches_from(flags.split(' '))).unwrap();

    // This Tokio runtime never gets to run, so the feed is never called.
    let idle_runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let entered = idle_runtime.enter();
    let feed = Feed::new("http://127.0.0.1:9", "token").unwrap();
    let server = Server::start(options, feed, &[], Metrics::install().unwrap()).unwrap();
    drop(entered);

    let function = FunctionName::new("default", "hello");
    server.router().replace([
        Change::PutFunction(FunctionSpec::new(function.clone())),
        Change::PutRoute(RouteSpec::new("default/hello", "/hello", function.clone())),
    ]);
    let endpoint = EndpointSpec::new("e", function, instance());
    let mut caller = TcpStream::connect(server.addresses().public).unwrap();
    let reporting_runtime = Builder::new_current_thread().enable_time().build().unwrap();

    let mut round = || {
        let elapsed = time_to_first_byte(server.router(), &endpoint, &mut caller);
        server.router().apply([Change::DrainEndpoint(endpoint.id.clone())]);
        while reporting_runtime.block_on(server.router().next_report()).drained.is_empty() {}
        elapsed
    };
    criterion.bench_function("held_request_to_first_byte", |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(|_| round()).sum());
    });
}

/// From the endpoint's arrival, through a new connection to its instance, to the caller's reading the response.
fn time_to_first_byte(router: &Router, endpoint: &EndpointSpec, caller: &mut TcpStream) -> Duration {
    caller.write_all(SMALL_REQUEST.as_bytes()).unwrap();
    while router.held() == 0 {
        std::thread::yield_now();
    }

    let mut response = [0; 1024];
    let start = Instant::now();
    router.apply([Change::PutEndpoint(endpoint.clone())]);
    let read = caller.read(&mut response).unwrap();
    let elapsed = start.elapsed();

    assert!(response[..read].starts_with(b"HTTP/1.1 200 "));
    elapsed
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = codec, cold_path
}
criterion_main!(benches);
