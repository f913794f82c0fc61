//! The metrics of message queue triggers, with Fission's names and labels.

use fissile_resources::{MessageQueueTrigger, Resource};
use metrics::{Counter, Gauge, Label};

/// The number of sessions that are subscribed to a broker.
pub(crate) fn subscriptions_gauge() -> Gauge {
    metrics::gauge!("fission_mqt_subscriptions")
}

pub(crate) fn processed_counter(trigger: &MessageQueueTrigger) -> Counter {
    metrics::counter!("fission_mqt_messages_processed_total", trigger_labels(trigger))
}

/// The number of messages that wait in one partition.
pub(crate) fn lag_gauge(trigger: &MessageQueueTrigger, partition: i32) -> Gauge {
    let mut labels = trigger_labels(trigger);
    labels.push(Label::new("topic", trigger.spec.topic.clone()));
    labels.push(Label::new("partition", partition.to_string()));
    metrics::gauge!("fission_mqt_message_lag", labels)
}

fn trigger_labels(trigger: &MessageQueueTrigger) -> Vec<Label> {
    vec![
        Label::new("trigger_name", trigger.name().to_owned()),
        Label::new("trigger_namespace", trigger.namespace().to_owned()),
    ]
}
