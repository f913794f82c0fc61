//! Runs the real programs for whole-system tests. Everything here panics on failure.
//!
//! ```no_run
//! use fissile_tests::Platform;
//!
//! # async fn example() {
//! let platform = Platform::start().await;
//! platform.write("hello.sh", "echo hello");
//! platform.ok("env create --name sh --image fission/binary-env").await;
//! platform.ok("fn create --name hello --env sh --code hello.sh --url /hello").await;
//! platform.serves("/hello", "hello\n").await;
//! # }
//! ```

mod cluster;
mod disk;
mod faults;
mod load;
mod platform;
mod process;
mod project;
pub mod servers;
mod split_platform;
mod tutorial;
mod wheel;

pub use cluster::Cluster;
pub use disk::{Disk, ran_in_own_mount_namespace};
pub use faults::{Ledger, fault_schedule, time_ns};
pub use fissile_test_wait::{DEADLINE, soon, until, until_true};
pub use load::Load;
pub use platform::{Platform, Reply};
pub use process::{Output, Process, Program};
pub use project::Project;
pub use split_platform::{Fault, SplitPlatform};
pub use tutorial::Tutorial;
pub use wheel::greeting_wheel;

/// Panics unless `text` holds each of `parts`.
#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}
