//! Requests for the API: which each listener passes to the daemon, and as whose.

use fissile_protocol::{
    feed::{MAX_WORK_REQUEST_BODY_BYTES, work_request::Caller},
    signing::Service,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{harness::*, wire::*, work::*};

const API_PATHS: [&str; 5] = [
    "/v1/async/dlq/list?a=b",
    "/v1/eventing/topic/peek",
    "/v1/state",
    "/v1/state/a%2Fb",
    "/v1/timers/a/b/run",
];

#[tokio::test]
async fn each_listener_relays_the_api_as_its_own_kind_of_caller() {
    let mut router = Router::cold(command(&CALL_LISTEN)).await;
    let own = "If-Match: 3\r\nCookie: no\r\n";
    let function = Caller::Function(name("f").unwrap());
    for target in API_PATHS {
        let with_token = |header| request("PUT", target, &format!("{own}{header} {}\r\n", token()), "value");
        for (listener, sent, caller) in [
            ("internal", signed("PUT", target, own, "value"), Caller::Administrator(true)),
            ("calls", with_token("X-Fissile-Token:"), function.clone()),
            ("calls", with_token("Authorization: bearer"), function.clone()),
        ] {
            let (relayed, _) = router.relay(listener, sent).await;
            assert_eq!(relayed.caller, Some(caller));
            assert_eq!([&*relayed.method, &*relayed.target], ["PUT", target]);
            assert_eq!(lines(&relayed.headers), ["host: test", "if-match: 3"]);
            assert_eq!(relayed.body, "value");
        }

        assert_eq!(router.ask(signed("GET", target, "", "")).await.status(), 404);
        assert_eq!(router.ask_at("internal", get(target)).await.status(), 401);
        assert_eq!(router.ask_at("calls", get(target)).await.status(), 401);
    }
    assert_eq!(router.ask_at("internal", signed("GET", "/v1/states", "", "")).await.status(), 404);
}

#[tokio::test]
async fn a_signature_for_the_state_api_opens_nothing_else() {
    let mut router = Router::cold(command(&[])).await;
    let sent = |target| signed_for(Service::StateApi, "GET", target, "", "");
    let (relayed, _) = router.relay("internal", sent("/v1/state/k")).await;
    assert_eq!(relayed.caller, Some(Caller::Administrator(true)));
    for target in ["/v1/async/dlq/list", "/fission-function/f", "/fissile-replay/v1/state"] {
        assert_eq!(router.ask_at("internal", sent(target)).await.status(), 401);
    }
}

#[tokio::test]
async fn a_signature_for_workflows_opens_only_histories() {
    let mut router = Router::cold(command(&[])).await;
    let sent = |target| signed_for(Service::Workflow, "GET", target, "", "");
    let (relayed, _) = router.relay("internal", sent("/history/default/run?uid=1")).await;
    assert_eq!(relayed.caller, Some(Caller::Administrator(true)));
    for target in ["/v1/workflow/runs", "/v1/state/k", "/fission-function/f"] {
        assert_eq!(router.ask_at("internal", sent(target)).await.status(), 401);
    }
}

#[tokio::test]
async fn the_routers_refusals_of_the_state_api_are_json() {
    let router = Router::cold(command(&CALL_LISTEN)).await;
    let too_long = format!(
        "Authorization: Bearer {}\r\nContent-Length: {}\r\n",
        token(),
        MAX_WORK_REQUEST_BODY_BYTES + 1
    );
    for (headers, status, code) in [
        ("", 401, "unauthorized"),
        ("Authorization: Basic YTpi\r\n", 401, "unauthorized"),
        ("Authorization: Bearer wrong\r\n", 403, "forbidden"),
        ("X-Fissile-Token: wrong\r\n", 403, "forbidden"),
        (&too_long, 413, "quota_value_bytes"),
    ] {
        let reply = router.ask_at("calls", request("PUT", "/v1/state/k", headers, "")).await;
        assert_eq!((reply.status(), reply.json()["code"].as_str()), (status, Some(code)), "{headers}");
    }
}

#[tokio::test]
async fn a_ticket_works_from_any_origin_and_stays_out_of_the_log() {
    let mut router = Router::cold(command(&["--access-log"])).await;
    let mut log = BufReader::new(router.process.stdout.take().unwrap()).lines();
    let mut next_entry = async || -> serde_json::Value {
        serde_json::from_str(&soon(log.next_line()).await.unwrap().unwrap()).unwrap()
    };

    router.submit("public", request("POST", "/f", ASYNC, "")).await;
    let entry = next_entry().await;
    assert_eq!((entry["status"].as_u64(), entry["function"].as_str()), (Some(202), Some("default/f")));

    for suffix in ["", "/result"] {
        let target = format!("{LOCATION}{suffix}");
        let (relayed, reply) = router.relay("public", get(&target)).await;
        assert_eq!((relayed.caller, relayed.target), (None, target));
        assert_eq!(reply.header("Access-Control-Allow-Origin"), Some("*"));
        assert_eq!(reply.header("Content-Security-Policy"), Some("sandbox"));
        assert_eq!(next_entry().await["path"], format!("/_fissile/invocations/0123/REDACTED{suffix}"));
    }
}

#[tokio::test]
async fn a_login_guards_submissions_and_a_ticket_is_its_own_credential() {
    let mut command = command(&["--auth"]);
    command.env("AUTH_PASSWORD", "password").env("JWT_SIGNING_KEY", "k".repeat(32));
    let mut router = Router::cold(command).await;
    assert_eq!(router.ask(request("POST", "/f", ASYNC, "")).await.status(), 401);
    // Whoever has called a route that has a policy has no login.
    assert_eq!(router.relay("public", get(LOCATION)).await.0.caller, None);

    let preflight = "Origin: http://a.test\r\nAccess-Control-Request-Method: DELETE\r\n";
    let reply = router.ask(request("OPTIONS", LOCATION, preflight, "")).await;
    assert_eq!((reply.status(), reply.header("Access-Control-Allow-Origin")), (204, Some("*")));
    assert!(reply.header("Access-Control-Allow-Methods").unwrap().contains("DELETE"));
}
