//! What a router that has applied the whole log holds, by namespace and bucket.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fissile_protocol::feed::Bucket;

use crate::{Interest, entry::Entry, key::Key};

#[derive(Default)]
pub(crate) struct State {
    namespaces: HashMap<Arc<str>, Namespace>,
}

/// Only the buckets that have something.
type Namespace = BTreeMap<Bucket, Contents>;

/// One namespace's part of one bucket.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) digest: u64,
    items: HashMap<Key, Item>,
}

struct Item {
    hash: u64,
    put: Arc<Entry>,
}

impl Contents {
    pub(crate) fn puts(&self) -> impl Iterator<Item = (&Key, &Arc<Entry>)> {
        self.items.iter().map(|(key, item)| (key, &item.put))
    }
}

impl State {
    fn item(&self, key: &Key) -> Option<&Item> {
        self.namespaces.get(&key.namespace)?.get(&key.bucket())?.items.get(key)
    }

    /// The change that has put what is at this key.
    pub(crate) fn get(&self, key: &Key) -> Option<&Arc<Entry>> {
        self.item(key).map(|item| &item.put)
    }

    /// The hash of what is at this key, which is 0 for nothing.
    pub(crate) fn hash_at(&self, key: &Key) -> u64 {
        self.item(key).map_or(0, |item| item.hash)
    }

    pub(crate) fn insert(&mut self, key: Key, hash: u64, put: Arc<Entry>) {
        let namespace = self.namespaces.entry(key.namespace.clone()).or_default();
        let contents = namespace.entry(put.bucket).or_default();
        let old_hash = contents.items.insert(key, Item { hash, put }).map_or(0, |old| old.hash);
        contents.digest = contents.digest.wrapping_sub(old_hash).wrapping_add(hash);
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        let bucket = key.bucket();
        let Some(namespace) = self.namespaces.get_mut(&key.namespace) else { return };
        let Some(contents) = namespace.get_mut(&bucket) else { return };
        let Some(old) = contents.items.remove(key) else { return };
        contents.digest = contents.digest.wrapping_sub(old.hash);

        if contents.items.is_empty() {
            namespace.remove(&bucket);
        }
        if namespace.is_empty() {
            self.namespaces.remove(&key.namespace);
        }
    }

    /// What a router with this interest gets from the log. A bucket comes once for each namespace.
    pub(crate) fn contents_for(&self, interest: &Interest) -> Vec<(Bucket, &Contents)> {
        let namespaces: Vec<&Namespace> = match &interest.namespaces {
            Some(names) => names.iter().filter_map(|name| self.namespaces.get(name)).collect(),
            None => self.namespaces.values().collect(),
        };
        let all = namespaces.into_iter().flatten().map(|(bucket, contents)| (*bucket, contents));
        all.filter(|(bucket, _)| interest.takes_from_log(*bucket)).collect()
    }
}
