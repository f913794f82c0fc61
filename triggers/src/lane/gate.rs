//! Checks before each attempt that a timer or a watch still wants its call.
//!
//! The leader can't do that for the dispatchers: they deliver while no daemon leads, and only they know
//! whether a call that they hold has begun.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fissile_durable::{Job, JobId};
use fissile_invoke::{FunctionResponse, Invocation, InvokeError, Invoker};
use fissile_resources::{Condition, KubernetesWatchTrigger, TimeTrigger};
use fissile_work::api::Refusal;
use fissile_work::calls::{self, Lane};
use fissile_work::{Mirror, Work};
use http::HeaderValue;
use jiff::SignedDuration;

use super::{LaneError, QueuedTrigger, UID_HEADER};
use crate::status::DELIVERING;

/// Marks a call that somebody has asked for, which a pause doesn't cancel.
pub(crate) const MANUAL_HEADER: &str = "x-fissile-timer-manual";
/// How long a call waits for its function before the trigger's status says so.
pub(super) const REPORTED_DELAY: SignedDuration = SignedDuration::from_secs(10);
/// How long an attempt waits for the first listing of the triggers.
const LISTING_TIMEOUT: Duration = Duration::from_secs(2);

/// The dispatcher's invoker. It cancels the calls of deleted and paused triggers, and passes on all others.
pub struct TriggerGate {
    work: Work,
    invoker: Arc<dyn Invoker>,
    timers: Mirror<TimeTrigger>,
    watches: Mirror<KubernetesWatchTrigger>,
}

impl TriggerGate {
    /// It begins to follow the triggers, so it needs a tokio runtime.
    pub fn new(work: &Work, invoker: Arc<dyn Invoker>) -> Self {
        let timers = Mirror::follow(work.resources());
        let watches = Mirror::follow(work.resources());
        Self { work: work.clone(), invoker, timers, watches }
    }

    async fn job_of(&self, invocation: &Invocation) -> Result<Option<Job>, InvokeError> {
        let header = invocation.headers.get("x-fission-invocation-id").and_then(|value| value.to_str().ok());
        let Some(id) = header.and_then(|text| JobId::parse(text.strip_prefix("asyncinv/")?)) else {
            return Ok(None);
        };
        self.work.store().job(id).await.map_err(not_run)
    }

    async fn attempt<T: QueuedTrigger>(
        &self,
        triggers: &Mirror<T>,
        name: &str,
        uid: &HeaderValue,
        job: &Job,
        invocation: &Invocation,
    ) -> Result<FunctionResponse, InvokeError> {
        let namespace = job.queue.namespace();
        let is_manual = invocation.headers.contains_key(MANUAL_HEADER);
        let wants_call = |trigger: &Arc<T>| uid == trigger.uid() && (is_manual || !trigger.is_paused());

        _ = tokio::time::timeout(LISTING_TIMEOUT, triggers.loaded()).await;
        let mut trigger = triggers.get(namespace, name).filter(wants_call);
        if trigger.is_none() {
            // The leader may have heard of a new or resumed trigger before this daemon.
            let stored = self.work.resources().find(namespace, name).await.map_err(not_run)?;
            trigger = stored.map(Arc::new).filter(wants_call);
        }
        let Some(trigger) = trigger else { return Err(self.cancel(job).await) };

        let result = match self.invoker.invoke(invocation).await {
            // The dispatcher would give the call up, but a trigger is often applied before its function.
            Err(InvokeError::NotFound(cause)) if !is_manual => Err(InvokeError::NotRun(cause)),
            result => result,
        };
        if let Err(InvokeError::NotRun(cause)) = &result {
            // A call that waits for the trigger's former function must not hold up those for its new one.
            if trigger.function() != invocation.function {
                return Err(self.cancel(job).await);
            }
            if self.work.store().clock().now().duration_since(job.queued_at) >= REPORTED_DELAY {
                self.report_unavailable(&*trigger, cause).await;
            }
        }
        result
    }

    /// Gives the error for the attempt. If the cancellation fails, the next attempt repeats it.
    async fn cancel(&self, job: &Job) -> InvokeError {
        match calls::cancel_jobs(&self.work, std::slice::from_ref(job)).await {
            Ok(_) => InvokeError::NotRun("its trigger has been deleted, paused or changed".into()),
            Err(error) => not_run(error),
        }
    }

    /// The history tells only of calls that have ended, and this one may wait for hours.
    async fn report_unavailable<T: QueuedTrigger>(&self, trigger: &T, cause: &str) {
        let reason = "FunctionUnavailable";
        let is_reported = Condition::find(&trigger.clone().status_mut().conditions, DELIVERING)
            .is_some_and(|reported| reported.reason == reason);
        if is_reported {
            return;
        }

        let report = |stored: &mut T| {
            if trigger.is_same_spec(stored) {
                let condition = Condition::new(DELIVERING, false, reason, cause, trigger.generation());
                condition.set_in(&mut stored.status_mut().conditions);
            }
        };
        if let Err(error) =
            self.work.resources().update_status(trigger.namespace(), trigger.name(), report).await
        {
            tracing::warn!("can't write the status of {} {:?}: {error}", T::KIND, trigger.name());
        }
    }
}

#[async_trait]
impl Invoker for TriggerGate {
    async fn invoke(&self, invocation: &Invocation) -> Result<FunctionResponse, InvokeError> {
        let Some(uid) = invocation.headers.get(UID_HEADER) else {
            return self.invoker.invoke(invocation).await;
        };
        let mut invocation = invocation.clone();
        invocation.headers.remove(UID_HEADER);

        // Somebody has asked for a redriven dead letter, so it runs whatever has become of its trigger.
        let job = self.job_of(&invocation).await?.filter(|job| job.queued_at == job.created_at);
        // Any caller can send the header, so only the job's queue says whose call it is.
        match job.and_then(|job| Some((Lane::of(&job.queue)?, job))) {
            Some((Lane::Timer(name), job)) => self.attempt(&self.timers, &name, uid, &job, &invocation).await,
            Some((Lane::Watch(name), job)) => {
                self.attempt(&self.watches, &name, uid, &job, &invocation).await
            }
            _ => self.invoker.invoke(&invocation).await,
        }
    }
}

fn not_run(error: impl Into<LaneError>) -> InvokeError {
    InvokeError::NotRun(Refusal::from(error.into()).cause)
}
