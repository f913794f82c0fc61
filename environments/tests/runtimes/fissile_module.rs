//! The module `fissile` of Python and of Node.js, against a router that follows a script.

use std::collections::VecDeque;
use std::sync::Arc;

use fissile_environments::Runtime::{self, Node, Python};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::python_apps::{load_with, parsed};
use crate::support::{Host, INTERPRETED, request};

const ID: &str = "0123456789abcdef0123456789abcdef";

#[derive(Clone)]
enum Step {
    Answer(String),
    /// Answers, and then closes the connection without having said that it would.
    AnswerAndClose(String),
    /// Takes the request, and closes the connection.
    Close,
}

fn text(status: u16, header: &str, body: &str) -> String {
    let length = if status == 204 { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
    let header = if header.is_empty() { String::new() } else { format!("{header}\r\n") };
    format!("HTTP/1.1 {status} X\r\n{header}{length}\r\n{body}")
}

fn answer(status: u16, header: &str, body: &str) -> Step {
    Step::Answer(text(status, header, body))
}

fn entry(version: u64, value: &str) -> Step {
    answer(200, &format!("X-Fission-State-Version: {version}"), value)
}

fn written(version: u64) -> Step {
    answer(204, &format!("X-Fission-State-Version: {version}"), "")
}

fn refusal(status: u16, code: &str) -> Step {
    answer(status, "", &json!({"error": "no", "code": code}).to_string())
}

#[derive(Debug)]
struct Received {
    connection: usize,
    text: String,
}

impl Received {
    #[track_caller]
    fn assert(&self, line: &str, headers: &[&str], body: &str) {
        let (head, found_body) = self.text.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with(&format!("{line} HTTP/1.1\r\n")), "{self:?}");
        for header in headers.iter().chain(&["x-fissile-token: t0ken"]) {
            assert!(head.lines().any(|line| line == *header), "no {header} in {self:?}");
        }
        assert_eq!(found_body.replace(' ', ""), body);
    }
}

struct Script {
    steps: VecDeque<Step>,
    received: Vec<Received>,
}

async fn serve(stream: TcpStream, connection: usize, script: Arc<Mutex<Script>>) {
    let mut stream = BufReader::new(stream);
    loop {
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            if stream.read_line(&mut text).await.unwrap_or(0) == 0 {
                return;
            }
        }
        let length = text.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut text).await.unwrap();

        script.lock().received.push(Received { connection, text });
        let step = script.lock().steps.pop_front();
        match step {
            Some(Step::Answer(reply)) => stream.write_all(reply.as_bytes()).await.unwrap(),
            Some(Step::AnswerAndClose(reply)) => return stream.write_all(reply.as_bytes()).await.unwrap(),
            Some(Step::Close) | None => return,
        }
    }
}

/// Evaluates each expression in turn, within one request. An error gives its class, status, code and message.
fn evaluating(runtime: Runtime, expressions: &[&str]) -> String {
    if runtime == Python {
        let steps: String = expressions.iter().map(|expression| format!("lambda: {expression}, ")).collect();
        return format!(
            "import asyncio, datetime, json, os, sys, time, fissile
def attempt(step):
    try:
        return step()
    except fissile.Error as error:
        return [isinstance(error, fissile.VersionConflict), error.status, error.code, error.cause]
    except (TypeError, ValueError):
        return 'misuse'
def complaint(step):
    try:
        step()
    except TypeError as error:
        return str(error).split()[0]
def in_fork(step):
    if os.fork() == 0:
        step()
        os._exit(0)
    return os.wait()[1]
STEPS = [{steps}]
def main(): return json.dumps([attempt(step) for step in STEPS])"
        );
    }
    let steps: String = expressions.iter().map(|expression| format!("async () => {expression}, ")).collect();
    format!(
        "import fissile, {{ enqueue, state, VersionConflict, Error as Refusal }} from 'fissile';
        const describe = (error) =>
            error instanceof Refusal ? [error instanceof VersionConflict, error.status, error.code, error.message]
            : error instanceof TypeError || error instanceof RangeError ? 'misuse' : error.stack;
        export default async () => {{
            const results = [];
            for (const step of [{steps}]) results.push(await step().catch(describe));
            return {{ status: 200, body: JSON.stringify(results) }};
        }};"
    )
}

