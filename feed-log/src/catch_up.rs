//! Works out the snapshot that a router needs, from the cursor that it has brought.
//!
//! 1. If the history reaches back to the router's position, the keys that have changed since are listed.
//! 2. A bucket whose digest would still be wrong after those changes is sent whole. For a router that
//!    comes from another leader that is each bucket that differs, and for a new one it is all of them.
//!
//! Only each key's present value is sent. Replaying the changes themselves would offer the router's held
//! requests an endpoint that has ended since, and whose address may be another function's by now.

use std::{collections::HashSet, sync::Arc};

use fissile_protocol::feed::{BUCKETS, Bucket};

use crate::{
    Interest,
    entry::{self, Entry, Mark},
    history::Record,
    key::{Key, Subject},
    state::State,
};

pub(crate) struct CatchUp {
    pub(crate) changes: Vec<Arc<Entry>>,
    /// The buckets that `changes` has whole. `None` stands for all.
    pub(crate) replaced: Option<Vec<Bucket>>,
    /// The router's digests afterwards.
    pub(crate) digests: Vec<u64>,
}

/// The changes of a snapshot, in the order in which they must be applied. Nothing is served through an
/// endpoint that has gone, and whatever is in both the old state and the new is served throughout.
#[derive(Default)]
struct OrderedChanges {
    drains_and_cleared_failures: Vec<Arc<Entry>>,
    functions: Vec<Arc<Entry>>,
    endpoints: Vec<Arc<Entry>>,
    failures: Vec<Arc<Entry>>,
    aliases: Vec<Arc<Entry>>,
    namespaces: Vec<Arc<Entry>>,
    policies: Vec<Arc<Entry>>,
    routes: Vec<Arc<Entry>>,
    other_removals: Vec<Arc<Entry>>,
}

/// `routers_digests` has one for each bucket, or is `None` for a router without a cursor.
pub(crate) fn catch_up<'a>(
    state: &State,
    interest: &Interest,
    routers_digests: Option<&[u64]>,
    missed: impl Iterator<Item = &'a Record>,
) -> CatchUp {
    let contents = state.contents_for(interest);
    let mut digests = vec![0_u64; BUCKETS];
    for (bucket, contents) in &contents {
        digests[bucket.index()] = digests[bucket.index()].wrapping_add(contents.digest);
    }

    let mut changed_keys = HashSet::new();
    let mut is_replaced = vec![true; BUCKETS];
    if let Some(routers_digests) = routers_digests {
        let mut after_missed = routers_digests.to_vec();
        for Record { key, difference } in missed.filter(|record| interest.covers(&record.key.namespace)) {
            let index = key.bucket().index();
            after_missed[index] = after_missed[index].wrapping_add(*difference);
            changed_keys.insert(key);
        }
        // The log doesn't know which endpoints a router has taken on demand.
        for bucket in Bucket::all().filter(|bucket| interest.takes_from_log(*bucket)) {
            is_replaced[bucket.index()] = after_missed[bucket.index()] != digests[bucket.index()];
        }
    }

    let mut changes = OrderedChanges::default();
    for (_, contents) in contents.iter().filter(|(bucket, _)| is_replaced[bucket.index()]) {
        for (key, put) in contents.puts() {
            changes.add_put(key, put);
        }
    }
    for key in changed_keys.into_iter().filter(|key| !is_replaced[key.bucket().index()]) {
        match state.get(key) {
            Some(put) => changes.add_put(key, put),
            None => changes.add_removal(key),
        }
    }

    let replaced =
        routers_digests.map(|_| Bucket::all().filter(|bucket| is_replaced[bucket.index()]).collect());
    CatchUp { changes: changes.into_vec(), replaced, digests }
}

impl OrderedChanges {
    fn add_put(&mut self, key: &Key, put: &Arc<Entry>) {
        let list = match key.subject {
            Subject::Function => &mut self.functions,
            Subject::Endpoint(_) => &mut self.endpoints,
            Subject::Failure => &mut self.failures,
            Subject::Alias => &mut self.aliases,
            Subject::Namespace => &mut self.namespaces,
            Subject::Policy => &mut self.policies,
            Subject::Route => &mut self.routes,
        };
        list.push(put.clone());
    }

    fn add_removal(&mut self, key: &Key) {
        let list = match key.subject {
            Subject::Endpoint(_) | Subject::Failure => &mut self.drains_and_cleared_failures,
            Subject::Function | Subject::Alias | Subject::Route | Subject::Policy | Subject::Namespace => {
                &mut self.other_removals
            }
        };
        let encoded = entry::encode(key.removal());
        list.push(Arc::new(Entry {
            encoded,
            bucket: key.bucket(),
            difference: 0,
            batch_start: Mark::default(),
        }));
    }

    fn into_vec(self) -> Vec<Arc<Entry>> {
        let lists = [
            self.drains_and_cleared_failures,
            self.functions,
            self.endpoints,
            self.failures,
            self.aliases,
            self.namespaces,
            self.policies,
            self.routes,
            self.other_removals,
        ];
        lists.into_iter().flatten().collect()
    }
}
