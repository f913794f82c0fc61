//! A router's access policies, by id.

use std::sync::Arc;

use dashmap::DashMap;

use super::{
    change::{Change, Refusal},
    snapshot::SnapshotContents,
};
use crate::policy::{Policy, PolicySpec};

#[derive(Default)]
pub(crate) struct Policies(DashMap<String, Arc<Policy>, foldhash::fast::RandomState>);

impl Policies {
    pub(crate) fn get(&self, id: &str) -> Option<Arc<Policy>> {
        self.0.get(id).map(|policy| policy.clone())
    }

    pub(super) fn put(&self, spec: PolicySpec) -> Result<(), Refusal> {
        let id = spec.id.clone();
        match Policy::compile(spec, self.get(&id).as_deref()) {
            Ok(policy) => {
                self.0.insert(id, Arc::new(policy));
                Ok(())
            }
            Err(fault) => {
                // The old rules may let in callers whom the new ones were meant to keep out.
                self.remove(&id);
                Err(Refusal { subject: id, fault })
            }
        }
    }

    pub(super) fn remove(&self, id: &str) {
        self.0.remove(id);
    }

    pub(super) fn stale(&self, kept: &SnapshotContents<'_>) -> Vec<Change> {
        let stale = self.0.iter().filter(|entry| kept.drops_policy(entry.key()));
        stale.map(|entry| Change::RemovePolicy(entry.key().clone())).collect()
    }
}
