//! The changes that wait for each connected router. A change costs only the routers that get it.

use std::{collections::HashMap, sync::Arc};

use slab::Slab;
use tokio::sync::Notify;

use crate::{Interest, RouterId, entry::Entry};

/// A router that has this many changes waiting is dropped. It catches up when it returns.
const MAX_WAITING_CHANGES: usize = 250_000;

/// Why a follower gets no more updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ended {
    /// Too many changes were waiting for it.
    #[error("the router doesn't keep up with the feed")]
    TooSlow,
    /// A follower of the same name has taken its place.
    #[error("the router has connected again")]
    Replaced,
    /// The log has been closed.
    #[error("the daemon is stopping")]
    Closed,
}

/// A mailbox's key in the slab. It is in use until its follower is dropped.
pub(crate) type MailboxId = usize;

struct Mailbox {
    router: RouterId,
    interest: Interest,
    waiting: Vec<Arc<Entry>>,
    ended: Option<Ended>,
    wakeup: Arc<Notify>,
}

#[derive(Default)]
pub(crate) struct Mailboxes {
    all: Slab<Mailbox>,
    /// Each router's latest.
    by_router: HashMap<RouterId, MailboxId>,
    /// Those that have a shard, under each of its namespaces.
    by_namespace: HashMap<Arc<str>, Vec<MailboxId>>,
    unsharded: Vec<MailboxId>,
    is_closed: bool,
}

impl Mailboxes {
    pub(crate) fn add(&mut self, router: RouterId, interest: &Interest, wakeup: Arc<Notify>) -> MailboxId {
        let ended = self.is_closed.then_some(Ended::Closed);
        let mailbox = Mailbox {
            router: router.clone(),
            interest: interest.clone(),
            waiting: Vec::new(),
            ended,
            wakeup,
        };
        let id = self.all.insert(mailbox);

        if let Some(earlier) = self.by_router.insert(router, id) {
            self.all[earlier].end(Ended::Replaced);
        }
        match &interest.namespaces {
            Some(namespaces) => {
                for namespace in namespaces.iter() {
                    self.by_namespace.entry(namespace.clone()).or_default().push(id);
                }
            }
            None => self.unsharded.push(id),
        }
        id
    }

    pub(crate) fn remove(&mut self, id: MailboxId) {
        let mailbox = self.all.remove(id);
        if self.by_router.get(&mailbox.router) == Some(&id) {
            self.by_router.remove(&mailbox.router);
        }

        let Some(namespaces) = &mailbox.interest.namespaces else {
            self.unsharded.retain(|other| *other != id);
            return;
        };
        for namespace in namespaces.iter() {
            let Some(ids) = self.by_namespace.get_mut(namespace) else { continue };
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.by_namespace.remove(namespace);
            }
        }
    }

    pub(crate) fn deliver_logged(&mut self, namespace: &str, entry: &Arc<Entry>) {
        for &id in self.by_namespace.get(namespace).into_iter().flatten().chain(&self.unsharded) {
            let mailbox = &mut self.all[id];
            if mailbox.interest.takes_from_log(entry.bucket) {
                mailbox.push(entry);
            }
        }
    }

    pub(crate) fn deliver_direct(&mut self, router: &RouterId, entry: &Arc<Entry>) {
        if let Some(&id) = self.by_router.get(router) {
            self.all[id].push(entry);
        }
    }

    /// After the log is closed, this still gives the changes that came before.
    pub(crate) fn take(&mut self, id: MailboxId) -> Result<Vec<Arc<Entry>>, Ended> {
        let mailbox = &mut self.all[id];
        match mailbox.ended {
            Some(Ended::Closed) if !mailbox.waiting.is_empty() => {}
            Some(ended) => return Err(ended),
            None => {}
        }
        Ok(std::mem::take(&mut mailbox.waiting))
    }

    pub(crate) fn close(&mut self) {
        self.is_closed = true;
        for (_, mailbox) in &mut self.all {
            mailbox.end(Ended::Closed);
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }
}

impl Mailbox {
    fn push(&mut self, entry: &Arc<Entry>) {
        if self.ended.is_some() {
            return;
        }
        if self.waiting.len() == MAX_WAITING_CHANGES {
            self.waiting = Vec::new();
            self.end(Ended::TooSlow);
            return;
        }

        self.waiting.push(entry.clone());
        if self.waiting.len() == 1 {
            self.wakeup.notify_one();
        }
    }

    fn end(&mut self, why: Ended) {
        self.ended.get_or_insert(why);
        self.wakeup.notify_one();
    }
}
