//! The executor's end of one router's stream.

use std::sync::Arc;

use fissile_protocol::feed::{Change, Report};
use tokio::sync::mpsc;

use crate::Epoch;
use crate::strategy::RouterId;

/// The changes of one epoch, each for one router or for all.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) epoch: Epoch,
    pub(crate) changes: Vec<(Option<RouterId>, Change)>,
}

/// Tells one stream from the same router's earlier ones.
#[derive(Clone, Debug)]
pub(crate) struct Connection {
    pub(crate) router: RouterId,
    pub(crate) number: u64,
}

/// Functions and endpoints for one router. Dropping it tells the executor that the router is lost.
#[derive(Debug)]
pub struct Link {
    pub(crate) snapshot: Vec<Change>,
    pub(crate) batches: mpsc::Receiver<Arc<Batch>>,
    pub(crate) reporter: Reporter,
    pub(crate) departures: mpsc::UnboundedSender<Connection>,
}

impl Link {
    /// The state that [`next`](Self::next) continues from. Only the first call returns it.
    pub fn take_snapshot(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.snapshot)
    }

    /// The next changes. `None` if the router has fallen too far behind or has connected again, or
    /// the executor has stopped. Cancel-safe.
    pub async fn next(&mut self) -> Option<(Epoch, Vec<Change>)> {
        let batch = self.batches.recv().await?;
        let router = &self.reporter.connection.router;
        let ours = batch.changes.iter().filter(|(to, _)| to.as_ref().is_none_or(|to| to == router));
        Some((batch.epoch, ours.map(|(_, change)| change.clone()).collect()))
    }

    /// The way back.
    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        _ = self.departures.send(self.reporter.connection.clone());
    }
}

/// Carries one router's reports to the executor.
#[derive(Clone, Debug)]
pub struct Reporter {
    pub(crate) connection: Connection,
    pub(crate) reports: mpsc::Sender<(Connection, Epoch, Report)>,
}

impl Reporter {
    /// `seen` is the last epoch whose changes the router had all applied; the default stands for the
    /// snapshot. Waits while the executor is behind.
    pub async fn report(&self, seen: Epoch, report: Report) {
        _ = self.reports.send((self.connection.clone(), seen, report)).await;
    }
}
