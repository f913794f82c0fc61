//! The store's rules: what each write does to rows in memory. Nothing here does any I/O.
//!
//! `queue`, `journal`, `log` and `keyspace` have the writes of each kind. `usage` keeps the counters and checks quotas.

mod journal;
mod keyspace;
mod log;
mod queue;
mod usage;

use jiff::Timestamp;

use crate::error::Error;
use crate::rows::{Changes, Rows};
use crate::write::{Write, Written};

/// What came of one transaction.
pub(crate) type Outcome = Result<Vec<Written>, Error>;

/// Runs the transactions in order. One that is refused leaves no trace, and doesn't affect the others.
pub(crate) fn apply(group: &[Vec<Write>], mut rows: Rows, now: Timestamp) -> (Vec<Outcome>, Changes) {
    let mut outcomes = Vec::with_capacity(group.len());
    for transaction in group {
        let savepoint = rows.savepoint();
        let outcome: Outcome = transaction.iter().map(|write| apply_write(&mut rows, write, now)).collect();
        if outcome.is_err() {
            rows.roll_back_to(&savepoint);
        }
        outcomes.push(outcome);
    }
    (outcomes, rows.into_changes())
}

fn apply_write(rows: &mut Rows, write: &Write, now: Timestamp) -> Result<Written, Error> {
    match write {
        Write::Enqueue(enqueue) => queue::enqueue(rows, enqueue, now),
        Write::Claim(claim) => Ok(queue::claim(rows, claim, now)),
        Write::Renew(lease, lease_time) => Ok(queue::renew(rows, lease, *lease_time, now)),
        Write::Retry(retry) => queue::retry(rows, retry, now),
        Write::Finish(lease, ending) => queue::finish(rows, lease, ending, now),
        Write::Cancel(name, id, ending) => Ok(queue::cancel(rows, name, *id, ending, now)),
        Write::Redrive(name, id) => Ok(queue::redrive(rows, name, *id, now)),
        Write::DeleteJob(name, id) => Ok(queue::delete(rows, name, *id)),
        Write::DeleteResult(name, id) => Ok(queue::delete_result(rows, name, *id)),

        Write::ClaimJob(name, id, lease_time) => Ok(queue::claim_job(rows, name, *id, *lease_time, now)),
        Write::Progress(progress) => journal::progress(rows, progress),
        Write::Message(message) => journal::message(rows, message, now),

        Write::Append(append) => log::append(rows, append, now),
        Write::Trim(name, through) => Ok(log::trim(rows, name, *through)),
        Write::DeleteLog(name) => Ok(log::delete(rows, name)),

        Write::Put(put) => keyspace::put(rows, put, now),
        Write::Increment(increment) => keyspace::increment(rows, increment, now),
        Write::Delete { keyspace, key, expected_version } => {
            keyspace::delete(rows, keyspace, key, *expected_version, now)
        }
        Write::DeleteIfExpired(name, key) => Ok(keyspace::delete_if_expired(rows, name, key, now)),
        Write::Clear(name) => Ok(keyspace::clear(rows, name)),
    }
}
