//! Whole-system tests: the real programs, driven as a user drives them.

mod builds;
mod cli;
mod edge;
mod lifecycle;
mod examples;
mod sandbox;
mod triggers;
mod wasm;

use fissile_tests::Platform;

/// A platform with the environment `sh`, which runs shell scripts and needs nothing installed.
async fn with_shell() -> Platform {
    let platform = Platform::start().await;
    platform.ok("env create --name sh --image fission/binary-env --poolsize 1").await;
    platform
}
