//! Durations in Go's syntax, which Fission's resources use.

use std::time::Duration;

/// Reads a duration such as `500ms`, `1.5s` or `1h30m`. Negative ones are refused.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanos += number.parse::<f64>().ok()? * scale;
        if tail.is_empty() {
            return (nanos <= i64::MAX as f64).then(|| Duration::from_nanos(nanos.round() as u64));
        }
        rest = tail;
    }
}

/// What to add to the refusal of a duration such as `7d`. It is empty for any text that doesn't count days.
pub fn advice_on_days(text: &str) -> String {
    let Some((days, rest)) = text.split_once('d') else { return String::new() };
    match days.trim().parse::<f64>() {
        Ok(days) if days.is_finite() && days >= 0.0 && matches!(rest, "" | "ay" | "ays") => {
            format!("; the largest unit is the hour, so write {}h", days * 24.0)
        }
        Ok(_) => "; the largest unit is the hour, so write 24h for a day".to_owned(),
        Err(_) => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_are_given_in_hours() {
        assert!(advice_on_days("7d").ends_with("write 168h"));
        assert!(advice_on_days("1d12h").ends_with("write 24h for a day"));
        assert_eq!(advice_on_days("today"), "");
    }

    #[test]
    fn reads_go_durations() {
        for (text, millis) in [("0", 0), ("500ms", 500), ("1.5s", 1500), (".5s", 500), ("1h30m", 5_400_000)] {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "s", "-1s", "1d", "1m30", "1 s", "1..2s", "9999999h"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
