//! The calls that one run has in flight, or has put off because the platform can't make them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fissile_durable::{Job, JobId};
use fissile_invoke::{FunctionResponse, Invocation, InvokeError, Invoker, RetryPolicy};
use fissile_work::Work;
use fissile_work::calls::{Missing, Targets};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{response::Answer, slots::Slots};
use crate::error::{self, RunError};
use crate::interpreter::{ActionId, Call, Run};
use crate::record::Stall;

/// A call that has been put off for a while is tried again after a quarter of that while, up to this.
const MAX_STALL_DELAY: Duration = Duration::from_secs(30);
/// One commit takes answers until their bodies are this large.
const BATCH_BYTES: usize = 4 << 20;

/// Makes the calls of one workflow's runs.
pub(super) struct Caller {
    work: Work,
    invoker: Arc<dyn Invoker>,
    targets: Targets,
    slots: Slots,
    /// Until then, no other daemon can have taken the lane's runs.
    leases_end_at: Mutex<Timestamp>,
}

/// What came of one try. The error is a fault of the platform, which uses no attempt.
type Outcome = Result<Answer, String>;

impl Caller {
    pub(super) fn new(work: &Work, invoker: Arc<dyn Invoker>, slots: Slots) -> Self {
        let leases_end_at = Mutex::new(Timestamp::MIN);
        Self { work: work.clone(), invoker, targets: Targets::default(), slots, leases_end_at }
    }

    pub(super) fn note_renewal(&self, leases_end_at: Timestamp) {
        *self.leases_end_at.lock() = leases_end_at;
    }

    /// A call that is no longer wanted doesn't start. One that has started is never interrupted for that.
    async fn call(&self, namespace: &str, run: JobId, call: &Call, unwanted: CancellationToken) -> Outcome {
        let _slots =
            unwanted.run_until_cancelled(self.slots.acquire()).await.ok_or("the daemon is stopping")?;
        // A daemon that is cut off from the store may still reach routers, while another has finished this step.
        let started_at = self.work.store().clock().now();
        if started_at >= *self.leases_end_at.lock() {
            return Err("the run's lease could not be renewed".to_owned());
        }

        let invocation = invocation(namespace, run, call);
        let Ok(outcome) = tokio::time::timeout(call.timeout, self.invoker.invoke(&invocation)).await else {
            let cause = format!("the function didn't answer within the task's timeout of {:?}", call.timeout);
            return Ok(Answer::Error(RunError::new(error::TIMEOUT, cause)));
        };
        match outcome {
            Ok(response) => Ok(Answer::Response(Box::new(response))),
            Err(InvokeError::Failed(failure)) => {
                Ok(match failure.response.filter(FunctionResponse::is_from_function) {
                    Some(response) => Answer::Response(Box::new(response)),
                    None => Answer::Error(RunError::new(error::FUNCTION_ERROR, failure.cause)),
                })
            }
            Err(InvokeError::NotFound(cause)) => {
                match self.targets.what_is_missing(&self.work, namespace, &call.function, started_at).await {
                    Ok(Missing::Nothing) | Err(_) => Err(cause),
                    Ok(missing) => Ok(Answer::Error(RunError::new(
                        error::PERMANENT_ERROR,
                        missing.cause(&call.function),
                    ))),
                }
            }
            Err(InvokeError::NotRun(cause) | InvokeError::Interrupted(cause)) => Err(cause),
        }
    }
}

fn invocation(namespace: &str, run: JobId, call: &Call) -> Invocation {
    let mut invocation = Invocation::new(namespace, &call.function);
    invocation.body = call.input.as_ref().map(ToString::to_string).unwrap_or_default().into();
    invocation.set_header("content-type", "application/json");
    invocation.set_header("x-fission-workflow-run", &run.to_uuid());
    invocation.set_header("x-fission-workflow-state", &call.state);
    invocation.set_header("x-fission-workflow-step-key", &format!("{run}-{}", call.step));
    invocation.set_header("x-fission-workflow-attempt", &call.attempt.to_string());
    if let Some(branch) = call.branch {
        invocation.set_header("x-fission-workflow-branch", &branch.to_string());
    }
    invocation
}

