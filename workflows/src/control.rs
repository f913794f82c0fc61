//! Signals, cancels, retries and deletes runs.

use std::{collections::BTreeSet, time::Duration};

use fissile_documents::Json;
use fissile_durable::{Error, Job, JobId, JobState, Message, Write, Written};
use fissile_resources::{WorkflowSpec, WorkflowState};
use fissile_work::api::Refusal;
use http::StatusCode;

use crate::driver::{LEASE_TIME, end_cancelled};
use crate::interpreter::{End, Input, Phase};
use crate::journal::{self, Journal, MAX_JOURNAL_BYTES};
use crate::start::refusal_of_write;
use crate::status::{RunStatus, no_such_run, unreadable};
use crate::workflows::Workflows;

/// How long a cancellation waits for the daemon that holds the run.
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);
const MAX_KEY_BYTES: usize = 256;

impl Workflows {
    /// Returns once the signal is on disk. An empty key is no key.
    pub(crate) async fn signal(
        &self,
        job: &Job,
        name: &str,
        payload: Json,
        key: &str,
    ) -> Result<(), Refusal> {
        if !WorkflowState::is_signal_name(name) {
            return Err(Refusal::bad_request(format!("a signal needs {}", WorkflowState::SIGNAL_NAME_RULE)));
        }
        if key.len() > MAX_KEY_BYTES {
            return Err(Refusal::bad_request(format!("a signal's key may have {MAX_KEY_BYTES} bytes")));
        }
        if job.journal_bytes + payload.size() > MAX_JOURNAL_BYTES {
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "the run's history is full"));
        }
        let first_entry = self.store().journal(job.id, 0, 1).await?;
        check_signal_name(&journal::start_of(&first_entry).map_err(|_| no_such_run())?.spec, name)?;

        let input = Input::Signalled { name: name.to_owned(), payload, key: key.to_owned() };
        let message = Message { quota: Some(self.quota(job.queue.namespace())), ..self.message(job, input) };
        match self.store().write(Write::Message(message)).await.map_err(refusal_of_write)? {
            // The run has ended, perhaps through this very signal, whose sender has missed the answer and repeats it.
            Written::Unchanged if self.has_had_signal(job.id, name, key).await? => Ok(()),
            Written::Unchanged => Err(has_ended(self.job(job.id).await?)),
            _ => Ok(()),
        }
    }

    async fn has_had_signal(&self, id: JobId, name: &str, key: &str) -> Result<bool, Refusal> {
        if key.is_empty() {
            return Ok(false);
        }
        let entries = self.entries(id).await?;
        let journal = self.off_thread(move || Journal::replay(&entries)).await.map_err(unreadable)?;
        Ok(journal.run.has_had_signal(name, key))
    }

    /// Ends a run, and gives its status. That is still `Running` if the daemon that holds it is gone, and the
    /// run then ends when its lease does. The refusal is a 409 if it has ended otherwise.
    pub async fn cancel(&self, id: JobId) -> Result<RunStatus, Refusal> {
        let job = self.job(id).await?;
        // A run that nobody holds is ended here, since its workflow may have no room for it for a long time.
        let writes = vec![
            Write::Message(self.message(&job, Input::Cancelled)),
            Write::ClaimJob(job.queue.clone(), id, LEASE_TIME),
        ];
        if let Some(Written::Claimed(mut claimed)) = self.store().commit(writes).await?.pop()
            && let Some(claimed) = claimed.jobs.pop()
        {
            tokio::spawn(end_cancelled(self.clone(), claimed.job));
        }

        let job = self.await_end(id, CANCEL_PATIENCE).await?;
        let status = RunStatus::of(&job);
        if status.phase.has_ended() && status.phase != Phase::Cancelled {
            return Err(has_ended(job));
        }
        Ok(status)
    }

    /// Lets a run that has failed, timed out or been cancelled go on from where it was.
    pub(crate) async fn retry(&self, job: &Job) -> Result<RunStatus, Refusal> {
        let phase = RunStatus::of(job).phase;
        if !phase.has_ended() || phase == Phase::Succeeded {
            let cause = format!(
                "only a run that has failed, timed out or been cancelled can be retried, and this one is {}",
                phase.name()
            );
            return Err(Refusal::new(StatusCode::CONFLICT, cause));
        }

        let input = Input::Retried { parent_action: None };
        let entries = self.entries(job.id).await?;
        let now = self.store().clock().now();
        let trial = self.off_thread({
            let input = input.clone();
            move || {
                let mut journal = Journal::replay(&entries)?;
                journal.record(now, input);
                journal.catch_up(now);
                Ok((journal.run.end().cloned(), journal.run.state_name().to_owned()))
            }
        });
        if let (Some(End::Failed(error)), state) = trial.await.map_err(unreadable)? {
            let cause = format!(
                "the run would fail again at once, with {} in the state {state:?}, since it keeps its documents \
                 and its copy of the workflow; start a new run",
                error.error_type
            );
            return Err(Refusal::new(StatusCode::CONFLICT, cause));
        }

        let message = Message {
            reopens: true,
            quota: Some(self.quota(job.queue.namespace())),
            ..self.message(job, input)
        };
        match self.store().write(Write::Message(message)).await {
            Ok(_) => Ok(RunStatus::of(&self.job(job.id).await?)),
            Err(Error::LeaseLost) => Err(no_such_run()),
            Err(error) => Err(refusal_of_write(error)),
        }
    }

    /// Erases a run and its history, and cancels it first if need be. A run that is gone already is no error.
    pub async fn delete(&self, id: JobId) -> Result<(), Refusal> {
        let Some(job) = self.find_job(id).await? else { return Ok(()) };
        if job.state != JobState::Finished {
            match self.cancel(id).await {
                Err(refusal) if refusal.status.is_server_error() => return Err(refusal),
                _ => {}
            }
        }
        let deletion = self.store().write(Write::DeleteJob(job.queue, id)).await?;
        if deletion == Written::Unchanged && self.find_job(id).await?.is_some() {
            let cause = "the run is being cancelled, and can be deleted once it has ended";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        Ok(())
    }

    fn message(&self, job: &Job, input: Input) -> Message {
        journal::message(job.queue.clone(), job.id, self.store().clock().now(), input)
    }
}

fn has_ended(job: Job) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, format!("the run has ended, as {}", RunStatus::of(&job).phase.name()))
}

/// A signal whose name is mistyped would otherwise be accepted, and never be used.
fn check_signal_name(spec: &WorkflowSpec, name: &str) -> Result<(), Refusal> {
    let mut names = BTreeSet::new();
    for (_, state) in spec.all_states() {
        if state.signal == name || !state.signal_path.is_empty() {
            return Ok(());
        }
        names.extend(Some(state.signal.as_str()).filter(|name| !name.is_empty()));
    }
    let known = match Vec::from_iter(names).join(", ") {
        names if names.is_empty() => "it has no signals".to_owned(),
        names => format!("it has {names}"),
    };
    Err(Refusal::bad_request(format!("no state of the run waits for the signal {name:?}; {known}")))
}
