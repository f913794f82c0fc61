//! The call listener: what a function's token opens, and what it doesn't.

use fissile_protocol::{
    credential::{Identity, TokenKey},
    feed::{self, change::Kind},
};

use crate::{blame::call_as_trigger, harness::*, wire::*};

const CALL_LISTEN: [&str; 2] = ["--call-listen", "127.0.0.1:0"];
const CART: Identity<'static> = Identity { namespace: "shop", function: "cart", uid: "uid" };

fn token_header(secret: &str, identity: Identity<'_>) -> String {
    format!("X-Fissile-Token: {}\r\n", TokenKey::new(secret.as_bytes()).issue(identity))
}

fn name_in(namespace: &str, name: &str) -> Option<feed::FunctionName> {
    Some(feed::FunctionName { namespace: namespace.into(), name: name.into() })
}

/// A function that has no route, and its endpoint.
fn unrouted(namespace: &str, name: &str, address: std::net::SocketAddr) -> [Kind; 2] {
    let function = name_in(namespace, name);
    let endpoint = feed::Endpoint {
        id: format!("{namespace}/{name}"),
        function: function.clone(),
        address: address.to_string(),
        slots: 100,
        ..Default::default()
    };
    let function = feed::Function { name: function, uid: "uid".into(), ..Default::default() };
    [Kind::PutFunction(function), Kind::PutEndpoint(endpoint)]
}

/// A router whose functions answer with the request that they got.
async fn echoing(command: tokio::process::Command) -> Router {
    let mut router = Router::cold(command).await;
    let echo = Instance::new().await.echo();
    router.apply([endpoint("f", echo, 1)]).await;
    for (namespace, name) in [
        ("shop", "cart"),
        ("shop", "stock"),
        ("shop", "stock:stock-v1"),
        ("bank", "vault"),
        ("default", "shop"),
    ] {
        router.apply(unrouted(namespace, name, echo)).await;
    }
    router
}

async fn connect(router: &Router) -> Wire {
    Wire::to(router.listeners["calls"]).await
}

async fn call_with(router: &Router, path: &str, headers: &str) -> Message {
    connect(router).await.ask(request("GET", path, headers, "")).await
}

async fn call_as_cart(router: &Router, path: &str) -> Message {
    call_with(router, path, &token_header(SECRET, CART)).await
}

/// The request that an echoing function got.
fn seen(reply: &Message) -> Message {
    assert_eq!(reply.status(), 200, "{}", reply.text());
    Message { head: reply.text().to_owned(), body: Vec::new() }
}

fn assert_refused(reply: &Message, status: u16, cause: &str) {
    assert_eq!(reply.status(), status, "{}", reply.text());
    assert!(reply.text().contains(cause), "{}", reply.text());
    assert_eq!(reply.header("X-Fissile-Delivery"), Some("never-sent"));
}

#[tokio::test]
async fn a_function_calls_its_neighbours_by_name_version_or_alias() {
    let mut router = echoing(command(&CALL_LISTEN)).await;
    let targets = vec![feed::Target { function: name_in("shop", "stock:stock-v1"), weight: 1 }];
    router.apply([Kind::PutAlias(feed::Alias { name: name_in("shop", "stock:prod"), targets })]).await;

    let trace = format!("00-{:032x}-{:016x}-01", 7, 8);
    let context = format!("X-Fission-Request-Id: r-1\r\nTraceparent: {trace}\r\nTracestate: a=b\r\n");
    let headers = token_header(SECRET, CART) + &context;
    for callee in ["stock", "stock:stock-v1", "stock:prod", "stock%3Aprod"] {
        let path = format!("/fission-function/shop/{callee}/items/a%2Fb?n=1");
        let reply = connect(&router).await.ask(request("PUT", &path, &headers, "body")).await;
        let seen = seen(&reply);
        assert!(seen.head.starts_with("PUT /items/a%2Fb?n=1 ") && seen.head.ends_with("body"), "{seen:?}");
        assert_eq!(seen.header("X-Fission-Function-Name"), Some("stock"));
        assert_eq!(seen.header("X-Fissile-Caller"), Some("cart"));
        assert_eq!(seen.header("X-Fission-Request-Id"), Some("r-1"));
        assert_eq!(seen.header("Traceparent"), Some(&*trace));
        assert_eq!(seen.header("Tracestate"), Some("a=b"));
        assert!(!seen.head.contains("fissile1"), "{seen:?}");
    }
}