pub(super) struct Calls {
    /// It is `None` for an execution that only ends its run.
    caller: Option<Arc<Caller>>,
    job: Job,
    stop: CancellationToken,
    /// To drop a guard keeps its call from starting, if it still waits for a slot.
    in_flight: HashMap<ActionId, DropGuard>,
    /// Each has the time of its next try.
    postponed: Vec<(Timestamp, Call)>,
    pub(super) stall: Option<Stall>,
    sender: mpsc::UnboundedSender<(Call, Outcome)>,
    outcomes: mpsc::UnboundedReceiver<(Call, Outcome)>,
    /// It has been received, and not yet taken.
    first_outcome: Option<(Call, Outcome)>,
}

impl Calls {
    pub(super) fn new(
        caller: Option<Arc<Caller>>,
        job: Job,
        stall: Option<Stall>,
        stop: CancellationToken,
    ) -> Self {
        let (sender, outcomes) = mpsc::unbounded_channel();
        let in_flight = HashMap::new();
        Self {
            caller,
            job,
            stop,
            in_flight,
            postponed: Vec::new(),
            stall,
            sender,
            outcomes,
            first_outcome: None,
        }
    }

    /// The call is made by [`start_due`](Self::start_due), once what has led to it is on disk.
    pub(super) fn add(&mut self, call: Call) {
        self.postponed.push((Timestamp::MIN, call));
    }

    pub(super) fn forget_abandoned(&mut self, run: &Run) {
        self.in_flight.retain(|action, _| run.awaits(*action));
        self.postponed.retain(|(_, call)| run.awaits(call.action));
        if self.in_flight.is_empty() && self.postponed.is_empty() {
            self.stall = None;
        }
    }

    pub(super) fn has_any_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn next_try(&self) -> Option<Timestamp> {
        self.postponed.iter().map(|(time, _)| *time).min()
    }

    pub(super) fn start_due(&mut self, now: Timestamp) {
        let Some(caller) = self.caller.as_ref().filter(|_| !self.stop.is_cancelled()) else { return };
        for (_, call) in self.postponed.extract_if(.., |(time, _)| *time <= now) {
            let unwanted = self.stop.child_token();
            self.in_flight.insert(call.action, unwanted.clone().drop_guard());
            let caller = caller.clone();
            let queue = self.job.queue.clone();
            let run = self.job.id;
            let sender = self.sender.clone();
            // The task is not tied to the run, so that it can outlast a run that has ended.
            tokio::spawn(async move {
                let outcome = caller.call(queue.namespace(), run, &call, unwanted).await;
                _ = sender.send((call, outcome));
            });
        }
    }

    /// Waits until a call has an outcome. It may be cancelled.
    pub(super) async fn has_outcome(&mut self) {
        if self.first_outcome.is_none() {
            self.first_outcome = self.outcomes.recv().await;
        }
    }

    /// The answers that have come. Calls that have met a fault are put off.
    pub(super) fn take_answers(&mut self, now: Timestamp) -> Vec<(ActionId, Answer)> {
        let mut answers = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some((call, outcome)) = self.first_outcome.take().or_else(|| self.outcomes.try_recv().ok())
        {
            if self.in_flight.remove(&call.action).is_none() {
                continue;
            }
            match outcome {
                Ok(answer) => {
                    bytes += answer.body_bytes();
                    answers.push((call.action, answer));
                }
                Err(cause) => self.postpone(call, &cause, now),
            }
        }
        if !answers.is_empty() && self.postponed.is_empty() {
            self.stall = None;
        }
        answers
    }

    fn postpone(&mut self, call: Call, cause: &str, now: Timestamp) {
        let since = self.stall.as_ref().map_or(now, |stall| stall.since);
        let stalled_for = Duration::try_from(now.duration_since(since)).unwrap_or_default();
        let delay = RetryPolicy::fault_delay(1).max(stalled_for / 4).min(MAX_STALL_DELAY);
        let cause = &cause[..cause.floor_char_boundary(1024)];
        self.stall = Some(Stall {
            cause: format!("the function {:?} can't be called: {cause}", call.function),
            since,
        });
        self.postponed.push((now.checked_add(delay).unwrap_or(now), call));
    }
}
