//! Parsers for the values of flags.

use std::{collections::BTreeMap, time::Duration};

use fissile_resources::{HttpTriggerSpec, advice_on_days};

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"];

/// The pairs in one use of a flag such as `--labels a=1,b=2`.
#[derive(Clone)]
pub(crate) struct Pairs(Vec<(String, String)>);

/// The pairs of all uses of a flag. The last value of a key wins.
pub(crate) fn merge_pairs(uses: &[Pairs]) -> BTreeMap<String, String> {
    uses.iter().flat_map(|Pairs(pairs)| pairs.clone()).collect()
}

pub(crate) fn pair(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("expected KEY=VALUE".into()),
    }
}

/// `a=1,b=2` is two pairs, as in Fission. `a=1,2` and `a=x?b=1,y?c=2` can only be one.
pub(crate) fn pairs(text: &str) -> Result<Pairs, String> {
    let mut pairs = Vec::new();
    for part in text.split(',') {
        match pair(part.trim_start()) {
            Ok((key, value)) if is_plain_key(&key) => pairs.push((key, value)),
            _ => return Ok(Pairs(vec![pair(text)?])),
        }
    }
    Ok(Pairs(pairs))
}

fn is_plain_key(key: &str) -> bool {
    key.chars().all(|character| character.is_alphanumeric() || "-_./".contains(character))
}

pub(crate) fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("expected a value") } else { Ok(text.to_owned()) }
}

/// The items of a list as people type one, without spaces around them. `''` gives no items.
pub(crate) fn trimmed_items(items: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let trimmed = items.into_iter().map(|item| item.as_ref().trim().to_owned());
    trimmed.filter(|item| !item.is_empty()).collect()
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    fissile_resources::parse_duration(text)
        .ok_or_else(|| format!("expected a duration such as 30s or 1h30m{}", advice_on_days(text)))
}

/// A duration for a field of a spec, as it was typed. Nothing, and a duration of 0, unset the field.
pub(crate) fn duration_setting(text: &str) -> Result<String, String> {
    let is_unset = text.is_empty() || duration(text)?.is_zero();
    Ok(if is_unset { String::new() } else { text.to_owned() })
}

/// A duration to pass on as it was typed.
pub(crate) fn duration_text(text: &str) -> Result<String, String> {
    duration(text).map(|_| text.to_owned())
}

pub(crate) fn method(text: &str) -> Result<String, String> {
    let method = text.to_ascii_uppercase();
    if !METHODS.contains(&method.as_str()) {
        return Err(format!("expected one of {}", METHODS.join(", ")));
    }
    Ok(method)
}

/// A route may also take every method.
pub(crate) fn route_method(text: &str) -> Result<String, String> {
    if text.eq_ignore_ascii_case(HttpTriggerSpec::ANY_METHOD) {
        return Ok(HttpTriggerSpec::ANY_METHOD.to_owned());
    }
    method(text).map_err(|expected| format!("{expected}, or {}", HttpTriggerSpec::ANY_METHOD))
}

/// The spellings of Go's flags, and those that YAML adds.
pub(crate) fn boolean(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "y" | "on" => Some(true),
        "false" | "f" | "0" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_separates_pairs_only_where_each_part_is_one() {
        let read = |text| pairs(text).map(|Pairs(pairs)| format!("{pairs:?}"));
        assert_eq!(read("a=1, b=").unwrap(), r#"[("a", "1"), ("b", "")]"#);
        assert_eq!(read("hosts=a,b").unwrap(), r#"[("hosts", "a,b")]"#);
        assert_eq!(read("db=h1,h2/x?ssl=1").unwrap(), r#"[("db", "h1,h2/x?ssl=1")]"#);
        assert!(read("a").is_err() && read("=1").is_err());
    }
}
