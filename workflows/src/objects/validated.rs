//! Writes the condition `Validated` of each Workflow. A cluster's CRD checks only a part of the rules.

use std::collections::BTreeMap;

use fissile_resources::store::Mode;
use fissile_resources::{Condition, Error, Event, Kind, Query, Status, Store, validate_json};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{MAX_MESSAGE_BYTES, cut, retry_delay};

/// Says in each Workflow's status whether it is valid. Only the leader may run it.
pub async fn report_validity(store: Store) {
    // The typed cache leaves out a workflow that has a field of the wrong type, which needs this most.
    let mut events = store.watch_raw(Kind::WORKFLOW, Query::all());
    let mut unwritten = BTreeMap::new();
    let mut failures = 0;
    let mut retry_at = Instant::now();
    loop {
        let workflows = tokio::select! {
            event = events.next() => match event {
                Some(Event::Listed(workflows)) => workflows,
                Some(Event::Applied(workflow)) => vec![workflow],
                Some(Event::Deleted(_)) => continue,
                None => return,
            },
            () = tokio::time::sleep_until(retry_at), if !unwritten.is_empty() => {
                std::mem::take(&mut unwritten).into_values().collect()
            }
        };

        let mut has_failed = false;
        for workflow in workflows {
            let uid = workflow["metadata"]["uid"].to_string();
            unwritten.remove(&uid);
            if let Err(error) = write_condition(&store, &workflow).await {
                tracing::warn!(
                    "can't write the status of the workflow {}: {error}",
                    workflow["metadata"]["name"]
                );
                unwritten.insert(uid, workflow);
                has_failed = true;
            }
        }
        if has_failed {
            failures += 1;
            retry_at = Instant::now() + retry_delay(failures);
        } else if unwritten.is_empty() {
            failures = 0;
        }
    }
}

async fn write_condition(store: &Store, workflow: &Value) -> Result<(), Error> {
    let generation = workflow["metadata"]["generation"].as_i64().unwrap_or(0);
    let condition = match validate_json(Kind::WORKFLOW, workflow) {
        Ok(()) => Condition::new("Validated", true, "GraphValid", "the workflow can run", generation),
        Err(faults) => {
            let faults = faults.to_string();
            Condition::new("Validated", false, "GraphInvalid", cut(&faults, MAX_MESSAGE_BYTES), generation)
        }
    };
    let mut status: Status = serde_json::from_value(workflow["status"].clone()).unwrap_or_default();
    let before = status.conditions.clone();
    condition.set_in(&mut status.conditions);
    if status.conditions == before {
        return Ok(());
    }

    status.observed_generation = generation;
    let mut changed = workflow.clone();
    changed["status"] = json!(status);
    match store.raw().replace_status(Kind::WORKFLOW, changed, Mode::Commit).await {
        // After a conflict the watch brings the newer workflow.
        Ok(_) | Err(Error::Conflict { .. } | Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
