//! The controllers of Workflows and WorkflowRuns, which only the leader runs.
//!
//! `controller` follows the WorkflowRuns and the durable store, and keeps two `schedule`s. One is for `reconcile`,
//! which starts, cancels and erases runs, and notes in a `link` what it has done. The other is for `status`, which
//! writes to the objects at a bounded rate. So no start waits for a status. `validated` writes a Workflow's status.

mod controller;
mod link;
mod reconcile;
mod schedule;
mod status;
mod validated;

use std::time::Duration;

pub use controller::reconcile_runs;
pub use validated::report_validity;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// Kubernetes allows a condition 32 KiB.
const MAX_MESSAGE_BYTES: usize = 4096;

/// The pause after so many failures in a row.
fn retry_delay(failures: u32) -> Duration {
    FIRST_RETRY_DELAY.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(MAX_RETRY_DELAY)
}

fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
