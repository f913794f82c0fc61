//! A claimed call, and the ways in which it can be settled.

use std::time::Duration;

use bytes::Bytes;
use fissile_durable::{Ending, Job};
use fissile_invoke::FunctionResponse;
use fissile_resources::Destination;
use http::{HeaderName, header};
use jiff::Timestamp;

use super::destination::{forward, forward_response, result_document};
use super::settlement::{Finding, Settlement, Step};
use crate::calls::envelope::{Condition, Envelope};
use crate::calls::lane::Lane;
use crate::calls::outcome::{DEAD_LETTER_RETENTION, Outcome, ResponseHead};
use crate::{context::Work, topics};

const MAX_RESULT_BYTES: usize = 10 << 20;
/// The due time that puts a job before all that have not been given back.
pub(super) const FRONT: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Clone)]
pub(super) struct Call {
    pub(super) lane: Lane,
    /// Its `attempts` are kept up to date.
    pub(super) job: Job,
    pub(super) envelope: Envelope,
    pub(super) outcome: Outcome,
    /// It is empty until it has been read.
    pub(super) body: Bytes,
}

impl Call {
    /// Whether no later call of the lane may start before this one has ended.
    pub(super) fn keeps_its_place(&self) -> bool {
        !matches!(self.lane, Lane::Function(_))
    }

    pub(super) fn give_back(&self, due_at: Timestamp, finding: Finding) -> Settlement {
        let step = Step::GiveBack { due_at, attempts: self.job.attempts, outcome: self.outcome.to_bytes() };
        Settlement::new(step, finding)
    }

    /// A call that keeps its place goes back to the front, which records its attempts. Whoever claims it
    /// next holds it until its time has come, so that nothing overtakes it.
    pub(super) fn retry_at(mut self, time: Timestamp, finding: Finding) -> Settlement {
        if !self.keeps_its_place() {
            return self.give_back(time, finding);
        }
        self.outcome.retry_at = Some(time);
        self.give_back(FRONT, finding)
    }

    pub(super) fn destination(&self, condition: Condition) -> Option<&Destination> {
        match condition {
            Condition::Success => self.envelope.on_success.as_ref(),
            _ => self.envelope.on_failure.as_ref(),
        }
    }

    /// Ends the call. `response` is the function's own, from the last attempt.
    pub(super) async fn end(
        mut self,
        work: &Work,
        mut condition: Condition,
        response: Option<FunctionResponse>,
        finding: Finding,
    ) -> Settlement {
        self.outcome.end(condition);
        let namespace = self.job.queue.namespace();
        let mut forwarding = None;
        if let (Condition::Success, Some(topic), Some(response)) =
            (condition, &self.envelope.response_topic, &response)
        {
            match forward_response(work, namespace, topic, response).await {
                Ok(publication) => forwarding = Some(publication),
                Err(cause) => {
                    condition = Condition::RetriesExhausted;
                    self.outcome.end(condition);
                    self.outcome.reason = topics::RESPONSE_REFUSED.to_owned();
                    self.outcome.set_cause(&cause);
                }
            }
        }

        self.outcome.response = response.as_ref().map(response_head);
        let mut result = response.and_then(|response| response.body).unwrap_or_default();
        result.truncate(MAX_RESULT_BYTES);

        let ending = self.ending(work, condition, result.clone());
        let step = Step::End { ending, condition, cause: self.outcome.cause.clone() };
        let mut settlement = Settlement::new(step, finding);
        let now = work.store().clock().now();
        settlement.consequences.extend(self.outcome.history_record(&self.job, &self.envelope, now));

        // A call that has a response topic has no destinations.
        if let Some(destination) = self.destination(condition) {
            let document = result_document(&self.job, &self.envelope, &self.outcome, &self.body, &result);
            forwarding = forward(work, &self.job, destination, self.envelope.depth, document).await;
        }
        if let Some(forwarding) = forwarding {
            if let Some(write) = forwarding.fallback {
                let mut fallback = Settlement::new(settlement.step.clone(), settlement.finding.clone());
                fallback.consequences = settlement.consequences.iter().cloned().chain([write]).collect();
                settlement.fallback = Some(Box::new(fallback));
            }
            settlement.consequences.push(forwarding.write);
        }
        settlement
    }

    fn ending(&self, work: &Work, condition: Condition, result: Bytes) -> Ending {
        let has_succeeded = condition == Condition::Success;
        let is_dead = !has_succeeded && self.envelope.keeps_dead_letter;
        // The key is forgotten with its job, so the job stays for the whole window.
        let dedup_window = Duration::from_millis(self.envelope.dedup_window_ms.unwrap_or(0));
        let retention = work.settings().result_retention.max(dedup_window);
        Ending {
            is_dead,
            attempts: Some(self.job.attempts),
            outcome: self.outcome.to_bytes(),
            result,
            keep_for: if is_dead { DEAD_LETTER_RETENTION } else { retention },
            keeps_dedup_key: has_succeeded,
        }
    }
}

fn response_head(response: &FunctionResponse) -> ResponseHead {
    let text = |name: HeaderName| {
        let values = response.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        values.collect::<Vec<_>>().join(", ")
    };
    ResponseHead {
        content_type: text(header::CONTENT_TYPE),
        content_encoding: text(header::CONTENT_ENCODING),
        length: response.body.as_ref().map(|body| body.len() as u64),
    }
}
