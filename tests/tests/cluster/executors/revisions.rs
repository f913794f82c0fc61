//! Updates, rollbacks, versions and variables, on real pods.

use fissile_tests::{Cluster, Load, assert_has, until_true};
use reqwest::Method;

use super::{PYTHON, count, name, shows};
use crate::availability::kill_leader;

fn python(prelude: &str, answer: &str) -> String {
    format!("import os\n{prelude}\nANSWER = {answer}\ndef main():\n    return ANSWER\n")
}

/// How many requests the routers have held for a function so far.
async fn held_requests(cluster: &Cluster, function: &str) -> u64 {
    let mut held = 0;
    for router in cluster.live("pods -n fission -l app.kubernetes.io/component=router").await {
        let path = format!("/api/v1/namespaces/fission/pods/{}:8080/proxy/metrics", name(&router));
        let metrics = cluster.kubectl(&format!("get --raw {path}")).await;
        assert_has(&metrics, &["http_requests_total"]);
        let labels = [
            format!("function_namespace=\"{}\"", cluster.namespace),
            format!("function_name=\"{function}\""),
        ];
        let counts = metrics.lines().filter(|line| line.starts_with("fissile_function_hold_seconds_count"));
        for line in counts.filter(|line| labels.iter().all(|label| line.contains(label))) {
            held += line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        }
    }
    held
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn newdeploy_rolls_and_rolls_back_behind_one_service_and_holds_no_request() {
    let cluster = Cluster::shared("rolls").await;
    cluster.environment("python", "--poolsize 0").await;
    cluster.write("f.py", python("", "'one'"));
    cluster
        .function("f", "--env python --code f.py --executortype newdeploy --minscale 1 --maxscale 2 --wait")
        .await;
    cluster.serves("f", "one").await;
    let service = count(&cluster, "services", 1).await.remove(0);
    let held_before = held_requests(&cluster, "f").await;
    let load = Load::start(cluster.request(Method::POST, "f"), 2);

    cluster.write("f.py", python("import nosuchmodule", "'broken'"));
    assert_has(&cluster.fails("fn update --name f --code f.py --wait").await, &["nosuchmodule"]);
    load.sees(10, "one").await;

    cluster.write("f.py", python("", "'two'"));
    for (command, answer) in [("update --name f --code f.py", "two"), ("rollback --name f", "one")] {
        cluster.ok(&format!("fn {command} --wait")).await;
        load.sees(10, answer).await;
        let deployment = count(&cluster, "deployments -l functionName=f", 1).await.remove(0);
        shows(
            &cluster,
            &format!("service {}", name(&service)),
            ".spec.selector.fissile/group",
            name(&deployment),
        )
        .await;
    }
    load.finish().await;

    // The router that swaps two endpoints may hold a request between the two steps, once for each update.
    assert!(held_requests(&cluster, "f").await - held_before <= 2);
    assert_eq!(count(&cluster, "services", 1).await[0]["metadata"]["uid"], service["metadata"]["uid"]);
    count(&cluster, "horizontalpodautoscalers", 1).await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_container_whose_image_cannot_be_pulled_leaves_the_old_one_serving() {
    let cluster = Cluster::shared("bad-image").await;
    let server = "--port 9000 --graceperiod 6 --command 'python3 -m http.server 9000 -d /app'";
    cluster
        .ok(&format!("fn run-container --name f --image {PYTHON} {server} --minscale 1 --maxscale 1 --wait"))
        .await;
    cluster.ok(&format!("route create --name f --function f --url /{}/f", cluster.namespace)).await;
    let listing = super::answer(&cluster, "f").await;
    let load = Load::start(cluster.request(Method::GET, "f"), 1);

    let error =
        cluster.fails("fn update-container --name f --image localhost/fissile/absent:test --wait").await;
    assert_has(&error, &["can't pull", "absent"]);
    load.sees(10, &listing).await;
    cluster.ok("fn rollback --name f --wait").await;
    load.finish().await;
    count(&cluster, "deployments", 1).await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn pooled_and_dedicated_pods_get_a_functions_variables_and_follow_its_secret() {
    let cluster = Cluster::shared("variables").await;
    cluster.environment("python", "--poolsize 1").await;
    cluster.kubectl("create secret generic db --from-literal PASSWORD=first").await;
    cluster.write(
        "f.py",
        python("", "os.environ.get('COLOUR', 'none') + ' ' + os.environ.get('PASSWORD', 'none')"),
    );
    let variables = "--env python --code f.py --env-var COLOUR=red --env-from-secret db";
    cluster.function("pooled", variables).await;
    cluster.function("dedicated", &format!("{variables} --executortype newdeploy")).await;
    cluster.function("neighbour", "--env python --code f.py").await;
    for (function, answer) in
        [("pooled", "red first"), ("dedicated", "red first"), ("neighbour", "none none")]
    {
        cluster.serves(function, answer).await;
    }

    cluster.kubectl(r#"patch secret db -p '{"stringData": {"PASSWORD": "second"}}'"#).await;
    for function in ["pooled", "dedicated"] {
        cluster.serves(function, "red second").await;
        shows(&cluster, &format!("function {function}"), ".status.revision", "1").await;
    }
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_new_leader_serves_the_last_good_revision_and_keeps_an_alias_where_it_was() {
    let cluster = Cluster::exclusive("last-good").await;
    cluster.environment("python", "--poolsize 1").await;
    cluster.write("f.py", python("", "'one'"));
    cluster.function("f", "--env python --code f.py --idletimeout 1 --wait").await;
    cluster.ok("fn publish --name f").await;
    cluster.ok("alias create --name prod --function f --version 1 --wait").await;
    cluster
        .ok(&format!(
            "route create --name prod --function f --function-alias prod --url /{}/prod",
            cluster.namespace
        ))
        .await;
    cluster.serves("prod", "one").await;

    cluster.write("f.py", python("import nosuchmodule", "'broken'"));
    cluster.fails("fn update --name f --code f.py --wait").await;
    cluster.ok("fn publish --name f").await;
    assert_has(&cluster.fails("alias update --name prod --version 2 --wait").await, &["nosuchmodule"]);

    kill_leader(&cluster).await;
    for path in ["f", "prod"] {
        cluster.serves(path, "one").await;
    }
    // The pod goes a second after its last request, which on a busy machine is before it can be listed.
    until_true("the version's pod", async || {
        cluster.get("prod").await;
        cluster.live("pods -l fission.io/function-version=f-v1").await.len() == 1
    })
    .await;

    cluster.ok("fn delete --name f").await;
    count(&cluster, "functionversions,functionaliases,functionrevisions", 0).await;
    count(&cluster, "packages --field-selector metadata.name=f-v1-pkg", 0).await;
}
