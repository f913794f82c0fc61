use fissile_tests::{Platform, Reply, assert_has, until};
use serde_json::{Value, json};

use super::deploy;

async fn weights(platform: &Platform) -> Value {
    platform.json("route get --name shop").await["spec"]["functionref"]["functionweights"].take()
}

/// Calls the route until `end` is ready.
async fn under_traffic<T>(platform: &Platform, end: impl Future<Output = T>) -> (T, Vec<Reply>) {
    let mut replies = Vec::new();
    let traffic = until("the canary to move", async || {
        replies.push(platform.get("/shop").await);
        Err::<(), _>("it has not")
    });
    let outcome = tokio::select! { outcome = end => outcome, () = traffic => unreachable!() };
    (outcome, replies)
}

async fn example() -> Platform {
    let platform = Platform::start().await;
    deploy(&platform, "canary").await;
    platform.serves("/shop", "v1\n").await;
    platform
}

#[tokio::test]
async fn the_example_is_promoted_under_traffic_and_across_a_kill() {
    let mut platform = example().await;
    let halfway =
        until("a second step", async || match weights(&platform).await["shop-v2"].as_i64().unwrap() {
            weight @ 50.. => Ok(weight),
            weight => Err(weight),
        });
    let (before, mut replies) = under_traffic(&platform, halfway).await;
    platform.restart().await;
    assert!(weights(&platform).await["shop-v2"].as_i64().unwrap() >= before);
    replies.extend(under_traffic(&platform, platform.ok("canary wait --name to-v2 --timeout 2m")).await.1);

    assert_eq!(weights(&platform).await, json!({"shop-v1": 0, "shop-v2": 100}));
    assert_has(&platform.ok("canary list").await, &["succeeded"]);
    assert!(replies.iter().all(|reply| reply.status == 200), "{replies:?}");
    platform.serves("/shop", "v2\n").await;
}

#[tokio::test]
async fn a_failing_function_is_rolled_back_after_a_kill_and_stays_so() {
    let mut platform = example().await;
    platform.ok("canary delete --name to-v2").await;
    platform.write("broken.sh", "exit 1");
    platform.ok("fn create --name broken --env canary-example --code broken.sh").await;
    let create = "canary create --name risky --httptrigger shop --oldfn shop-v1 --newfn broken --increment-interval 2s";
    assert_has(&platform.fails(create).await, &["no weight for function 'broken'"]);
    platform.ok("route update --name shop --function shop-v1,broken --weight 100,0").await;
    platform.ok(create).await;
    super::reaches(&platform, "canary get --name risky", "Progressing", "AwaitingTraffic").await;
    platform.restart().await;
    assert_eq!(weights(&platform).await, json!({"shop-v1": 80, "broken": 20}));

    let (error, _) = under_traffic(&platform, platform.fails("canary wait --name risky --timeout 2m")).await;
    assert_has(&error, &["was rolled back", "calls to \"broken\" failed"]);
    platform.restart().await;
    for _ in 0..30 {
        assert_eq!(platform.get("/shop").await.body, "v1\n");
    }
    assert_eq!(weights(&platform).await, json!({"shop-v1": 100, "broken": 0}));
    assert_eq!(platform.json("canary get --name risky").await["status"]["status"], "failed");
}
