//! Handles one message: calls the function, publishes the outcome, and only then acknowledges.
//!
//! That order is what makes delivery at least once. If the daemon stops or dies at any step, the
//! message is still unacknowledged, and the broker delivers it again.

use std::{pin::pin, sync::Arc};

use fissile_invoke::{FunctionResponse, Invocation, Invoker};
use fissile_resources::{MessageQueueTrigger, MessageQueueTriggerSpec, Resource};
use fissile_work::calls::RunOrigin;
use fissile_work::topics::invocation_template;
use http::header::{CONTENT_TYPE, HeaderValue};
use tokio_util::sync::CancellationToken;

use super::{
    attempts::{Ended, Retries},
    broker::{Broker, Delivery, Message, MessageHeader, MessageLease},
    error::BrokerError,
    headers,
    metrics::processed_counter,
};
use crate::{
    retry::{self, Stopped},
    status::StatusReporter,
};

/// Few are needed, since an acknowledgement that is lost only means one more delivery.
const ACKNOWLEDGE_ATTEMPTS: usize = 5;
/// How often a lease is renewed within its duration, so that one failed renewal doesn't lose it.
const RENEWALS_PER_LEASE: u32 = 3;
/// The header that counts how often a message has reached an error topic.
const RECYCLE_COUNTER: &str = "RecycleCounter";

/// Why a step in the handling of a message didn't succeed.
enum DispatchError {
    /// The session is ending. The message stays unacknowledged.
    Stopped,
    /// The step can't succeed for this message, for this cause.
    Failed(String),
}

impl From<Stopped> for DispatchError {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

/// Handles the messages of one session.
pub(super) struct Dispatcher {
    trigger_uid: String,
    spec: MessageQueueTriggerSpec,
    /// What every invocation starts from.
    template: Invocation,
    broker: Arc<dyn Broker>,
    invoker: Arc<dyn Invoker>,
    reporter: StatusReporter,
    stop: CancellationToken,
    processed: metrics::Counter,
}

impl Dispatcher {
    pub(super) fn new(
        trigger: &MessageQueueTrigger,
        broker: Arc<dyn Broker>,
        invoker: Arc<dyn Invoker>,
        reporter: StatusReporter,
        stop: CancellationToken,
    ) -> Self {
        Self {
            trigger_uid: trigger.uid().to_owned(),
            spec: trigger.spec.clone(),
            template: invocation_template(trigger),
            broker,
            invoker,
            reporter,
            stop,
            processed: processed_counter(trigger),
        }
    }

    /// Processes a message while it keeps the lease alive, and then acknowledges it.
    pub(super) async fn dispatch(self: Arc<Self>, delivery: Delivery) {
        let Delivery { message, mut lease } = delivery;
        let mut processing = pin!(self.process(&message, lease.is_last_delivery()));
        let mut last_renewal_failed = false;
        let result = loop {
            let Some(duration) = lease.duration() else { break processing.await };
            if let Ok(result) = tokio::time::timeout(duration / RENEWALS_PER_LEASE, &mut processing).await {
                break result;
            }

            let renewal = lease.renew().await;
            last_renewal_failed = renewal.is_err();
            if let Err(error) = renewal {
                self.reporter.not_delivering("RenewFailed", &format!("a message may be repeated: {error}"));
            }
        };
        if let Err(Stopped) = result {
            return;
        }

        self.processed.increment(1);
        if let Err(error) = self.acknowledge(&mut *lease).await {
            self.reporter.not_delivering("AcknowledgeFailed", &format!("a message may be repeated: {error}"));
        } else if let Some(cause) = &message.decode_error {
            self.reporter.not_delivering("MessageUndecodable", cause);
        } else if !last_renewal_failed {
            self.reporter.delivering();
        }
    }

