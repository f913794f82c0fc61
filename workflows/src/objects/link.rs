//! The durable record that a WorkflowRun has had its run.
//!
//! It is written in the transaction that starts the run, and deleted only after the object. So an object whose run has
//! expired never gets a second one, whatever its status says, and a link without an object shows a run to erase.

use fissile_durable::{CollectionKind, Error, JobId, Name, Put, Store, Write};
use fissile_resources::{Resource, WorkflowRun};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record::to_bytes;

/// Its keys are the runs' ids. The name and the JSON are part of the durable format.
const KEYSPACE: &str = "workflows/objects";
const PAGE_SIZE: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Link {
    /// The object's name.
    pub(super) name: String,
    /// The job's `queued_at` when the cancel annotation was first seen. A retry of the run changes that time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cancel_applies_to: Option<Timestamp>,
}

impl Link {
    pub(super) async fn read(store: &Store, namespace: &str, id: JobId) -> Result<Option<Self>, Error> {
        let entry = store.get(&Name::new(namespace, KEYSPACE), &id.to_string()).await?;
        Ok(entry.map(|entry| Self::parse(&entry.value)))
    }

    pub(super) fn put(&self, namespace: &str, id: JobId) -> Put {
        Put::new(&Name::new(namespace, KEYSPACE), id.to_string(), to_bytes(self))
    }

    pub(super) async fn delete(store: &Store, namespace: &str, id: JobId) -> Result<(), Error> {
        let keyspace = Name::new(namespace, KEYSPACE);
        store.write(Write::Delete { keyspace, key: id.to_string(), expected_version: None }).await.map(drop)
    }

    fn parse(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }
}

/// The objects that have links, each with only its namespace, name and UID.
pub(super) async fn linked_objects(store: &Store) -> Result<Vec<WorkflowRun>, Error> {
    let mut objects = Vec::new();
    for keyspace in store.collections_with_prefix(CollectionKind::Keyspace, None, KEYSPACE).await? {
        let mut after = None;
        loop {
            let page = store.entries(&keyspace.name, "", after.as_deref(), PAGE_SIZE).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.key.clone());
            for entry in page {
                let mut object =
                    WorkflowRun::named(keyspace.name.namespace(), &Link::parse(&entry.value).name);
                object.metadata.uid = JobId::parse(&entry.key).map(JobId::to_uuid);
                objects.push(object);
            }
        }
    }
    Ok(objects)
}
