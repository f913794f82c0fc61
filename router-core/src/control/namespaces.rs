//! Keeps namespaces' specs, and gives the functions of each namespace one count of held requests.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    change::{Change, NamespaceSpec},
    snapshot::SnapshotContents,
};
use crate::{admission::context::HeldInNamespace, matching::reservations::Reservations};

const MIN_COUNTS_TO_PRUNE: usize = 64;

#[derive(Default)]
pub(super) struct Namespaces {
    /// They are in order, so that all routers settle a doubled reservation alike.
    specs: BTreeMap<String, NamespaceSpec>,
    have_specs_changed: bool,
    counts: HashMap<String, Arc<HeldInNamespace>>,
    /// Pruning the counts when they have doubled costs O(1) for each.
    prune_at_length: usize,
}

impl Namespaces {
    pub(super) fn count_of(&mut self, name: &str) -> Arc<HeldInNamespace> {
        if let Some(count) = self.counts.get(name) {
            return count.clone();
        }
        if self.counts.len() >= self.prune_at_length {
            self.counts.retain(|name, count| Arc::strong_count(count) > 1 || self.specs.contains_key(name));
            self.prune_at_length = (2 * self.counts.len()).max(MIN_COUNTS_TO_PRUNE);
        }
        self.counts.entry(name.to_owned()).or_default().clone()
    }

    pub(super) fn put(&mut self, spec: NamespaceSpec) {
        self.count_of(&spec.name).set_limit(spec.max_held);
        self.specs.insert(spec.name.clone(), spec);
        self.have_specs_changed = true;
    }

    pub(super) fn remove(&mut self, name: &str) {
        if self.specs.remove(name).is_some() {
            self.count_of(name).set_limit(None);
            self.have_specs_changed = true;
        }
    }

    /// All namespaces' reservations, if they may have changed since the last call.
    pub(super) fn take_changed_reservations(&mut self) -> Option<Reservations> {
        if !std::mem::take(&mut self.have_specs_changed) {
            return None;
        }
        let mut reservations = Reservations::default();
        for spec in self.specs.values() {
            for reservation in &spec.reservations {
                _ = reservations.insert(reservation, &spec.name);
            }
        }
        Some(reservations)
    }

    pub(super) fn stale(&self, kept: &SnapshotContents<'_>) -> Vec<Change> {
        let stale = self.specs.keys().filter(|name| kept.drops_namespace(name));
        stale.map(|name| Change::RemoveNamespace(name.clone())).collect()
    }
}
