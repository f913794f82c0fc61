//! Runs that are started by routes, timers, topics and functions.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fissile_tests::{Platform, Reply, assert_has, until};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::with_shell;

const OBJECTS: &str = "/apis/fission.io/v1/namespaces/default";

async fn create(platform: &Platform, kind: &str, name: &str, spec: Value) -> Reply {
    let object =
        json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let request = platform.api(Method::POST, &format!("{OBJECTS}/{}s", kind.to_lowercase()));
    Reply::of(request.header("content-type", "application/json").body(object.to_string())).await
}

/// A workflow that has one state.
async fn workflow(platform: &Platform, name: &str, state: Value) {
    let reply = create(platform, "Workflow", name, json!({"startAt": "a", "states": {"a": state}})).await;
    assert_eq!(reply.status, 201, "{reply:?}");
}

/// Makes the route `/<workflow>`, and waits until the router has it.
async fn route(platform: &Platform, workflow: &str) {
    platform.ok(&format!("route create --name {workflow} --url /{workflow} --workflow {workflow}")).await;
    until("the route", async || match platform.get(&format!("/{workflow}")).await {
        reply if reply.status == 405 => Ok(()),
        reply => Err(reply),
    })
    .await;
}

fn post(platform: &Platform, path: &str, body: &str) -> RequestBuilder {
    platform.request(Method::POST, path).body(body.to_owned())
}

fn header<'a>(reply: &'a Reply, name: &str) -> &'a str {
    reply.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

async fn result(platform: &Platform, location: &str) -> Reply {
    until("the run's end", async || match platform.get(&format!("{location}/result")).await {
        reply if reply.status == 202 => Err(reply),
        reply => Ok(reply),
    })
    .await
}

async fn await_successes(platform: &Platform, workflow: &str, count: u32) {
    until(&format!("{count} runs of {workflow}"), async || {
        let metrics = platform.metrics().await;
        let parts = ["fissile_workflow_runs_total", &format!("workflow=\"{workflow}\""), "Succeeded"];
        let line = metrics.lines().find(|line| parts.iter().all(|part| line.contains(part)));
        if line.is_some_and(|line| line.ends_with(&format!(" {count}"))) {
            Ok(())
        } else {
            Err(line.map(str::to_owned))
        }
    })
    .await;
}

#[tokio::test]
async fn a_route_answers_with_the_result_or_a_ticket_and_knows_a_key() {
    let platform = with_shell().await;
    // A function of the same name must never be called in the workflow's place.
    platform.write("echo.sh", "printf \"function$HTTP_X_FISSION_WORKFLOW_RUN\"");
    platform.ok("fn create --name echo --env sh --code echo.sh --url /function").await;
    route(&platform, "echo").await;
    let missing = Reply::of(post(&platform, "/echo", "1")).await;
    assert_eq!((missing.status, missing.body.trim()), (404, "the workflow \"echo\" doesn't exist"));
    until("the route's status", async || {
        let status = platform.json("route get --name echo").await["status"].to_string();
        if status.contains("WorkflowNotFound") { Ok(()) } else { Err(status) }
    })
    .await;
    workflow(&platform, "echo", json!({"type": "Pass", "end": true})).await;
    platform.ok("route wait --name echo").await;
    assert_has(&platform.ok("route list --workflow echo").await, &["workflow/echo", "POST"]);
    assert!(!platform.ok("route list --function echo").await.contains("workflow/echo"));

    let order = r#"{"id":12345678901234567890123,"to":"Müller"}"#;
    let keyed = |name, body| Reply::of(post(&platform, "/echo", body).header(name, "order-7"));
    let first = keyed("idempotency-key", order).await;
    assert_eq!((first.status, &*first.body, header(&first, "x-fissile-duplicate")), (200, order, ""));
    let id = header(&first, "x-fissile-run-id");
    let again = keyed("idempotency-key", order).await;
    assert_eq!((again.status, &*again.body, header(&again, "x-fissile-duplicate")), (200, order, "true"));
    assert_eq!(header(&again, "location"), header(&first, "location"));
    let other = keyed("x-fission-dedup-key", "{}").await;
    assert_eq!((other.status, other.json(), header(&other, "location")), (202, json!({"runId": id}), ""));
    await_successes(&platform, "echo", 1).await;

    let accepted =
        Reply::of(post(&platform, "/echo", "\u{feff}7\r\n").header("x-fission-invoke-mode", "async")).await;
    assert_eq!(accepted.status, 202, "{accepted:?}");
    let location = header(&accepted, "location");
    assert_eq!(result(&platform, location).await.body, "7");
    assert_eq!(platform.get(location).await.json()["phase"], "Succeeded");
    assert_eq!(platform.get(&format!("/_fissile/invocations/run-{id}/wrong/result")).await.status, 404);
    assert_eq!(Reply::of(platform.request(Method::DELETE, location)).await.status, 405);

    assert_eq!(Reply::of(post(&platform, "/echo", "")).await.body, "null");
    assert_eq!(Reply::of(post(&platform, "/echo", "a=1")).await.status, 400);
    assert_eq!(Reply::of(post(&platform, "/echo", "1").header("x-fissile-delay", "1s")).await.status, 400);
    let two_keys =
        post(&platform, "/echo", "1").header("idempotency-key", "a").header("x-fission-dedup-key", "b");
    assert_eq!(Reply::of(two_keys).await.status, 400);

    platform.serves("/function", "function").await;
    let forged = platform.request(Method::GET, "/function").header("x-fission-workflow-run", "forged");
    assert_eq!(Reply::of(forged).await.body, "function");
    let metrics = platform.metrics().await;
    let counts_route =
        |line: &str| line.starts_with("http_requests_total") && line.contains("path=\"/echo\"");
    assert!(metrics.lines().any(counts_route) && !metrics.contains("workflow/echo"), "{metrics}");
}

