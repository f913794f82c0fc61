//! The headers with which a caller delays or deduplicates an asynchronous call.

use std::time::Duration;

use bytes::Bytes;
use fissile_durable::Dedup;
use fissile_protocol::feed::WorkHeader;
use fissile_resources::{advice_on_days, parse_duration};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::api::Refusal;

const DEDUP_KEY: &str = "X-Fission-Dedup-Key";
const DEDUP_WINDOW: &str = "X-Fissile-Dedup-Window";
const DELAY: &str = "X-Fissile-Delay";

const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(3600);
const MAX_DEDUP_WINDOW: Duration = Duration::from_secs(24 * 3600);
const MAX_DELAY: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) struct Options {
    pub(super) dedup: Option<Dedup>,
    pub(super) delay: Option<Duration>,
}

impl Options {
    pub(super) fn parse(headers: &[WorkHeader], is_public: bool, now: Timestamp) -> Result<Self, Refusal> {
        let window = option_value(headers, DEDUP_WINDOW)?.map(parse_window).transpose()?;
        let dedup = option_value(headers, DEDUP_KEY)?.map(|key| Dedup {
            key: stored_key(key, is_public),
            window: window.unwrap_or(DEFAULT_DEDUP_WINDOW),
        });
        let delay = option_value(headers, DELAY)?.map(|text| parse_delay(text, now)).transpose()?;
        Ok(Self { dedup, delay })
    }

    /// A longer delay would let anybody keep a queue full for weeks.
    pub(super) fn check_public_delay(&self, max_age: Duration) -> Result<(), Refusal> {
        if self.delay.is_some_and(|delay| delay > max_age) {
            return Err(Refusal::bad_request(format!(
                "on a public route, {DELAY} may be at most the function's --async-max-age, which is {}s",
                max_age.as_secs_f64()
            )));
        }
        Ok(())
    }
}

/// Public callers have keys of their own, so that they can't have a function's or an administrator's call dropped.
fn stored_key(key: &[u8], is_public: bool) -> Bytes {
    let prefix: &[u8] = if is_public { b"public/" } else { b"" };
    [prefix, &Sha256::digest(key)[..]].concat().into()
}

/// The value of one of a submission's options. An empty header counts as absent.
pub fn option_value<'a>(headers: &'a [WorkHeader], name: &str) -> Result<Option<&'a [u8]>, Refusal> {
    let named = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    let mut values = named.map(|header| header.value.trim_ascii()).filter(|value| !value.is_empty());
    let first = values.next();
    if values.any(|other| Some(other) != first) {
        return Err(Refusal::bad_request(format!("{name} is given twice, with different values")));
    }
    Ok(first)
}

fn parse_window(value: &[u8]) -> Result<Duration, Refusal> {
    let text = String::from_utf8_lossy(value);
    parse_duration(&text).filter(|window| *window <= MAX_DEDUP_WINDOW).ok_or_else(|| {
        Refusal::bad_request(format!(
            "{DEDUP_WINDOW} must be a duration of up to 24h, such as 10m, not {text:?}{}",
            advice_on_days(&text)
        ))
    })
}

/// A time that has passed is no delay.
fn parse_delay(value: &[u8], now: Timestamp) -> Result<Duration, Refusal> {
    let text = String::from_utf8_lossy(value);
    let until = |time: Timestamp| Duration::try_from(time.duration_since(now)).unwrap_or_default();
    match parse_duration(&text).or_else(|| text.parse().ok().map(until)) {
        Some(delay) if delay <= MAX_DELAY => Ok(delay),
        Some(_) => Err(Refusal::bad_request(format!("{DELAY} may be at most 30 days ahead, not {text:?}"))),
        None => Err(Refusal::bad_request(format!(
            "{DELAY} must be a duration such as 90s, or a time such as 2030-01-31T09:00:00Z, not {text:?}{}",
            advice_on_days(&text)
        ))),
    }
}
