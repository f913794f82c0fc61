//! A namespace's reservations, and its limit on held requests.

use router_core::{AcquireError, Lease, NamespaceSpec};
use tokio::task::JoinHandle;

use crate::{holding::spawn_waiter, *};

fn namespace(name: &str, edit: impl FnOnce(&mut NamespaceSpec)) -> Change {
    let mut spec = NamespaceSpec::new(name);
    edit(&mut spec);
    Change::PutNamespace(spec)
}

/// A function of that namespace, and a route to it.
fn served(namespace: &str, host: &str, path: &str, prefix: bool) -> [Change; 2] {
    let function = FunctionName::new(namespace, "f");
    let mut route = RouteSpec::new(format!("{namespace}/{host}{path}"), path, function.clone());
    route.host = host.into();
    route.prefix = prefix;
    [Change::PutFunction(FunctionSpec::new(function)), Change::PutRoute(route)]
}

async fn hold(router: &Router, path: &str) -> JoinHandle<Result<Lease, AcquireError>> {
    spawn_waiter(&router.route("GET", "", path).unwrap()).await
}

#[test]
fn no_route_of_another_namespace_gets_a_reserved_request_however_it_is_written() {
    let router = Router::new();
    apply(&router, served("shop", "", "/shop/cart", false));
    apply(&router, served("shop", "shop.test", "/", true));
    for (host, path, prefix) in
        [("", "/", true), ("", "/{any}/cart", false), ("shop.test", "/pay", false), ("x.test", "/", true)]
    {
        apply(&router, served("other", host, path, prefix));
    }
    let reservations = ["/shop", "shop.test"].map(|text| text.parse().unwrap());
    apply(&router, [namespace("shop", |spec| spec.reservations = reservations.into())]);

    let namespace_at = |host, path| {
        let matched = router.route("GET", host, path).ok()?;
        Some(matched.function().namespace().to_owned())
    };
    for (host, path, expected) in [
        ("", "/shop/cart", Some("shop")),
        ("x.test", "/shop/cart", Some("shop")),
        ("", "/shop", None),
        ("", "/shop/unrouted", None),
        ("", "/%73hop/unrouted", None),
        ("SHOP.test:8888", "/pay", Some("shop")),
        ("", "/shopping", Some("other")),
    ] {
        assert_eq!(namespace_at(host, path).as_deref(), expected, "{host}{path}");
    }
    assert_ne!(namespace_at("shop.test.", "/pay").as_deref(), Some("other"));

    apply(&router, [Change::RemoveNamespace("shop".into())]);
    assert_eq!(namespace_at("", "/shop/unrouted").as_deref(), Some("other"));
}

#[tokio::test(start_paused = true)]
async fn a_namespaces_functions_share_its_limit_and_other_namespaces_are_not_counted() {
    let router = Router::new();
    let to_g = RouteSpec::new("g", "/g", name("g"));
    apply(&router, [function("f"), route("/f", |_| {}), function("g"), Change::PutRoute(to_g)]);
    apply(&router, served("other", "", "/other", false));
    apply(&router, [namespace("default", |spec| spec.max_held = Some(2))]);

    let first = hold(&router, "/f").await;
    let _others = [hold(&router, "/g").await, hold(&router, "/other").await];
    assert_eq!(hold(&router, "/g").await.await.unwrap().unwrap_err(), AcquireError::QueueFull);
    assert_eq!(router.held(), 3);

    first.abort();
    first.await.unwrap_err();
    assert!(!hold(&router, "/g").await.is_finished());
    apply(&router, [Change::RemoveNamespace("default".into())]);
    assert!(!hold(&router, "/g").await.is_finished());
}
