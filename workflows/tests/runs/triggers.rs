//! Runs that triggers start.

use fissile_invoke::{Invocation, InvokeError, Invoker};
use fissile_work::{Settings, calls::RunOrigin};
use fissile_workflows::RunStarter;
use serde_json::{Value, json};

use crate::fixture::Daemon;

const ECHO: &str = "{startAt: a, states: {a: {type: Pass, end: true}}}";

fn message(source: &str, scope: &str, id: &str, body: &'static str) -> Invocation {
    let mut invocation = Invocation::new("shop", "workflow/w");
    RunOrigin::set_source(&mut invocation, source);
    RunOrigin::set_scope(&mut invocation, scope);
    invocation.set_header("x-fission-mqtrigger-message-id", id);
    Invocation { body: body.into(), ..invocation }
}

async fn start(daemon: &Daemon, invocation: Invocation) -> Result<String, InvokeError> {
    let starter = RunStarter::new(daemon.workflows.clone(), daemon.functions.clone());
    let body = starter.invoke(&invocation).await?.body.unwrap();
    Ok(serde_json::from_slice::<Value>(&body).unwrap()["runId"].as_str().unwrap().to_owned())
}

#[tokio::test(start_paused = true)]
async fn only_a_repeat_of_the_same_message_shares_its_run() {
    let daemon = Daemon::in_memory();
    daemon.define("w", ECHO).await;
    let first = start(&daemon, message("mqtrigger/a", "", "7", "1")).await.unwrap();
    assert_eq!(daemon.json("GET", &format!("/{first}?wait=5s"), "").await["source"], "mqtrigger/a");
    assert_eq!(start(&daemon, message("mqtrigger/a", "", "7", "1")).await.unwrap(), first);

    for other in [
        message("mqtrigger/b", "", "7", "1"),
        message("mqtrigger/a", "replay", "7", "1"),
        message("mqtrigger/a", "", "8", "1"),
        message("mqtrigger/a", "", "7", "2"),
    ] {
        assert_ne!(start(&daemon, other).await.unwrap(), first);
    }
    assert!(daemon.functions.calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_watchs_run_is_told_the_type_of_the_change() {
    let daemon = Daemon::in_memory();
    daemon.define("w", ECHO).await;
    let mut change = message("watch/jobs", "", "7", r#"{"kind": "Job"}"#);
    change.set_header("x-kubernetes-event-type", "DELETED");
    let id = start(&daemon, change).await.unwrap();
    let run = daemon.json("GET", &format!("/{id}?wait=5s"), "").await;
    assert_eq!(run["output"], json!({"type": "DELETED", "object": {"kind": "Job"}}));
}

#[tokio::test(start_paused = true)]
async fn a_platform_without_a_store_keeps_the_message_waiting() {
    let mut settings = Settings::default();
    settings.refuses_work = true;
    let daemon = Daemon::with_settings(settings);
    daemon.define("w", ECHO).await;
    let error = start(&daemon, message("mqtrigger/a", "", "7", "1")).await.unwrap_err();
    assert!(matches!(&error, InvokeError::NotRun(cause) if cause.contains("PostgreSQL")), "{error}");
}
