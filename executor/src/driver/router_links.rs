//! Makes the routers' [`Link`]s, and knows which of them are current.

use std::collections::HashMap;

use fissile_feed_log::{Follower, RouterId};
use tokio::sync::mpsc;

use crate::Link;
use crate::link::{LinkId, RouterReport};

pub(super) struct RouterLinks {
    /// The number of each connected router's present link.
    numbers: HashMap<RouterId, u64>,
    last_link_number: u64,
    // Each link gets a clone of these two.
    reports: mpsc::Sender<RouterReport>,
    dropped_links: mpsc::UnboundedSender<LinkId>,
}

impl RouterLinks {
    pub(super) fn new(
        reports: mpsc::Sender<RouterReport>,
        dropped_links: mpsc::UnboundedSender<LinkId>,
    ) -> Self {
        Self { numbers: HashMap::new(), last_link_number: 0, reports, dropped_links }
    }

    pub(super) fn add(&mut self, router: RouterId, follower: Follower) -> Link {
        self.last_link_number += 1;
        let number = self.last_link_number;
        self.numbers.insert(router.clone(), number);

        let id = LinkId { router, number };
        Link { follower, id, reports: self.reports.clone(), dropped_links: self.dropped_links.clone() }
    }

    pub(super) fn remove(&mut self, router: &RouterId) {
        self.numbers.remove(router);
    }

    /// Whether this is its router's present link. A report or a drop from an earlier link can arrive
    /// after the router has connected again, and must be ignored.
    pub(super) fn is_current(&self, link: &LinkId) -> bool {
        self.numbers.get(&link.router) == Some(&link.number)
    }
}
