//! `fissile dev`.

use std::fs;

use fissile_tests::{Platform, Process, Project, assert_has, until_true};
use rustix::process::{Pid, Signal, kill_process};

use super::deploy::handler;

const FREE_PORTS: &str = "--listen 127.0.0.1:0 --internal-listen 127.0.0.1:0 --api-listen 127.0.0.1:0 \
                          --metrics-listen 127.0.0.1:0";

fn live_count(dev: &Process) -> usize {
    dev.log().matches("Live in").count()
}

async fn until_live(dev: &Process, count: usize) {
    until_true("the change to be live", async || live_count(dev) >= count).await;
}

#[tokio::test]
async fn each_save_is_served_and_each_line_of_output_is_shown_once() {
    let platform = Platform::start().await;
    platform.write("shop/main.py", handler("one"));
    platform.write("shop/.gitignore", "*.log\n");
    let dev = platform.spawn("dev shop");
    dev.prints(&format!("http://{}/shop\n", platform.address("router"))).await;
    platform.serves("/shop", "one").await;

    // An atomic save, with an editor's other files around it.
    platform.write("shop/.main.py.swp", "");
    platform.write("shop/debug.log", "");
    platform.write("shop/main.py~", handler("two"));
    fs::rename(platform.path("shop/main.py~"), platform.path("shop/main.py")).unwrap();
    until_live(&dev, 2).await;
    platform.serves("/shop", "two").await;

    platform.write("shop/main.py", format!("import new.words\n{}", handler("three")));
    dev.prints("did not load").await;
    assert_eq!(dev.log().matches("No module named 'new'").count(), 1, "{}", dev.log());
    assert_eq!(platform.get("/shop").await.body, "two");
    platform.write("shop/new/words.py", "");
    until_live(&dev, 3).await;
    platform.serves("/shop", "three").await;

    dev.prints("ran three").await;
    let log = dev.log();
    assert_eq!([log.matches("ran one").count(), log.matches("ran three").count()], [1, 1], "{log}");
    assert_eq!(live_count(&dev), 3, "{log}");
}

#[tokio::test]
async fn a_save_overtakes_a_deploy_and_the_last_of_a_burst_wins() {
    let platform = Platform::start().await;
    platform
        .write("shop/main.py", format!("import time\nprint('hanging')\ntime.sleep(600)\n{}", handler("")));
    let dev = platform.spawn("dev shop");
    dev.prints("hanging").await;

    for number in 0..=20 {
        platform.write("shop/main.py", handler(&number.to_string()));
    }
    until_live(&dev, 1).await;
    platform.serves("/shop", "20").await;
}

#[tokio::test]
async fn the_archives_of_earlier_saves_are_removed() {
    const REVISIONS: usize = 10;

    let platform = Platform::start().await;
    platform.write("shop/large.txt", "x".repeat(300_000));
    platform.write("shop/main.py", handler("0"));
    let dev = platform.spawn("dev shop");
    for number in 1..=REVISIONS + 5 {
        until_live(&dev, number).await;
        platform.write("shop/main.py", handler(&number.to_string()));
    }
    until_live(&dev, REVISIONS + 6).await;

    let count = || fs::read_dir(platform.home().join("archives/sha256")).unwrap().count();
    // The oldest revision may be deleted just after the last look.
    until_true("the archives to go", async || count() <= REVISIONS + 1).await;
    drop(dev);
    platform.ok("fn rollback --name shop --wait").await;
    platform.serves("/shop", &(REVISIONS + 4).to_string()).await;
}

#[tokio::test]
async fn it_stops_the_platform_only_if_it_started_it() {
    let project = Project::default();
    project.write("shop/main.py", handler("one"));
    let mut dev = project.spawn(&format!("dev shop -- {FREE_PORTS}"));
    until_live(&dev, 1).await;
    let mut second = project.spawn("dev shop --name second");
    until_live(&second, 1).await;
    second.terminate();
    assert!(second.wait().await.success());
    let reply = project.run("fn test --name shop").await.stdout;

    dev.terminate();
    assert!(dev.wait().await.success());
    assert_eq!(reply.trim_end(), "one");
    assert_has(&project.fails("fn list").await, &["is not running"]);

    let error = project.fails("dev shop -- --no-such-flag").await;
    assert_has(&error, &["can't start the local platform", "--no-such-flag"]);
}

#[tokio::test]
async fn neither_it_nor_its_platform_outlives_a_kill_of_the_other() {
    let project = Project::default();
    project.write("shop/main.py", handler("one"));
    let line = format!("dev shop -- {FREE_PORTS}");
    let mut dev = project.spawn(&line);
    until_live(&dev, 1).await;
    let platform = only_child(&dev);
    dev.kill();
    // A process that has ended has no executable, even if nobody has waited for it.
    let executable = format!("/proc/{}/exe", platform.as_raw_nonzero());
    until_true("the platform to end", async || fs::read_link(&executable).is_err()).await;

    let mut dev = project.spawn(&line);
    until_live(&dev, 1).await;
    kill_process(only_child(&dev), Signal::KILL).unwrap();
    assert!(!dev.wait().await.success());
    assert_has(&dev.log(), &["the local platform has stopped", "SIGKILL"]);
}

fn only_child(parent: &Process) -> Pid {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", parent.id())).unwrap();
    Pid::from_raw(children.trim().parse().unwrap()).unwrap()
}

#[tokio::test]
async fn a_save_that_a_pinned_route_does_not_serve_is_not_called_live() {
    let platform = Platform::start().await;
    platform.write("shop/main.py", handler("one"));
    let dev = platform.spawn("dev shop");
    until_live(&dev, 1).await;
    platform.ok("fn publish --name shop").await;
    platform.ok("route update --name shop --function shop --function-version 1").await;

    platform.write("shop/main.py", handler("two"));
    dev.prints("pinned to version 'shop-v1'").await;
    assert_eq!(live_count(&dev), 1, "{}", dev.log());
}
