use std::sync::atomic::Ordering::SeqCst;

use fissile_resources::{Resource, WorkflowRun};
use fissile_workflows::Phase;
use serde_json::json;

use crate::fixture::{Fixture, NAMESPACE, calling, pass, waiting};

#[tokio::test(start_paused = true)]
async fn a_run_starts_at_once_and_only_once() {
    let mut fixture = Fixture::new();
    fixture.workflow("echo", calling("echo")).await;
    let id = fixture.run("a", "echo", json!({"n": 1})).await;
    pass("5ms").await;
    let run = fixture.workflows.brief_status(id).await.unwrap().unwrap();
    assert_eq!(
        (run.phase, run.name.as_deref(), run.source.as_str()),
        (Phase::Succeeded, Some("a"), "object")
    );

    pass("1s").await;
    let writes = fixture.writes();
    fixture.lose_leader().await;
    fixture.lead();
    pass("1m").await;
    assert_eq!((fixture.calls(), fixture.writes()), (1, writes));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_expires_before_it_has_a_status_is_not_started_again() {
    let mut fixture = Fixture::new();
    // A run that ended at once could get its status before the leader is lost.
    let mut spec = calling("slow");
    spec["historyRetention"] = json!({"maxAge": "1s"});
    fixture.workflow("echo", spec).await;
    let id = fixture.run("a", "echo", json!(1)).await;
    pass("5ms").await;
    fixture.lose_leader().await;
    pass("2m").await;
    assert_eq!((fixture.phase(id).await, fixture.writes()), (None, 0));

    fixture.lead();
    pass("1s").await;
    assert_eq!((fixture.calls(), fixture.object("a").await, fixture.links().await), (1, None, 0));
}

#[tokio::test(start_paused = true)]
async fn restored_objects_are_not_run_again() {
    let source = Fixture::new();
    source.workflow("echo", calling("echo")).await;
    source.workflow("wait", waiting()).await;
    source.run("done", "echo", json!(1)).await;
    source.run("busy", "wait", json!(1)).await;
    pass("2s").await;

    let mut target = Fixture::new();
    target.lose_leader().await;
    target.workflow("echo", calling("echo")).await;
    target.workflow("wait", waiting()).await;
    for name in ["done", "busy"] {
        // Fission's objects have a status, and no annotation.
        let mut saved = source.object(name).await.unwrap();
        saved.metadata.annotations = None;
        target.create(&saved).await;
        let restore = |object: &mut WorkflowRun| object.status = saved.status.clone();
        target.resources.update_status(NAMESPACE, name, restore).await.unwrap();
    }
    let mut without_status = source.object("done").await.unwrap();
    without_status.metadata.name = Some("bare".into());
    target.create(&without_status).await;
    target.lead();
    pass("2s").await;

    assert_eq!((target.calls(), target.links().await), (0, 0));
    assert_eq!(target.status("done").await, source.status("done").await);
    for (name, cause) in [("busy", "not in this platform's durable store"), ("bare", "is a copy")] {
        let status = target.status(name).await;
        assert!(status.phase == "Failed" && status.cause.contains(cause), "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_workflow_is_awaited_for_ten_minutes() {
    let fixture = Fixture::new();
    let late = fixture.run("late", "late", json!(1)).await;
    let never = fixture.run("never", "never", json!(1)).await;
    pass("9m50s").await;
    let accepted = fixture.accepted("never").await;
    assert_eq!((accepted.is_true(), accepted.reason.as_str()), (false, "EngineError"));
    assert_eq!(accepted.message, "the workflow \"never\" doesn't exist");
    assert_eq!(fixture.status("never").await.phase, "Pending");

    fixture.workflow("late", calling("echo")).await;
    pass("5ms").await;
    assert_eq!(fixture.phase(late).await, Some(Phase::Succeeded));
    pass("30s").await;
    assert!(fixture.accepted("late").await.is_true());
    let status = fixture.status("never").await;
    assert_eq!((status.phase.as_str(), status.error_type.as_str()), ("Failed", "Fission.PermanentError"));

    fixture.workflow("never", calling("echo")).await;
    pass("1m").await;
    assert_eq!(fixture.phase(never).await, None);
}

#[tokio::test(start_paused = true)]
async fn an_invalid_workflow_or_input_fails_the_run_with_the_cause() {
    let fixture = Fixture::new();
    fixture.workflow("echo", calling("echo")).await;
    fixture.workflow("lost", json!({"startAt": "x", "states": {"a": {"type": "Succeed"}}})).await;
    fixture.workflow("shape", json!({"startAt": "a", "states": {"a": {"type": "Pass", "end": "yes"}}})).await;
    for (name, workflow, input, cause) in [
        ("a", "lost", json!(1), "spec.startAt"),
        ("b", "shape", json!(1), "spec.states.a.end"),
        ("c", "echo", json!("x".repeat(300_000)), "spec.input"),
        ("d", "", json!(1), "spec.workflowRef"),
    ] {
        fixture.run(name, workflow, input).await;
        pass("10ms").await;
        let status = fixture.status(name).await;
        assert!(status.phase == "Failed" && status.cause.contains(cause), "{status:?}");
    }
    assert_eq!(fixture.links().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_run_waits_for_room_in_its_queue() {
    let fixture = Fixture::with(|settings| settings.namespace_quota_bytes = 30_000);
    fixture.workflow("wait", waiting()).await;
    let first = fixture.run("first", "wait", json!("x".repeat(10_000))).await;
    pass("1s").await;
    fixture.run("second", "wait", json!("x".repeat(10_000))).await;
    pass("1m").await;
    let accepted = fixture.accepted("second").await;
    assert!(!accepted.is_true() && accepted.message.contains("is full"), "{accepted:?}");

    fixture.post(first, "signals/go").await;
    pass("1m").await;
    assert_eq!(fixture.status("second").await.phase, "Running");
    assert!(fixture.accepted("second").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn a_platform_without_a_lasting_store_starts_nothing_and_says_why() {
    let fixture = Fixture::with(|settings| settings.refuses_work = true);
    fixture.workflow("echo", calling("echo")).await;
    fixture.run("a", "echo", json!(1)).await;
    pass("1h").await;
    assert!(fixture.accepted("a").await.message.contains("PostgreSQL"));
    assert_eq!(fixture.status("a").await.phase, "Pending");
    pass("24h").await;
    assert_eq!((fixture.status("a").await.phase.as_str(), fixture.calls()), ("Failed", 0));
}

#[tokio::test(start_paused = true)]
async fn runs_start_once_the_cluster_has_the_crds() {
    let fixture = Fixture::new();
    fixture.observed.lacks_crds.store(true, SeqCst);
    fixture.workflow("echo", calling("echo")).await;
    fixture.run("a", "echo", json!(1)).await;
    pass("1m").await;
    assert_eq!(fixture.calls(), 0);

    fixture.observed.lacks_crds.store(false, SeqCst);
    pass("10s").await;
    let object = fixture.object("a").await.unwrap();
    assert_eq!(object.status.phase, "Succeeded");
    assert_eq!(object.annotation(WorkflowRun::STARTED_ANNOTATION), Some(object.uid()));
}
