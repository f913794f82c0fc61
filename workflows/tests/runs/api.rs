//! Keys, lists, histories, rights, quotas and expiry.

use fissile_work::{Settings, api::Caller};
use serde_json::{Value, json};

use crate::fixture::{Daemon, answer, chain, pass};
use crate::waits::APPROVAL;

#[tokio::test(start_paused = true)]
async fn a_key_starts_one_run_until_that_has_expired() {
    let daemon = Daemon::in_memory();
    daemon.define("order", &format!("historyRetention: {{maxAge: 1h}}\n{}", chain(&["f"]))).await;
    let start =
        async || daemon.json("POST", "?namespace=shop&workflow=order&key=7&wait=1s", "").await["id"].clone();
    let (first, second) = tokio::join!(start(), start());
    assert_eq!((&first, &start().await), (&second, &second));
    assert_eq!(daemon.functions.calls().len(), 1);

    pass(3601.0).await;
    daemon.store().sweep(Settings::default().finished_limit()).await.unwrap();
    assert_eq!(daemon.request("GET", &format!("/{}", first.as_str().unwrap()), "").await.0, 404);
    assert_ne!(start().await, first);
}

#[tokio::test(start_paused = true)]
async fn runs_are_listed_in_pages_and_trimmed_to_their_count() {
    let daemon = Daemon::in_memory();
    daemon.define("ask", APPROVAL).await;
    daemon.define("order", &format!("historyRetention: {{maxCount: 2}}\n{}", chain(&["f"]))).await;
    let mut expected = vec![json!(daemon.start("ask", "").await)];
    for _ in 0..5 {
        expected.insert(1, daemon.run("order", "").await["id"].clone());
        pass(1.0).await;
    }
    let list = async |query: &str| {
        let mut ids = Vec::new();
        let mut token = Some(String::new());
        while let Some(text) = token {
            let page = daemon.json("GET", &format!("?limit=2&token={text}{query}"), "").await;
            ids.extend(page["runs"].as_array().unwrap().iter().map(|run| run["id"].clone()));
            token = page["nextToken"].as_str().map(str::to_owned);
        }
        ids
    };
    assert_eq!(list("").await, expected);
    assert_eq!(list("&phase=Running").await, expected[..1]);
    assert!(list("&namespace=other").await.is_empty());

    tokio::spawn(fissile_workflows::trim_forever(daemon.workflows.clone()));
    pass(31.0).await;
    assert_eq!(list("&workflow=order").await, expected[1..3]);
}

#[tokio::test(start_paused = true)]
async fn the_history_is_served_in_pages_and_as_fission_does() {
    let daemon = Daemon::in_memory();
    daemon.define("order", &chain(&["f"])).await;
    let input = json!("x".repeat(70_000));
    let id = daemon.run("order", &input.to_string()).await["id"].as_str().unwrap().to_owned();

    let page = daemon.json("GET", &format!("/{id}/history?after=1&limit=2"), "").await;
    let at = "2030-01-01T00:00:00Z";
    let events = json!([
        {"seq": 2, "at": at, "type": "StepScheduled", "state": "a", "attempt": 1},
        {"seq": 3, "at": at, "type": "StepSucceeded", "state": "a", "attempt": 1},
    ]);
    assert_eq!(page, json!({"events": events, "hasMore": true}));
    assert_eq!(daemon.json("GET", &format!("/{id}/graph"), "").await["states"], json!({"a": "Succeeded"}));

    let whole = async |target: String| daemon.request_as(Caller::Administrator, "GET", &target, "").await;
    let events: Value = serde_json::from_str(&whole(format!("/history/shop/{id}?uid={id}")).await.1).unwrap();
    assert!(
        events[0]["spec"]["startAt"] == "a"
            && events[3]["outputRef"].is_string()
            && events[3]["output"].is_null()
    );
    let events: Value =
        serde_json::from_str(&whole(format!("/history/shop/{id}?uid={id}&io=true")).await.1).unwrap();
    assert_eq!(events[3]["output"], input);
    assert_eq!(whole(format!("/history/shop/{id}")).await.0, 400);
    assert_eq!(whole(format!("/history/other/{id}?uid={id}")).await.0, 404);
}

#[tokio::test(start_paused = true)]
async fn a_function_reaches_only_its_namespaces_runs() {
    let daemon = Daemon::in_memory();
    daemon.define("ask", APPROVAL).await;
    let id = daemon.start("ask", "").await;
    let function = |namespace: &str| Caller::Function { namespace: namespace.into(), name: "f".into() };
    for (method, path) in [
        ("GET", ""),
        ("GET", "/history"),
        ("GET", "/graph"),
        ("POST", "/signals/approve"),
        ("POST", "/cancel"),
        ("POST", "/retry"),
    ] {
        let target = format!("/v1/workflow/runs/{id}{path}");
        assert_eq!(daemon.request_as(function("other"), method, &target, "").await.0, 404, "{path}");
        assert_eq!(daemon.request_as(Caller::Anybody, method, &target, "").await.0, 401, "{path}");
    }
    let start = "/v1/workflow/runs?namespace=shop&workflow=ask";
    assert_eq!(daemon.request_as(function("other"), "POST", start, "").await.0, 403);
    assert_eq!(
        daemon.request_as(function("other"), "GET", "/v1/workflow/runs", "").await.1,
        r#"{"runs":[]}"#
    );
    assert_eq!(
        daemon.request_as(function("shop"), "DELETE", &format!("/v1/workflow/runs/{id}"), "").await.0,
        403
    );

    assert_eq!(daemon.request("DELETE", &format!("/{id}"), "").await.0, 204);
    assert_eq!(daemon.queue("ask").await.bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn bad_starts_and_hopeless_retries_are_refused() {
    let mut settings = Settings::default();
    settings.namespace_quota_bytes = 20_000;
    let daemon = Daemon::with_settings(settings);
    let task = "{type: Task, function: {name: f}, catch: [{errorType: Fission.All, next: b}], end: true}";
    daemon.define("order", &format!("{{startAt: a, states: {{a: {task}, b: {{type: Fail}}}}}}")).await;
    let start = async |workflow: &str, body: &str| {
        daemon.request("POST", &format!("?namespace=shop&workflow={workflow}"), body).await.0
    };
    assert_eq!(
        (start("absent", "").await, start("a/b", "").await, start("order", "{").await),
        (404, 404, 400)
    );
    assert_eq!(start("order", &" ".repeat(5 << 20)).await, 413);
    assert_eq!(start("order", &json!("x".repeat(11_000)).to_string()).await, 429);

    let retry = async |end: Value| {
        daemon.request("POST", &format!("/{}/retry", end["id"].as_str().unwrap()), "").await
    };
    assert!(
        matches!(retry(daemon.run("order", "").await).await, (409, cause) if cause.contains("is Succeeded"))
    );
    daemon.functions.script(|_| Some(answer(500, "")));
    assert!(
        matches!(retry(daemon.run("order", "").await).await, (409, cause) if cause.contains("fail again at once"))
    );
}
