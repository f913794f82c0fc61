//! Whole-system tests: the real programs, driven as a user drives them.

mod builds;
mod cli;
mod edge;
mod examples;
mod insight;
mod lifecycle;
mod sandbox;
mod triggers;
mod updates;
mod wasm;

use fissile_tests::{Platform, Project};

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
