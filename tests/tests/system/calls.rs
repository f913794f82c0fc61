//! Functions that call one another: by name with their token, and by route through `router.fission`.

use fissile_tests::{Platform, Project, Reply, assert_has, until};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::{body, with_shell};

/// Prints the file that the platform has written for it.
const SHOW_CREDENTIAL: &str = r#"cat "$FISSION_SECRETS_DIR/.fissile/$HTTP_X_FISSION_FUNCTION_NAME""#;
const TRACEPARENT: &str = "00-000000000000000000000000000000ab-00000000000000cd-01";

/// What a function that runs [`SHOW_CREDENTIAL`] has been given.
struct Credential {
    url: String,
    token: String,
}

impl Credential {
    async fn shown_at(platform: &Platform, path: &str) -> Self {
        let variables: Value = serde_json::from_str(&body(platform, path).await).unwrap();
        let text = |name: &str| variables[name].as_str().unwrap().to_owned();
        Self { url: text("FISSILE_CALL_URL"), token: text("FISSILE_CALL_TOKEN") }
    }

    fn request(&self, target: &str) -> RequestBuilder {
        let client = fissile_storage::http_client().no_proxy().build().unwrap();
        client.get(format!("{}/{target}", self.url)).header("X-Fissile-Token", &self.token)
    }

    /// Calls until the response has this status, and returns it.
    async fn gets(&self, target: &str, status: u16) -> Reply {
        until(&format!("{target} to answer {status}"), async || {
            let reply = Reply::of(self.request(target)).await;
            if reply.status == status { Ok(reply) } else { Err(reply) }
        })
        .await
    }
}

async fn create(platform: &Platform, name: &str, script: &str, flags: &str) {
    platform.write("f.sh", script);
    platform.ok(&format!("fn create --name {name} --env sh --code f.sh {flags}")).await;
}

