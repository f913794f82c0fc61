//! What a daemon is built from. One machine and a cluster differ in these parts alone.

use std::time::Duration;

use fissile_work::Work;

use super::leader::LeaderParts;
use super::listeners::Listeners;
use crate::cluster::Election;
use crate::triggers::TriggerParts;

/// A daemon that has not started. Its ports are bound, but no task runs yet.
pub(crate) struct Parts {
    pub(super) leadership: Leadership,
    pub(super) listeners: Listeners,
    pub(super) leader: LeaderParts,
    pub(super) triggers: TriggerParts,
    pub(super) work: Work,
    /// Whether the store is the daemon's own file, so that the daemon's health depends on it.
    pub(super) store_is_embedded: bool,
    /// How long running requests get at shutdown, if their hosts end with the daemon.
    pub(super) shutdown_grace: Duration,
}

/// When a daemon leads.
#[derive(Clone)]
pub(super) enum Leadership {
    /// Always, because the lock on the embedded store keeps every other daemon away.
    Permanent,
    /// While it holds the cluster's Lease.
    Elected(Box<Election>),
}
