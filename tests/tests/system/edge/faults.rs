//! Numbered POSTs through two routers while instances, the daemon and the feed are killed.
//!
//! `FAULT_SEED` and `FAULT_ROUNDS` choose another or a longer run.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    time::Duration,
};

use fissile_tests::{Reply, until};
use futures_util::future::join_all;

use super::fleet::{Fleet, http};

const FUNCTIONS: [&str; 2] = ["left", "right"];
const CALLERS: usize = 6;
/// Successful calls between one fault and the next.
const PROGRESS: usize = 40;

/// Says what it runs before it answers, and kills its own instance when the body asks.
fn code(name: &str, port: u16) -> String {
    format!(
        "import flask, os, socket\ndef main():\n    body = flask.request.get_data(as_text=True)\n    \
         with socket.create_connection(('127.0.0.1', {port})) as ledger:\n        \
         ledger.sendall(f'{name} {{body}}\\n'.encode())\n        ledger.recv(1)\n    \
         if body.endswith('!'):\n        os._exit(9)\n    return f'{name} {{body}}'\n"
    )
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test]
async fn every_request_gets_one_answer_and_none_runs_twice_or_in_the_wrong_function() {
    let (listener, ran) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (port, ledger) = (listener.local_addr().unwrap().port(), ran.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            ledger.lock().unwrap().extend(BufReader::new(&stream).lines().next().and_then(Result::ok));
            _ = stream.write(b".");
        }
    });
    let mut fleet = Fleet::start(2).await;
    for name in FUNCTIONS {
        fleet.deploy(name, &code(name, port), "--idletimeout 2 --concurrency 3 --requestsperpod 2").await;
    }

    let routers: Vec<_> = fleet.routers.iter().map(|router| router.public).collect();
    let (http, number, done, successes) = (http(), Cell::new(0_usize), Cell::new(false), Cell::new(0));
    let answers = RefCell::new(HashMap::new());
    let call = async |suffix: &str| {
        let number = number.replace(number.get() + 1);
        let (function, router) = (FUNCTIONS[number % 2], routers[number / 2 % 2]);
        let reply =
            Reply::of(http.post(format!("http://{router}/{function}")).body(format!("{number}{suffix}")))
                .await;
        successes.set(successes.get() + usize::from(reply.status == 200));
        answers.borrow_mut().insert(format!("{function} {number}{suffix}"), reply);
    };
    let caller = async || {
        while !done.get() && number.get() < 1_000_000 {
            call("").await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let faults = async {
        let mut rng = fastrand::Rng::with_seed(setting("FAULT_SEED", 1));
        for _ in 0..setting("FAULT_ROUNDS", 2) {
            let mut order = ["instance", "instance", "feed", "feed", "daemon"];
            rng.shuffle(&mut order);
            for fault in order {
                match fault {
                    "instance" => call("!").await,
                    "feed" => fleet.cut_feed(),
                    _ => fleet.restart_daemon().await,
                }
                let goal = successes.get() + PROGRESS + rng.usize(..PROGRESS);
                until(fault, async || Some(()).filter(|()| successes.get() >= goal).ok_or("no progress"))
                    .await;
            }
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
    let (answers, ran) = (answers.into_inner(), ran.lock().unwrap());
    let mut runs = HashMap::<&String, usize>::new();
    ran.iter().for_each(|line| *runs.entry(line).or_default() += 1);
    assert_eq!(answers.len(), number.get());
    assert!(runs.iter().all(|(line, count)| *count == 1 && answers.contains_key(*line)), "{runs:?}");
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
    let allowed = setting("FAULT_ROUNDS", 2) as usize * 5 * (CALLERS + 1);
    assert!(answers.len() - successes.get() <= allowed, "{} failed", answers.len() - successes.get());
    println!("{} requests, of which {} failed", answers.len(), answers.len() - successes.get());
}
