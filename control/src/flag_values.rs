//! Reads the values of flags that several groups of options have.

use std::time::Duration;

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    match fissile_resources::parse_duration(text) {
        Some(duration) if !duration.is_zero() => Ok(duration),
        _ => Err(format!(
            "expected a duration above zero, such as 90s or 1h{}",
            fissile_resources::advice_on_days(text)
        )),
    }
}
