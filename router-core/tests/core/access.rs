//! Access policies: addresses, API keys, rates, bodies and the tower layer.

use std::{convert::Infallible, time::Duration};

use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use router_core::{
    AcquireError, Peer,
    access::{AccessLayer, ApiKey, Authorizer, ClientAddress, Denial, PolicySpec, RateLimit},
};
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};

use crate::*;

const MINUTE: Duration = Duration::from_secs(60);

/// The warm function `f` at `/f`, behind the policy `p`.
pub(crate) struct Guarded {
    pub(crate) router: Router,
    authorizer: Authorizer,
}

impl Guarded {
    pub(crate) fn new(edit: impl FnOnce(&mut PolicySpec)) -> Self {
        let router = Router::new();
        apply(
            &router,
            [function("f"), endpoint("e", 1), route("/f", |route| route.policy = Some("p".into()))],
        );
        let guarded = Self { authorizer: Authorizer::new(router.clone()), router };
        guarded.put_policy(edit);
        guarded
    }

    pub(crate) fn put_policy(&self, edit: impl FnOnce(&mut PolicySpec)) {
        let mut policy = PolicySpec::new("p");
        edit(&mut policy);
        apply(&self.router, [Change::PutPolicy(policy.into())]);
    }

    pub(crate) async fn call_from(&self, address: &str, headers: &[(&str, &str)]) -> Result<Match, Denial> {
        let request =
            headers.iter().fold(Request::get("/f"), |request, (name, value)| request.header(*name, *value));
        let (mut request, ()) = request.body(()).unwrap().into_parts();
        let mut matched = self.router.route_request(&request).unwrap();
        let client = address.parse().ok().map(Peer::new);
        self.authorizer.authorize(&mut matched, &mut request, client.as_ref()).await?;
        Ok(matched)
    }

    async fn status(&self, address: &str, key: &str) -> u16 {
        let headers = Vec::from_iter((!key.is_empty()).then_some(("x-api-key", key)));
        self.call_from(address, &headers).await.map_or_else(|denial| denial.status().as_u16(), |_| 200)
    }
}

