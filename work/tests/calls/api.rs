//! Statuses, results, cancelling and dead letters.

use std::time::Duration;

use fissile_durable::{Ending, JobId, Write};
use fissile_invoke::{FunctionResponse, Invocation};
use fissile_protocol::feed::Submission;
use fissile_work::{api::Caller, calls};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::fixture::{Fixture, answer, not_run, pass, submission};

async fn public_call(fixture: &Fixture, body: &str) -> (String, String) {
    let reply =
        fixture.submit(Submission { request_digest: "digest".into(), ..submission("f", body, &[]) }).await;
    (reply.id(), reply.header("location").to_owned())
}

/// Follows `nextToken`, and gives the items of every page.
async fn all_pages(fixture: &Fixture, line: &str, field: &str) -> Vec<Value> {
    let mut items = Vec::new();
    let mut token = String::new();
    loop {
        let page = fixture.admin(&format!("{line}&token={token}")).await.json();
        items.extend(page[field].as_array().cloned().unwrap_or_default());
        token = page["nextToken"].as_str().unwrap().to_owned();
        if token.is_empty() {
            return items;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_ticket_gives_the_result_until_it_expires() {
    let fixture = Fixture::new(json!({})).await;
    fixture.router.script(|_| {
        let mut response = FunctionResponse::new(http::StatusCode::CREATED, "<b>done</b>");
        for (name, value) in
            [("content-type", "text/html"), ("content-encoding", "br"), ("set-cookie", "a=b")]
        {
            response.headers.insert(name, value.parse().unwrap());
        }
        Ok(response)
    });
    let _daemon = fixture.start();
    let (_, location) = public_call(&fixture, "sleep 5").await;
    let get = async |path: &str| fixture.request(Caller::Anybody, &format!("GET {path}/result"), "").await;
    pass(1.0).await;
    let early = get(&location).await;
    assert_eq!((early.status, &early.json()["state"]), (202, &json!("running")));

    pass(5.0).await;
    let result = get(&location).await;
    assert_eq!((result.status, result.text.as_str()), (200, "<b>done</b>"));
    for (name, value) in [
        ("x-fissile-status", "201"),
        ("content-type", "text/html"),
        ("content-encoding", "br"),
        ("content-security-policy", "sandbox"),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "no-store"),
        ("set-cookie", ""),
        ("x-fissile-truncated", ""),
    ] {
        assert_eq!(result.header(name), value, "{name}");
    }
    assert_eq!(get(&location[..location.len() - 1]).await.status, 404);
    pass(24.0 * 3600.0).await;
    assert_eq!(get(&location).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn the_public_sees_no_internals_and_nobody_else_sees_the_ticket() {
    let fixture = Fixture::new(json!({"maxAge": "1s"})).await;
    fixture.router.script(|_| not_run());
    let _daemon = fixture.start();
    let (id, location) = public_call(&fixture, "").await;
    pass(10.0).await;

    let status = fixture.request(Caller::Anybody, &format!("GET {location}"), "").await.json();
    assert_eq!(status["reason"], "expired");
    assert!(["namespace", "function", "cause"].iter().all(|field| status.get(field).is_none()), "{status}");
    let result = fixture.request(Caller::Anybody, &format!("GET {location}/result"), "").await;
    assert_eq!((result.status, result.text.trim()), (409, "the call has ended with no response: expired"));

    let ticket = location.rsplit('/').next().unwrap();
    for path in [format!("dlq/show?id={id}"), format!("invocations/{id}"), format!("invocations/{id}/result")]
    {
        let text = fixture.admin(&format!("GET /v1/async/{path}")).await.text;
        assert!(text.contains("10.0.0.1") && !text.contains(ticket), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_result_is_cut_and_marked() {
    let fixture = Fixture::new(json!({})).await;
    fixture.router.script(|_| Ok(FunctionResponse::new(http::StatusCode::OK, vec![b'x'; (10 << 20) + 1])));
    let _daemon = fixture.start();
    let id = fixture.call("f", "").await;
    pass(1.0).await;
    assert_eq!(fixture.status(&id).await["resultTruncated"], true);
    let result = fixture.admin(&format!("GET /v1/async/invocations/{id}/result")).await;
    assert_eq!((result.text.len(), result.header("x-fissile-truncated")), (10 << 20, "true"));
}

#[tokio::test(start_paused = true)]
async fn a_function_reaches_only_its_namespaces_calls_and_no_dead_letters() {
    let fixture = Fixture::new(json!({})).await;
    let id = fixture.call("f", "").await;
    let function = |namespace: &str| Caller::Function { namespace: namespace.into(), name: "g".into() };
    for (line, statuses) in [
        (format!("GET /v1/async/invocations/{id}"), [401, 404, 200]),
        (format!("GET /v1/async/invocations/{id}/result"), [401, 404, 202]),
        (format!("DELETE /v1/async/invocations/{id}"), [401, 404, 200]),
        ("GET /v1/async/invocations?namespace=shop&function=f".into(), [401, 403, 200]),
        ("GET /v1/async/queues?namespace=shop".into(), [401, 403, 200]),
        ("POST /v1/async/cancel?namespace=shop&function=f".into(), [401, 403, 200]),
        ("GET /v1/async/dlq/list".into(), [403; 3]),
        (format!("GET /v1/async/dlq/show?id={id}"), [403; 3]),
        ("POST /v1/async/dlq/redrive".into(), [403; 3]),
        ("POST /v1/async/dlq/purge".into(), [403; 3]),
    ] {
        for (caller, status) in
            [Caller::Anybody, function("bank"), function("shop")].into_iter().zip(statuses)
        {
            assert_eq!(fixture.request(caller, &line, "").await.status, status, "{line}");
        }
    }
    let queues = fixture.request(function("bank"), "GET /v1/async/queues", "").await;
    assert_eq!(queues.json(), json!({"queues": []}));
}

#[tokio::test(start_paused = true)]
async fn cancelling_drops_a_running_call_at_once() {
    let fixture = Fixture::new(json!({"maxConcurrency": 1})).await;
    let _daemon = fixture.start();
    let running = fixture.call("f", "sleep 100").await;
    let next = fixture.call("f", "").await;
    pass(1.0).await;
    let cancel = async |id: &str| fixture.admin(&format!("DELETE /v1/async/invocations/{id}")).await;
    assert_eq!(cancel(&running).await.json()["state"], "cancelled");
    pass(0.01).await;
    assert_eq!(fixture.router.in_flight(), 0);
    assert_eq!(fixture.summary(&next).await, "succeeded 1");
    assert_eq!([cancel(&running).await.status, cancel(&next).await.status], [200, 409]);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_listed_in_pages_and_cancelled_whole() {
    let fixture = Fixture::new(json!({})).await;
    let _daemon = fixture.start();
    join_all((0..1100).map(|_| fixture.call("f", "sleep 100"))).await;
    pass(1.0).await;
    let list = "GET /v1/async/invocations?namespace=shop&function=f&limit=30";
    assert_eq!(all_pages(&fixture, list, "invocations").await.len(), 1100);
    assert_eq!(all_pages(&fixture, &format!("{list}&state=running"), "invocations").await.len(), 32);

    let cancelled = fixture.admin("POST /v1/async/cancel?namespace=shop&function=f").await;
    assert_eq!(cancelled.json(), json!({"count": 1100}));
    pass(0.01).await;
    assert_eq!((fixture.router.in_flight(), fixture.router.calls().len()), (0, 32));
}

#[tokio::test(start_paused = true)]
async fn a_redrive_restarts_the_attempts_and_the_age_and_has_no_delay() {
    let fixture = Fixture::new(json!({"maxAge": "1m"})).await;
    fixture.router.script(|_| answer(500));
    let _daemon = fixture.start();
    let id = fixture.submit(submission("f", "hi", &[("x-fissile-delay", "1h")])).await.id();
    pass(7200.0).await;
    let shown = fixture.admin(&format!("GET /v1/async/dlq/show?id={id}")).await.json();
    assert_eq!((&shown["attempts"], &shown["envelope"]["body"]), (&json!(3), &json!("aGk=")));

    fixture.router.script(|_| answer(200));
    let ids = json!({"ids": [id, &id[9..], "unknown"]}).to_string();
    let redriven = fixture.request(Caller::Administrator, "POST /v1/async/dlq/redrive", &ids).await;
    assert_eq!(redriven.json(), json!({"count": 1}));
    pass(0.01).await;
    assert_eq!(fixture.summary(&id).await, "succeeded 1");
}

#[tokio::test(start_paused = true)]
async fn dead_letters_are_filtered_before_paging_and_a_redrive_of_all_ends() {
    let fixture = Fixture::new(json!({})).await;
    let dead = |(namespace, function)| {
        Write::Enqueue(calls::dead_letter(
            "t",
            &Invocation::new(namespace, function),
            None,
            "http_4xx",
            "no",
            1,
        ))
    };
    let targets = std::iter::repeat_n(("shop", "f"), 1100).chain([("shop", "g:prod"), ("bank", "f")]);
    fixture.work.store().commit(targets.map(dead).collect()).await.unwrap();
    for (filter, count) in
        [("limit=bad", 1102), ("namespace=bank", 1), ("function=g", 1), ("function=f", 1101)]
    {
        let messages = all_pages(&fixture, &format!("GET /v1/async/dlq/list?{filter}"), "messages").await;
        assert_eq!(messages.len(), count, "{filter}");
    }

    let post = async |path: &str, body| {
        fixture.request(Caller::Administrator, &format!("POST /v1/async/dlq/{path}"), body).await
    };
    for (path, body) in
        [("redrive", ""), ("purge", r#"{"ids": []}"#), ("purge", r#"{"id": "a"}"#), ("purge?queue=x", "")]
    {
        assert_eq!(post(path, body).await.status, 400, "{path} {body}");
    }
    fixture.router.script(|_| answer(400));
    let _daemon = fixture.start();
    assert_eq!(post("redrive?namespace=shop&function=f", r#"{"all": true}"#).await.json()["count"], 1100);
    pass(1.0).await;
    assert_eq!(fixture.router.calls().len(), 1100);
    assert_eq!(post("purge?namespace=shop", "").await.json()["count"], 1101);
    assert_eq!(post("purge", "").await.json()["count"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_was_not_kept_is_gone_and_an_empty_one_is_not() {
    let fixture = Fixture::new(json!({})).await;
    for (length, expected) in [(json!(5), 410), (json!(null), 410), (json!(0), 200)] {
        let id = fixture.call("f", "").await;
        let outcome = json!({"condition": "Success", "statusCode": 200, "response": {"length": length}});
        let ending = Ending {
            outcome: outcome.to_string().into(),
            keep_for: Duration::from_secs(60),
            ..Ending::default()
        };
        let queue = calls::Lane::Function("f".into()).queue("shop");
        fixture
            .work
            .store()
            .write(Write::Cancel(queue, JobId::parse(&id[9..]).unwrap(), ending))
            .await
            .unwrap();

        assert_eq!(fixture.admin(&format!("GET /v1/async/invocations/{id}/result")).await.status, expected);
        let status = fixture.status(&id).await;
        assert_eq!((status["resultDropped"] == true, status.get("resultTruncated")), (expected == 410, None));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_are_listed_by_how_they_have_ended() {
    let fixture = Fixture::new(json!({})).await;
    let cancelled = fixture.call("f", "").await;
    fixture.admin(&format!("DELETE /v1/async/invocations/{cancelled}")).await;
    join_all((0..1010).map(|index| fixture.call("f", if index < 5 { "bad" } else { "" }))).await;
    fixture.router.script(|call| answer(if call.body == "bad" { 400 } else { 200 }));
    let _daemon = fixture.start();
    pass(1.0).await;
    for (state, limit, count) in [("succeeded", 300, 1005), ("failed", 2, 5), ("cancelled", 1, 1)] {
        let line = format!("GET /v1/async/invocations?namespace=shop&function=f&state={state}&limit={limit}");
        let listed = all_pages(&fixture, &line, "invocations").await;
        assert_eq!(listed.len(), count);
        assert!(listed.iter().all(|status| status["state"] == state));
    }
}