#[tokio::test]
async fn a_function_reaches_its_own_namespace_until_it_is_deleted() {
    let platform = with_shell().await;
    platform.ok("env create -n shop --name sh --image fission/binary-env --poolsize 1").await;
    create(&platform, "vault", "printf gold", "").await;
    create(&platform, "shop", "printf 'the function shop'", "").await;
    create(&platform, "cart", SHOW_CREDENTIAL, "-n shop --url /cart --executortype newdeploy").await;
    create(&platform, "stock", r#"printf "1 $HTTP_X_FISSILE_CALLER$HTTP_X_FISSILE_TOKEN""#, "-n shop").await;
    platform.ok("fn publish -n shop --name stock").await;
    platform.ok("alias create -n shop --name prod --function stock --version 1").await;
    platform.write("f.sh", "printf 2");
    platform.ok("fn update -n shop --name stock --code f.sh --wait").await;

    let cart = Credential::shown_at(&platform, "/cart").await;
    for (target, answer) in [("stock", "2"), ("stock:prod", "1 cart"), ("stock:stock-v1/a?b", "1 cart")] {
        assert_eq!(cart.gets(target, 200).await.body, answer);
    }
    assert_has(&cart.gets("vault", 404).await.body, &["\"vault\" in the namespace shop"]);
    assert_has(&cart.gets("../default/vault", 403).await.body, &["only the functions of the namespace shop"]);

    for path in ["/apis/fission.io/v1/functions", "/v1/archive"] {
        let (client, request) =
            platform.api(Method::GET, path).header("X-Fissile-Token", &cart.token).build_split();
        let mut request = request.unwrap();
        request.headers_mut().insert("authorization", format!("Bearer {}", cart.token).parse().unwrap());
        assert_eq!(client.execute(request).await.unwrap().status(), 401, "{path}");
    }

    platform.ok("fn delete -n shop --name cart").await;
    assert_has(&cart.gets("stock", 401).await.body, &["shop/cart, which has been deleted"]);
    create(&platform, "cart", SHOW_CREDENTIAL, "-n shop").await;
    platform.ok("route create -n shop --name again --function cart --url /again").await;
    Credential::shown_at(&platform, "/again").await.gets("stock", 200).await;
    assert_eq!(Reply::of(cart.request("stock")).await.status, 401);
}

#[tokio::test]
async fn the_token_is_in_no_recording_log_or_object() {
    let platform = Platform::start_in(Project::default(), "--access-log").await;
    platform.ok("env create --name sh --image fission/binary-env --poolsize 1").await;
    create(&platform, "cart", SHOW_CREDENTIAL, "--url /cart").await;
    create(&platform, "stock", r#"printf "timer=$HTTP_X_FISSION_TIMER_NAME""#, "").await;
    platform.ok("recorder create --name stock --function stock").await;
    let cart = Credential::shown_at(&platform, "/cart").await;

    let id = until("a recorded call", async || {
        let reply = Reply::of(cart.request("stock").header("X-Fission-Timer-Name", "forged")).await;
        reply.headers.get("x-fission-requid").map(|id| id.to_str().unwrap().to_owned()).ok_or(reply)
    })
    .await;
    let record = until("its record", async || {
        let output = platform.run(&format!("records view --reqUID {id} -o json")).await;
        if output.status.success() { Ok(output.stdout) } else { Err(output.stderr) }
    })
    .await;
    // A replay goes by the internal route, which would believe a trigger's header.
    assert_eq!(platform.ok(&format!("replay --reqUID {id}")).await, "timer=");
    platform.process.prints("/fission-function/default/stock").await;

    let mut texts = vec![record, platform.process.log(), platform.metrics().await];
    texts.push(platform.ok("fn describe --name cart").await);
    for path in ["/apis/fission.io/v1/functions", "/apis/fission.io/v1/functionrevisions", "/api/v1/pods"] {
        let reply = Reply::of(platform.api(Method::GET, path)).await;
        assert_has(&reply.body, &["cart"]);
        texts.push(reply.body);
    }
    let (_, tag) = cart.token.rsplit_once(':').unwrap();
    for text in texts {
        assert!(!text.contains(tag), "{text}");
    }
}

#[tokio::test]
async fn each_function_of_a_shared_host_has_its_own_file() {
    let platform = Platform::start().await;
    platform.ok("env create --name sh --image fission/binary-env --poolsize 1").await;
    let infinite = serde_json::json!({"spec": {"allowedFunctionsPerContainer": "infinite"}});
    let patch = platform.api(Method::PATCH, "/apis/fission.io/v1/namespaces/default/environments/sh");
    let patch = patch.header("content-type", "application/merge-patch+json").json(&infinite);
    assert_eq!(Reply::of(patch).await.status, 200);

    create(&platform, "who", r#"printf "$HTTP_X_FISSILE_CALLER""#, "").await;
    for name in ["one", "two"] {
        create(&platform, name, SHOW_CREDENTIAL, &format!("--url /{name}")).await;
        let credential = Credential::shown_at(&platform, &format!("/{name}")).await;
        assert_eq!(credential.gets("who", 200).await.body, name);
    }
}

#[tokio::test]
async fn a_function_that_calls_itself_without_end_is_stopped() {
    let platform = with_shell().await;
    // It passes no header on, and reads the file as it would in a runtime that sets no variables.
    let script = r#"field() { cut -d '"' -f "$1" "$FISSION_SECRETS_DIR/.fissile/again"; }
        printf .
        curl -s --noproxy '*' -H "X-Fissile-Token: $(field 4)" "$(field 8)/again""#;
    create(&platform, "again", script, "--url /again").await;

    let answer = body(&platform, "/again").await;
    assert!(answer.starts_with(&format!("{}508 the function default/again", ".".repeat(33))), "{answer}");
}

/// The function `inner`, which has no route, and tells what it knows of each call.
async fn with_inner(environment: &str) -> Platform {
    let platform = with_shell().await;
    platform
        .ok(&format!("env create --name {environment} --image fission/{environment}-env --poolsize 1"))
        .await;
    let fields = "$HTTP_X_FISSILE_CALLER $HTTP_X_FISSION_REQUEST_ID $HTTP_TRACEPARENT $QUERY_STRING";
    create(&platform, "inner", &format!("printf '%s' \"{fields}\""), "").await;
    create(&platform, "routed", "printf 'by route'", "--url /routed").await;
    platform.serves("/routed", "by route").await;
    platform
}

/// `outer` must answer with what `inner?n=1` and `http://router.fission/routed` answer, a line each.
async fn assert_calls_both_ways(platform: &Platform) {
    body(platform, "/outer").await;
    let request = platform.request(Method::GET, "/outer");
    let reply =
        Reply::of(request.header("X-Fission-Request-Id", "r-1").header("traceparent", TRACEPARENT)).await;
    assert_eq!(reply.body, format!("outer r-1 {TRACEPARENT} n=1\nby route"));
}

#[tokio::test]
async fn python_calls_by_name_and_through_router_fission() {
    let platform = with_inner("python").await;
    let code = r#"
import socket

import fissile
import requests

def main():
    # Without the runtime's own resolver, the name would be sent to the machine's DNS server.
    assert socket.getaddrinfo.__module__ != "socket"
    session = requests.Session()
    session.trust_env = False
    by_route = session.get("http://router.fission/routed", timeout=5)
    return fissile.call("inner", params={"n": 1}).text + "\n" + by_route.text
"#;
    platform.write("outer.py", code);
    platform.ok("fn create --name outer --env python --code outer.py --url /outer").await;
    assert_calls_both_ways(&platform).await;
}

#[tokio::test]
async fn node_calls_by_name_and_through_router_fission() {
    let platform = with_inner("node").await;
    let code = r#"
const fissile = require("fissile");

module.exports = async () => {
  const byName = await fissile.call("inner?n=1");
  const byRoute = await fetch("http://router.fission/routed");
  return { status: 200, body: `${await byName.text()}\n${await byRoute.text()}` };
};
"#;
    platform.write("outer.js", code);
    platform.ok("fn create --name outer --env node --code outer.js --url /outer").await;
    assert_calls_both_ways(&platform).await;
}