/// Gives what the expressions came to, and what the router received. Every step must be used.
async fn run(runtime: Runtime, expressions: &[&str], steps: &[Step]) -> (Value, Vec<Received>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/fission-function/shop", listener.local_addr().unwrap());
    let script = Arc::new(Mutex::new(Script { steps: steps.to_vec().into(), received: Vec::new() }));
    let mut router = JoinSet::new();
    router.spawn({
        let script = script.clone();
        async move {
            let mut connections = JoinSet::new();
            for connection in 0.. {
                connections.spawn(serve(listener.accept().await.unwrap().0, connection, script.clone()));
            }
        }
    });

    let host = Host::start(runtime).await;
    let variables = json!({"FISSILE_CALL_URL": url, "FISSILE_CALL_TOKEN": "t0ken"}).to_string();
    load_with(&host, &evaluating(runtime, expressions), &[("x-fissile-variables", &variables)]).await.ok();
    let results = parsed(host.send(request("GET", "/", &[("traceparent", "p1")], "")).await);
    let mut script = script.lock();
    assert_eq!(script.received.len(), steps.len(), "{results} {:#?}", script.received);
    (results, std::mem::take(&mut script.received))
}

#[tokio::test]
async fn state_is_read_and_written_over_one_connection() {
    let python = [
        "fissile.state.get('a/..', 7)",
        "fissile.state.set('a', {'b': None}, ttl=datetime.timedelta(microseconds=1), if_version=0)",
        "[(found := fissile.state.entry('a')).json(), found.version]",
        "asyncio.run(fissile.state.increment_async('n', -2, ttl=1.5))",
        "fissile.state.delete('a', if_version=4)",
        "fissile.state.keys('k&')",
        "fissile.state.update('l', lambda items: items.append(1) or items, [])",
    ];
    let node = [
        "state.get('a/..', 7)",
        "state.set('a', { b: null }, { ttl: 1e-6, ifVersion: 0 })",
        "state.entry('a').then((found) => [found.json(), found.version])",
        "state.increment('n', -2, { ttl: 1.5 })",
        "state.delete('a', { ifVersion: 4 })",
        "state.keys('k&')",
        "state.update('l', (items) => (items.push(1), items), [])",
    ];
    let steps = [
        refusal(404, "not_found"),
        written(4),
        entry(4, "[1]"),
        entry(1, r#"{"value": -2, "version": 1}"#),
        refusal(412, "version_conflict"),
        answer(200, "", r#"{"keys": ["k&1"], "cursor": "k&1"}"#),
        answer(200, "", r#"{"keys": ["k&2"]}"#),
        refusal(404, "not_found"),
        refusal(412, "version_conflict"),
        refusal(404, "not_found"),
        refusal(412, "version_conflict"),
        entry(9, "[0]"),
        written(10),
    ];
    for (runtime, expressions) in [(Python, python), (Node, node)] {
        let (results, received) = run(runtime, &expressions, &steps).await;
        let conflict = json!([true, 412, "version_conflict", "no"]);
        assert_eq!(results, json!([7, 4, [[1], 4], -2, conflict, ["k&1", "k&2"], [0, 1]]));
        assert!(received.iter().all(|request| request.connection == 0), "{received:#?}");

        received[0].assert("GET /v1/state/a%2F%2E%2E", &["traceparent: p1"], "");
        received[1].assert("PUT /v1/state/a", &["x-fission-state-ttl: 1ms", "if-match: 0"], r#"{"b":null}"#);
        let headers = ["x-fission-state-ttl: 1500ms", "traceparent: p1"];
        received[3].assert("POST /v1/state/n/increment", &headers, r#"{"by":-2}"#);
        received[4].assert("DELETE /v1/state/a", &["if-match: 4"], "");
        assert!(received[6].text.contains("cursor=k%261"), "{:?}", received[6]);
        received[10].assert("PUT /v1/state/l", &["if-match: 0"], "[1]");
        received[12].assert("PUT /v1/state/l", &["if-match: 9", "x-fission-state-ttl: keep"], "[0,1]");
    }
}

#[tokio::test]
async fn calls_are_queued_and_followed_and_events_published() {
    let id = format!("asyncinv/{ID}");
    let python = [
        "fissile.enqueue('f:prod', 'a b', params={'c': 'd'}, headers={'Content-Length': '99'}, json=[1], delay=2, dedup_key='é')",
        &format!("fissile.status('{id}')['state']"),
        &format!("fissile.result('{ID}')"),
        &format!("[(reply := fissile.result('{id}')).status, reply.text]"),
        &format!("fissile.cancel('{id}')['state']"),
        "fissile.publish('t', data='x', key='k&', content_type='text/plain')",
    ];
    let node = [
        "enqueue('f:prod/a b', { params: { c: 'd' }, headers: { 'Content-Length': '99' }, json: [1], delay: 2, dedupKey: 'é' })",
        &format!("(await fissile.status('{id}')).state"),
        &format!("fissile.result('{ID}')"),
        &format!("fissile.result('{id}').then(async (reply) => [reply.status, await reply.text()])"),
        &format!("(await fissile.cancel('{id}')).state"),
        "fissile.publish('t', { data: 'x', key: 'k&', contentType: 'text/plain' })",
    ];
    let steps = [
        answer(202, &format!("X-Fission-Invocation-Id: {id}"), "{}"),
        answer(200, "", r#"{"state": "pending"}"#),
        answer(202, "", r#"{"state": "pending"}"#),
        answer(200, "X-Fissile-Status: 418", "tea"),
        answer(200, "", r#"{"state": "cancelled"}"#),
        answer(200, "", r#"{"published": true, "seq": 3}"#),
    ];
    for (runtime, expressions) in [(Python, python), (Node, node)] {
        let (results, received) = run(runtime, &expressions, &steps).await;
        assert_eq!(results, json!([id, "pending", null, [418, "tea"], "cancelled", 3]));
        let headers = [
            "x-fission-invoke-mode: async",
            "x-fissile-delay: 2000ms",
            "x-fission-dedup-key: é",
            "traceparent: p1",
        ];
        received[0].assert("POST /fission-function/shop/f:prod/a%20b?c=d", &headers, "[1]");
        received[2].assert(&format!("GET /v1/async/invocations/{ID}/result"), &[], "");
        received[4].assert(&format!("DELETE /v1/async/invocations/{ID}"), &[], "");
        received[5].assert(
            "POST /v1/eventing/topic/publish?topic=t&key=k%26",
            &["content-type: text/plain"],
            "x",
        );
    }
}

#[tokio::test]
async fn nothing_but_an_acceptance_looks_like_success() {
    let result = format!("fissile.result('{ID}')");
    let enqueue = "fissile.enqueue('f')";
    let expressions = [enqueue, enqueue, enqueue, "fissile.state.get('a')", &result, &result];
    let steps = [
        answer(429, "", "the queue is full\n"),
        answer(200, "", "ran at once"),
        answer(202, "", "ran at once"),
        answer(404, "", "no such path"),
        answer(200, "X-Fissile-Status: 200\r\nX-Fissile-Truncated: true", "half"),
        answer(410, "", "dropped"),
    ];
    for runtime in INTERPRETED {
        let (results, _) = run(runtime, &expressions, &steps).await;
        assert_eq!(results[0], json!([false, 429, "too_many_requests", "the queue is full"]));
        let codes: Vec<_> = results.as_array().unwrap()[1..].iter().map(|error| error[2].clone()).collect();
        assert_eq!(codes, ["ok", "not_queued", "not_found", "result_truncated", "gone"]);
    }
}

#[tokio::test]
async fn a_misuse_sends_nothing() {
    let python = [
        "fissile.state.set('a', 1, ttl=-1)",
        "fissile.state.set_bytes('a', None)",
        "fissile.state.get(None)",
        "fissile.status('../queues')",
        r"fissile.enqueue('f', dedup_key='a\r\nb: c')",
        "fissile.enqueue('f', body='x')",
        "fissile.enqueue('f', delay=datetime.datetime(2030, 1, 1))",
    ];
    let node = [
        "state.set('a', 1, { ttl: -1 })",
        "state.set('a', undefined)",
        "state.get(undefined)",
        "fissile.status('../queues')",
        r"enqueue('f', { dedupKey: 'a\r\nb: c' })",
        "enqueue('f', { body: 'x' })",
        "enqueue('f', { delay: new Date('soon') })",
    ];
    for (runtime, expressions) in [(Python, python), (Node, node)] {
        assert_eq!(run(runtime, &expressions, &[]).await.0, json!(vec!["misuse"; 7]));
    }
}

#[tokio::test]
async fn a_closed_connection_is_replaced_and_only_a_read_is_sent_again() {
    let get = "fissile.state.get('a')";
    let increment = "fissile.state.increment('a')";
    let steps = [
        entry(1, "1"),
        Step::Close,
        Step::AnswerAndClose(text(200, "X-Fission-State-Version: 2", "2")),
        entry(3, r#"{"value": 3}"#),
        Step::Close,
    ];
    // Each blocks its thread, as a busy function would, while the router closes the connection.
    for (runtime, block) in [
        (Python, "time.sleep(0.5)"),
        (Node, "void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500)"),
    ] {
        let (mut results, _) = run(runtime, &[get, get, block, increment, increment], &steps).await;
        results[4] = results[4][2].take();
        assert_eq!(results, json!([1, 2, null, 3, "no_response"]));
    }
}

#[tokio::test]
async fn python_imports_only_what_is_used_and_a_fork_has_its_own_connection_and_threads() {
    let loaded = "[name for name in sys.modules if name.startswith('fissile.')]";
    let get = "asyncio.run(fissile.state.get_async('a'))";
    let expressions = [loaded, get, &format!("in_fork(lambda: {get})"), get];
    let (results, received) = run(Python, &expressions, &[entry(1, "1"), entry(2, "2"), entry(3, "3")]).await;
    assert_eq!(results, json!([[], 1, 0, 3]));
    assert_eq!(received.iter().map(|request| request.connection).collect::<Vec<_>>(), [0, 1, 0]);
}

#[tokio::test]
async fn a_delay_may_be_a_time_and_an_argument_of_the_wrong_type_is_named() {
    let python = [
        "fissile.enqueue('f', delay=datetime.datetime(2030, 1, 1, tzinfo=datetime.timezone.utc))",
        "fissile.state.get('a') is None",
        "fissile.state.update('a', lambda value: value is None, ttl=2)",
        "complaint(lambda: fissile.state.set('a', 1, ttl='1h'))",
        "complaint(lambda: fissile.enqueue('f', dedup_key=7))",
    ];
    let node = [
        "enqueue('f', { delay: new Date('2030-01-01') })",
        "(await state.get('a')) === null",
        "state.update('a', (value) => value === null, undefined, { ttl: 2 })",
        "state.set('a', 1, { ttl: '1h' }).catch((error) => error.message.split(' ')[0])",
        "enqueue('f', { dedupKey: 7 }).catch((error) => error.message.split(' ')[0])",
    ];
    let absent = refusal(404, "not_found");
    let steps = [answer(202, "X-Fission-Invocation-Id: id", "{}"), absent.clone(), absent, written(1)];
    for (runtime, expressions, time, key) in [
        (Python, python, "x-fissile-delay: 2030-01-01T00:00:00+00:00", "dedup_key"),
        (Node, node, "x-fissile-delay: 2030-01-01T00:00:00.000Z", "dedupKey"),
    ] {
        let (results, received) = run(runtime, &expressions, &steps).await;
        assert_eq!(results, json!(["id", true, true, "ttl", key]));
        received[0].assert("GET /fission-function/shop/f", &[time], "");
        received[3].assert("PUT /v1/state/a", &["x-fission-state-ttl: 2000ms"], "true");
    }
}
