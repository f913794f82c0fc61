//! Sub-workflows.

use serde_json::json;

use crate::fixture::{Daemon, answer, chain, header, pass};
use crate::waits::APPROVAL;

fn parent_of(child: &str) -> String {
    format!(
        "{{startAt: sub, states: {{sub: {{type: Task, workflow: {child}, resultPath: $.child, end: true}}}}}}"
    )
}

#[tokio::test(start_paused = true)]
async fn a_retry_of_the_parent_resumes_the_child_at_its_failed_step() {
    let daemon = Daemon::in_memory();
    daemon.define("parent", &parent_of("child")).await;
    daemon.define("child", &chain(&["f", "g"])).await;
    daemon
        .functions
        .script(|call| (call.function == "g").then(|| answer(402, r#"{"errorType": "Declined"}"#)));
    let id = daemon.start("parent", r#"{"n": 1}"#).await;
    assert_eq!(daemon.end_of(&id).await["errorType"], "Declined");

    daemon.functions.script(|_| None);
    daemon.json("POST", &format!("/{id}/retry"), "").await;
    assert_eq!(daemon.end_of(&id).await["output"], json!({"n": 1, "child": {"n": 1}}));
    assert_eq!(daemon.functions.states(), "a b b");
    let child = daemon.status(header(&daemon.functions.calls()[0], "run")).await;
    assert_eq!((&child["parent"], &child["source"]), (&json!(id), &json!("workflow/parent")));
}

#[tokio::test(start_paused = true)]
async fn a_retry_repeats_no_step_of_a_child_that_is_gone() {
    let daemon = Daemon::in_memory();
    daemon.define("parent", &parent_of("child")).await;
    daemon.define("child", &chain(&["f", "g"])).await;
    daemon.functions.script(|call| (call.function == "g").then(|| answer(402, "")));
    let id = daemon.start("parent", "").await;
    assert_eq!(daemon.end_of(&id).await["phase"], "Failed");
    let child = header(&daemon.functions.calls()[0], "run").to_owned();
    daemon.request("DELETE", &format!("/{child}"), "").await;

    daemon.functions.script(|_| None);
    for _ in 0..2 {
        daemon.json("POST", &format!("/{id}/retry"), "").await;
        let end = daemon.end_of(&id).await;
        assert!(
            end["cause"].as_str().is_some_and(|cause| cause.contains("has expired or been deleted")),
            "{end}"
        );
    }
    assert_eq!(daemon.functions.states(), "a b");
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_goes_down_to_the_child_and_up_from_it() {
    let daemon = Daemon::in_memory();
    daemon.define("parent", &parent_of("child")).await;
    daemon.define("child", APPROVAL).await;
    let id = daemon.start("parent", "").await;
    pass(1.0).await;
    assert_eq!(daemon.queue("parent").await.running, 0);
    let child = daemon.json("GET", "?workflow=child", "").await["runs"][0]["id"].as_str().unwrap().to_owned();

    daemon.json("POST", &format!("/{id}/cancel"), "").await;
    assert_eq!(daemon.end_of(&child).await["phase"], "Cancelled");
    daemon.json("POST", &format!("/{id}/retry"), "").await;
    pass(1.0).await;
    daemon.json("POST", &format!("/{child}/cancel"), "").await;
    assert_eq!(daemon.end_of(&id).await["errorType"], "Fission.Cancelled");
}

#[tokio::test(start_paused = true)]
async fn a_missing_child_and_endless_recursion_are_errors() {
    let daemon = Daemon::in_memory();
    daemon.define("orphan", &parent_of("absent")).await;
    assert_eq!(daemon.run("orphan", "").await["cause"], "the workflow \"absent\" doesn't exist");
    daemon.define("again", &parent_of("again")).await;
    assert_eq!(daemon.run("again", "").await["errorType"], "Fission.LimitExceeded");
    assert_eq!(daemon.queue("again").await.finished, 11);
}

#[tokio::test(start_paused = true)]
async fn a_map_of_children_starts_each_once_through_crashes() {
    let mut daemon = Daemon::in_memory();
    let branch = "{startAt: sub, states: {sub: {type: Task, workflow: child, end: true}}}";
    let map = format!("{{type: Map, itemsPath: $, maxConcurrency: 40, branches: [{branch}], end: true}}");
    daemon.define("parent", &format!("{{startAt: each, states: {{each: {map}}}}}")).await;
    daemon.define("child", &chain(&["sleep-1"])).await;
    let items = json!((0..400).collect::<Vec<_>>());
    let id = daemon.start("parent", &items.to_string()).await;
    for seconds in [2.5, 17.0] {
        pass(seconds).await;
        daemon.crash(0.1).await;
    }
    assert_eq!(daemon.end_of(&id).await["output"], items);
    assert_eq!(daemon.queue("child").await.finished, 400);
}

#[tokio::test(start_paused = true)]
async fn children_keep_to_the_quota_and_a_loop_of_refusals_can_be_cancelled() {
    let mut settings = fissile_work::Settings::default();
    settings.namespace_quota_bytes = 12 << 20;
    let daemon = Daemon::with_settings(settings);
    let branch = "{startAt: sub, states: {sub: {type: Task, workflow: child, end: true}}}";
    let fields = "itemsPath: $.items, itemParameters: {text.$: $.text}, maxConcurrency: 1000";
    let map = format!("{{type: Map, {fields}, branches: [{branch}], end: true}}");
    daemon.define("parent", &format!("{{startAt: each, states: {{each: {map}}}}}")).await;
    daemon.define("child", APPROVAL).await;
    let end =
        daemon.run("parent", &json!({"items": vec![0; 1000], "text": "x".repeat(1 << 20)}).to_string()).await;
    assert_eq!(end["cause"]["errorType"], "Fission.LimitExceeded");
    pass(1.0).await;
    let children = daemon.queue("child").await;
    assert!(children.items == 0 && children.finished < 12, "{children:?}");

    let task = "{type: Task, workflow: absent, catch: [{errorType: Fission.All, next: sub}], end: true}";
    daemon.define("again", &format!("{{startAt: sub, states: {{sub: {task}}}}}")).await;
    let id = daemon.start("again", "").await;
    while daemon.status(&id).await["revision"].as_u64() < Some(5) {}
    assert_eq!(daemon.json("POST", &format!("/{id}/cancel"), "").await["phase"], "Cancelled");
}
