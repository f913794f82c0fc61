//! A change as it is kept and sent.

use bytes::Bytes;
use fissile_protocol::feed::{Bucket, Change, change::Kind};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::Epoch;

/// A point between two batches.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    /// How many changes the log has had.
    pub(crate) changes: u64,
    pub(crate) epoch: Epoch,
}

/// The state and all mailboxes share one.
#[derive(Debug)]
pub(crate) struct Entry {
    /// A `feed::Change`.
    pub(crate) encoded: Bytes,
    pub(crate) bucket: Bucket,
    /// What it adds to its bucket's digest, in a router that had everything before it.
    pub(crate) difference: u64,
    /// Where its batch starts.
    pub(crate) batch_start: Mark,
}

pub(crate) fn encode(change: Kind) -> Bytes {
    Change::from(change).encode_to_vec().into()
}

/// Hashes what a change puts. A bucket's digest is the wrapping sum of those hashes.
pub(crate) struct ContentHasher {
    /// Without a secret, a user could make objects whose hashes cancel out somebody else's change.
    keyed: Sha256,
}

impl ContentHasher {
    pub(crate) fn new(secret: &str) -> Self {
        Self { keyed: Sha256::new_with_prefix(secret) }
    }

    pub(crate) fn hash(&self, change: &Kind) -> u64 {
        let mut content = change.clone();
        // Each write to a function's status changes this, so the next leader would see another.
        if let Kind::PutFunction(function) = &mut content {
            function.resource_version.clear();
        }

        let digest: [u8; 32] = self.keyed.clone().chain_update(encode(content)).finalize().into();
        u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
    }
}
