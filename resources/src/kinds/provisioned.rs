//! Provisioned concurrency: how many instances a function keeps warm, and when.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fields::{is_default, null_as_default, positive_or};
use crate::{Schedule, parse_duration};

/// Instances that a poolmgr function keeps warm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ProvisionedConcurrency {
    /// How many to keep while no window is open.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(range(min = 0))]
    pub target: i64,

    /// While any of these is open, the largest of their targets replaces `target`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(length(max = ProvisionedConcurrency::MAX_WINDOWS))]
    pub windows: Vec<ProvisionedWindow>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A recurring period with a target of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["name", "start", "duration"]))]
pub struct ProvisionedWindow {
    /// Unique among the function's windows.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(length(max = 63))]
    pub name: String,

    /// When it opens, written as a timer's schedule.
    #[serde(deserialize_with = "null_as_default")]
    pub start: String,

    /// How long it stays open, such as `9h`.
    #[serde(deserialize_with = "null_as_default")]
    pub duration: String,

    /// How many instances to keep while it is open.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(range(min = 0))]
    pub target: i64,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl ProvisionedConcurrency {
    /// The most windows of one function.
    pub const MAX_WINDOWS: usize = 32;

    /// The target in effect at `time`. `created` is the function's creation, from which `@every` counts.
    pub fn target_at(&self, time: Timestamp, created: Timestamp) -> u32 {
        let open = self
            .windows
            .iter()
            .filter(|window| window.current_or_next(time, created).is_some_and(|(opens, _)| opens <= time));
        let target = open.map(|window| window.target).max().unwrap_or(self.target);
        positive_or(target, 0)
    }

    /// The first time after `time` at which a window opens or may close.
    pub fn next_edge(&self, time: Timestamp, created: Timestamp) -> Option<Timestamp> {
        let periods = self.windows.iter().filter_map(|window| window.current_or_next(time, created));
        periods.map(|(opens, closes)| if opens > time { opens } else { closes }).min()
    }
}

impl ProvisionedWindow {
    /// The start and end of the earliest occurrence that ends after `time`. `None` for an invalid window.
    fn current_or_next(&self, time: Timestamp, created: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let schedule: Schedule = self.start.parse().ok()?;
        let duration = parse_duration(&self.duration)?;
        let opens = schedule.next_after(time.checked_sub(duration).ok()?, created)?;
        Some((opens, opens.checked_add(duration).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(start: &str, duration: &str, target: i64) -> ProvisionedWindow {
        let start = format!("CRON_TZ=UTC {start}");
        ProvisionedWindow { start, duration: duration.into(), target, ..ProvisionedWindow::default() }
    }

    #[test]
    fn the_largest_open_window_replaces_the_base_even_with_less() {
        let windows =
            vec![window("0 8 * * *", "9h", 6), window("0 12 * * *", "1h", 9), window("0 22 * * *", "8h", 0)];
        let provisioned = ProvisionedConcurrency { target: 2, windows, ..ProvisionedConcurrency::default() };
        let at = |time: &str| format!("2026-01-05T{time}Z").parse::<Timestamp>().unwrap();

        for (time, target, next_edge) in [
            ("05:59:59", 0, "06:00:00"),
            ("06:00:00", 2, "08:00:00"),
            ("08:00:00", 6, "12:00:00"),
            ("12:30:00", 9, "13:00:00"),
            ("13:00:00", 6, "17:00:00"),
            ("17:00:00", 2, "22:00:00"),
        ] {
            assert_eq!(provisioned.target_at(at(time), Timestamp::UNIX_EPOCH), target, "at {time}");
            assert_eq!(provisioned.next_edge(at(time), Timestamp::UNIX_EPOCH), Some(at(next_edge)));
        }
    }
}
