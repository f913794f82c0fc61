//! Runs that wait for a time or a signal.

use serde_json::json;

use crate::fixture::{Daemon, chain, pass};

pub(crate) const APPROVAL: &str = "
    startAt: ask
    states:
      ask: {type: Wait, signal: approve, timeout: 1h, next: a}
      a: {type: Task, function: {name: f}, end: true}";

#[tokio::test(start_paused = true)]
async fn a_waiting_run_is_not_held_and_wakes_on_time() {
    let mut daemon = Daemon::in_memory();
    daemon.define("nap", "{startAt: a, states: {a: {type: Wait, duration: 10h, end: true}}}").await;
    let id = daemon.start("nap", "1").await;
    pass(1.0).await;
    assert_eq!(daemon.queue("nap").await.running, 0);
    daemon.crash(1.0).await;

    pass(36_000.0 - 2.1).await;
    let job = daemon.store().job(fissile_durable::JobId::parse(&id).unwrap()).await.unwrap().unwrap();
    assert_eq!((job.starts, job.journal_entries), (1, 1));
    pass(0.2).await;
    assert_eq!(daemon.status(&id).await["phase"], "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_signal_wakes_its_run_and_mistakes_are_named() {
    let daemon = Daemon::in_memory();
    daemon.define("ask", APPROVAL).await;
    let id = daemon.start("ask", "").await;
    pass(60.0).await;
    assert_eq!(daemon.status(&id).await["signals"], json!(["approve"]));

    let signal =
        async |name: &str, body: &str| daemon.request("POST", &format!("/{id}/signals/{name}"), body).await;
    assert!(matches!(signal("aprove", "").await, (400, cause) if cause.ends_with("it has approve\n")));
    assert_eq!(signal("approve", "yes").await.0, 400);
    assert_eq!(signal("approve", &" ".repeat(300_000)).await.0, 413);
    assert_eq!(signal("approve?key=1", "\"yes\"").await.0, 202);
    pass(0.1).await;
    assert_eq!(daemon.status(&id).await["output"], "yes");
    assert_eq!(signal("approve", "").await.0, 409);
    assert_eq!(signal("approve?key=2", "").await.0, 409);
    assert_eq!(signal("approve?key=1", "").await.0, 202);
}

#[tokio::test(start_paused = true)]
async fn a_signal_counts_by_when_it_was_sent_and_not_by_when_it_is_read() {
    for (sent_after, phase) in [(3500.0, "Succeeded"), (3700.0, "Failed")] {
        let mut daemon = Daemon::in_memory();
        daemon.define("ask", APPROVAL).await;
        let id = daemon.start("ask", "").await;
        pass(1.0).await;
        let resources = daemon.workflows.work().resources().clone();
        let mut sender = Daemon::on(daemon.store().clone(), resources, Default::default());
        sender.stop().await;

        let send = async {
            pass(sent_after).await;
            sender.json("POST", &format!("/{id}/signals/approve"), "").await;
        };
        tokio::join!(daemon.crash(7200.0), send);
        assert_eq!(daemon.end_of(&id).await["phase"], phase);
    }
}

#[tokio::test(start_paused = true)]
async fn no_signal_is_missed_whenever_it_comes() {
    let daemon = Daemon::in_memory();
    daemon.define("ask", APPROVAL).await;
    let start_and_signal = async |turns| {
        let id = daemon.start("ask", "").await;
        for _ in 0..turns {
            daemon.queue("ask").await;
        }
        daemon.json("POST", &format!("/{id}/signals/approve"), "").await;
        daemon.json("GET", &format!("/{id}?wait=1s"), "").await
    };
    for turns in 0..30 {
        assert_eq!(start_and_signal(turns % 10).await["phase"], "Succeeded");
    }
}

#[tokio::test(start_paused = true)]
async fn a_map_of_waits_is_not_replayed_for_each_of_them() {
    let daemon = Daemon::in_memory();
    let branch = "{startAt: a, states: {a: {type: Wait, duration: 100ms, end: true}}}";
    let map = format!("{{type: Map, itemsPath: $, maxConcurrency: 1, branches: [{branch}], end: true}}");
    daemon.define("many", &format!("{{startAt: each, states: {{each: {map}}}}}")).await;
    let id = daemon.start("many", &json!(vec![0; 1000]).to_string()).await;
    assert_eq!(daemon.end_of(&id).await["phase"], "Succeeded");
    let job = daemon.store().job(fissile_durable::JobId::parse(&id).unwrap()).await.unwrap().unwrap();
    assert!(job.starts < 110, "{}", job.starts);
}

#[tokio::test(start_paused = true)]
async fn a_busy_workflow_holds_up_neither_another_nor_a_cancellation() {
    let daemon = Daemon::in_memory();
    daemon.define("slow", &chain(&["sleep-200"])).await;
    daemon.define("quick", &chain(&["f"])).await;
    let mut ids = Vec::new();
    for _ in 0..300 {
        ids.push(daemon.start("slow", "").await);
    }
    pass(1.0).await;
    assert_eq!(daemon.functions.calls().len(), 256);

    let began = tokio::time::Instant::now();
    assert_eq!(daemon.status(&ids[299]).await["phase"], "Pending");
    for id in [&ids[299], &ids[0]] {
        assert_eq!(daemon.json("POST", &format!("/{id}/cancel"), "").await["phase"], "Cancelled");
    }
    assert_eq!(daemon.run("quick", "").await["phase"], "Succeeded");
    assert!(began.elapsed().as_millis() < 100);
    assert_eq!(daemon.end_of(&ids[298]).await["phase"], "Succeeded");
    assert_eq!(daemon.functions.calls().len(), 300);
}
