//! Writes the statuses of functions, aliases, environments and HTTP triggers, and the records of revisions.
//!
//! `conditions` and `alias` say what a status holds, `revisions` writes a record, and `writer` decides when
//! each is written.

mod alias;
mod conditions;
mod revisions;
mod writer;

pub(crate) use self::writer::StatusWriter;
