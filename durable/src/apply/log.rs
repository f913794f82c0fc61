//! Writes to logs.

use jiff::Timestamp;

use super::usage;
use crate::error::Error;
use crate::model::{CollectionKind, Event, Name, Wakeup};
use crate::rows::Rows;
use crate::write::{Append, Written};

pub(super) fn append(rows: &mut Rows, append: &Append, now: Timestamp) -> Result<Written, Error> {
    let counted_bytes = append.counted_bytes();
    let mut log = usage::counters(rows, CollectionKind::Log, &append.log);
    log.items += 1;
    log.bytes += counted_bytes;
    log.last_number += 1;
    usage::check(rows, &log, append.quota.as_ref())?;

    let sequence = log.last_number;
    let event = Event {
        sequence,
        created_at: now,
        header: append.header.clone(),
        body: append.body.clone(),
        counted_bytes,
    };
    usage::save(rows, log);
    rows.events.put((append.log.clone(), sequence), event);
    rows.wakeups.push(Wakeup::Log(append.log.clone()));
    Ok(Written::Appended(sequence))
}

pub(super) fn trim(rows: &mut Rows, name: &Name, through: u64) -> Written {
    let trimmed: Vec<(u64, u64)> = rows
        .events
        .iter()
        .filter(|((log, sequence), _)| log == name && *sequence <= through)
        .map(|(_, event)| (event.sequence, event.counted_bytes))
        .collect();
    if trimmed.is_empty() {
        return Written::Unchanged;
    }

    let mut log = usage::counters(rows, CollectionKind::Log, name);
    for (sequence, counted_bytes) in trimmed {
        log.items = log.items.saturating_sub(1);
        log.bytes = log.bytes.saturating_sub(counted_bytes);
        rows.events.delete((name.clone(), sequence));
    }
    usage::save(rows, log);
    Written::Done
}

pub(super) fn delete(rows: &mut Rows, name: &Name) -> Written {
    if usage::counters(rows, CollectionKind::Log, name).items > 0 {
        return Written::Unchanged;
    }
    usage::forget(rows, CollectionKind::Log, name);
    Written::Done
}
