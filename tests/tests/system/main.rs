//! Whole-system tests: the real programs, driven as a user drives them.

mod access;
mod builds;
mod calls;
mod cli;
mod data;
mod dependencies;
mod durable;
mod edge;
mod examples;
mod forks;
mod lifecycle;
mod load_headers;
mod node_apps;
mod observability;
mod own_files;
mod python_apps;
mod python_stops;
mod rollback;
mod runtimes;
mod sandbox;
mod server_apps;
mod teams;
mod threat_model;
mod triggers;
mod tutorial;
mod updates;
mod variables;
mod versions;
mod wasm;
mod workflows;

use fissile_tests::{Platform, Project, until};

/// A platform with the environment `sh`, which runs shell scripts and needs nothing installed.
async fn with_shell() -> Platform {
    let platform = Platform::start().await;
    platform.ok("env create --name sh --image fission/binary-env --poolsize 1").await;
    platform
}

/// Applies one of examples/.
async fn deploy(project: &Project, example: &str) {
    project
        .ok(&format!("spec apply --specdir '{}/../examples/{example}/specs'", env!("CARGO_MANIFEST_DIR")))
        .await;
}

/// The lines that a function has logged.
async fn logged(platform: &Platform, function: &str) -> Vec<String> {
    let output = platform.run(&format!("fn logs --name {function} --all-pods --recordcount 1000")).await;
    output.stdout.lines().map(str::to_owned).collect()
}

/// The trimmed body of the first reply that comes from a route, which must be a 200.
async fn body(platform: &Platform, path: &str) -> String {
    let routed = async || Some(platform.get(path).await).filter(|reply| reply.status != 404).ok_or("404");
    let reply = until(path, routed).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.body.trim().to_owned()
}

fn is_running(pid: &str) -> bool {
    let is_zombie =
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok() && !is_zombie
}

async fn ends(pid: &str) {
    until("an instance to end", async || if is_running(pid) { Err(pid) } else { Ok(()) }).await;
}
