use std::sync::atomic::Ordering::SeqCst;

use fissile_resources::{Condition, Kind, Query, Workflow, WorkflowRun};
use fissile_workflows::Phase;
use serde_json::{Value, json};

use crate::fixture::{Fixture, NAMESPACE, calling, pass, waiting};

#[tokio::test(start_paused = true)]
async fn a_status_has_the_output_or_the_error() {
    let fixture = Fixture::new();
    for function in ["echo", "long", "fail"] {
        fixture.workflow(function, calling(function)).await;
    }
    let input = json!({"id": i64::MAX, "none": null});
    fixture.run("exact", "echo", input.clone()).await;
    fixture.run("large", "echo", json!("x".repeat(70_000))).await;
    fixture.run("rounded", "long", json!(1)).await;
    fixture.run("failed", "fail", json!(1)).await;
    pass("100ms").await;

    let status = fixture.status("exact").await;
    assert_eq!(
        (status.phase.as_str(), &status.output, status.active_states.len()),
        ("Succeeded", &Some(input), 0)
    );
    assert!(!status.started_at.is_empty() && status.finished_at >= status.started_at);
    let types: Vec<_> = status.recent_events.iter().map(|event| event.type_.as_str()).collect();
    assert_eq!(types, ["RunStarted", "StepScheduled", "StepSucceeded", "RunSucceeded"]);
    assert_eq!(fixture.accepted("exact").await.reason, "AcceptedByController");
    for name in ["large", "rounded"] {
        let status = fixture.status(name).await;
        assert_eq!((status.output, status.output_ref.as_str()), (None, "4"), "{name}");
    }

    let status = fixture.status("failed").await;
    assert_eq!((status.phase.as_str(), status.error_type.as_str()), ("Failed", "OutOfStock"));
    assert_eq!(status.cause, format!("\"{}", "é".repeat(511)));
    let step = &status.recent_events[2];
    assert_eq!((step.state.as_str(), step.attempt, step.note.as_str()), ("call", 1, "OutOfStock"));
}

#[tokio::test(start_paused = true)]
async fn a_status_is_written_after_an_outage_and_in_a_form_that_fissions_crd_takes() {
    let fixture = Fixture::new();
    fixture.observed.has_fissions_crds.store(true, SeqCst);
    fixture.observed.refuses_statuses.store(true, SeqCst);
    fixture.workflow("echo", calling("echo")).await;
    fixture.run("a", "echo", json!([1])).await;
    pass("1m").await;
    assert_eq!((fixture.calls(), fixture.status("a").await.phase.as_str()), (1, ""));

    fixture.observed.refuses_statuses.store(false, SeqCst);
    pass("1m").await;
    let status = fixture.status("a").await;
    assert_eq!((status.phase.as_str(), status.output, status.output_ref.as_str()), ("Succeeded", None, "4"));
    let workflow: Workflow = fixture.resources.get(NAMESPACE, "echo").await.unwrap();
    assert!(workflow.status.conditions[0].is_true());
}

#[tokio::test(start_paused = true)]
async fn a_busy_run_gets_one_status_a_second_and_its_end_at_once() {
    let fixture = Fixture::new();
    let mut states = json!({"step100": {"type": "Succeed"}});
    states.as_object_mut().unwrap().extend((1..100).map(|number| {
        let next = format!("step{}", number + 1);
        (format!("step{number}"), json!({"type": "Task", "function": {"name": "slow"}, "next": next}))
    }));
    fixture.workflow("busy", json!({"startAt": "step1", "states": states})).await;
    let id = fixture.run("a", "busy", json!(1)).await;
    pass("5s").await;
    let status = fixture.status("a").await;
    let step: u32 = status.active_states[0].trim_start_matches("step").parse().unwrap();
    assert!(status.phase == "Running" && (35..=51).contains(&step), "{status:?}");

    while fixture.phase(id).await != Some(Phase::Succeeded) {
        pass("10ms").await;
    }
    pass("60ms").await;
    let status = fixture.status("a").await;
    assert_eq!((status.phase.as_str(), status.recent_events.len()), ("Succeeded", 20));
    assert_eq!(status.recent_events[19].seq, 200);
    assert!(fixture.writes() <= 13, "{}", fixture.writes());
}

#[tokio::test(start_paused = true)]
async fn many_runs_start_at_once_share_a_rate_and_then_cost_nothing() {
    const RUNS: usize = 200;
    let mut fixture = Fixture::new();
    fixture.workflow("wait", waiting()).await;
    fixture.workflow("echo", calling("echo")).await;
    for number in 0..RUNS {
        fixture.run(&format!("run-{number}"), "wait", json!(1)).await;
    }
    pass("2s").await;
    assert_eq!(fixture.links().await, RUNS as u64);
    assert!((100..=200).contains(&fixture.writes()), "{}", fixture.writes());

    // Neither its start nor the status of its end waits for the others' statuses.
    fixture.run("quick", "echo", json!(1)).await;
    pass("5ms").await;
    assert_eq!(fixture.calls(), 1);
    pass("700ms").await;
    assert_eq!(fixture.status("quick").await.phase, "Succeeded");

    pass("10s").await;
    let objects = fixture.resources.list::<WorkflowRun>(&Query::all()).await.unwrap();
    assert_eq!(objects.iter().filter(|object| object.status.active_states == ["wait"]).count(), RUNS);
    let requests = (fixture.observed.reads.load(SeqCst), fixture.writes());
    pass("1h").await;
    fixture.lose_leader().await;
    fixture.lead();
    pass("1m").await;
    assert_eq!((fixture.observed.reads.load(SeqCst), fixture.writes()), requests);
}

#[tokio::test(start_paused = true)]
async fn a_workflows_status_says_whether_it_is_valid() {
    let fixture = Fixture::new();
    let validated = async |name| {
        pass("10ms").await;
        let workflow: Value = fixture.resources.raw().get(Kind::WORKFLOW, NAMESPACE, name).await.unwrap();
        let condition: Condition =
            serde_json::from_value(workflow["status"]["conditions"][0].clone()).unwrap();
        assert_eq!(condition.type_, "Validated");
        condition
    };
    fixture.workflow("a", calling("echo")).await;
    let condition = validated("a").await;
    assert_eq!((condition.is_true(), condition.reason.as_str()), (true, "GraphValid"));

    let edit = |workflow: &mut Workflow| workflow.spec.start_at = "typo".into();
    fixture.resources.update(NAMESPACE, "a", edit).await.unwrap();
    let condition = validated("a").await;
    assert_eq!((condition.is_true(), condition.reason.as_str()), (false, "GraphInvalid"));
    assert!(condition.observed_generation == 2 && condition.message.contains("\"typo\""), "{condition:?}");

    fixture.workflow("b", json!({"startAt": "a", "states": {"a": {"type": "Pass", "end": "yes"}}})).await;
    assert!(validated("b").await.message.starts_with("spec.states.a.end"));
}
