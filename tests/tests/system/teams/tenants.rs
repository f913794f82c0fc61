//! Reservations and quotas.

use std::collections::HashSet;

use fissile_tests::{Platform, Reply, assert_has, until};
use futures_util::future::join_all;
use reqwest::Method;

use super::move_in;

#[tokio::test]
async fn a_reservation_takes_a_prefix_from_a_squatter_and_keeps_it() {
    let mut platform = Platform::start().await;
    move_in(&platform, "shop").await;
    move_in(&platform, "other").await;
    platform.ok("route create -n other --name squat --url /shop/cart --function name").await;
    platform.ok("route create -n other --name all --prefix / --function name").await;
    platform.serves("/shop/cart", "other").await;

    platform.ok("tenant enable -n shop --reserve '/shop, shop.test'").await;
    platform.ok("route create -n shop --url /shop/cart --function name").await;
    platform.serves("/shop/cart", "shop").await;
    platform.ok("route create -n other --url '/{any}/cart' --function name").await;
    assert_has(&platform.json("route get -n other --name squat").await.to_string(), &["RouteReserved"]);
    for flags in ["--url /shop/pay", "--url /pay --host shop.test"] {
        assert_has(
            &platform.fails(&format!("route create -n other {flags} --function name")).await,
            &["RouteReserved"],
        );
    }
    assert_has(&platform.fails("tenant enable -n other --reserve /shop/").await, &["for namespace 'shop'"]);

    platform.restart().await;
    platform.serves("/shopping", "other").await;
    assert_eq!(
        [platform.get("/shop/cart").await.body, platform.get("/shop/pay").await.status.to_string()],
        ["shop", "404"]
    );
    assert_eq!(
        Reply::of(platform.request(Method::GET, "/any").header("host", "shop.test")).await.status,
        404
    );

    assert_has(&platform.ok("tenant list").await, &["FUNCTION-NS", "shop", "True", "user"]);
    assert_has(&platform.fails("tenant disable -n shop").await, &["1 function", "--force"]);
    platform.ok("tenant disable -n shop --force").await;
    platform.serves("/shop/pay", "other").await;
}

#[tokio::test]
async fn a_namespace_stays_within_its_instances_and_held_requests_while_another_is_served() {
    let platform = Platform::start().await;
    move_in(&platform, "other").await;
    platform.ok("route create -n other --url /other --function name").await;
    platform.ok("tenant enable -n shop --max-instances 2 --max-held-requests 3").await;
    let gate = platform.path("open");
    let code = format!(
        "import os, time\ndef main():\n    while not os.path.exists({gate:?}): time.sleep(0.01)\n    return str(os.getpid())\n"
    );
    platform.write("wait.py", code);
    platform.ok("env create -n shop --name py --image fission/python-env").await;
    platform.ok("fn create -n shop --name wait --env py --code wait.py --url /wait").await;

    let overflow = async {
        until("seven refusals", async || {
            let metrics = platform.metrics().await;
            let refusals = metrics
                .lines()
                .filter(|line| line.starts_with("fission_function_calls_total") && line.contains("429"));
            let count: u32 =
                refusals.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum();
            if count >= 7 { Ok(()) } else { Err(metrics) }
        })
        .await;
        platform.serves("/other", "other").await;
        platform.write("open", "");
    };
    let (replies, ()) = tokio::join!(join_all((0..12).map(|_| platform.get("/wait"))), overflow);
    let (served, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
    assert!(
        (3..=5).contains(&served.len()) && refused.iter().all(|reply| reply.status == 429),
        "{replies:?}"
    );

    platform.ok("tenant enable -n shop --max-held-requests 0").await;
    assert_has(&platform.ok("tenant status -n shop").await, &["at most 2"]);
    platform.write(
        "wait.py",
        "import os, time\ndef main():\n    time.sleep(0.3)\n    return f'new {os.getpid()}'\n",
    );
    platform.ok("fn update -n shop --name wait --code wait.py --wait").await;
    let replies = join_all((0..10).map(|_| platform.get("/wait"))).await;
    assert!(replies.iter().all(|reply| reply.status == 200), "{replies:?}");
    let instances: HashSet<_> =
        replies.iter().map(|reply| &reply.body).filter(|body| body.starts_with("new")).collect();
    assert!((1..=2).contains(&instances.len()), "{instances:?}");
}

#[tokio::test]
async fn a_namespaces_durable_storage_ends_at_its_own_quota() {
    let platform = Platform::start().await;
    platform.ok("tenant enable -n small --max-durable-storage 100k").await;
    for namespace in ["small", "large"] {
        move_in(&platform, namespace).await;
        platform
            .ok(&format!("route create -n {namespace} --url /{namespace} --method POST --function name"))
            .await;
    }
    for (path, is_limited) in [("/small", true), ("/large", false)] {
        let mut statuses = Vec::new();
        for _ in 0..8 {
            let request = platform.request(Method::POST, path).body(vec![b'x'; 20_000]);
            let request = request.header("x-fission-invoke-mode", "async").header("x-fissile-delay", "10m");
            statuses.push(Reply::of(request).await.status);
        }
        assert_eq!((statuses[0], statuses[7]), (202, if is_limited { 429 } else { 202 }), "{statuses:?}");
    }
}
