//! What a canary needs of the object that splits traffic between its old side and its new one.

use fissile_resources::{CanaryConfig, Error, Resource};
use serde::Serialize;

use super::traffic::Sides;

pub(super) const FULL_WEIGHT: i64 = 100;

/// A route's weights, or an alias's. Each weight here is the new side's.
pub(super) trait Split {
    fn sides(&self) -> Sides;

    /// `is_promoting` says that the canary has decided to give the new side all the traffic for good.
    async fn state(&self, is_promoting: bool) -> Result<SplitState, Error>;

    /// Returns whether it did. It doesn't if someone else has changed the weight from `from`.
    async fn increase_weight(&self, from: i64, to: i64) -> Result<bool, Error>;

    /// Gives the new side all the traffic for good, unless someone else has changed the weight from `from`.
    async fn promote(&self, from: i64) -> Result<bool, Error>;

    async fn old_side_exists(&self) -> Result<bool, Error>;

    /// Gives the old side all the traffic.
    async fn roll_back(&self) -> Result<(), Error>;
}

/// Each variant's text is a message for the canary's status.
pub(super) enum SplitState {
    /// Traffic follows this weight.
    Serving(i64),
    /// The promotion is complete.
    Promoted,
    /// Traffic has yet to follow the last change.
    Changing(String),
    /// The new side has no weight, and doesn't exist. It may be about to.
    NewSideMissing(String),
    /// The canary waits until someone has put this right.
    Unusable(String),
    /// The canary fails, and changes nothing.
    Invalid(String),
    /// The new side can't serve, so the canary rolls back.
    NewSideBroken(String),
}

/// Records what the canary is about to change, unless the object has such a record already.
pub(super) fn stamp_before_canary(object: &mut impl Resource, before: &impl Serialize) {
    let annotations = object.meta_mut().annotations.get_or_insert_default();
    let stamp = annotations.entry(CanaryConfig::BEFORE_CANARY.to_owned());
    stamp.or_insert_with(|| serde_json::json!(before).to_string());
}