    async fn acknowledge(&self, lease: &mut dyn MessageLease) -> Result<(), BrokerError> {
        let mut backoff = retry::fast_backoff().take(ACKNOWLEDGE_ATTEMPTS - 1);
        while let Err(error) = lease.acknowledge().await {
            if retry::pause(&mut backoff, &self.stop).await.is_err() {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Succeeds once the message may be acknowledged: the function has handled it and its response
    /// is stored, or the message itself is stored in the error topic.
    async fn process(&self, message: &Message, is_last_delivery: bool) -> Result<(), Stopped> {
        if let Some(cause) = &message.decode_error {
            return self.publish_failure(message, cause).await;
        }
        // The broker won't deliver this message again, so a restart during the call would lose it.
        if is_last_delivery {
            return self.publish_failure(message, "its consumer allows no further delivery").await;
        }

        let result = match self.invoke(message).await {
            Ok(response) => self.publish_response(message, response).await,
            Err(error) => Err(error),
        };
        match result {
            Ok(()) => Ok(()),
            Err(DispatchError::Failed(cause)) => self.publish_failure(message, &cause).await,
            Err(DispatchError::Stopped) => Err(Stopped),
        }
    }

    /// Calls the function until it succeeds or the retries are used up.
    async fn invoke(&self, message: &Message) -> Result<FunctionResponse, DispatchError> {
        let retries = Retries::of(&self.spec).with_limited_interruptions();
        let request = |_| self.invocation_for(message);
        match retries.invoke(&*self.invoker, request, &self.reporter, &self.stop).await {
            Ended::Succeeded { response, .. } => Ok(response),
            Ended::GivenUp { cause, .. } => Err(DispatchError::Failed(cause)),
            Ended::Stopped => Err(DispatchError::Stopped),
        }
    }

    fn invocation_for(&self, message: &Message) -> Invocation {
        let mut headers = headers::to_http(&message.headers);
        // The trigger's headers replace any of the same name in the message.
        headers.extend(self.template.headers.clone());
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));

        let mut invocation = Invocation { headers, body: message.body.clone(), ..self.template.clone() };
        invocation.set_header("x-fission-mqtrigger-message-id", &message.id);
        RunOrigin::set_scope(&mut invocation, &self.trigger_uid);
        invocation
    }

    async fn publish_response(
        &self,
        source: &Message,
        response: FunctionResponse,
    ) -> Result<(), DispatchError> {
        if self.spec.response_topic.is_empty() {
            return Ok(());
        }
        let Some(body) = response.body else {
            return Err(DispatchError::Failed("the response is over 16 MiB".into()));
        };

        let outgoing = Message {
            id: self.outgoing_id(source, "response"),
            key: source.key.clone(),
            headers: headers::from_http(&response.headers),
            body,
            decode_error: None,
        };
        match self.publish(&self.spec.response_topic, &outgoing).await {
            Err(DispatchError::Failed(cause)) => {
                Err(DispatchError::Failed(format!("the broker refused the response: {cause}")))
            }
            result => result,
        }
    }

    /// Publishes the message itself to the error topic, so that it can be put back once the function
    /// is fixed. This never gives up, because the message would then be lost.
    async fn publish_failure(&self, source: &Message, cause: &str) -> Result<(), Stopped> {
        let topic = match self.spec.error_topic.as_str() {
            "" => self.broker.default_error_topic(),
            named => named.to_owned(),
        };
        tracing::warn!(id = source.id, cause, "moving a failed message to {topic:?}");

        let mut outgoing = Message {
            id: self.outgoing_id(source, "error"),
            key: source.key.clone(),
            headers: self.failure_headers(source, cause),
            body: source.body.clone(),
            decode_error: source.decode_error.clone(),
        };
        let mut backoff = retry::fast_backoff();
        loop {
            let rejection = match self.publish(&topic, &outgoing).await {
                Ok(()) => return Ok(()),
                Err(DispatchError::Stopped) => return Err(Stopped),
                Err(DispatchError::Failed(rejection)) => rejection,
            };

            // Our headers may have made the message too large. The broker took its body once, so
            // that is tried alone. If it is refused too, an operator has to act.
            if !outgoing.headers.is_empty() {
                outgoing.headers.clear();
                continue;
            }
            self.reporter.not_delivering("PublishFailed", &format!("topic {topic:?}: {rejection}"));
            retry::pause(&mut backoff, &self.stop).await?;
        }
    }

    /// The message's own headers, with three that say where, how often and why it failed.
    fn failure_headers(&self, source: &Message, cause: &str) -> Vec<MessageHeader> {
        let failures = earlier_failures(source).unwrap_or(0).saturating_add(1);
        let added = [
            MessageHeader::new("MessageSource", self.spec.topic.clone()),
            MessageHeader::new(RECYCLE_COUNTER, failures.to_string()),
            MessageHeader::new("X-Fission-Error", cause.replace(char::is_control, " ")),
        ];

        let mut headers = source.headers.clone();
        headers.retain(|old| !added.iter().any(|new| new.name == old.name));
        headers.extend(added);
        headers
    }

    /// The id is the same on each delivery of `source`, so a broker can drop a second copy.
    fn outgoing_id(&self, source: &Message, role: &str) -> String {
        format!("{}/{}/{role}", self.trigger_uid, source.id)
    }

    /// Retries for as long as the broker is unavailable. Fails if the broker rejects the message.
    async fn publish(&self, topic: &str, message: &Message) -> Result<(), DispatchError> {
        let mut backoff = retry::fast_backoff();
        loop {
            match self.broker.publish(topic, message).await {
                Ok(()) => return Ok(()),
                Err(BrokerError::Invalid(cause)) => return Err(DispatchError::Failed(cause)),
                Err(BrokerError::Unavailable(cause)) => {
                    self.reporter.not_delivering("PublishFailed", &format!("topic {topic:?}: {cause}"));
                    retry::pause(&mut backoff, &self.stop).await?;
                }
            }
        }
    }
}

/// The count in a message's [`RECYCLE_COUNTER`] header.
fn earlier_failures(message: &Message) -> Option<u32> {
    let header = message.headers.iter().find(|header| header.name == RECYCLE_COUNTER)?;
    str::from_utf8(&header.value).ok()?.parse().ok()
}
