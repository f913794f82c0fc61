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

/// With the function `candidate` at weight 0 beside `shop-v1`, and no canary.
async fn with_candidate(script: &str) -> Platform {
    let platform = example().await;
    platform.ok("canary delete --name to-v2").await;
    platform.write("candidate.sh", script);
    platform.ok("fn create --name candidate --env canary-example --code candidate.sh").await;
    platform.ok("route update --name shop --function shop-v1,candidate --weight 100,0").await;
    platform
}

#[tokio::test]
async fn a_slow_function_is_rolled_back_for_its_latency() {
    let platform = with_candidate("sleep 1.2; echo slow").await;
    let create =
        "canary create --name c --httptrigger shop --oldfn shop-v1 --newfn candidate --increment-step 50";
    assert_has(&platform.fails(&format!("{create} --max-latency fast")).await, &["maxLatency"]);
    platform.ok(&format!("{create} --increment-interval 1s --minimum-calls 5 --max-latency 1s")).await;

    let (error, replies) =
        under_traffic(&platform, platform.fails("canary wait --name c --timeout 2m")).await;
    assert_has(&error, &["was rolled back", "calls to \"candidate\" took over 1s"]);
    assert!(replies.iter().all(|reply| reply.status == 200), "{replies:?}");
}

/// The route `shop` names the alias `prod` of `shop-v1`, which is at the first of two versions.
async fn with_alias(second_version: &str) -> Platform {
    let platform = example().await;
    platform.ok("canary delete --name to-v2").await;
    platform.ok("route delete --name shop").await;
    platform.ok("fn publish --name shop-v1").await;
    platform.write("next.sh", second_version);
    platform.ok("fn update --name shop-v1 --code next.sh").await;
    platform.ok("fn publish --name shop-v1").await;
    platform.ok("alias create --name prod --function shop-v1 --version shop-v1-v1 --wait").await;
    platform.ok("route create --name shop --url /shop --function shop-v1 --function-alias prod").await;
    platform.serves("/shop", "v1\n").await;

    let create = "canary create --name c --httptrigger shop --increment-step 50 --increment-interval 1s --oldfn shop-v1-v1";
    assert_has(&platform.fails(&format!("{create} --newfn shop-v2")).await, &["has no version 'shop-v2'"]);
    platform.ok(&format!("{create} --newfn shop-v1-v2")).await;
    platform
}

#[tokio::test]
async fn an_alias_is_moved_to_a_healthy_version() {
    let platform = with_alias("echo next").await;
    let (_, replies) = under_traffic(&platform, platform.ok("canary wait --name c --timeout 2m")).await;
    assert!(replies.iter().all(|reply| reply.status == 200), "{replies:?}");
    let alias = platform.json("alias get --name prod").await;
    assert_eq!(alias["spec"], json!({"functionName": "shop-v1", "version": "shop-v1-v2"}));
    platform.serves("/shop", "next\n").await;

    // A recorder of the function records its versions' calls, here one by the internal route.
    platform.ok("recorder create --name all --function shop-v1").await;
    let record = until("a record", async || {
        platform.ok("fn test --name shop-v1 --alias prod").await;
        let records = platform.json("records view --function shop-v1").await;
        records.get(0).cloned().ok_or(records)
    })
    .await;
    assert_eq!(record["Version"], "shop-v1-v2");
    assert_eq!(platform.ok(&format!("replay --reqUID {}", record["ReqUID"])).await, "next\n");
}

#[tokio::test]
async fn an_alias_stays_at_the_old_version_if_the_new_one_fails() {
    let platform = with_alias("exit 1").await;
    let (error, _) = under_traffic(&platform, platform.fails("canary wait --name c --timeout 2m")).await;
    assert_has(&error, &["was rolled back", "calls to \"shop-v1-v2\" failed"]);
    let alias = platform.json("alias get --name prod").await;
    assert_eq!(alias["spec"], json!({"functionName": "shop-v1", "version": "shop-v1-v1"}));
    platform.serves("/shop", "v1\n").await;
}

#[tokio::test]
async fn a_rollback_of_its_alias_aborts_a_canary() {
    let platform = with_alias("echo next").await;
    super::reaches(&platform, "canary get --name c", "Progressing", "AwaitingTraffic").await;
    platform.ok("fn rollback --name shop-v1 --alias prod --wait").await;
    assert_has(&platform.fails("canary wait --name c").await, &["has taken all traffic from"]);
    let alias = platform.json("alias get --name prod").await;
    assert_eq!(alias["spec"], json!({"functionName": "shop-v1", "version": "shop-v1-v1"}));
}
