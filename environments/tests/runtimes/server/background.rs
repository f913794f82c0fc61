//! Servers that put themselves or their children in the background.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use fissile_test_wait::{soon, until_true};

use super::{Serving, load, with_app};
use crate::support::request;

/// The host may end before it answers. It would send a `GET` again, and so learn of the end by a refusal.
async fn ask_to_exit(host: &Serving) {
    _ = host.client().await.send_request(request("POST", "/exit", &[], "")).await;
}

#[tokio::test]
async fn the_host_ends_at_once_with_its_server_and_kills_a_detached_child() {
    let child =
        r#"setsid sh -c 'trap "" TERM; echo $$ > $NOTES/new; mv $NOTES/new $NOTES/child; exec sleep 60' &"#;
    for (server, cause) in [("python3 app.py", "status 3"), ("python3 app.py; true", "status 0")] {
        let mut host = Serving(with_app(&[]).await);
        load(&host, &format!("{child} {server}"), &[]).await.ok();
        host.noted("child").await;

        let began = Instant::now();
        ask_to_exit(&host).await;
        soon(host.0.process.wait()).await.unwrap();
        assert!(began.elapsed() < Duration::from_secs(3), "{server}");
        assert!(host.log().contains(cause), "{}", host.log());

        // A zombie has no program.
        let program = format!("/proc/{}/exe", fs::read_to_string(host.path("child")).unwrap().trim());
        until_true("the child to end", async || !Path::new(&program).exists()).await;
    }
}

#[tokio::test]
async fn a_daemon_is_served_whether_it_listens_before_or_after_its_command_exits() {
    let exits_first = "setsid python3 app.py &";
    let listens_first = "setsid python3 app.py & until [ -e $NOTES/go ]; do sleep 0.01; done";
    for command in [exits_first, listens_first] {
        let mut host = Serving(with_app(&[]).await);
        load(&host, &format!("echo $$ > $NOTES/shell; {command}"), &[]).await.ok();
        host.write(&[("go", "")]);
        let shell = format!("/proc/{}", fs::read_to_string(host.path("shell")).unwrap().trim());
        until_true("the command to exit", async || !Path::new(&shell).exists()).await;
        assert_eq!(host.get("/variable?HOST").await.ok(), "127.0.0.1", "{command}");

        ask_to_exit(&host).await;
        assert!(!soon(host.0.process.wait()).await.unwrap().success());
        assert!(host.log().contains("in the background, has ended"), "{}", host.log());
    }
}

#[tokio::test]
async fn sigterm_reaches_a_daemon() {
    let mut host = Serving(with_app(&[]).await);
    load(&host, "setsid python3 app.py &", &[]).await.ok();
    host.terminate();
    assert!(soon(host.0.process.wait()).await.unwrap().success());
    assert!(host.log().contains("shut down cleanly"), "{}", host.log());
}
