//! What is to be written after an attempt: the job's next state, and all that follows from it.

use bytes::Bytes;
use fissile_durable::{Ending, Job, Retry, Write};
use jiff::Timestamp;

use crate::calls::envelope::{Condition, invocation_id};
use crate::calls::metrics;

/// Its writes are committed as one transaction.
pub(super) struct Settlement {
    pub(super) step: Step,
    /// The destination's write, and the history's.
    pub(super) consequences: Vec<Write>,
    pub(super) finding: Finding,
    /// What is written instead if a topic refuses its event.
    pub(super) fallback: Option<Box<Settlement>>,
}

#[derive(Clone)]
pub(super) enum Step {
    /// The call is over.
    End { ending: Ending, condition: Condition, cause: String },
    /// It goes back to its queue.
    GiveBack { due_at: Timestamp, attempts: u32, outcome: Bytes },
}

/// What an attempt has shown about its lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// The function can run.
    Ran,
    /// The platform can't run it, for this cause.
    Fault(String),
    /// Nothing, since the call was not tried or has a trouble of its own.
    Nothing,
}

impl Settlement {
    pub(super) fn new(step: Step, finding: Finding) -> Self {
        Self { step, consequences: Vec::new(), finding, fallback: None }
    }

    pub(super) fn writes(&self, job: &Job) -> impl Iterator<Item = Write> {
        let lease = job.lease();
        let write = match &self.step {
            Step::End { ending, .. } => Write::Finish(lease, ending.clone()),
            Step::GiveBack { due_at, attempts, outcome } => {
                Write::Retry(Retry { lease, due_at: *due_at, attempts: *attempts, outcome: outcome.clone() })
            }
        };
        std::iter::once(write).chain(self.consequences.iter().cloned())
    }

    pub(super) fn result_bytes(&self) -> usize {
        match &self.step {
            Step::End { ending, .. } => ending.result.len(),
            Step::GiveBack { .. } => 0,
        }
    }

    /// Counts and logs it, once it has been committed.
    pub(super) fn report(&self, job: &Job) {
        match &self.step {
            Step::End { ending, condition, cause } => {
                metrics::ended(&job.queue, *condition).increment(1);
                if *condition != Condition::Success {
                    let fate = if ending.is_dead { "is now a dead letter" } else { "is given up" };
                    let id = invocation_id(job.id);
                    tracing::warn!(queue = %job.queue, reason = condition.reason(), cause, "the call {id} {fate}");
                }
            }
            Step::GiveBack { attempts, .. } if *attempts > job.attempts => {
                metrics::retries(&job.queue).increment(1);
            }
            Step::GiveBack { .. } => {}
        }
    }
}
