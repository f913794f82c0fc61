use std::sync::atomic::Ordering::SeqCst;

use fissile_resources::{Kind, store::Mode};
use fissile_workflows::{NewRun, Phase};
use serde_json::json;

use crate::fixture::{Fixture, NAMESPACE, calling, pass, waiting};

#[tokio::test(start_paused = true)]
async fn deleting_an_object_erases_its_run_even_while_no_daemon_leads() {
    let mut fixture = Fixture::new();
    fixture.workflow("wait", waiting()).await;
    let first = fixture.run("first", "wait", json!(1)).await;
    let second = fixture.run("second", "wait", json!(1)).await;
    let kept = fixture.run("kept", "wait", json!(1)).await;
    let without_object = fixture.workflows.start(NewRun::new(NAMESPACE, "wait", "test")).await.unwrap().id;
    pass("1s").await;
    fixture.delete("first").await;
    pass("10ms").await;
    assert_eq!(fixture.phase(first).await, None);

    fixture.lose_leader().await;
    fixture.delete("second").await;
    let successor = fixture.run("second", "wait", json!(1)).await;
    // Nothing is erased before the objects have been listed.
    fixture.observed.lacks_crds.store(true, SeqCst);
    pass("1s").await;
    fixture.lead();
    pass("1m").await;
    assert_eq!(fixture.phase(second).await, Some(Phase::Running));

    fixture.observed.lacks_crds.store(false, SeqCst);
    pass("10s").await;
    assert_eq!((fixture.phase(second).await, fixture.links().await), (None, 2));
    for id in [kept, successor, without_object] {
        assert_eq!(fixture.phase(id).await, Some(Phase::Running));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cant_be_read_keeps_its_run() {
    let fixture = Fixture::new();
    fixture.workflow("wait", waiting()).await;
    let id = fixture.run("a", "wait", json!(1)).await;
    pass("1s").await;
    let store = fixture.resources.raw();
    let mut object = store.get(Kind::WORKFLOW_RUN, NAMESPACE, "a").await.unwrap();
    object["status"]["phase"] = 7.into();
    store.replace_status(Kind::WORKFLOW_RUN, object, Mode::Commit).await.unwrap();
    pass("1m").await;
    assert_eq!(fixture.phase(id).await, Some(Phase::Running));

    fixture.delete("a").await;
    pass("10ms").await;
    assert_eq!(fixture.phase(id).await, None);
}

#[tokio::test(start_paused = true)]
async fn an_object_goes_when_its_run_is_trimmed_deleted_or_expired() {
    let fixture = Fixture::new();
    let mut spec = calling("echo");
    spec["historyRetention"] = json!({"maxAge": "1h", "maxCount": 2});
    fixture.workflow("echo", spec).await;
    let mut ids = Vec::new();
    for name in ["trimmed", "expired", "deleted"] {
        ids.push(fixture.run(name, "echo", json!(1)).await);
        pass("1s").await;
    }
    fixture.run("refused", "echo", json!("x".repeat(300_000))).await;
    let remaining = async || {
        let mut names = Vec::new();
        for name in ["trimmed", "expired", "deleted", "refused"] {
            names.extend(fixture.object(name).await.map(|_| name));
        }
        names
    };

    pass("1m").await;
    assert_eq!(remaining().await, ["expired", "deleted", "refused"]);
    fixture.workflows.delete(ids[2]).await.unwrap();
    pass("58m").await;
    assert_eq!(remaining().await, ["expired", "refused"]);
    pass("3m").await;
    assert_eq!((remaining().await.len(), fixture.links().await, fixture.calls()), (0, 0, 3));
}
