//! Numbered GETs and POSTs through two routers, while callers hang up and instances, the daemon and
//! the feed are killed.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    time::Duration,
};

use fissile_tests::{Ledger, Reply, fault_schedule, until};
use futures_util::future::join_all;
use reqwest::Method;

use super::fleet::{Fleet, http};

const FUNCTIONS: [&str; 2] = ["python", "node"];
const REQUESTS_PER_POD: usize = 2;
const CALLERS: usize = 8;
/// Successful calls between one fault and the next.
const PROGRESS: usize = 60;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    HangUps,
    Feed,
    Daemon,
}

/// Both functions note each run, and any moment with too many requests inside. Then they do as the
/// call's last word says.
fn python(ledger: &Ledger) -> String {
    let handler = format!(
        "
import flask, os, time
inside = []
def main():
    call = flask.request.args['call']
    inside.append(call)
    if len(inside) > {REQUESTS_PER_POD}:
        note('crowded python')
    note(f'ran python {{flask.request.method}} {{call}}')
    if call.endswith('crash'):
        os._exit(9)
    if call.endswith('slow'):
        time.sleep(0.2)
    inside.remove(call)
    return f'python {{flask.request.method}} {{call}}'
"
    );
    ledger.python() + &handler
}

fn node(ledger: &Ledger) -> String {
    format!(
        r"
const note = (line) => new Promise((resolve) => {{
  const ledger = require('net').connect({}, '127.0.0.1', () => ledger.write(line + '\n'));
  ledger.on('close', resolve).resume();
}});
let inside = 0;
module.exports = async ({{ request }}) => {{
  const call = request.query.call;
  if (++inside > {REQUESTS_PER_POD}) await note('crowded node');
  await note(`ran node ${{request.method}} ${{call}}`);
  if (call.endsWith('crash')) process.kill(process.pid, 'SIGKILL');
  if (call.endsWith('slow')) await new Promise((resolve) => setTimeout(resolve, 200));
  inside--;
  return {{ status: 200, body: `node ${{request.method}} ${{call}}` }};
}};
",
        ledger.port
    )
}

#[tokio::test]
async fn every_request_gets_one_answer_and_none_runs_too_often_or_in_the_wrong_place() {
    let ledger = Ledger::start();
    let mut fleet = Fleet::start(1).await;
    fleet.add_router("--endpoints-on-demand").await;
    let flags = format!("--idletimeout 2 --concurrency 4 --requestsperpod {REQUESTS_PER_POD} --method GET");
    fleet.project.write("code.js", node(&ledger));
    fleet.project.ok("env create --name js --image fission/node-env --poolsize 1").await;
    fleet
        .project
        .ok(&format!("fn create --name node --env js --code code.js --url /node --method POST {flags}"))
        .await;
    // This waits for its route, which comes after the other's.
    fleet.deploy("python", &python(&ledger), &flags).await;

    let routers: Vec<_> = fleet.routers.iter().map(|router| router.public).collect();
    let http = http();
    let number = Cell::new(0_usize);
    // Consecutive numbers go through every combination of function, router and method.
    let request = |number: usize, behaviour: &str| {
        let function = FUNCTIONS[number % 2];
        let method = [Method::GET, Method::POST][number / 2 % 2].clone();
        let router = routers[number / 4 % 2];
        let call = format!("{number}-{behaviour}");
        let name = format!("{function} {method} {call}");
        (name, http.request(method, format!("http://{router}/{function}?call={call}")))
    };
    let next_number = || number.replace(number.get() + 1);
    let answers = RefCell::new(HashMap::new());
    let successes = Cell::new(0);
    let call = async |number: usize, behaviour: &str| {
        let (name, request) = request(number, behaviour);
        let reply = Reply::of(request).await;
        successes.set(successes.get() + usize::from(reply.status == 200));
        answers.borrow_mut().insert(name, reply);
    };
    let hang_up = async |number: usize| {
        let (name, request) = request(number, "slow");
        let started = until("the call to start", async || ledger.counts("ran ").remove(&name).ok_or(&name));
        tokio::select! { _ = request.send() => {}, _ = started => {} }
    };
    let done = Cell::new(false);
    let caller = async || {
        while !done.get() && number.get() < 1_000_000 {
            call(next_number(), "answer").await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let schedule = fault_schedule(&[Fault::Crash, Fault::HangUps, Fault::Feed, Fault::Feed, Fault::Daemon]);
    let faults = async {
        for fault in &schedule {
            match fault {
                Fault::Crash => {
                    for number in [(); 4].map(|()| next_number()) {
                        call(number, "crash").await;
                    }
                }
                Fault::HangUps => _ = join_all([(); 24].map(|()| hang_up(next_number()))).await,
                Fault::Feed => fleet.cut_feed(),
                Fault::Daemon => fleet.restart_daemon().await,
            }
            let goal = successes.get() + PROGRESS;
            until("progress", async || (successes.get() >= goal).then_some(()).ok_or(fault)).await;
        }
        done.set(true);
    };
    tokio::join!(join_all((0..CALLERS).map(|_| caller())), faults);

    for router in &fleet.routers {
        router.comes_to_rest().await;
    }
    for name in FUNCTIONS {
        let pods = async || fleet.project.ok(&format!("fn pods --name {name}")).await;
        until("idle instances to go", async || {
            Some(pods().await).filter(|pods| pods.contains("Running")).map_or(Ok(()), Err)
        })
        .await;
    }
    let answers = answers.into_inner();
    let runs = ledger.counts("ran ");
    assert_eq!(ledger.counts("crowded "), HashMap::new());
    for (request, count) in &runs {
        assert!(*count <= if request.contains(" GET ") { 2 } else { 1 }, "{request} ran {count} times");
        assert!(answers.contains_key(request) || request.ends_with("slow"), "nobody sent {request}");
    }
    for (request, reply) in &answers {
        match reply.status {
            200 => assert!(reply.body == *request && runs.contains_key(request), "{request}: {reply:?}"),
            _ => assert!(
                reply.status == 500 && reply.headers.contains_key("x-fission-component"),
                "{request}: {reply:?}"
            ),
        }
    }
    // A fault may fail the requests that are inside instances, and those that wait through a restart.
    let failed = answers.len() - successes.get();
    assert!(failed <= schedule.len() * (CALLERS + 4), "{failed} failed");
    println!("{} requests, of which {failed} failed", answers.len());
}
