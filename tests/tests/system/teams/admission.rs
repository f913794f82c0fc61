//! A service that reviews each write to the local API.

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::post};
use fissile_tests::{Platform, Project, Reply, assert_has};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;

type Reviews = Arc<Mutex<Vec<Value>>>;

/// The object's name chooses the answer.
async fn review(State(reviews): State<Reviews>, Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    reviews.lock().push(request.clone());
    let mut response = json!({"uid": request["uid"], "allowed": true});
    match (request["name"].as_str().unwrap(), request["operation"].as_str().unwrap()) {
        ("refused", _) | ("kept", "UPDATE" | "DELETE") => {
            response["allowed"] = false.into();
            response["status"] = json!({"message": "ask the platform team"});
        }
        ("mixed-up", _) => response["uid"] = "another".into(),
        ("patched", _) => response["patch"] = "W10=".into(),
        ("garbled", _) => response = json!("yes"),
        _ => {}
    }
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

#[tokio::test]
async fn only_a_write_that_the_service_approves_is_made() {
    let reviews = Reviews::default();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let flags = format!("--admission-url http://{}/review", listener.local_addr().unwrap());
    let routes = Router::new().route("/review", post(review)).with_state(reviews.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let mut platform = Platform::start_in(Project::default(), &flags).await;

    let create = |name: &str| format!("env create --name {name} --image fission/binary-env --poolsize 0");
    platform.ok(&create("kept")).await;
    let first = reviews.lock()[0].clone();
    assert_eq!(first["kind"], json!({"group": "fission.io", "version": "v1", "kind": "Environment"}));
    assert_eq!(
        [&first["namespace"], &first["userInfo"]["username"], &first["object"]["spec"]["runtime"]["image"]],
        ["default", "owner", "fission/binary-env"]
    );

    for line in [&create("refused"), "env update --name kept --poolsize 1", "env delete --name kept"] {
        assert_has(&platform.fails(line).await, &["ask the platform team"]);
    }
    for name in ["mixed-up", "patched", "garbled"] {
        assert_has(&platform.fails(&create(name)).await, &["no verdict"]);
    }
    let environments = "/apis/fission.io/v1/namespaces/default/environments";
    let patch =
        platform.api(Method::PATCH, &format!("{environments}/kept")).body(r#"{"spec":{"poolsize":2}}"#);
    for request in [
        patch.header("content-type", "application/merge-patch+json"),
        platform.api(Method::DELETE, environments),
        platform.api(Method::DELETE, "/v2/environments/kept"),
    ] {
        assert_eq!(Reply::of(request).await.status, 403);
    }
    // The daemon's own writes, such as statuses, are not reviewed.
    assert!(reviews.lock().iter().all(|review| review["subResource"].is_null()));

    let absent = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    platform.restart_with(&format!("--admission-url http://{absent}/review")).await;
    assert_has(&platform.fails(&create("unreviewed")).await, &["no verdict"]);
    assert_eq!(platform.json("env list").await.as_array().unwrap().len(), 1);
}
