//! A trigger's task. It runs one consumer after another, each of which begins by claiming the cursor.

use std::{sync::Arc, time::Duration};

use fissile_durable::{Error, JobId, Written};
use fissile_invoke::RetryPolicy;
use fissile_resources::{MessageQueueTriggerSpec, Resource};
use fissile_work::topics::{self, Cursor};
use tokio_util::sync::CancellationToken;

use super::consumer::{Consumer, Exit, Wakeups};
use super::delivery::Deliverer;
use crate::lane::LogWakeups;
use crate::queue::metrics::{lag_gauge, subscriptions_gauge};

const MAX_PARALLELISM: usize = 1000;
/// How long a daemon leaves a cursor to another that has claimed it. By then, the election has
/// stopped whichever of the two no longer leads.
const DISPLACED_WAIT: Duration = Duration::from_secs(15);
const NO_STORE: &str = "this platform has no lasting place for topics; \
                        give it a PostgreSQL database with the chart's value `database`";

/// Runs until `stop` is cancelled, and then until the calls in flight have ended.
pub(super) async fn run(deliverer: Arc<Deliverer>, log_wakeups: &LogWakeups, stop: CancellationToken) {
    let Deliverer { work, trigger, reporter, .. } = &*deliverer;
    if work.settings().refuses_work {
        return reporter.not_ready("NoDatabase", NO_STORE);
    }
    let parallelism = match check_topics(&trigger.spec).and_then(|()| parallelism(&trigger.spec)) {
        Ok(parallelism) => parallelism,
        Err(cause) => return reporter.not_ready("InvalidSettings", &cause),
    };

    let mut faults = 0;
    while !stop.is_cancelled() {
        // This comes before the cursor is read, so that no change after that is missed.
        let wakeups = Wakeups::subscribe(log_wakeups, trigger);
        let delay = match claim_cursor(&deliverer).await {
            Ok(cursor) => {
                faults = 0;
                reporter.ready("Subscribed");
                subscriptions_gauge().increment(1);
                let exit = Consumer::new(deliverer.clone(), cursor, parallelism, wakeups, &stop).run().await;
                subscriptions_gauge().decrement(1);
                if exit == Exit::Displaced { DISPLACED_WAIT } else { Duration::ZERO }
            }
            Err(error) => {
                faults += 1;
                deliverer.report_store_error(error);
                RetryPolicy::fault_delay(faults)
            }
        };
        stop.run_until_cancelled(tokio::time::sleep(delay)).await;
    }
    lag_gauge(trigger, 0).set(0);
}

fn check_topics(spec: &MessageQueueTriggerSpec) -> Result<(), String> {
    topics::check_name(&spec.topic)?;
    for (field, topic) in [("respTopic", &spec.response_topic), ("errorTopic", &spec.error_topic)] {
        if *topic == spec.topic {
            return Err(format!("{field} is the trigger's own topic, so its events would never end"));
        }
        if !topic.is_empty() {
            topics::check_name(topic)?;
        }
    }
    Ok(())
}

fn parallelism(spec: &MessageQueueTriggerSpec) -> Result<usize, String> {
    let text = spec.metadata.get("parallelism").map_or("", |text| text.trim());
    if text.is_empty() {
        return Ok(1);
    }
    let number = text.parse().ok().filter(|number| (1..=MAX_PARALLELISM).contains(number));
    number.ok_or_else(|| format!("parallelism is {text:?}; expected a number from 1 to {MAX_PARALLELISM}"))
}

/// Stores the cursor under a new owner, after which no earlier consumer can commit an outcome.
async fn claim_cursor(deliverer: &Deliverer) -> Result<Cursor, Error> {
    let Deliverer { work, trigger, .. } = deliverer;
    loop {
        let mut cursor = Cursor::load(work.store(), trigger).await?;
        if cursor.uid != trigger.uid() {
            tracing::info!(
                namespace = trigger.namespace(),
                trigger = trigger.name(),
                after = cursor.progress.floor(),
                "a trigger goes on where a deleted one of its name has stopped"
            );
        }
        cursor.uid = trigger.uid().into();
        cursor.owner = JobId::generate().to_string();

        match work.store().write(cursor.save(trigger)).await {
            Ok(Written::Version(version)) => return Ok(Cursor { version, ..cursor }),
            Ok(_) | Err(Error::VersionConflict { .. }) => {}
            Err(error) => return Err(error),
        }
    }
}
