use fissile_resources::WorkflowRun;
use fissile_workflows::Phase;
use serde_json::json;

use crate::fixture::{Fixture, NAMESPACE, pass, waiting};

async fn annotate(fixture: &Fixture, name: &str, value: &str) {
    let set = |object: &mut WorkflowRun| {
        let annotations = object.metadata.annotations.get_or_insert_default();
        annotations.insert(WorkflowRun::CANCEL_ANNOTATION.into(), value.into());
    };
    fixture.resources.update(NAMESPACE, name, set).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_annotation_cancels_once_and_can_be_set_again_after_a_retry() {
    let mut fixture = Fixture::new();
    fixture.workflow("wait", waiting()).await;
    let id = fixture.run("a", "wait", json!(1)).await;
    annotate(&fixture, "a", "").await;
    pass("1s").await;
    assert_eq!(fixture.status("a").await.phase, "Running");

    for has_leader in [true, false] {
        annotate(&fixture, "a", "true").await;
        pass("100ms").await;
        assert_eq!(fixture.status("a").await.phase, "Cancelled");

        if !has_leader {
            fixture.lose_leader().await;
        }
        fixture.post(id, "retry").await;
        if !has_leader {
            fixture.lead();
        }
        pass("1m").await;
        let object = fixture.object("a").await.unwrap();
        assert_eq!((object.status.phase.as_str(), object.status.finished_at.as_str()), ("Running", ""));
        assert!(!object.is_cancel_requested());
    }

    fixture.post(id, "signals/go").await;
    pass("100ms").await;
    annotate(&fixture, "a", "true").await;
    pass("1m").await;
    assert_eq!(fixture.phase(id).await, Some(Phase::Succeeded));
    assert_eq!(fixture.status("a").await.phase, "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_cancelled_before_its_start_never_starts() {
    let fixture = Fixture::new();
    let id = fixture.run("a", "wait", json!(1)).await;
    pass("1s").await;
    annotate(&fixture, "a", "please").await;
    pass("10ms").await;
    assert_eq!(fixture.status("a").await.phase, "Cancelled");

    annotate(&fixture, "a", "").await;
    fixture.workflow("wait", waiting()).await;
    pass("1m").await;
    assert_eq!((fixture.phase(id).await, fixture.status("a").await.phase.as_str()), (None, "Cancelled"));
}
