//! What an application sees of an asynchronous request, and where a sticky key leads.

use std::collections::HashSet;

use fissile_tests::{Platform, Reply, assert_has, until};
use reqwest::Method;

use crate::with_shell;

const FLASK_APP: &str = r#"
from flask import Flask, request, url_for
app = Flask(__name__)

@app.post("/items/<name>")
def item(name):
    return f"{request.url} {url_for('item', name='b')} {request.get_data(as_text=True)}"
"#;

/// The body of the result of the call that this 202 has accepted.
async fn result_of(platform: &Platform, accepted: Reply) -> String {
    assert_eq!(accepted.status, 202, "{}", accepted.body);
    let path = format!("{}/result", accepted.headers["location"].to_str().unwrap());
    until("the call's result", async || match platform.get(&path).await {
        reply if reply.status == 200 => Ok(reply.body),
        reply => Err(reply),
    })
    .await
}

#[tokio::test]
async fn a_mounted_application_sees_the_url_of_the_request_that_was_queued() {
    let platform = Platform::start().await;
    platform.write("shop/app.py", FLASK_APP);
    platform.ok("deploy shop").await;
    let post = |path| platform.request(Method::POST, path).header("host", "site.test").body("milk");

    let expected = "http://site.test/shop/items/a%20b?n=1 /shop/items/b milk";
    assert_eq!(Reply::of(post("/shop/items/a%20b?n=1")).await.body, expected);
    let accepted = Reply::of(post("/shop/items/a%20b?n=1").header("x-fission-invoke-mode", "async")).await;
    assert_eq!(result_of(&platform, accepted).await, expected);

    platform
        .ok("route create --name later --function shop --prefix /later --method POST --invocation-mode async")
        .await;
    let accepted = until("the route", async || match Reply::of(post("/later/items/a")).await {
        reply if reply.status == 404 => Err(reply),
        reply => Ok(reply),
    })
    .await;
    assert_eq!(result_of(&platform, accepted).await, "http://site.test/later/items/a /later/items/b milk");

    let refusal =
        platform.fails("route create --name own --function shop --prefix /_fissile/invocations").await;
    assert_has(&refusal, &["reserved for the router"]);
}

#[tokio::test]
async fn versions_are_drawn_by_the_live_functions_sticky_key() {
    let platform = with_shell().await;
    for (verb, answer) in [("create", 1), ("update", 2)] {
        platform.write("f.sh", format!("printf {answer}"));
        platform.ok(&format!("fn {verb} --name f --env sh --code f.sh")).await;
        platform.ok("fn publish --name f").await;
    }
    platform.ok("alias create --name prod --function f --version 1 --weight 50 --secondary-version 2").await;
    platform.ok("route create --name f --function f --function-alias prod --url /f").await;
    platform.ok("fn update --name f --state --state-sticky-source queryparam --state-sticky-name user").await;

    let answers = async || {
        let mut answers = Vec::new();
        for user in 0..30 {
            answers.push(platform.get(&format!("/f?user={user}")).await.body);
        }
        answers
    };
    until("each user to keep to one version", async || {
        let first = answers().await;
        let distinct: HashSet<_> = first.iter().map(String::as_str).collect();
        let is_sticky = distinct == HashSet::from(["1", "2"]) && answers().await == first;
        if is_sticky { Ok(()) } else { Err(first) }
    })
    .await;
}
