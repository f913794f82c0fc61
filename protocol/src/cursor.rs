//! What a router keeps in order to resume the feed, and the buckets that its digests stand for.

use crate::feed::{Cursor, Part, Update};

/// How many buckets there are.
pub const BUCKETS: usize = 2 * BUCKETS_OF_EACH_KIND as usize;
const BUCKETS_OF_EACH_KIND: u16 = 1024;

const FNV_OFFSET_BASIS: u32 = 0x811c_9dc5;
const FNV_PRIME: u32 = 0x0100_0193;

/// A part of a router's state that a snapshot can replace without the rest. `feed.proto` defines them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(u16);

impl Bucket {
    /// The bucket of a function and its failure, an alias, a route or a policy. For a namespace, `name` is empty.
    pub fn of(namespace: &str, name: &str) -> Self {
        let mut hash = FNV_OFFSET_BASIS;
        for byte in namespace.bytes().chain([b'/']).chain(name.bytes()) {
            hash = (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
        }
        Self((hash % u32::from(BUCKETS_OF_EACH_KIND)) as u16)
    }

    /// The bucket of a function's endpoints.
    pub fn of_endpoints(namespace: &str, function: &str) -> Self {
        Self(BUCKETS_OF_EACH_KIND + Self::of(namespace, function).0)
    }

    /// All of them, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..BUCKETS as u16).map(Self)
    }

    /// Its number, which is below [`BUCKETS`].
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Whether it has endpoints, and nothing else.
    pub fn is_for_endpoints(self) -> bool {
        self.0 >= BUCKETS_OF_EACH_KIND
    }
}

impl From<Bucket> for u32 {
    fn from(bucket: Bucket) -> Self {
        bucket.0.into()
    }
}

impl Cursor {
    /// Moves past an update that the router applies.
    pub fn advance(&mut self, update: &Update) {
        match update.part() {
            Part::Snapshot => return,
            Part::SnapshotEnd if update.replaced.is_none() => self.digests = vec![0; BUCKETS],
            Part::SnapshotEnd | Part::Delta => {}
        }

        self.position = update.position;
        for digest in &update.digests {
            if let Some(value) = self.digests.get_mut(digest.bucket as usize) {
                *value = digest.value;
            }
        }
    }

    /// What to offer on the next stream. A daemon that gives no position gives no digests either.
    pub fn for_resuming(&self) -> Option<Self> {
        self.position.is_some().then(|| self.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_those_of_the_example_in_the_proto_file() {
        assert_eq!(Bucket::of("default", "hello").index(), 321);
        assert_eq!(Bucket::of_endpoints("default", "hello").index(), 1345);
    }
}
