//! Durable work as an installation grows: with no store, on the daemon's volume, and on PostgreSQL.

use fissile_test_postgres::Postgres;
use fissile_tests::{Cluster, Reply, assert_has, until};
use futures_util::{StreamExt, stream};
use reqwest::Method;

use crate::availability::{kill_leader, settled};
use crate::release::Release;
use crate::workflows;

const CALLS: usize = 500;

/// It notes each call in its state, and announces it on a topic.
const JOB: &str = "
import fissile, flask, time
def main():
    call = flask.request.get_data(as_text=True)
    time.sleep(0.05)
    fissile.state.increment(f'runs/{call}')
    if call == 'first':
        fissile.publish('done', data=call)
    return f'did {call}'
";

/// It has only what Fission gives a function: two variables and a file.
const LISTENER: &str = "
import flask, json, os, urllib.request
def main():
    with open(os.environ['FISSION_STATE_TOKEN_PATH']) as file:
        scope = json.load(file)
    headers = {
        'Authorization': 'Bearer ' + scope['token'],
        'X-Fission-State-Namespace': scope['namespace'],
        'X-Fission-State-Keyspace': scope['keyspace'],
    }
    url = os.environ['FISSION_STATE_URL'] + '/v1/state/heard'
    urllib.request.urlopen(urllib.request.Request(url, flask.request.get_data(), headers, method='PUT'))
    return ''
";

async fn try_to_submit(cluster: &Cluster, call: &str, delay: &str) -> Reply {
    let request = cluster.request(Method::POST, "job").body(call.to_owned());
    let request = request.header("x-fission-invoke-mode", "async").header("x-fission-dedup-key", call);
    Reply::of(request.header("x-fissile-delay", delay)).await
}

async fn submit(cluster: &Cluster, call: &str, delay: &str) -> String {
    until("a call to be accepted", async || match try_to_submit(cluster, call, delay).await {
        reply if reply.status == 202 => Ok(reply.json()["invocationId"].as_str().unwrap().to_owned()),
        refusal => Err(refusal),
    })
    .await
}

/// Repeats a command until it prints `expected`, since a daemon may be on its way back.
pub(crate) async fn prints(cluster: &Cluster, line: &str, expected: &str) {
    until(line, async || {
        let output = cluster.run(line).await;
        if output.stdout.contains(expected) { Ok(()) } else { Err(output) }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn work_outlasts_a_restart_the_move_to_postgres_and_the_loss_of_a_leader() {
    let cluster = Cluster::exclusive("durable").await;
    let open_to_pods = [("pg_hba.conf", "host all all all scram-sha-256\n")];
    let database = Postgres::start_on(Cluster::NODE, &open_to_pods);
    let release = Release::current().await;
    cluster.environment("python", "--poolsize 2").await;
    cluster.write("job.py", JOB);
    cluster.write("listener.py", LISTENER);
    let policy = "--requestsperpod 8 --async-max-concurrency 8 --async-retry-max-attempts 20";
    cluster.function("job", &format!("--env python --code job.py --state {policy}")).await;
    cluster.ok("fn create --name listener --env python --code listener.py --state").await;

    // Two daemons that share a volume have nowhere to keep it.
    let refusal = until("the route", async || match try_to_submit(&cluster, "refused", "0s").await {
        reply if reply.status == 404 => Err(reply),
        reply => Ok(reply),
    })
    .await;
    assert_eq!(refusal.status, 501);
    assert_has(&refusal.body, &["database"]);
    workflows::apply_without_a_store(&cluster).await;

    let volume = "storage.volume.existingClaim=fissile-archives,storage.volume.accessMode";
    release.set(&cluster, &format!("control.replicas=1,{volume}=ReadWriteOnce")).await;
    cluster.ok("mqtrigger create --name done --function listener --mqtype statestore --topic done").await;
    let first = submit(&cluster, "first", "0s").await;
    prints(&cluster, &format!("invocation result --id {first}"), "did first").await;
    prints(&cluster, "fn state get --name listener --key heard", "first").await;
    let later = submit(&cluster, "later", "1h").await;

    release.set(&cluster, &format!("database.url={}", database.url())).await;
    release.set(&cluster, &format!("control.replicas=2,{volume}=ReadWriteMany")).await;
    prints(&cluster, &format!("invocation result --id {first}"), "did first").await;
    prints(&cluster, "fn state get --name job --key runs/first", "1").await;
    cluster.ok(&format!("invocation cancel --id {later}")).await;
    workflows::start_runs(&cluster).await;

    let submit_all = async |calls: std::ops::Range<usize>| {
        let submit_one = async |call: usize| _ = submit(&cluster, &call.to_string(), "0s").await;
        stream::iter(calls).for_each_concurrent(8, submit_one).await;
    };
    submit_all(0..CALLS / 2).await;
    tokio::join!(kill_leader(&cluster), submit_all(CALLS / 2..CALLS));
    until("every call to end", async || {
        let output = cluster.run("invocation queues -o json").await;
        let queues: serde_json::Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        if queues[0]["finished"] == CALLS + 2 { Ok(()) } else { Err(output) }
    })
    .await;
    let keys = cluster.ok("fn state list --name job --prefix runs/").await;
    assert_eq!(keys.lines().count(), CALLS + 1);
    workflows::end_runs(&cluster).await;

    drop(release);
    settled(&cluster, "control").await;
}
