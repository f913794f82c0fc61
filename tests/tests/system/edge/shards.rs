//! Routers that follow a part of the feed, and resume it.

use fissile_tests::{Reply, until};

use super::fleet::{Fleet, Router, http};

async fn answers(router: &Router, path: &str, status: u16, body: &str) {
    until(&format!("{status} at {path}"), async || {
        let reply = Reply::of(http().get(format!("http://{}{path}", router.public))).await;
        if reply.status == status && reply.body.contains(body) { Ok(()) } else { Err(reply) }
    })
    .await;
}

#[tokio::test]
async fn a_sharded_router_serves_its_namespaces_alone_and_stays_current_across_breaks_and_leaders() {
    let mut fleet = Fleet::start(1).await;
    fleet.add_router("--namespaces shop,blog --endpoints-on-demand").await;
    for namespace in ["shop", "bank"] {
        let project = &fleet.project;
        project.write("f.sh", format!("echo first of {namespace}"));
        project
            .ok(&format!("env create -n {namespace} --name sh --image fission/binary-env --poolsize 1"))
            .await;
        project
            .ok(&format!("fn create -n {namespace} --name f --env sh --code f.sh --url /{namespace}"))
            .await;
        answers(&fleet.routers[0], &format!("/{namespace}"), 200, namespace).await;
    }
    answers(&fleet.routers[1], "/shop", 200, "first of shop").await;
    answers(&fleet.routers[1], "/bank", 404, "").await;

    fleet.project.ok("route create -n shop --name early --function f --url /early").await;
    answers(&fleet.routers[1], "/early", 200, "shop").await;
    fleet.cut_feed();
    fleet.project.write("f.sh", "echo second of shop");
    fleet.project.ok("fn update -n shop --name f --code f.sh --wait").await;
    answers(&fleet.routers[1], "/shop", 200, "second of shop").await;

    // The routers reach the new daemon only after it has made these changes.
    fleet.daemon.kill();
    let new_feed = fleet.start_unreachable_daemon().await;
    fleet.project.ok("route delete -n shop --name early").await;
    fleet.project.ok("route create -n shop --name late --function f --url /late").await;
    fleet.relay_to(new_feed);
    for router in &fleet.routers {
        answers(router, "/late", 200, "second of shop").await;
        answers(router, "/early", 404, "").await;
        answers(router, "/shop", 200, "second of shop").await;
    }
    answers(&fleet.routers[0], "/bank", 200, "bank").await;
    answers(&fleet.routers[1], "/bank", 404, "").await;
}
