//! A thousand runs, while daemons, routers, instances and PostgreSQL are killed.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    ops::Range,
    time::SystemTime,
};

use fissile_control::home::Home;
use fissile_protocol::signing::{Key, Service, SignedRequest, digest};
use fissile_test_postgres::Postgres;
use fissile_tests::{
    DEADLINE, Fault, Ledger, Project, Reply, SplitPlatform, fault_schedule, time_ns, until, until_true,
};
use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

const RUNS: usize = 1000;
const CALLERS: usize = 8;
/// A run gets its signal this many starts after its own. So some signals come before their Wait, and some after.
const SIGNAL_LAG: usize = 40;

const PARENT: &str = "
startAt: first
# A killed instance uses up an attempt.
defaultRetry: {maxAttempts: 10, backoffBase: 20ms}
states:
  first: {type: Task, function: {name: step}, resultPath: $.text, next: second}
  second: {type: Task, function: {name: step}, resultPath: $.text, next: choose}
  choose:
    type: Choice
    choices: [{variable: $.isOdd, booleanEquals: true, next: odd}]
    default: each
  odd: {type: Task, function: {name: step}, resultPath: $.text, next: each}
  each:
    type: Map
    itemsPath: $.items
    itemParameters: {run.$: $.run, text.$: $$.item}
    branches: [{startAt: item, states: {item: {type: Task, function: {name: step}, end: true}}}]
    resultPath: $.items
    next: both
  both:
    type: Parallel
    branches:
      - {startAt: left, states: {left: {type: Task, function: {name: step}, end: true}}}
      - {startAt: right, states: {right: {type: Task, workflow: child, retry: {maxAttempts: 1}, end: true}}}
    resultPath: $.both
    next: pause
  pause: {type: Wait, duration: 50ms, next: approval}
  approval: {type: Wait, signal: go, resultPath: $.signal, next: last}
  last: {type: Task, function: {name: step}, resultPath: $.text, end: true}
";
const CHILD: &str = "
startAt: inner
defaultRetry: {maxAttempts: 10, backoffBase: 20ms}
states:
  inner: {type: Task, function: {name: step}, end: true}
";

/// The function notes each call, and wraps the document's text in the name of its state. The call that takes the
/// file `hold` stays in flight for as long as `held` exists, and ends its instance if it finds `kill`.
fn function(ledger: &Ledger, project: &Project) -> String {
    let handler = format!(
        "
import flask, os, signal, time
def path(name):
    return os.path.join({:?}, name)
def take(name, new_name):
    try:
        os.rename(path(name), path(new_name))
    except FileNotFoundError:
        return False
    return True
def main():
    document, headers = flask.request.get_json(), flask.request.headers
    step = headers['X-Fission-Workflow-State'] + '(' + document['text'] + ')'
    call = ' '.join(map(str, [document['run'], step, headers['X-Fission-Workflow-Step-Key'], time.time_ns()]))
    note('ran ' + call)
    if take('hold', 'held'):
        note('held ' + call)
        while os.path.exists(path('held')):
            if take('kill', 'killed'):
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.01)
    return step
",
        project.path("")
    );
    ledger.python() + &handler
}

fn input(run: usize) -> Value {
    json!({"run": run, "isOdd": run % 2 == 1, "text": run.to_string(), "items": [format!("{run}a"), format!("{run}b")]})
}

/// A run's steps, as the function names them. Those of one stage may run at once.
fn stages(run: usize) -> Vec<Vec<String>> {
    let mut text = run.to_string();
    let mut stages = Vec::new();
    for state in &["first", "second", "odd"][..2 + run % 2] {
        text = format!("{state}({text})");
        stages.push(vec![text.clone()]);
    }
    stages.push(vec![format!("item({run}a)"), format!("item({run}b)")]);
    stages.push(vec![format!("left({text})"), format!("inner({text})")]);
    stages.push(vec![format!("last({text})")]);
    stages
}

