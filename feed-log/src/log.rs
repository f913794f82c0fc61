//! The log itself: one lock, under which changes are ordered, kept and handed to the routers' mailboxes.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use fissile_protocol::feed::{BUCKETS, Cursor};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Epoch, Follower, Interest, Publication, RouterId,
    catch_up::catch_up,
    entry::{self, ContentHasher, Entry, Mark},
    history::{History, Record},
    key::{Key, Subject},
    mailboxes::{Ended, MailboxId, Mailboxes},
    state::State,
};

/// One leader's log. Clones share it.
#[derive(Clone)]
pub struct FeedLog(Arc<Shared>);

struct Shared {
    /// Tells this log's positions from another leader's.
    id: u64,
    hasher: ContentHasher,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    state: State,
    history: History,
    epoch: Epoch,
    mailboxes: Mailboxes,
}

/// A publication with all that can be worked out before the lock is taken.
struct Prepared {
    key: Key,
    /// The hash of what a logged change puts.
    hash: Option<u64>,
    encoded: Bytes,
    is_logged: bool,
    direct_to: Vec<RouterId>,
}

impl FeedLog {
    /// An empty log. Routers keep what they have across a change of leader only if both have the same `secret`.
    pub fn new(secret: &str) -> Self {
        let shared =
            Shared { id: fastrand::u64(..), hasher: ContentHasher::new(secret), contents: Mutex::default() };
        Self(Arc::new(shared))
    }

    /// Adds a batch of changes. `epoch` is its number, if it is one of the executor's.
    pub fn publish(&self, publications: Vec<Publication>, epoch: Option<Epoch>) {
        if publications.is_empty() {
            return;
        }
        let batch: Vec<_> = publications.into_iter().map(|publication| self.prepare(publication)).collect();

        let mut contents = self.0.contents.lock();
        // A follower's last position must not cover changes that it wasn't given.
        if contents.mailboxes.is_closed() {
            return;
        }
        let batch_start = contents.end();
        for change in batch {
            if change.is_logged {
                contents.append(&change, batch_start);
            }
            if !change.direct_to.is_empty() {
                contents.send_beside_log(&change, batch_start);
            }
        }
        contents.epoch = epoch.unwrap_or(contents.epoch);
    }

    /// Starts a router's stream, and ends any earlier one of the same router.
    ///
    /// Its snapshot ends with `own_changes`. Those may be drains, and endpoints that it takes on demand.
    pub fn follow(
        &self,
        router: RouterId,
        interest: &Interest,
        cursor: Option<Cursor>,
        own_changes: Vec<Publication>,
    ) -> Follower {
        // A cursor with another number of buckets is from another release.
        let cursor = cursor.filter(|cursor| cursor.digests.len() == BUCKETS);
        let position =
            cursor.as_ref().and_then(|cursor| cursor.position).filter(|position| position.log == self.0.id);
        let digests = cursor.map(|cursor| cursor.digests);
        let own_changes: Vec<_> =
            own_changes.into_iter().map(|change| self.prepare(change).entry(0, Mark::default())).collect();
        let wakeup = Arc::new(Notify::new());

        let mut contents = self.0.contents.lock();
        let missed = position.and_then(|position| contents.history.since(position.changes));
        let mut snapshot =
            catch_up(&contents.state, interest, digests.as_deref(), missed.into_iter().flatten());
        let mailbox = contents.mailboxes.add(router, interest, wakeup.clone());
        let end = contents.end();
        drop(contents);

        snapshot.changes.extend(own_changes);
        Follower::new(self.clone(), mailbox, wakeup, digests, snapshot, end)
    }

    /// Ends every stream, once it has had the changes so far.
    pub fn close(&self) {
        self.0.contents.lock().mailboxes.close();
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// The changes that wait in a mailbox, and how far a router has got once it has them.
    pub(crate) fn take_waiting(&self, mailbox: MailboxId) -> Result<(Vec<Arc<Entry>>, Mark), Ended> {
        let mut contents = self.0.contents.lock();
        Ok((contents.mailboxes.take(mailbox)?, contents.end()))
    }

    pub(crate) fn remove_mailbox(&self, mailbox: MailboxId) {
        self.0.contents.lock().mailboxes.remove(mailbox);
    }

    fn prepare(&self, publication: Publication) -> Prepared {
        let (key, is_put) = Key::of(&publication);
        let Publication { change, is_logged, direct_to, .. } = publication;
        let hash = (is_put && is_logged).then(|| self.0.hasher.hash(&change));
        Prepared { key, hash, encoded: entry::encode(change), is_logged, direct_to }
    }
}

impl Prepared {
    fn entry(&self, difference: u64, batch_start: Mark) -> Arc<Entry> {
        Arc::new(Entry { encoded: self.encoded.clone(), bucket: self.key.bucket(), difference, batch_start })
    }
}

impl Contents {
    fn end(&self) -> Mark {
        Mark { changes: self.history.total(), epoch: self.epoch }
    }

    fn append(&mut self, change: &Prepared, batch_start: Mark) {
        let key = &change.key;
        let mut difference = self.record(key, change.hash);

        // A router forgets a function's failure along with the function. The two share a bucket.
        let removes_function = key.subject == Subject::Function && change.hash.is_none();
        if removes_function && self.state.get(&key.failure()).is_some() {
            difference = difference.wrapping_add(self.record(&key.failure(), None));
            self.state.remove(&key.failure());
        }

        let entry = change.entry(difference, batch_start);
        self.mailboxes.deliver_logged(&key.namespace, &entry);
        match change.hash {
            Some(hash) => self.state.insert(key.clone(), hash, entry),
            None => self.state.remove(key),
        }
    }

    /// Adds to the history that a key is about to change, and returns what that adds to its bucket's digest.
    fn record(&mut self, key: &Key, new_hash: Option<u64>) -> u64 {
        let difference = new_hash.unwrap_or(0).wrapping_sub(self.state.hash_at(key));
        self.history.push(Record { key: key.clone(), difference });
        difference
    }

    fn send_beside_log(&mut self, change: &Prepared, batch_start: Mark) {
        // These routers no longer have what the log says. A random digest makes their next stream replace the
        // bucket, since another leader wouldn't know to take the change back.
        let entry = change.entry(fastrand::u64(..), batch_start);
        for router in &change.direct_to {
            self.mailboxes.deliver_direct(router, &entry);
        }
    }
}

impl fmt::Debug for FeedLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedLog").field("id", &self.0.id).finish_non_exhaustive()
    }
}
