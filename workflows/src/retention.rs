//! Applies `historyRetention.maxCount`. The store itself deletes the runs whose time is up.

use std::time::Duration;

use fissile_durable::{CollectionKind, Error};

use crate::record::{QUEUE_PREFIX, workflow_of};
use crate::workflows::Workflows;

const TRIM_PERIOD: Duration = Duration::from_secs(30);

/// Deletes the finished runs that are beyond their workflows' counts, twice a minute. One daemon is enough.
pub async fn trim_forever(workflows: Workflows) {
    loop {
        tokio::time::sleep(TRIM_PERIOD).await;
        if let Err(error) = trim(&workflows).await {
            tracing::debug!("finished runs are left for the next round: {error}");
        }
    }
}

async fn trim(workflows: &Workflows) -> Result<(), Error> {
    let store = workflows.store();
    for queue in store.collections_with_prefix(CollectionKind::Queue, None, QUEUE_PREFIX).await? {
        let name = workflow_of(&queue.name).unwrap_or_default();
        let workflow = workflows.definitions().get(queue.name.namespace(), name);
        let kept = workflow.and_then(|workflow| workflow.spec.max_finished_runs());
        if let Some(kept) = kept.filter(|kept| queue.finished > *kept) {
            store.trim_finished(&queue.name, kept).await?;
        }
    }
    Ok(())
}
