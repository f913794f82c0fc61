//! The executor's end of one router's stream.

use fissile_feed_log::{Epoch, Follower, RouterId};
use fissile_protocol::feed::Report;
use tokio::sync::mpsc;

/// Tells one link from the same router's earlier ones.
#[derive(Clone, Debug)]
pub(crate) struct LinkId {
    pub(crate) router: RouterId,
    pub(crate) number: u64,
}

/// A router's report on its way to the executor.
#[derive(Debug)]
pub(crate) struct RouterReport {
    pub(crate) link: LinkId,
    pub(crate) applied_epoch: Epoch,
    pub(crate) report: Report,
}

/// One connected router. Dropping it tells the executor that the router is lost.
#[derive(Debug)]
pub struct Link {
    /// Gives the router's updates.
    pub follower: Follower,
    pub(crate) id: LinkId,
    pub(crate) reports: mpsc::Sender<RouterReport>,
    pub(crate) dropped_links: mpsc::UnboundedSender<LinkId>,
}

impl Link {
    /// `applied_epoch` is the last epoch whose changes the router had all applied. Waits while the executor is
    /// behind.
    pub async fn report(&self, applied_epoch: Epoch, report: Report) {
        _ = self.reports.send(RouterReport { link: self.id.clone(), applied_epoch, report }).await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        _ = self.dropped_links.send(self.id.clone());
    }
}
