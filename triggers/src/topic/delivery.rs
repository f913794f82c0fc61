//! Calls a trigger's function for one event, and works out what is to be stored as a result.

use std::sync::Arc;

use fissile_durable::{Error, Event, Write};
use fissile_invoke::{FunctionResponse, Invoker};
use fissile_resources::{MessageQueueTrigger, Resource};
use fissile_work::Work;
use fissile_work::api::Refusal;
use fissile_work::calls::RunOrigin;
use fissile_work::topics::{self, EventHeader, RESPONSE_REFUSED};
use tokio_util::sync::CancellationToken;

use crate::queue::attempts::{Ended, Retries};
use crate::status::StatusReporter;

/// How an event has ended.
pub(super) struct Outcome {
    pub(super) is_failure: bool,
    /// The response, the failed event or the dead letter, which is committed with the cursor.
    pub(super) write: Option<Write>,
}

/// What all of a trigger's deliveries share.
pub(super) struct Deliverer {
    pub(super) work: Work,
    pub(super) trigger: MessageQueueTrigger,
    pub(super) invoker: Arc<dyn Invoker>,
    pub(super) reporter: StatusReporter,
}

impl Deliverer {
    /// Gives `None` if `stop` is cancelled before the event has an outcome. `replay` is the cursor's.
    pub(super) async fn deliver(
        &self,
        event: &Event,
        replay: &str,
        stop: &CancellationToken,
    ) -> Option<Outcome> {
        let request = |attempt: u32| {
            let mut invocation = topics::invocation(&self.trigger, event);
            invocation.set_header("x-fission-mqtrigger-attempt", &attempt.to_string());
            RunOrigin::set_scope(&mut invocation, replay);
            invocation
        };

        let retries = Retries::of(&self.trigger.spec);
        match retries.invoke(&*self.invoker, request, &self.reporter, stop).await {
            Ended::Succeeded { response, attempts } => match self.publish_response(event, &response) {
                Ok(write) => Some(Outcome { is_failure: false, write }),
                Err(cause) => Some(self.failure(event, RESPONSE_REFUSED, &cause, attempts)),
            },
            Ended::GivenUp { cause, attempts } => {
                Some(self.failure(event, "retries exhausted", &cause, attempts))
            }
            Ended::Stopped => None,
        }
    }

    fn publish_response(&self, event: &Event, response: &FunctionResponse) -> Result<Option<Write>, String> {
        let topic = &self.trigger.spec.response_topic;
        if topic.is_empty() {
            return Ok(None);
        }
        let (header, payload) = topics::response_event(&EventHeader::of(event).key, response)?;
        Ok(Some(topics::append(&self.work, self.trigger.namespace(), topic, &header, payload)))
    }

    fn failure(&self, event: &Event, reason: &str, cause: &str, attempts: u32) -> Outcome {
        let namespace = self.trigger.namespace();
        let trigger = self.trigger.name();
        tracing::warn!(namespace, trigger, sequence = event.sequence, cause, "an event has failed");

        let write = match self.trigger.spec.error_topic.as_str() {
            "" => topics::dead_letter(&self.work, &self.trigger, event, reason, cause, attempts),
            topic => {
                topics::append(&self.work, namespace, topic, &EventHeader::of(event), event.body.clone())
            }
        };
        Outcome { is_failure: true, write: Some(write) }
    }

    /// Says that the place for successes, or for failures, takes no more.
    pub(super) fn report_refusal(&self, error: Error, is_failure: bool) {
        let spec = &self.trigger.spec;
        let topic = if is_failure { &spec.error_topic } else { &spec.response_topic };
        let refusal = if topic.is_empty() {
            Refusal::of_write(error, "the trigger's queue", "dead letters", "queues")
        } else {
            Refusal::of_write(error, &format!("the topic {topic:?}"), "events", "topics")
        };
        self.reporter.not_delivering("PublishFailed", &refusal.cause);
    }

    /// The status gets the words that a request would, which leave out the database's details.
    pub(super) fn report_store_error(&self, error: Error) {
        self.reporter.not_ready("StoreUnavailable", &Refusal::from(error).cause);
    }
}
