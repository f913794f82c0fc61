//! Crashes, stops and faults of the platform.

use fissile_durable::{Clock, JobId, Message, Name, Store, Write};
use fissile_invoke::InvokeError;
use fissile_test_postgres::Postgres;
use fissile_test_wait::until_true;

use crate::fixture::{Daemon, chain, header, pass};

#[tokio::test(start_paused = true)]
async fn after_a_crash_only_the_step_in_flight_runs_again_with_the_same_key() {
    let mut daemon = Daemon::in_memory();
    daemon.define("order", &chain(&["f", "sleep-60", "f"])).await;
    let id = daemon.start("order", "1").await;
    pass(40.0).await;
    assert_eq!(daemon.functions.states(), "a b");
    daemon.crash(1.0).await;

    assert_eq!(daemon.end_of(&id).await["output"], 1);
    assert_eq!(daemon.functions.states(), "a b b c");
    let calls = daemon.functions.calls();
    assert_eq!(calls[1].headers, calls[2].headers);
}

#[tokio::test(start_paused = true)]
async fn a_stop_lets_a_short_step_end_and_gives_a_long_one_back() {
    let mut daemon = Daemon::in_memory();
    daemon.define("order", &chain(&["sleep-10", "sleep-60"])).await;
    let id = daemon.start("order", "1").await;
    pass(1.0).await;
    daemon.restart().await;
    assert_eq!(daemon.functions.states(), "a");
    pass(1.0).await;
    daemon.restart().await;
    pass(0.1).await;
    assert_eq!(daemon.functions.states(), "a b b");
    assert_eq!(daemon.end_of(&id).await["phase"], "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_fault_of_the_platform_uses_no_attempt_and_no_memory() {
    let daemon = Daemon::in_memory();
    daemon.define("order", &chain(&["f"])).await;
    daemon.functions.script(|_| Some(Err(InvokeError::NotRun("it doesn't load".into()))));
    let id = daemon.start("order", "1").await;
    pass(3600.0).await;
    let status = daemon.status(&id).await;
    assert_eq!(status["stalled"], "the function \"f\" can't be called: it doesn't load");
    assert_eq!((daemon.queue("order").await.running, &status["revision"]), (0, &1.into()));
    assert!(daemon.functions.calls().len() < 160);

    daemon.functions.script(|_| None);
    pass(30.1).await;
    let status = daemon.status(&id).await;
    assert!(status["output"] == 1 && status["stalled"].is_null(), "{status}");
    assert!(daemon.functions.calls().iter().all(|call| header(call, "attempt") == "1"));
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_was_written_twice_counts_once_and_a_damaged_one_fails_its_run() {
    let daemon = Daemon::in_memory();
    let states = "{ask: {type: Wait, signal: go, next: again}, again: {type: Wait, signal: go, end: true}}";
    daemon.define("twice", &format!("{{startAt: ask, states: {states}}}")).await;
    let id = daemon.start("twice", "").await;
    daemon.json("POST", &format!("/{id}/signals/go"), "").await;
    pass(1.0).await;

    let job_id = JobId::parse(&id).unwrap();
    let append = async |entry| {
        let message = Message {
            queue: Name::new("shop", "workflow/twice"),
            id: job_id,
            entry,
            reopens: false,
            quota: None,
        };
        daemon.store().write(Write::Message(message)).await.unwrap();
        pass(1.0).await;
        daemon.status(&id).await
    };
    let last_entry = daemon.store().journal(job_id, 0, 10).await.unwrap().pop().unwrap();
    assert_eq!(append(last_entry).await["state"], "again");
    let status = append("damaged".into()).await;
    assert!(
        status["phase"] == "Failed" && status["cause"].as_str().unwrap().contains("can't be read"),
        "{status}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn daemons_share_the_runs_and_keep_results_while_the_database_is_away() {
    let mut server = Postgres::start();
    let resources = fissile_resources::Store::in_memory();
    let mut daemons = Vec::new();
    for _ in 0..2 {
        let store = Store::connect(&server.url().parse().unwrap(), Clock::system()).await.unwrap();
        daemons.push(Daemon::on(store, resources.clone(), Default::default()));
    }
    daemons[0].define("order", &chain(&["sleep-6", "f"])).await;
    let calls = || daemons.iter().map(|daemon| daemon.functions.calls().len()).collect::<Vec<_>>();

    // These are more runs than one daemon holds.
    let mut ids = Vec::new();
    for number in 0..300 {
        ids.push(daemons[0].start("order", &number.to_string()).await);
    }
    until_true("the first steps", async || calls().iter().sum::<usize>() >= 300).await;
    server.kill();
    until_true("their results", async || {
        daemons.iter().map(|daemon| daemon.functions.ended()).sum::<usize>() >= 300
    })
    .await;
    server.restart();

    until_true("the database", async || daemons[1].request("GET", "", "").await.0 == 200).await;
    pass(0.5).await;
    for (number, id) in ids.iter().enumerate() {
        assert_eq!(daemons[1].end_of(id).await["output"], number);
    }
    assert!(calls().iter().all(|count| *count > 0) && calls().iter().sum::<usize>() == 600, "{:?}", calls());
}