#[tokio::test]
async fn a_route_reports_failures_without_the_platforms_causes_and_outlasts_its_caller() {
    let platform = Platform::start().await;
    workflow(&platform, "own", json!({"type": "Fail", "errorType": "Declined", "cause": "no funds"})).await;
    workflow(&platform, "broken", json!({"type": "Task", "function": {"name": "secret"}, "end": true})).await;
    workflow(&platform, "slow", json!({"type": "Wait", "duration": "1s", "end": true})).await;
    let states = json!({"a": {"type": "Wait", "duration": "1h", "end": true}});
    create(&platform, "Workflow", "late", json!({"startAt": "a", "states": states, "timeout": "100ms"}))
        .await;
    let reference = json!({"type": "workflow", "name": "own"});
    let cors = json!({"allowOrigins": ["https://shop.test"]});
    let spec =
        json!({"relativeurl": "/own", "methods": ["POST"], "functionref": reference, "corsConfig": cors});
    assert_eq!(create(&platform, "HTTPTrigger", "own", spec).await.status, 201);
    for name in ["broken", "slow", "late"] {
        route(&platform, name).await;
    }

    let preflight = platform.request(Method::OPTIONS, "/own").header("access-control-request-method", "POST");
    let preflight = Reply::of(preflight.header("origin", "https://shop.test")).await;
    assert_eq!((preflight.status, header(&preflight, "x-fissile-run-id")), (204, ""));
    let own = Reply::of(post(&platform, "/own", "").header("origin", "https://shop.test")).await;
    let id = header(&own, "x-fissile-run-id");
    let expected = json!({"runId": id, "phase": "Failed", "errorType": "Declined", "cause": "no funds"});
    assert_eq!((own.status, own.json()), (500, expected));
    assert_has(header(&own, "access-control-expose-headers"), &["X-Fissile-Run-Id"]);

    let broken = Reply::of(post(&platform, "/broken", "")).await;
    assert_eq!((broken.status, &broken.json()["errorType"]), (500, &json!("Fission.PermanentError")));
    assert!(!broken.body.contains("secret"), "{broken:?}");
    assert_eq!(Reply::of(post(&platform, "/late", "")).await.status, 504);

    assert!(post(&platform, "/slow", "1").timeout(Duration::from_millis(700)).send().await.is_err());
    await_successes(&platform, "slow", 1).await;
    platform.ok("route update --name slow --invocation-mode async").await;
    until("a 202", async || {
        Some(Reply::of(post(&platform, "/slow", "")).await).filter(|it| it.status == 202).ok_or("200")
    })
    .await;

    // Only a trigger may name a workflow, and never with an alias.
    let task = json!({"a": {"type": "Task", "function": reference, "end": true}});
    assert_eq!(
        create(&platform, "Workflow", "bad", json!({"startAt": "a", "states": task})).await.status,
        422
    );
    assert_has(&platform.fails("route update --name slow --function-alias prod").await, &["--function"]);
    assert_has(
        &platform.fails("timer create --cron @daily --function f --workflow own").await,
        &["--workflow"],
    );
    let canary = "canary create --name c --httptrigger slow --newfunction slow --oldfunction old";
    assert_has(&platform.fails(canary).await, &["has no weight"]);
}

