//! Writes to keyspaces.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use super::usage;
use crate::clock::later;
use crate::error::Error;
use crate::model::{CollectionKind, Entry, Name, ROW_OVERHEAD_BYTES};
use crate::needs::COUNTER_VALUE_BYTES;
use crate::rows::Rows;
use crate::write::{Increment, Put, Quota, Written};

pub(super) fn put(rows: &mut Rows, put: &Put, now: Timestamp) -> Result<Written, Error> {
    let earlier = live_entry(rows, &put.keyspace, &put.key, now);
    check_version(earlier, put.expected_version)?;
    let expires_at = match earlier {
        Some(entry) if put.keeps_expiry => entry.expires_at,
        _ => expiry(put.time_to_live, now),
    };
    let version = set(rows, &put.keyspace, &put.key, put.value.clone(), expires_at, put.quota.as_ref())?;
    Ok(Written::Version(version))
}

pub(super) fn increment(rows: &mut Rows, increment: &Increment, now: Timestamp) -> Result<Written, Error> {
    let Increment { keyspace, key, by, time_to_live, quota } = increment;
    let (current, expires_at) = match live_entry(rows, keyspace, key, now) {
        Some(entry) => (parse_counter(&entry.value).ok_or(Error::NotAnInteger)?, entry.expires_at),
        None => (0, expiry(*time_to_live, now)),
    };
    let value = current.checked_add(*by).ok_or(Error::NotAnInteger)?;
    let version = set(rows, keyspace, key, value.to_string().into(), expires_at, quota.as_ref())?;
    Ok(Written::Incremented { value, version })
}

pub(super) fn delete(
    rows: &mut Rows,
    keyspace: &Name,
    key: &str,
    expected_version: Option<u64>,
    now: Timestamp,
) -> Result<Written, Error> {
    let entry = live_entry(rows, keyspace, key, now);
    check_version(entry, expected_version)?;
    let written = if entry.is_some() { Written::Done } else { Written::Unchanged };
    remove_row(rows, keyspace, key);
    Ok(written)
}

pub(super) fn delete_if_expired(rows: &mut Rows, keyspace: &Name, key: &str, now: Timestamp) -> Written {
    if !stored_entry(rows, keyspace, key).is_some_and(|entry| entry.has_expired(now)) {
        return Written::Unchanged;
    }
    remove_row(rows, keyspace, key);
    Written::Done
}

pub(super) fn clear(rows: &mut Rows, name: &Name) -> Written {
    let mut keyspace = usage::counters(rows, CollectionKind::Keyspace, name);
    if keyspace.items == 0 {
        return Written::Unchanged;
    }
    keyspace.items = 0;
    keyspace.bytes = 0;
    keyspace.version_floor = keyspace.last_number;
    usage::save(rows, keyspace);

    // Later writes of the group must not find the keys that were loaded for them.
    let loaded: Vec<_> =
        rows.entries.iter().map(|(key, _)| key).filter(|key| key.0 == *name).cloned().collect();
    for key in loaded {
        rows.entries.delete(key);
    }
    rows.cleared_keyspaces.push(name.clone());
    Written::Done
}

/// Returns the new version.
fn set(
    rows: &mut Rows,
    name: &Name,
    key: &str,
    value: Bytes,
    expires_at: Option<Timestamp>,
    quota: Option<&Quota>,
) -> Result<u64, Error> {
    let counted_bytes = ROW_OVERHEAD_BYTES + (key.len() + value.len()) as u64;
    let mut keyspace = usage::counters(rows, CollectionKind::Keyspace, name);

    // An expired key keeps its row until it is swept, and goes on from that row's version.
    let version = match stored_entry(rows, name, key) {
        Some(old) => {
            keyspace.bytes = keyspace.bytes.saturating_sub(old.counted_bytes);
            old.version + 1
        }
        None => {
            keyspace.items += 1;
            keyspace.version_floor + 1
        }
    };
    keyspace.bytes += counted_bytes;
    keyspace.last_number = keyspace.last_number.max(version);
    usage::check(rows, &keyspace, quota)?;

    usage::save(rows, keyspace);
    let entry = Entry { key: key.to_owned(), version, expires_at, value, counted_bytes };
    rows.entries.put((name.clone(), key.to_owned()), entry);
    Ok(version)
}

fn remove_row(rows: &mut Rows, name: &Name, key: &str) {
    let Some(entry) = stored_entry(rows, name, key) else { return };
    let mut keyspace = usage::counters(rows, CollectionKind::Keyspace, name);
    keyspace.items = keyspace.items.saturating_sub(1);
    keyspace.bytes = keyspace.bytes.saturating_sub(entry.counted_bytes);
    keyspace.version_floor = keyspace.version_floor.max(entry.version);
    usage::save(rows, keyspace);
    rows.entries.delete((name.clone(), key.to_owned()));
}

fn stored_entry<'a>(rows: &'a Rows, keyspace: &Name, key: &str) -> Option<&'a Entry> {
    rows.entries.get(&(keyspace.clone(), key.to_owned()))
}

fn live_entry<'a>(rows: &'a Rows, keyspace: &Name, key: &str, now: Timestamp) -> Option<&'a Entry> {
    stored_entry(rows, keyspace, key).filter(|entry| !entry.has_expired(now))
}

fn check_version(entry: Option<&Entry>, expected: Option<u64>) -> Result<(), Error> {
    let current = entry.map_or(0, |entry| entry.version);
    if expected.is_some_and(|expected| expected != current) {
        return Err(Error::VersionConflict { current });
    }
    Ok(())
}

fn expiry(time_to_live: Option<Duration>, now: Timestamp) -> Option<Timestamp> {
    time_to_live.map(|time_to_live| later(now, time_to_live))
}

fn parse_counter(value: &[u8]) -> Option<i64> {
    // A longer value is not loaded, so it must not count when it was written in the same group either.
    if value.len() as i64 > COUNTER_VALUE_BYTES {
        return None;
    }
    str::from_utf8(value.trim_ascii()).ok()?.parse().ok()
}
