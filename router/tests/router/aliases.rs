//! Versions and aliases: what functions, metrics and canaries see of them.

use fissile_protocol::feed::{self, change::Kind};

use crate::{blame::call_as_trigger, harness::*, wire::*};

fn alias(targets: &[(&str, u32)]) -> Kind {
    let targets = targets.iter().map(|&(function, weight)| feed::Target { function: name(function), weight });
    Kind::PutAlias(feed::Alias { name: name("f:prod"), targets: targets.collect() })
}

/// The route `/f` names the alias `f:prod`, which has not been put.
async fn router_with_versions(addresses: [std::net::SocketAddr; 2]) -> Router {
    let mut router = Router::cold(command(&[])).await;
    for (version, address) in ["f:f-v1", "f:f-v2"].into_iter().zip(addresses) {
        let [put_function, _route] = function(version, |function| function.timeout_ms = 5000);
        router.apply([put_function, endpoint(version, address, 1)]).await;
    }
    let [_, Kind::PutRoute(mut route)] = function("f", |_| {}) else { unreachable!() };
    route.targets[0].function = name("f:prod");
    router.apply([Kind::PutRoute(route)]).await;
    router
}

#[tokio::test]
async fn a_version_is_named_as_its_function_in_headers_and_metrics() {
    let addresses = [Instance::new().await.echo(), Instance::new().await.echo()];
    let mut router = router_with_versions(addresses).await;
    assert_eq!(router.ask(get("/f")).await.status(), 404);

    for (version, address) in ["f-v1", "f-v2"].into_iter().zip(addresses) {
        router.apply([alias(&[(&format!("f:{version}"), 1)])]).await;
        let mut replies = vec![router.ask(get("/f/sub")).await];
        for target in ["f:prod/sub", "default/f%3Aprod/sub", &format!("default/f:{version}/sub")] {
            replies.push(call_as_trigger(&router, target).await.message().await.unwrap());
        }
        for reply in replies {
            let seen = Message { head: reply.text().to_owned(), body: Vec::new() };
            assert!(seen.head.starts_with("GET /sub "), "{reply:?}");
            assert_eq!(seen.header("X-Fission-Function-Name"), Some("f"));
            assert_eq!(seen.header("Host"), Some(&*address.to_string()));
        }

        let labels =
            format!(r#"function_name="f",function_namespace="default",function_version="{version}""#);
        let calls =
            format!(r#"fission_function_calls_total{{code="200",{labels},method="GET",path="/f"}} 1"#);
        router.shows_metric(&calls).await;
    }

    router.apply([Kind::RemoveAlias(name("f:prod").unwrap())]).await;
    assert_eq!(router.ask(get("/f")).await.status(), 404);
}

#[tokio::test]
async fn failures_are_the_functions_faults_and_not_the_callers() {
    let instance = Instance::new().await;
    let mut router = router_with_versions([Instance::new().await.echo(), instance.address()]).await;
    router.apply([alias(&[("f:f-v1", 0), ("f:f-v2", 100)])]).await;
    let head = |status| format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 2\r\n\r\n");

    for (reply, hangs_up, is_failure) in [
        (head(200) + "ok", false, false),
        (head(404) + "no", false, false),
        (head(503) + "no", false, true),
        (head(200) + "o", false, true),
        (head(500) + "no", true, false),
    ] {
        let mut caller = Some(router.call(get("/f")).await);
        let mut upstream = instance.accept().await;
        upstream.message().await.unwrap();
        if hangs_up {
            caller = None;
            upstream.until_closed().await;
        }
        upstream.send(&reply).await;
        drop(upstream);

        router
            .report(|report| {
                let Some(calls) = report.calls.first() else { return false };
                assert_eq!((&*calls.route, &calls.function), ("default/f", &name("f:f-v2")));
                assert_eq!((calls.calls, calls.failures), (1, Some(is_failure.into())), "{reply}");
                assert_eq!(calls.latencies.len(), 1);
                true
            })
            .await;
        drop(caller);
    }
}
