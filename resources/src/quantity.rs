//! Sizes and rates, as people write them.

use std::time::Duration;

use crate::parse_duration;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Reads a number of bytes such as `4096`, `500kB` or `1.5Gi`, in any letter case. A unit with an `i` is a power
/// of 1,024, and one without it a power of 1,000.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let scale: u64 = match unit.strip_suffix('b').unwrap_or(unit) {
        "" => 1,
        "k" => 1000,
        "m" => 1000_u64.pow(2),
        "g" => 1000_u64.pow(3),
        "t" => 1000_u64.pow(4),
        "ki" => 1 << 10,
        "mi" => 1 << 20,
        "gi" => 1 << 30,
        "ti" => 1 << 40,
        _ => return None,
    };
    let bytes = number.trim_end().parse::<f64>().ok()? * scale as f64;
    (0.0..i64::MAX as f64).contains(&bytes).then_some(bytes as u64)
}

/// Reads a rate such as `20/m`, `1000/day` or `5/10s`, and gives its count and its period. Neither is 0.
pub fn parse_rate(text: &str) -> Option<(u32, Duration)> {
    let (count, period) = text.split_once('/')?;
    // nginx writes `20r/m`.
    let count = count.trim().trim_end_matches('r').parse().ok().filter(|count| *count > 0)?;
    let period = match period.trim().to_ascii_lowercase().as_str() {
        "s" | "sec" | "second" => Duration::from_secs(1),
        "m" | "min" | "minute" => Duration::from_secs(60),
        "h" | "hour" => Duration::from_secs(3600),
        "d" | "day" => DAY,
        other => parse_duration(other)?,
    };
    (Duration::from_millis(1)..=DAY).contains(&period).then_some((count, period))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes() {
        for (text, bytes) in [("0", 0), ("12B", 12), ("2k", 2000), (" 1 MB", 1_000_000), ("1.5KiB", 1536)] {
            assert_eq!(parse_size(text), Some(bytes), "{text}");
        }
        for text in ["", "Mi", "-1", "1x", "1,5M", "inf", "1e30", "1é"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn reads_rates() {
        for (text, count, seconds) in
            [("20/m", 20, 60), ("5r/s", 5, 1), ("9 / Day", 9, 86_400), ("5/10s", 5, 10)]
        {
            assert_eq!(parse_rate(text), Some((count, Duration::from_secs(seconds))), "{text}");
        }
        for text in ["20", "0/s", "1.5/s", "5/0s", "5/week", "5/25h", "99999999999/s"] {
            assert_eq!(parse_rate(text), None, "{text}");
        }
    }
}
