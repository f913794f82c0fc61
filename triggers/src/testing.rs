//! What the unit tests share: an invoker that records its calls, and readers of status.

use std::time::Duration;

pub(crate) use fissile_invoke::testing::RecordingInvoker;
use fissile_resources::{Condition, Store};

use crate::status::Trigger;

pub(crate) async fn sleep_seconds(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// A condition of the trigger `default/t`.
pub(crate) async fn condition<T: Trigger>(store: &Store, type_: &str) -> Condition {
    let mut trigger: T = store.get("default", "t").await.unwrap();
    Condition::find(&trigger.status_mut().conditions, type_).cloned().unwrap_or_default()
}