#[tokio::test]
async fn a_token_opens_nothing_outside_its_namespace() {
    let router = echoing(command(&CALL_LISTEN)).await;
    for path in [
        "/fission-function/bank/vault",
        "/fission-function/f",
        "/fission-function/default/shop",
        "/fission-function/shop%2F..%2Fbank/vault",
        "/fission-function/../fission-function/bank/vault",
        "//fission-function/bank/vault",
        "/fissile-replay/f",
        "/f",
        "/metrics",
        "/_version",
        "/",
    ] {
        assert_refused(&call_as_cart(&router, path).await, 403, "/fission-function/shop/<function>");
    }

    // On the internal listener, each of these would reach the function `shop` of the namespace `default`.
    for rest in ["", "/", "/missing", "/../bank/vault", "/%2e%2e/bank/vault", "/..%2Fbank%2Fvault", "//stock"]
    {
        let reply = call_as_cart(&router, &format!("/fission-function/shop{rest}")).await;
        assert_refused(&reply, 404, "no function, alias or version");
    }

    let reply = call_as_cart(&router, "/fission-function/shop/stock/../../bank/vault").await;
    assert_eq!(seen(&reply).header("X-Fission-Function-Name"), Some("stock"));

    for rest in ["specialize", "v2/specialize", "v3/%73pecialize", "x/../v2/unload"] {
        let reply = call_as_cart(&router, &format!("/fission-function/shop/stock/{rest}")).await;
        assert_refused(&reply, 404, "controls the function's runtime");
    }
}

#[tokio::test]
async fn a_token_holds_under_either_secret_until_its_function_is_deleted() {
    let mut command = command(&CALL_LISTEN);
    command.env("FISSION_INTERNAL_AUTH_SECRET_OLD", "previous");
    let mut router = echoing(command).await;
    let path = "/fission-function/shop/stock";

    // Each request of a connection needs the token.
    let mut wire = connect(&router).await;
    assert_eq!(wire.ask(request("GET", path, &token_header("previous", CART), "")).await.status(), 200);
    assert_refused(&wire.ask(get(path)).await, 401, "no X-Fissile-Token header");

    let altered = token_header(SECRET, CART).replace(":cart:", ":stock:");
    for header in [&*token_header("other", CART), &altered, "X-Fissile-Token: \r\n", "X-Fissile-Token: é\r\n"]
    {
        assert_refused(&call_with(&router, path, header).await, 401, "not a token of this platform");
    }

    assert_eq!(call_as_cart(&router, path).await.status(), 200);
    router.apply([Kind::RemoveFunction(name_in("shop", "cart").unwrap())]).await;
    assert_refused(&call_as_cart(&router, path).await, 401, "shop/cart, which has been deleted");
    let successor = feed::Function { name: name_in("shop", "cart"), uid: "new".into(), ..Default::default() };
    router.apply([Kind::PutFunction(successor)]).await;
    assert_refused(&call_as_cart(&router, path).await, 401, "has been deleted");
}

#[tokio::test]
async fn a_router_without_its_table_asks_for_patience_and_blames_no_token() {
    let router = Router::unready(command(&CALL_LISTEN)).await;
    assert_refused(&call_as_cart(&router, "/fission-function/shop/stock").await, 503, "not loaded");
}

#[tokio::test]
async fn a_function_cannot_pose_as_a_trigger_a_proxy_a_replay_or_another_function() {
    let router = echoing(command(&[CALL_LISTEN, ["--trusted-proxies", "127.0.0.1"]].concat())).await;
    let forged = [
        "X-Fissile-Caller",
        "X_Fissile_Caller",
        "X_Fissile_Token",
        "X-Fission-Timer-Name",
        "X_Fission_MQTrigger_Topic",
        "Keda-Topic",
        "X-Kubernetes-Event-Type",
        "X-Fission-Replayed",
        "X-Fission-Requid",
        "X-Fission-Params-Id",
        "X-Forwarded-For",
        "X-Real-Ip",
    ];
    let mut headers = token_header(SECRET, CART) + "Connection: x-fissile-caller\r\n";
    headers.extend(forged.map(|name| format!("{name}: forged\r\n")));

    let seen = seen(&call_with(&router, "/fission-function/shop/stock", &headers).await);
    assert!(!seen.head.contains("forged"), "{seen:?}");
    assert_eq!(seen.header("X-Fissile-Caller"), Some("cart"));
}

