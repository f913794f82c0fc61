//! A full disk, an absent database, and the move from one store to the other.

use fissile_test_postgres::Postgres;
use fissile_tests::{Disk, Platform, Project, Reply, assert_has, ran_in_own_mount_namespace, until};
use reqwest::Method;

/// Deploys a function that answers with the length of its request's body.
async fn deploy(platform: &Platform) {
    platform.write("size.sh", "wc -c");
    platform.ok("env create --name sh --image fission/binary-env --poolsize 1").await;
    platform
        .ok("fn create --name size --env sh --code size.sh --url /size --method GET --method POST --state")
        .await;
    platform.serves("/size", "0\n").await;
}

async fn submit(platform: &Platform, bytes: usize, delay: &str) -> Reply {
    let request = platform.request(Method::POST, "/size").body(vec![b'x'; bytes]);
    Reply::of(request.header("x-fission-invoke-mode", "async").header("x-fissile-delay", delay)).await
}

fn id_of(reply: &Reply) -> String {
    assert_eq!(reply.status, 202, "{reply:?}");
    reply.json()["invocationId"].as_str().unwrap().to_owned()
}

async fn result(platform: &Platform, id: &str) -> String {
    platform.ok(&format!("invocation result --id {id} --wait")).await.trim().to_owned()
}

#[tokio::test]
#[ignore = "needs a mount namespace"]
async fn a_full_disk_refuses_new_calls_and_loses_no_accepted_one() {
    if ran_in_own_mount_namespace("durable::stores::a_full_disk_refuses_new_calls_and_loses_no_accepted_one")
        .await
    {
        return;
    }
    let project = Project::default();
    let disk = Disk::mount(&project.home());
    let mut platform = Platform::start_in(project, "").await;
    deploy(&platform).await;

    // Calls alone stop short of the disk's end, so everything else goes on working.
    let mut waiting = 0;
    let refusal = loop {
        match submit(&platform, 1 << 20, "1h").await {
            reply if reply.status == 202 => waiting += 1,
            refusal => break refusal,
        }
    };
    assert_eq!(refusal.status, 503);
    assert_has(&refusal.body, &["disk is full"]);
    platform.ok("fn update --name size --fntimeout 30").await;
    assert_eq!(platform.json("invocation queues").await[0]["pending"], waiting);
    platform.ok("invocation cancel --function size --all").await;

    // Something else fills it to the last byte, while a call falls due.
    let early = id_of(&submit(&platform, 5, "1s").await);
    disk.fill();
    let mut accepted = vec![early];
    for _ in 0..20 {
        match submit(&platform, 5, "0s").await {
            reply if reply.status == 202 => accepted.push(id_of(&reply)),
            refusal => assert_eq!(refusal.status, 503, "{refusal:?}"),
        }
    }
    assert_eq!(submit(&platform, 10 << 20, "0s").await.status, 503);
    platform.process.kill();
    disk.clear();
    platform.restart().await;
    for id in accepted {
        assert_eq!(result(&platform, &id).await, "5");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn without_its_database_the_platform_serves_requests_and_refuses_durable_work() {
    let mut database = Postgres::start();
    let mut platform =
        Platform::start_in(Project::default(), &format!("--database-url {}", database.url())).await;
    deploy(&platform).await;
    let early = id_of(&submit(&platform, 3, "2s").await);

    database.kill();
    platform.restart().await;
    platform.serves("/size", "0\n").await;
    let refusal = submit(&platform, 1, "0s").await;
    assert_eq!((refusal.status, refusal.headers.contains_key("retry-after")), (503, true));
    assert_has(&platform.fails("fn state set --name size --key k --value v").await, &["503", "slow or away"]);
    assert_has(&platform.fails("topic publish --topic news --data 1").await, &["unavailable"]);
    assert!(!platform.process.log().contains("test-password"));

    database.restart();
    until("the database to be used again", async || {
        let reply = submit(&platform, 1, "0s").await;
        if reply.status == 202 { Ok(()) } else { Err(reply) }
    })
    .await;
    assert_eq!(result(&platform, &early).await, "3");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn durable_work_is_moved_to_a_database_and_never_left_behind() {
    let database = Postgres::start();
    let flag = format!("--database-url {}", database.url());
    let mut platform = Platform::start().await;
    deploy(&platform).await;
    let done = id_of(&submit(&platform, 4, "0s").await);
    assert_eq!(result(&platform, &done).await, "4");
    let waiting = id_of(&submit(&platform, 10 << 20, "5s").await);
    platform.ok("fn state set --name size --key k --value kept").await;
    platform.ok("topic publish --topic news --data headline").await;

    assert_has(&platform.fails(&format!("database import {flag}")).await, &["is running; stop it first"]);
    platform.process.kill();
    assert_has(&platform.fails(&platform.up_command(&flag)).await, &["fissile database import"]);
    platform.ok(&format!("database import {flag}")).await;
    assert_has(
        &platform.fails(&platform.up_command("")).await,
        &["is in PostgreSQL at 127.0.0.1", "--database-url"],
    );
    database.sql("CREATE DATABASE other");
    let mistaken = flag.strip_suffix("postgres").unwrap().to_owned() + "other";
    assert_has(&platform.fails(&platform.up_command(&mistaken)).await, &["the database is empty"]);

    platform.restart_with(&flag).await;
    assert_eq!(result(&platform, &done).await, "4");
    assert_eq!(result(&platform, &waiting).await, (10 << 20).to_string());
    assert_has(&platform.ok("fn state get --name size --key k").await, &["kept"]);
    assert_has(&platform.ok("topic peek --topic news").await, &["headline"]);

    let stranger = Project::default();
    let refusal = stranger.fails(&platform.up_command(&flag)).await;
    let id = refusal.split_once("--adopt-database ").unwrap().1.trim();
    platform.process.kill();
    let successor = Platform::start_in(stranger, &format!("{flag} --adopt-database {id}")).await;
    assert_has(&successor.ok("topic peek --topic news").await, &["headline"]);
}
