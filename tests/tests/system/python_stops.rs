//! An ASGI application's background tasks, when the daemon stops their instance.

use std::time::Duration;

use fissile_tests::{Platform, Project, until};

use crate::{body, ends, is_running};

/// It answers with its process's id. For `?task` it then goes on until it gets SIGUSR1.
const APPLICATION: &str = r#"
import asyncio, os, signal

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        print("shut down", os.getpid())
        return await send({"type": "lifespan.shutdown.complete"})
    released = asyncio.Event()
    if scope["query_string"]:
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, released.set)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"%d" % os.getpid()})
    if scope["query_string"]:
        await released.wait()
        print("task done", os.getpid())
"#;

/// Gives the platform, and the id of a process with a task that is running.
async fn start_task(platform_flags: &str, function_flags: &str) -> (Platform, String) {
    let platform = Platform::start_in(Project::default(), platform_flags).await;
    platform.write("app.py", APPLICATION);
    platform.ok("env create --name py --image fission/python-env --poolsize 1").await;
    platform.ok(&format!("fn create --name app --env py --code app.py {function_flags}")).await;
    platform.ok("route create --name app --function app --url /app").await;
    platform.ok("route wait --name app --for condition=Ready").await;
    let pid = body(&platform, "/app?task").await;
    (platform, pid)
}

/// Waits until the function's log has these texts in this order.
async fn logs(platform: &Platform, first: &str, second: &str) {
    until("the lines of the stop", async || {
        let log = platform.ok("fn logs --name app").await;
        let is_in_order = log.split_once(first).is_some_and(|(_, rest)| rest.contains(second));
        is_in_order.then_some(()).ok_or(log)
    })
    .await;
}

async fn update(platform: &Platform) {
    platform.write("new.py", "def main(): return 'new'");
    platform.ok("fn update --name app --code new.py").await;
    platform.serves("/app", "new").await;
}

async fn release(pid: &str) {
    let mut kill = tokio::process::Command::new("kill");
    assert!(kill.args(["-USR1", pid]).status().await.unwrap().success());
}

#[tokio::test]
async fn a_task_outlasts_an_update_and_idleness_and_holds_up_no_other_host() {
    for is_updated in [true, false] {
        let (platform, pid) = start_task("--max-instances 1", "--idletimeout 1 --fntimeout 600").await;
        if is_updated {
            update(&platform).await;
        }
        tokio::time::sleep(Duration::from_secs(4)).await;
        assert_ne!(body(&platform, "/app").await, pid);
        assert!(is_running(&pid));

        release(&pid).await;
        ends(&pid).await;
        logs(&platform, &format!("task done {pid}"), &format!("shut down {pid}")).await;
    }
}

#[tokio::test]
async fn a_task_is_cut_off_after_the_functions_timeout() {
    let (platform, pid) = start_task("", "--fntimeout 2").await;
    update(&platform).await;
    ends(&pid).await;
    logs(&platform, "cuts off GET /", &format!("shut down {pid}")).await;
}

#[tokio::test]
async fn the_daemons_end_waits_for_no_task() {
    for is_killed in [false, true] {
        let (mut platform, pid) = start_task("", "--fntimeout 600").await;
        update(&platform).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(is_running(&pid));
        if is_killed {
            platform.process.kill();
        } else {
            platform.process.terminate();
            assert!(platform.process.wait().await.success());
        }
        ends(&pid).await;
    }
}