#[tokio::test]
async fn the_other_listeners_take_no_token_and_name_no_caller() {
    let router = echoing(command(&CALL_LISTEN)).await;
    let headers = token_header(SECRET, CART) + "X-Fissile-Caller: cart\r\n";
    let by_name = request("GET", "/fission-function/shop/stock", &headers, "");
    assert_eq!(router.ask(&by_name).await.status(), 404);
    assert_eq!(Wire::to(router.listeners["internal"]).await.ask(&by_name).await.status(), 401);

    let routed = router.ask(request("GET", "/f", &headers, "")).await;
    let triggered = call_as_trigger(&router, "f").await.message().await.unwrap();
    for reply in [routed, triggered] {
        let head = seen(&reply).head;
        assert!(!head.contains("X-Fissile-Caller") && !head.contains("fissile1"), "{head}");
    }
}

/// A router whose function `shop/cart` is played by the test.
async fn with_scripted_cart() -> (Router, Instance) {
    let mut router = Router::cold(command(&CALL_LISTEN)).await;
    let instance = Instance::new().await;
    router.apply(unrouted("shop", "cart", instance.address())).await;
    (router, instance)
}

async fn send_to_cart(router: &Router, method: &str, headers: &str) -> Wire {
    let mut wire = connect(router).await;
    let headers = token_header(SECRET, CART) + headers;
    wire.send(request(method, "/fission-function/shop/cart", &headers, "")).await;
    wire
}

#[tokio::test]
async fn bodies_stream_both_ways() {
    let (router, instance) = with_scripted_cart().await;
    let mut caller = send_to_cart(&router, "POST", "Transfer-Encoding: chunked\r\n").await;
    caller.send("2\r\nup\r\n").await;
    let mut upstream = instance.accept().await;
    upstream.head().await.unwrap();
    assert_eq!(upstream.chunk().await.unwrap(), b"up");

    upstream.send(format!("{CHUNKED}4\r\ndown\r\n")).await;
    assert_eq!(caller.head().await.unwrap().status(), 200);
    assert_eq!(caller.chunk().await.unwrap(), b"down");
}

#[tokio::test]
async fn a_websocket_is_passed_through() {
    let (router, instance) = with_scripted_cart().await;
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let mut caller = send_to_cart(&router, "GET", upgrade).await;
    let mut upstream = instance.accept().await;
    assert_eq!(upstream.head().await.unwrap().header("X-Fissile-Caller"), Some("cart"));
    upstream.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n")).await;
    assert_eq!(caller.head().await.unwrap().status(), 101);

    let masked_frame = b"\x81\x82\0\0\0\0hi";
    caller.send(masked_frame).await;
    assert_eq!(upstream.exactly(masked_frame.len()).await.unwrap(), masked_frame);
    upstream.send(b"\x81\x02ho").await;
    assert_eq!(caller.exactly(4).await.unwrap(), b"\x81\x02ho");
}

#[tokio::test]
async fn recursion_is_stopped_even_if_each_level_has_begun_its_response() {
    let (router, instance) = with_scripted_cart().await;
    let mut levels = Vec::new();
    for _ in 0..32 {
        let mut caller = send_to_cart(&router, "GET", "").await;
        let mut upstream = instance.accept().await;
        upstream.head().await.unwrap();
        upstream.send(CHUNKED).await;
        assert_eq!(caller.head().await.unwrap().status(), 200);
        levels.push((caller, upstream));
    }
    let reply = send_to_cart(&router, "GET", "").await.message().await.unwrap();
    assert_refused(&reply, 508, "shop/cart has 32 calls under way");
}

#[tokio::test]
async fn a_stopping_router_serves_the_calls_of_the_requests_that_it_waits_for() {
    let mut router = echoing(command(&CALL_LISTEN)).await;
    let instance = Instance::new().await;
    router.apply(function("slow", |_| {}).into_iter().chain([endpoint("slow", instance.address(), 1)])).await;
    let mut caller = router.call(get("/slow")).await;
    let mut upstream = instance.accept().await;
    upstream.message().await.unwrap();

    router.terminate();
    fissile_test_wait::until("the public listener to close", async || {
        tokio::net::TcpStream::connect(router.public()).await.err().ok_or("it is open")
    })
    .await;
    assert_eq!(call_as_cart(&router, "/fission-function/shop/stock").await.status(), 200);

    upstream.send(OK).await;
    assert_eq!(caller.message().await.unwrap().status(), 200);
    assert!(soon(router.process.wait()).await.unwrap().success());
}