fn take_keys(policy: &mut PolicySpec, names: &[&str]) {
    policy.api_keys = Some(names.iter().map(|name| ApiKey::new(*name, format!("key-of-{name}"))).collect());
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_skips_the_check_gets_no_lease_and_holds_nothing() {
    let guarded = Guarded::new(|_| {});
    let unchecked = guarded.router.route("GET", "", "/f").unwrap();
    assert!(unchecked.try_acquire().is_none());
    assert_eq!(unchecked.acquire().await.unwrap_err(), AcquireError::PolicyNotChecked);
    assert_eq!(guarded.router.held(), 0);
    assert!(guarded.call_from("", &[]).await.unwrap().try_acquire().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_route_keeps_its_requests_and_refuses_them_while_its_policy_or_its_function_is_missing() {
    let guarded = Guarded::new(|_| {});
    let mut catch_all = RouteSpec::new("all", "/", name("other"));
    catch_all.prefix = true;
    apply(
        &guarded.router,
        [function("other"), Change::PutRoute(catch_all), Change::RemovePolicy("p".into())],
    );
    assert!(matches!(guarded.call_from("", &[]).await, Err(Denial::NoPolicy)));
    apply(&guarded.router, [Change::RemoveFunction(name("f"))]);
    assert!(matches!(guarded.call_from("", &[]).await, Err(Denial::NoPolicy)));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_invalid_does_not_leave_the_laxer_policy_in_force() {
    let guarded = Guarded::new(|_| {});
    let mut stricter = PolicySpec::new("p");
    stricter.auth_url = Some("not a URL".into());
    assert_eq!(guarded.router.apply([Change::PutPolicy(stricter.into())]).len(), 1);
    assert_eq!(guarded.status("", "").await, 503);
}

#[tokio::test(start_paused = true)]
async fn addresses_are_judged_in_either_family_and_an_unknown_one_is_refused() {
    let guarded = Guarded::new(|policy| {
        policy.allow_addresses = vec!["192.0.2.0/24".parse().unwrap(), "2001:db8::/32".parse().unwrap()];
        policy.deny_addresses = vec!["192.0.2.7/32".parse().unwrap()];
    });
    for (address, status) in [
        ("192.0.2.1", 200),
        ("::ffff:192.0.2.1", 200),
        ("2001:db8::1", 200),
        ("192.0.2.7", 403),
        ("::ffff:192.0.2.7", 403),
        ("198.51.100.1", 403),
        ("", 403),
    ] {
        assert_eq!(guarded.status(address, "").await, status, "{address}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_names_its_caller_until_it_is_withdrawn() {
    let guarded = Guarded::new(|policy| take_keys(policy, &["acme", "zed"]));
    let matched = guarded.call_from("", &[("x-api-key", "key-of-zed")]).await.unwrap();
    let identity = matched.identity().unwrap();
    assert_eq!((identity.method(), identity.subject(), identity.claims()), ("api-key", "zed", None));
    assert_eq!([guarded.status("", "").await, guarded.status("", "key-of-ze").await], [401, 401]);

    guarded.put_policy(|policy| take_keys(policy, &[]));
    assert_eq!([guarded.status("", "key-of-zed").await, guarded.status("", "").await], [401, 401]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_gets_its_burst_and_then_its_rate_and_is_told_when_to_return() {
    let limit_keys = |policy: &mut PolicySpec, names: &[&str]| {
        take_keys(policy, names);
        let mut limit = RateLimit::new(20, MINUTE);
        limit.burst = 2;
        policy.rate_limit = Some(limit);
    };
    let guarded = Guarded::new(|policy| limit_keys(policy, &["a", "b"]));
    for expected in [200, 200, 429] {
        assert_eq!(guarded.status("192.0.2.1", "key-of-a").await, expected);
    }
    assert_eq!(guarded.status("192.0.2.2", "key-of-a").await, 429);
    assert_eq!(guarded.status("192.0.2.1", "key-of-b").await, 200);

    // Another caller's new key gives nobody a new burst.
    guarded.put_policy(|policy| limit_keys(policy, &["a", "c"]));
    advance(Duration::from_secs(1)).await;
    let denial = guarded.call_from("", &[("x-api-key", "key-of-a")]).await.unwrap_err();
    assert!(matches!(denial, Denial::RateLimited(wait) if wait == Duration::from_secs(2)), "{denial:?}");
    advance(Duration::from_secs(2)).await;
    assert_eq!([guarded.status("", "key-of-a").await, guarded.status("", "key-of-a").await], [200, 429]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_at_a_hundred_times_its_limit_gets_its_limit_and_costs_the_others_nothing() {
    let guarded = Guarded::new(|policy| {
        take_keys(policy, &["greedy", "modest"]);
        policy.rate_limit = Some(RateLimit::new(10, Duration::from_secs(1)));
    });
    let mut admitted = 0;
    for millisecond in 0..10_000 {
        admitted += usize::from(guarded.status("192.0.2.1", "key-of-greedy").await == 200);
        if millisecond % 100 == 0 {
            assert_eq!(guarded.status("192.0.2.1", "key-of-modest").await, 200);
        }
        advance(Duration::from_millis(1)).await;
    }
    assert_eq!(admitted, 10 + 99);
}

#[tokio::test(start_paused = true)]
async fn a_limit_by_address_counts_wrong_keys_and_a_whole_ipv6_network_together() {
    let guarded = Guarded::new(|policy| {
        take_keys(policy, &["a"]);
        let mut limit = RateLimit::new(1, MINUTE);
        limit.by_address = true;
        policy.rate_limit = Some(limit);
    });
    assert_eq!(guarded.status("2001:db8::1", "guess").await, 401);
    assert_eq!(guarded.status("2001:db8::2", "key-of-a").await, 429);
    assert_eq!(guarded.status("2001:db8:0:1::1", "key-of-a").await, 200);
}

#[tokio::test(start_paused = true)]
async fn the_layer_answers_refusals_and_gives_the_inner_service_the_match_and_a_limited_body() {
    type Body = Full<&'static [u8]>;

    let guarded = Guarded::new(|policy| {
        take_keys(policy, &["a"]);
        policy.deny_addresses = vec!["192.0.2.7/32".parse().unwrap()];
        policy.max_body_bytes = Some(4);
    });
    let inner = service_fn(async |request: Request<Limited<Body>>| {
        let subject = request.extensions().get().and_then(Match::identity).map(|it| it.subject().to_owned());
        let has_key = request.headers().contains_key("x-api-key");
        let is_whole = request.into_body().collect().await.is_ok();
        Ok::<_, Infallible>(Response::new(format!("{subject:?} {has_key} {is_whole}")))
    });
    let service = AccessLayer::new(guarded.router.clone()).layer(inner);

    for (path, address, length, body, status, text) in [
        ("/f", "192.0.2.1", None, "four", 200, r#"Some("a") false true"#),
        ("/f", "192.0.2.1", None, "seven", 200, r#"Some("a") false false"#),
        ("/f", "192.0.2.1", Some("5"), "seven", 413, "the body may have at most 4 bytes\n"),
        ("/f", "192.0.2.7", None, "", 403, "this address may not call the route\n"),
        ("/own-page", "192.0.2.7", None, "seven", 200, "None true true"),
    ] {
        let mut request = Request::get(path).header("x-api-key", "key-of-a");
        request = request.extension(ClientAddress(address.parse().unwrap()));
        if let Some(length) = length {
            request = request.header("content-length", length);
        }
        let response =
            service.clone().oneshot(request.body(Full::new(body.as_bytes())).unwrap()).await.unwrap();
        assert_eq!((response.status().as_u16(), response.body().as_str()), (status, text));
    }
}
