//! `fissile` and `kubectl` against the cluster, in a namespace that is newer than the platform.

use fissile_tests::{Cluster, assert_has, until};
use serde_json::json;

use crate::answering;

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_function_is_tested_and_shows_its_logs_and_pods() {
    let cluster = Cluster::shared("cli").await;
    assert_has(&cluster.ok("check").await, &["√ the router", "√ the archive store"]);
    cluster.environment("node", "--poolsize 1").await;
    let code = "module.exports = async ({ request }) => { console.log('greeted', request.query.name); \
                return { status: 200, body: `hello ${request.query.name}` }; };";
    cluster.write("hello.js", code);
    cluster.ok("fn create --name hello --env node --code hello.js").await;
    assert_has(&cluster.ok("fn test --name hello --query name=Ada --timeout 2m").await, &["hello Ada"]);

    let pods =
        until("its pod", async || Some(cluster.pods("hello").await).filter(|it| !it.is_empty()).ok_or(()));
    let pods = pods.await;
    assert_has(&cluster.ok("fn pods --name hello").await, &[pods[0]["metadata"]["name"].as_str().unwrap()]);
    until("its log", async || {
        let log = cluster.ok("fn logs --name hello").await;
        if log.contains("greeted Ada") { Ok(()) } else { Err(log) }
    })
    .await;
    cluster.kubectl("wait function/hello --for=jsonpath={.status.instances}=1 --timeout=120s").await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_large_upload_reaches_its_instance_whole() {
    let cluster = Cluster::shared("upload").await;
    cluster.environment("binary", "--poolsize 1").await;
    let mut state = 1_u64;
    let noise = std::iter::repeat_with(|| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        state.to_be_bytes()[0]
    });
    let mut script = b"sha256sum < \"$0\" | cut -c -64\nexit\n".to_vec();
    script.extend(noise.take(24 << 20));
    cluster.write("large.sh", &script);
    cluster.function("large", "--env binary --code large.sh").await;
    cluster.serves("large", &format!("{}\n", fissile_storage::Digest::of(&script))).await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn events_say_why_a_function_is_not_ready_and_when_it_is() {
    let cluster = Cluster::shared("events").await;
    cluster.write("hello.py", answering("hello"));
    cluster.environment("python", "--poolsize 0").await;
    cluster.ok("pkg create --name code --env python --code hello.py").await;
    let function = json!({
        "apiVersion": "fission.io/v1",
        "kind": "Function",
        "metadata": {"name": "hello"},
        "spec": {
            "environment": {"namespace": cluster.namespace, "name": "python"},
            "package": {"packageref": {"namespace": cluster.namespace, "name": "code"}},
            "secrets": [{"namespace": cluster.namespace, "name": "late-keys"}],
            "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "poolmgr"}},
        },
    });
    cluster.apply(function).await;
    let told = async |type_: &str, text: &str| {
        until(text, async || {
            let events = cluster.kubectl(&format!("events --for function/hello --types {type_}")).await;
            if events.contains(text) { Ok(()) } else { Err(events) }
        })
        .await;
    };
    told("Warning", "late-keys").await;
    cluster.kubectl("create secret generic late-keys --from-literal key=value").await;
    told("Normal", "Resolved").await;
    assert_has(&cluster.ok("fn test --name hello --timeout 2m").await, &["hello"]);
}
