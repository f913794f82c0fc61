//! Joins the feed, which every daemon listens for, to its sources, which only the leader has.

use std::sync::{Arc, OnceLock};

use fissile_executor::Executor;

use crate::canary::CanaryTraffic;
use crate::live_figures::LiveFigures;
use crate::recordings::Recordings;

/// What a leader's feed draws on, and reports to.
#[derive(Clone)]
pub(crate) struct FeedSources {
    pub(crate) executor: Executor,
    pub(crate) canary_traffic: CanaryTraffic,
    pub(crate) live_figures: LiveFigures,
    pub(crate) recordings: Recordings,
}

/// Closed until this daemon leads. It never closes again, because a daemon that stops leading exits.
#[derive(Clone, Default)]
pub(crate) struct FeedGate(Arc<OnceLock<FeedSources>>);

impl FeedGate {
    pub(crate) fn open(&self, sources: FeedSources) {
        _ = self.0.set(sources);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.sources().is_some()
    }

    pub(super) fn sources(&self) -> Option<&FeedSources> {
        self.0.get()
    }
}
