//! Timers, message queues, watches and canaries.

mod brokers;
mod canary;
mod commands;
mod faults;
mod queue;
mod queue_faults;
mod timer;
mod timer_faults;
mod watch;

use fissile_tests::{Platform, until};
use serde_json::Value;

use crate::{deploy, logged};

/// Waits until the object that `get` prints has this condition for this reason, and gives the message.
async fn reaches(platform: &Platform, get: &str, type_: &str, reason: &str) -> String {
    until(&format!("`{get}` to show {reason}"), async || {
        let object = platform.json(get).await;
        let is_wanted = |it: &&Value| {
            it["type"] == type_
                && it["reason"] == reason
                && it["observedGeneration"] == object["metadata"]["generation"]
        };
        let found = object["status"]["conditions"].as_array().into_iter().flatten().find(is_wanted);
        found.map(|it| it["message"].as_str().unwrap().to_owned()).ok_or_else(|| object["status"].to_string())
    })
    .await
}
