//! Ten thousand calls, while daemons, routers, instances and PostgreSQL are killed.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    ops::Range,
};

use fissile_test_postgres::Postgres;
use fissile_tests::{
    DEADLINE, Fault, Ledger, Project, SplitPlatform, fault_schedule, time_ns, until, until_true,
};
use futures_util::future::join_all;
use serde_json::Value;

const CALLS: usize = 10_000;
const CALLERS: usize = 16;
/// The most calls that are in flight, and so the most that one kill may repeat.
const CONCURRENCY: usize = 8;

fn most_repeats(fault: Fault) -> usize {
    match fault {
        Fault::Daemon | Fault::DeliveringRouter | Fault::Database => CONCURRENCY,
        Fault::Instance => 1,
        Fault::OtherRouter => 0,
    }
}

/// The function notes each run. The instance that takes the file `kill` ends itself with SIGKILL.
fn function(ledger: &Ledger, project: &Project) -> String {
    let handler = format!(
        "
import flask, os, signal, time
def main():
    note(f\"ran {{flask.request.get_data(as_text=True)}} {{flask.request.headers['X-Fission-Invocation-Id']}} {{time.time_ns()}}\")
    try:
        os.unlink({:?})
    except FileNotFoundError:
        return 'done'
    os.kill(os.getpid(), signal.SIGKILL)
",
        project.path("kill")
    );
    ledger.python() + &handler
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes a minute"]
async fn no_accepted_call_is_lost_on_the_embedded_store() {
    run(None).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn no_accepted_call_is_lost_on_postgres() {
    run(Some(Postgres::start())).await;
}

async fn run(database: Option<Postgres>) {
    let ledger = Ledger::start();
    let project = Project::default();
    let mut platform = SplitPlatform::start(&project, database).await;

    project.write("code.py", function(&ledger, &project));
    project.ok("env create --name py --image fission/python-env --poolsize 2").await;
    let policy = format!("--async-max-concurrency {CONCURRENCY}");
    project
        .ok(&format!("fn create --name job --env py --code code.py --url /job --method POST {policy}"))
        .await;

    // A caller that gets no 202 sends the same call again, with the same key, to the other router.
    let http = fissile_storage::http_client().no_proxy().timeout(DEADLINE).build().unwrap();
    let routers = platform.public.clone();
    let accepted = RefCell::new(HashMap::new());
    let next_call = Cell::new(0);
    let allowed_calls = Cell::new(0);
    let submit = async |call: usize| {
        let mut turn = call;
        until("a call to be accepted", async || {
            turn += 1;
            let request = http.post(format!("http://{}/job", routers[turn % 2])).body(call.to_string());
            let request =
                request.header("x-fission-invoke-mode", "async").header("x-fission-dedup-key", call);
            let response = request.send().await.map_err(|error| error.to_string())?;
            match response.status().as_u16() {
                202 => Ok(response.headers()["x-fission-invocation-id"].to_str().unwrap().to_owned()),
                status => Err(status.to_string()),
            }
        })
        .await
    };
    let caller = async || {
        while next_call.get() < CALLS {
            let call = next_call.replace(next_call.get() + 1);
            until_true("the call's turn", async || call < allowed_calls.get()).await;
            let id = submit(call).await;
            accepted.borrow_mut().insert(call, id);
        }
    };

    // Each fault comes soon after a share of the calls is let in, while they are both accepted and run.
    let schedule = fault_schedule(&platform.faults());
    let share = CALLS / (schedule.len() + 1);
    let mut kills: Vec<(Fault, Range<u128>)> = Vec::new();
    let runs_reach = async |count| until_true("calls to run", async || ledger.lines() >= count).await;
    let inject_faults = async {
        for (index, fault) in schedule.iter().enumerate() {
            allowed_calls.set((index + 1) * share);
            runs_reach(index * share + share / 8).await;
            let began = time_ns();
            platform.inject(*fault).await;
            // A request that was on its way at the kill may begin a little after it.
            runs_reach(ledger.lines() + 2 * CONCURRENCY).await;
            kills.push((*fault, began..time_ns()));
            runs_reach((index + 1) * share).await;
        }
        allowed_calls.set(CALLS);
    };
    tokio::join!(join_all((0..CALLERS).map(|_| caller())), inject_faults);

    let queue = until("every call to end", async || {
        let output = fissile_tests::Output::of(platform.command("invocation queues -o json")).await;
        let queues: Value = serde_json::from_str(&output.stdout).map_err(|_| output.stderr)?;
        let queue = queues[0].clone();
        if queue["pending"] == 0 && queue["running"] == 0 { Ok(queue) } else { Err(queue.to_string()) }
    })
    .await;
    assert_eq!((&queue["finished"], &queue["dead"]), (&CALLS.into(), &0.into()));
    check_runs(&ledger, &accepted.into_inner(), &kills);
}

fn check_runs(ledger: &Ledger, accepted: &HashMap<usize, String>, kills: &[(Fault, Range<u128>)]) {
    let mut runs = HashMap::<usize, Vec<u128>>::new();
    for line in ledger.counts("ran ").into_keys() {
        let [call, id, time] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let call = call.parse().unwrap();
        assert_eq!(accepted[&call], id, "call {call} ran under another id");
        runs.entry(call).or_default().push(time.parse().unwrap());
    }
    assert_eq!(runs.len(), CALLS, "some calls never ran");

    // A run that is repeated is charged to the first kill that ended after it began.
    let mut repeats = vec![0; kills.len()];
    for (call, times) in &mut runs {
        times.sort_unstable();
        for pair in times.windows(2) {
            let kill = kills.iter().position(|(_, during)| pair[0] < during.end);
            let kill = kill.filter(|index| kills[*index].1.start < pair[1]);
            repeats[kill.unwrap_or_else(|| panic!("call {call} ran again with no kill in between"))] += 1;
        }
    }
    let by_fault: Vec<_> = kills.iter().map(|(fault, _)| *fault).zip(repeats).collect();
    println!("repeats: {by_fault:?}");
    for (fault, repeats) in &by_fault {
        assert!(*repeats <= most_repeats(*fault), "{by_fault:?}");
        assert!(*fault != Fault::Instance || *repeats == 1, "{by_fault:?}");
    }
}