fn output(run: usize) -> Value {
    let [.., items, both, last] = &stages(run)[..] else { unreachable!() };
    json!({"run": run, "isOdd": run % 2 == 1, "text": last[0], "items": items, "both": both, "signal": {"for": run}})
}

/// A request that fails is sent again, with the same key, to the other router.
struct Client {
    http: reqwest::Client,
    signing_key: Key,
    public: [String; 2],
    internal: [String; 2],
    failures: Cell<usize>,
}

impl Client {
    fn new(project: &Project, platform: &SplitPlatform) -> Self {
        let secret = Home::at(project.home()).credentials().unwrap().internal_secret;
        Self {
            http: fissile_storage::http_client().no_proxy().timeout(DEADLINE).build().unwrap(),
            signing_key: Key::new(secret.as_bytes(), Service::RouterInternal),
            public: platform.public.clone(),
            internal: platform.internal.clone(),
            failures: Cell::new(0),
        }
    }

    /// `path` follows that of the API's runs.
    fn signed(&self, router: usize, method: Method, path: &str, body: String) -> RequestBuilder {
        let target = format!("/v1/workflow/runs{path}");
        let signed =
            SignedRequest { method: method.as_str(), target: &target, body_sha256: digest(body.as_bytes()) };
        let headers = self.signing_key.sign(signed, SystemTime::now()).headers();
        let request =
            self.http.request(method, format!("http://{}{target}", self.internal[router])).body(body);
        headers.into_iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// Gives the first answer that is not a 5xx.
    async fn send(&self, first_router: usize, request: impl Fn(usize) -> RequestBuilder) -> Reply {
        let mut turn = first_router;
        let mut attempt = async || {
            turn += 1;
            let response = request(turn % 2).send().await.map_err(|error| error.to_string())?;
            let status = response.status().as_u16();
            let headers = response.headers().clone();
            let body = response.text().await.map_err(|error| error.to_string())?;
            if status >= 500 { Err(body) } else { Ok(Reply { status, headers, body }) }
        };
        until("an answer", async || attempt().await.inspect_err(|_| self.failures.update(|count| count + 1)))
            .await
    }

    async fn get(&self, path: &str) -> Value {
        let reply = self.send(0, |router| self.signed(router, Method::GET, path, String::new())).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()
    }

    /// Gives the run's id. A third of the runs are started through the API, and the others by a route.
    async fn start(&self, run: usize) -> String {
        let body = input(run).to_string();
        let uses_api = run.is_multiple_of(3);
        let request = |router| {
            if uses_api {
                let query = format!("?namespace=default&workflow=parent&key={run}");
                return self.signed(router, Method::POST, &query, body.clone());
            }
            let request = self.http.post(format!("http://{}/parent", self.public[router]));
            request.header("idempotency-key", run).body(body.clone())
        };
        let reply = self.send(run, request).await;
        assert!(matches!(reply.status, 200 | 202), "{reply:?}");
        reply.json()[if uses_api { "id" } else { "runId" }].as_str().unwrap().to_owned()
    }

    async fn signal(&self, run: usize, id: &str) {
        let path = format!("/{id}/signals/go?key=once");
        let payload = json!({"for": run}).to_string();
        let reply = self.send(run, |router| self.signed(router, Method::POST, &path, payload.clone())).await;
        // A signal whose answer was lost may have ended the run. The run's output shows that it was this one.
        assert!(matches!(reply.status, 202 | 409), "{reply:?}");
    }

    async fn list(&self, workflow: &str) -> Vec<Value> {
        let mut runs = Vec::new();
        let mut token = String::new();
        loop {
            let page =
                self.get(&format!("?namespace=default&workflow={workflow}&limit=300&token={token}")).await;
            runs.extend_from_slice(page["runs"].as_array().unwrap());
            let Some(next) = page["nextToken"].as_str() else { return runs };
            next.clone_into(&mut token);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes a minute"]
async fn every_run_reaches_its_output_on_the_embedded_store() {
    run(None).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn every_run_reaches_its_output_on_postgres() {
    run(Some(Postgres::start())).await;
}

async fn run(database: Option<Postgres>) {
    let ledger = Ledger::start();
    let project = Project::default();
    let mut platform = SplitPlatform::start(&project, database).await;
    let client = Client::new(&project, &platform);
    deploy(&project, &ledger, &client).await;

    let ids = RefCell::new(BTreeMap::<usize, String>::new());
    let next_turn = Cell::new(0);
    let allowed_turns = Cell::new(0);
    let await_start =
        async |run| until_true("a run to start", async || ids.borrow().contains_key(&run)).await;
    let caller = async || {
        while next_turn.get() < RUNS + SIGNAL_LAG {
            let turn = next_turn.replace(next_turn.get() + 1);
            until_true("the caller's turn", async || turn < allowed_turns.get()).await;
            if turn < RUNS {
                let id = client.start(turn).await;
                ids.borrow_mut().insert(turn, id);
            }
            if let Some(run) = turn.checked_sub(SIGNAL_LAG) {
                await_start(run).await;
                let id = ids.borrow()[&run].clone();
                client.signal(run, &id).await;
            }
        }
    };

    // Each fault has a share of the runs: a third is under way at the kill, a third is being started, and a third
    // comes afterwards. The next fault doesn't wait for the runs whose leases a killed daemon had.
    let schedule = fault_schedule(&platform.faults());
    let third = RUNS / schedule.len() / 3;
    let mut kills = Vec::new();
    let reaches = async |run: usize, state: &str| {
        until_true("a step to run", async || !ledger.counts(&format!("ran {run} {state}(")).is_empty()).await;
    };
    let inject_faults = async {
        for (index, &fault) in schedule.iter().enumerate() {
            let first = index * 3 * third;
            allowed_turns.set(first + third);
            reaches(first, ["inner", "item", "second"][index % 3]).await;
            project.write("hold", "");
            allowed_turns.set(first + 2 * third);
            until_true("a step to be held", async || ledger.counts("held ").len() > index).await;
            await_start(first + third).await;

            let began = time_ns();
            platform.inject(fault).await;
            fs::remove_file(project.path("held")).unwrap();
            allowed_turns.set(first + 3 * third);
            // A call that was on its way at the kill may begin a little after it.
            reaches(first + 2 * third, "first").await;
            kills.push(Kill { fault, during: began..time_ns() });
            reaches(first + 3 * third - 1, "left").await;
        }
        allowed_turns.set(usize::MAX);
    };
    tokio::join!(join_all((0..CALLERS).map(|_| caller())), inject_faults);

    println!("requests that failed and were sent again: {}", client.failures.get());
    check_runs(&client, &ids.into_inner()).await;
    check_steps(&ledger, &kills);
}

async fn deploy(project: &Project, ledger: &Ledger, client: &Client) {
    project.write("code.py", function(ledger, project));
    project.write("parent.yaml", PARENT);
    project.write("child.yaml", CHILD);
    project.ok("env create --name py --image fission/python-env --poolsize 2").await;
    project.ok("fn create --name step --env py --code code.py --concurrency 4").await;
    project.ok("workflow create --name child -f child.yaml").await;
    project.ok("workflow create --name parent -f parent.yaml").await;
    project.ok("route create --name parent --url /parent --method POST --workflow parent --invocation-mode async").await;
    for router in &client.public {
        let probe = || client.http.post(format!("http://{router}/parent")).body("not JSON").send();
        until_true("the route", async || probe().await.is_ok_and(|response| response.status() == 400)).await;
    }
}

async fn check_runs(client: &Client, ids: &BTreeMap<usize, String>) {
    for (&run, id) in ids {
        let status = until("a run to end", async || {
            let status = client.get(&format!("/{id}?wait=5s")).await;
            if status["finishedAt"].is_null() { Err(status) } else { Ok(status) }
        })
        .await;
        assert_eq!(status["output"], output(run), "{status}");
        if run.is_multiple_of(10) {
            assert_eq!(&client.start(run).await, id, "the key of run {run} was forgotten");
        }
    }

    // There are no further runs, and each has had one sub-workflow.
    let mut expected: Vec<_> = ids.values().map(String::as_str).collect();
    expected.sort_unstable();
    assert_eq!(expected.len(), RUNS);
    for (workflow, field) in [("parent", "id"), ("child", "parent")] {
        let runs = client.list(workflow).await;
        let mut found: Vec<_> = runs.iter().map(|run| run[field].as_str().unwrap()).collect();
        found.sort_unstable();
        assert_eq!(found, expected, "the runs of {workflow}");
    }
}

struct Kill {
    fault: Fault,
    during: Range<u128>,
}

/// One line of the function's record.
#[derive(Debug)]
struct Call {
    step: String,
    key: String,
    began: u128,
}

/// From the earliest.
fn calls(ledger: &Ledger, prefix: &str) -> Vec<Call> {
    let parse = |line: String| {
        let [_, step, key, began] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        Call { step: step.to_owned(), key: key.to_owned(), began: began.parse().unwrap() }
    };
    let mut calls: Vec<_> = ledger.counts(prefix).into_keys().map(parse).collect();
    calls.sort_by_key(|call| call.began);
    calls
}

fn check_steps(ledger: &Ledger, kills: &[Kill]) {
    let mut steps = HashMap::<String, Vec<Call>>::new();
    for call in calls(ledger, "ran ") {
        steps.entry(call.step.clone()).or_default().push(call);
    }

    let mut keys = HashSet::new();
    for run in 0..RUNS {
        let mut last_of_stage_before = 0;
        for stage in stages(run) {
            let mut last_of_stage = 0;
            for step in &stage {
                let calls = steps.get(step).unwrap_or_else(|| panic!("{step} never ran"));
                assert!(calls.iter().all(|call| call.key == calls[0].key), "the key has changed: {calls:?}");
                assert!(keys.insert(&calls[0].key), "another step has the key of {calls:?}");
                assert!(last_of_stage_before < calls[0].began, "an earlier step ran after {step} had begun");
                last_of_stage = last_of_stage.max(calls.last().unwrap().began);
            }
            last_of_stage_before = last_of_stage;
        }
    }
    assert_eq!(steps.len(), keys.len(), "steps have run that no run has");
    check_repeats(&steps, &calls(ledger, "held "), kills);
}

/// `held` has the call that was kept in flight at each kill.
fn check_repeats(steps: &HashMap<String, Vec<Call>>, held: &[Call], kills: &[Kill]) {
    // The kill of an instance may repeat only its own call, and that of the database or the other router none.
    let cuts_off = |index: usize, call: &Call| match kills[index].fault {
        Fault::Daemon | Fault::DeliveringRouter => call.began < kills[index].during.end,
        Fault::Instance => call.began == held[index].began,
        Fault::OtherRouter | Fault::Database => false,
    };
    let mut repeats = vec![0; kills.len()];
    for pair in steps.values().flat_map(|calls| calls.windows(2)) {
        let kill = (0..kills.len()).find(|&index| cuts_off(index, &pair[0]));
        let kill = kill.filter(|&index| kills[index].during.start < pair[1].began);
        repeats[kill.unwrap_or_else(|| panic!("a step ran again with no kill in between: {pair:?}"))] += 1;
    }
    println!("repeats: {:?}", kills.iter().map(|kill| kill.fault).zip(repeats).collect::<Vec<_>>());

    assert_eq!(held.len(), kills.len());
    for (index, call) in held.iter().enumerate().filter(|(index, call)| cuts_off(*index, call)) {
        let is_repeated = steps[&call.step].last().unwrap().began > call.began;
        assert!(is_repeated, "the kill of the {:?} has missed {call:?}", kills[index].fault);
    }
}
