//! A run's journal, and the [`Run`] that it gives. The entries' JSON is part of the durable format.
//!
//! Only the daemon that holds a run decides the order of its inputs. Anybody else adds a *message*, which has
//! no effect until the holder records that it has read it. So no write of a holder is ever undone by another's.

use std::collections::VecDeque;

use bytes::Bytes;
use fissile_durable::{Error, JobId, Message, Name, Store};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{self, RunError};
use crate::interpreter::{ActionId, Input, Observer, Run, Start};
use crate::record::to_bytes;

pub(crate) const MAX_JOURNAL_BYTES: u64 = 64 << 20;
const PAGE_ENTRIES: usize = 1000;
/// A page that is smaller than this has not been cut short for its size.
const SMALL_PAGE_BYTES: usize = 1 << 20;
/// About what an input takes beside its document.
const INPUT_OVERHEAD_BYTES: u64 = 100;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Entry {
    Start(Box<Start>),
    Message {
        at: Timestamp,
        input: Input,
    },
    /// A write whose outcome was unknown is repeated, so a number may come twice. Only the first counts.
    Progress {
        number: u64,
        items: Vec<Item>,
    },
}

#[derive(Serialize, Deserialize)]
struct Item {
    at: Timestamp,
    /// `None` stands for the oldest message that has not been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    input: Option<Input>,
}

pub(crate) fn first_entry(start: Start) -> Bytes {
    to_bytes(&Entry::Start(Box::new(start)))
}

/// It reaches the run unless that has ended, and has no quota.
pub(crate) fn message(queue: Name, id: JobId, at: Timestamp, input: Input) -> Message {
    Message { queue, id, entry: to_bytes(&Entry::Message { at, input }), reopens: false, quota: None }
}

/// All entries after the number `after`.
pub(crate) async fn read(store: &Store, id: JobId, after: u64) -> Result<Vec<Bytes>, Error> {
    let mut entries = Vec::new();
    loop {
        let page = store.journal(id, after + entries.len() as u64, PAGE_ENTRIES).await?;
        let is_last =
            page.len() < PAGE_ENTRIES && page.iter().map(Bytes::len).sum::<usize>() < SMALL_PAGE_BYTES;
        entries.extend(page);
        if is_last {
            return Ok(entries);
        }
    }
}

/// A run in memory, with its place in its journal.
pub(crate) struct Journal {
    pub(crate) run: Run,
    /// How many entries have been read.
    pub(crate) entries: u64,
    /// The action as which the parent awaits the result, if it has retried the run.
    pub(crate) parent_action: Option<ActionId>,
    bytes: u64,
    last_progress: u64,
    unread_messages: VecDeque<(Timestamp, Input)>,
    /// These have been applied, and are yet to be written.
    unwritten: Vec<Item>,
}

/// The start of a journal.
pub(crate) fn start_of(entries: &[Bytes]) -> Result<Start, String> {
    match parse(entries.first().ok_or("it is empty")?)? {
        Entry::Start(start) => Ok(*start),
        _ => Err("it has no start".to_owned()),
    }
}

fn journal_is_full() -> Input {
    let cause = format!("a run's results and signals may have {MAX_JOURNAL_BYTES} bytes together");
    Input::Aborted { error: RunError::new(error::LIMIT_EXCEEDED, cause) }
}

fn parse(entry: &[u8]) -> Result<Entry, String> {
    serde_json::from_slice(entry).map_err(|error| error.to_string())
}

impl Journal {
    /// Interprets a whole journal.
    pub(crate) fn replay(entries: &[Bytes]) -> Result<Self, String> {
        Self::replay_observed(entries, Box::new(drop))
    }

    pub(crate) fn replay_observed(entries: &[Bytes], observer: Observer) -> Result<Self, String> {
        let mut journal = Self {
            run: Run::start(&start_of(entries)?, observer)?,
            entries: 1,
            parent_action: None,
            bytes: entries[0].len() as u64,
            last_progress: 0,
            unread_messages: VecDeque::new(),
            unwritten: Vec::new(),
        };
        for entry in &entries[1..] {
            journal.add(entry)?;
        }
        // They were cancelled in the transactions that abandoned them.
        journal.run.take_abandoned_children();
        Ok(journal)
    }

    /// Takes the next entry.
    pub(crate) fn add(&mut self, entry: &[u8]) -> Result<(), String> {
        self.entries += 1;
        match parse(entry)? {
            Entry::Start(_) => return Err("it has two starts".to_owned()),
            Entry::Message { at, input } => self.unread_messages.push_back((at, input)),
            Entry::Progress { number, .. } if number <= self.last_progress => return Ok(()),
            Entry::Progress { number, items } => {
                self.last_progress = number;
                for item in items {
                    let input = item.input.or_else(|| Some(self.unread_messages.pop_front()?.1));
                    self.apply(item.at, &input.ok_or("it lacks a message")?);
                }
            }
        }
        self.bytes += entry.len() as u64;
        Ok(())
    }

    fn apply(&mut self, at: Timestamp, input: &Input) {
        // The parent repeats a write whose outcome is unknown, and the run may have failed again in between.
        if let Input::Retried { parent_action: Some(action) } = input
            && self.parent_action.replace(*action) == Some(*action)
        {
            return;
        }
        self.run.apply(at, input);
    }

    /// Applies an input, which [`take_entry`](Self::take_entry) will then have.
    pub(crate) fn record(&mut self, at: Timestamp, mut input: Input) {
        let document_bytes = match &input {
            Input::Succeeded { result, .. } => result.size(),
            Input::Failed { error, .. } => error.cause.size(),
            _ => 0,
        };
        if document_bytes > 0 && self.bytes + document_bytes > MAX_JOURNAL_BYTES {
            input = journal_is_full();
        } else {
            self.bytes += document_bytes + INPUT_OVERHEAD_BYTES;
        }
        self.apply(at, &input);
        self.unwritten.push(Item { at, input: Some(input) });
    }

    /// Records the messages that have come and the timers that are due, in the order of their times. So a
    /// signal that was sent in time counts, however late it is read.
    pub(crate) fn catch_up(&mut self, now: Timestamp) {
        while let Some((sent_at, input)) = self.unread_messages.pop_front() {
            self.fire_timers(sent_at.min(now), now);
            self.apply(now, &input);
            self.unwritten.push(Item { at: now, input: None });
        }
        if self.bytes > MAX_JOURNAL_BYTES && self.run.end().is_none() {
            self.record(now, journal_is_full());
        }
        self.fire_timers(now, now);
    }

    fn fire_timers(&mut self, due_by: Timestamp, now: Timestamp) {
        while let Some((_, input)) = self.run.next_timer().filter(|(time, _)| *time <= due_by) {
            self.record(now, input);
        }
    }

    /// The entry for what has been recorded since the last.
    pub(crate) fn take_entry(&mut self) -> Option<Bytes> {
        if self.unwritten.is_empty() {
            return None;
        }
        self.last_progress += 1;
        let items = std::mem::take(&mut self.unwritten);
        Some(to_bytes(&Entry::Progress { number: self.last_progress, items }))
    }
}
