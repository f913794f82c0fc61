//! What a Task sends, and what it makes of an answer.

use fissile_invoke::{FunctionResponse, InvokeError};
use http::StatusCode;
use serde_json::json;

use crate::fixture::{Daemon, answer, chain, header, pass};

#[tokio::test(start_paused = true)]
async fn steps_follow_one_another_with_their_headers_and_exact_numbers() {
    let daemon = Daemon::in_memory();
    daemon.define("order", &chain(&["f", "g"])).await;
    let input = r#"{"id":123456789012345678901234567890,"note":null}"#;
    let (status, text) = daemon.request("POST", "?namespace=shop&workflow=order&wait=5s", input).await;
    assert!(status == 200 && text.ends_with(&format!(r#""output":{input}}}"#)), "{text}");

    let [first, second] = &daemon.functions.calls()[..] else { panic!("not two calls") };
    assert_eq!((&*second.namespace, &*second.function, &second.body[..]), ("shop", "g", input.as_bytes()));
    assert_eq!((header(second, "state"), header(second, "attempt")), ("b", "1"));
    assert_ne!(header(first, "step-key"), header(second, "step-key"));
    assert_eq!(daemon.status(header(first, "run")).await["phase"], "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn answers_become_results_and_errors() {
    let daemon = Daemon::in_memory();
    daemon.define("one", &chain(&["f"])).await;
    let deep = "[".repeat(101) + &"]".repeat(101);
    let mut page = FunctionResponse::new(StatusCode::INTERNAL_SERVER_ERROR, "<!doctype html>");
    page.headers.insert("content-type", "text/html; charset=utf-8".parse().unwrap());
    for (response, error_type, value) in [
        (
            Err(InvokeError::answered(page)),
            Some("Fission.FunctionError"),
            Some(json!("the function answered 500 Internal Server Error with an HTML page; see its log")),
        ),
        (answer(204, ""), None, Some(json!(null))),
        (answer(200, "plain text"), None, Some(json!("plain text"))),
        (answer(200, &b"\xff"[..]), Some("Fission.PermanentError"), None),
        (answer(200, deep), Some("Fission.PermanentError"), None),
        (answer(200, vec![b' '; (4 << 20) + 1]), Some("Fission.FunctionError"), None),
        (answer(500, r#"{"errorType": "OutOfStock", "cause": [1]}"#), Some("OutOfStock"), Some(json!([1]))),
        (answer(429, "slow down"), Some("Fission.PermanentError"), Some(json!("slow down"))),
        (answer(500, "é".repeat(40_000)), Some("Fission.FunctionError"), Some(json!("é".repeat(32_768)))),
        (Err(InvokeError::failed("crashed")), Some("Fission.FunctionError"), Some(json!("crashed"))),
        (
            Err(InvokeError::NotFound("no route".into())),
            Some("Fission.PermanentError"),
            Some(json!("the function \"f\" doesn't exist")),
        ),
    ] {
        daemon.functions.script(move |_| Some(response.clone()));
        let end = daemon.run("one", "").await;
        assert_eq!(end["errorType"].as_str(), error_type);
        let found = end.get("output").or(end.get("cause"));
        assert!(value.is_none() || value.as_ref() == found, "{end}");
    }
    assert!(daemon.functions.calls().iter().all(|call| call.body.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_and_a_run_end_at_their_timeouts() {
    let daemon = Daemon::in_memory();
    let task = "{type: Task, function: {name: sleep-100}, timeout: 30s, retry: {maxAttempts: 2}, end: true}";
    daemon.define("task", &format!("{{startAt: a, states: {{a: {task}}}}}")).await;
    let end = daemon.run("task", "1").await;
    assert_eq!((&end["phase"], &end["errorType"]), (&json!("Failed"), &json!("Fission.Timeout")));
    assert_eq!(daemon.functions.calls().len(), 2);

    daemon.define("run", &format!("timeout: 40s\n{}", chain(&["sleep-100"]))).await;
    let id = daemon.start("run", "1").await;
    pass(40.1).await;
    assert_eq!(daemon.status(&id).await["phase"], "TimedOut");
    pass(60.0).await;
    assert_eq!(daemon.functions.ended(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_ends_before_its_history_outgrows_the_limit() {
    let daemon = Daemon::in_memory();
    daemon.define("big", &chain(&["f"; 20])).await;
    let end = daemon.run("big", &format!("\"{}\"", "x".repeat(4_000_000))).await;
    assert_eq!(end["errorType"], "Fission.LimitExceeded");
    assert_eq!(daemon.functions.calls().len(), 16);
}