/// Waits until the topic `started` has this many events, and gives their runs' ids.
async fn started(platform: &Platform, count: usize) -> Vec<String> {
    until(&format!("{count} runs"), async || {
        let peeked = platform.json("topic peek --topic started --limit 100").await;
        let mut ids = Vec::new();
        for event in peeked["events"].as_array().unwrap() {
            let payload = BASE64_STANDARD.decode(event["payload"].as_str().unwrap()).unwrap();
            ids.push(
                serde_json::from_slice::<Value>(&payload).unwrap()["runId"].as_str().unwrap().to_owned(),
            );
        }
        if ids.len() >= count { Ok(ids) } else { Err(ids) }
    })
    .await
}

#[tokio::test]
async fn events_and_ticks_start_runs_and_a_replay_starts_new_ones() {
    let platform = with_shell().await;
    let ledger = platform.path("inputs");
    platform.write("note.sh", format!("echo \"$(cat)\" >> {}", ledger.display()));
    platform.ok("fn create --name note --env sh --code note.sh").await;
    let inputs = async |count: usize| {
        until(&format!("{count} inputs"), async || {
            let text = std::fs::read_to_string(&ledger).unwrap_or_default();
            let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            if lines.len() == count { Ok(lines) } else { Err(lines) }
        })
        .await
    };

    platform
        .ok("mqt create --name orders --workflow note --mqtype statestore --topic orders --resptopic started")
        .await;
    for payload in ["1", "1", "tea"] {
        platform.ok(&format!("topic publish --topic orders --data {payload}")).await;
    }
    until("the trigger to name the workflow", async || {
        let status = platform.json("mqt get --name orders").await["status"].to_string();
        if status.contains(r#"the workflow \"note\" doesn't exist"#) { Ok(()) } else { Err(status) }
    })
    .await;
    platform.ok("timer create --name nightly --workflow note --cron @yearly").await;
    assert_has(
        &platform.fails("timer run --name nightly --wait").await,
        &["the workflow \"note\" doesn't exist"],
    );

    workflow(&platform, "note", json!({"type": "Task", "function": {"name": "note"}, "end": true})).await;
    assert_eq!(inputs(2).await, [1, 1]);
    until("a dead letter", async || {
        let letters = platform.json("fn dlq list").await.to_string();
        if letters.contains("can't be an input of the workflow") { Ok(()) } else { Err(letters) }
    })
    .await;

    platform.ok("topic replay --trigger orders --from 2").await;
    let ids = started(&platform, 3).await;
    assert!(ids[0] != ids[1] && ids[1] != ids[2], "{ids:?}");
    assert_eq!(inputs(3).await, [1, 1, 1]);

    assert_has(&platform.ok("timer run --name nightly --wait").await, &["runId"]);
    let tick = inputs(4).await.remove(3);
    assert_eq!(tick["timer"], "nightly");
    assert!(tick["scheduledAt"].as_str().unwrap().ends_with('Z'), "{tick}");
    platform.ok("timer update --name nightly --cron '@every 1s'").await;
    until("a tick's run", async || {
        let text = std::fs::read_to_string(&ledger).unwrap();
        if text.matches("nightly").count() >= 2 { Ok(()) } else { Err(text) }
    })
    .await;
}

const PYTHON_STEP: &str = r#"
from flask import request

def main():
    item = request.get_json()
    if item == "none left":
        return {"errorType": "OutOfStock", "cause": {"left": 0}}, 409
    return item * 2 if isinstance(item, int) else {"status": "seen", "item": item or None}
"#;

const PYTHON_CLIENT: &str = r#"
import fissile

def main():
    runs = fissile.workflows
    first = runs.start("step", 21, key="a&b=ü")
    seen = [runs.wait(first, 20), runs.start("step", 1, key="a&b=ü") == first]
    seen += [runs.wait(runs.start("step", "tea")), runs.wait(runs.start("step"))]
    try:
        runs.wait(runs.start("step", "none left"))
    except runs.RunFailed as error:
        seen.append([error.phase, error.error_type, error.cause])

    waiting = runs.start("approval")
    try:
        runs.wait(waiting, 0.05)
    except TimeoutError:
        seen.append(runs.status(waiting)["workflow"])
    runs.signal(waiting, "approve", {"by": "Ada"}, key="1")
    seen += [runs.wait(waiting), runs.cancel(runs.start("approval"))["phase"]]
    try:
        runs.start("missing")
    except fissile.Error as error:
        seen.append(error.code)
    return seen
"#;

const NODE_STEP: &str = r#"
module.exports = async ({ request }) => {
  const item = request.body;
  if (item === "none left") return { status: 409, body: { errorType: "OutOfStock", cause: { left: 0 } } };
  return typeof item === "number" ? item * 2 : { status: "seen", item: typeof item === "string" ? item : null };
};
"#;

const NODE_CLIENT: &str = r#"
const { workflows: runs } = require("fissile");

module.exports = async () => {
  const first = await runs.start("step", 21, { key: "a&b=ü" });
  const seen = [await runs.wait(first, 20), (await runs.start("step", 1, { key: "a&b=ü" })) === first];
  seen.push(await runs.wait(await runs.start("step", "tea")), await runs.wait(await runs.start("step")));
  const failure = await runs.wait(await runs.start("step", "none left")).catch((error) => error);
  if (failure instanceof runs.RunFailed) seen.push([failure.phase, failure.errorType, failure.cause]);

  const waiting = await runs.start("approval");
  const late = await runs.wait(waiting, 0.05).catch((error) => error);
  if (late.name === "TimeoutError") seen.push((await runs.status(waiting)).workflow);
  await runs.signal(waiting, "approve", { by: "Ada" }, { key: "1" });
  seen.push(await runs.wait(waiting), (await runs.cancel(await runs.start("approval"))).phase);
  seen.push(await runs.start("missing").catch((error) => error.code));
  return { status: 200, body: seen };
};
"#;

async fn assert_module_and_step_work(environment: &str, extension: &str, step: &str, client: &str) {
    let platform = Platform::start().await;
    platform.ok(&format!("env create --name e --image fission/{environment}-env --poolsize 1")).await;
    for (name, code) in [("step", step), ("client", client)] {
        platform.write(&format!("{name}.{extension}"), code);
        platform
            .ok(&format!("fn create --name {name} --env e --code {name}.{extension} --url /{name}"))
            .await;
    }
    workflow(&platform, "step", json!({"type": "Task", "function": {"name": "step"}, "end": true})).await;
    workflow(&platform, "approval", json!({"type": "Wait", "signal": "approve", "end": true})).await;

    let seen: Value = serde_json::from_str(&crate::body(&platform, "/client").await).unwrap();
    let expected = json!([
        42,
        true,
        {"status": "seen", "item": "tea"},
        {"status": "seen", "item": null},
        ["Failed", "OutOfStock", {"left": 0}],
        "approval",
        {"by": "Ada"},
        "Cancelled",
        "not_found",
    ]);
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn a_python_function_starts_and_follows_runs_and_is_a_step() {
    assert_module_and_step_work("python", "py", PYTHON_STEP, PYTHON_CLIENT).await;
}

#[tokio::test]
async fn a_node_function_starts_and_follows_runs_and_is_a_step() {
    assert_module_and_step_work("node", "js", NODE_STEP, NODE_CLIENT).await;
}
