//! A canary between two functions, which moves the weights of a route.

use fissile_resources::{CanaryConfig, Error, Function, HttpTrigger, Resource, Store};

use super::split::{FULL_WEIGHT, Split, SplitState, stamp_before_canary};
use super::traffic::Sides;

pub(super) struct RouteSplit<'a> {
    pub(super) store: &'a Store,
    pub(super) config: &'a CanaryConfig,
    /// As it was at the start of the step.
    pub(super) trigger: Option<HttpTrigger>,
}

/// The weights of the old and the new function in the route.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Weights {
    old: i64,
    new: i64,
}

impl Split for RouteSplit<'_> {
    fn sides(&self) -> Sides {
        let spec = &self.config.spec;
        Sides { old: spec.old_function.clone(), new: spec.new_function.clone(), alias: None }
    }

    async fn state(&self, is_promoting: bool) -> Result<SplitState, Error> {
        let name = &self.config.spec.trigger;
        let old = &self.config.spec.old_function;
        let new = &self.config.spec.new_function;

        let Some(trigger) = &self.trigger else {
            return Ok(SplitState::Unusable(format!("trigger {name:?} does not exist")));
        };
        let Some(weights) = self.weights_in(trigger) else {
            let message = format!("trigger {name:?} needs weights for both {old:?} and {new:?}, or an alias");
            return Ok(SplitState::Unusable(message));
        };
        // A route is served while a missing function has weight 0. Giving it weight would stop the route.
        if !self.function_exists(new).await? {
            let message = format!("function {new:?} does not exist");
            return Ok(match weights.new {
                0 => SplitState::NewSideMissing(message),
                _ => SplitState::Unusable(message),
            });
        }
        if is_promoting && weights.new == FULL_WEIGHT {
            return Ok(SplitState::Promoted);
        }
        Ok(SplitState::Serving(weights.new))
    }

    async fn increase_weight(&self, from: i64, to: i64) -> Result<bool, Error> {
        let next_weights = |current: Weights| {
            let old = if to == FULL_WEIGHT { 0 } else { current.old.saturating_sub(to - from).max(0) };
            (current.new == from).then_some(Weights { old, new: to })
        };
        self.update_weights(next_weights).await
    }

    async fn promote(&self, from: i64) -> Result<bool, Error> {
        self.increase_weight(from, FULL_WEIGHT).await
    }

    async fn old_side_exists(&self) -> Result<bool, Error> {
        self.function_exists(&self.config.spec.old_function).await
    }

    async fn roll_back(&self) -> Result<(), Error> {
        self.update_weights(|_| Some(Weights { old: FULL_WEIGHT, new: 0 })).await?;
        Ok(())
    }
}

impl RouteSplit<'_> {
    async fn function_exists(&self, name: &str) -> Result<bool, Error> {
        Ok(self.store.find::<Function>(self.config.namespace(), name).await?.is_some())
    }

    fn weights_in(&self, trigger: &HttpTrigger) -> Option<Weights> {
        let reference = &trigger.spec.function_ref;
        if !reference.is_weighted() {
            return None;
        }
        let old = *reference.weights.get(&self.config.spec.old_function)?;
        let new = *reference.weights.get(&self.config.spec.new_function)?;
        Some(Weights { old, new })
    }

    /// Sets the weights that `next_weights` makes of the present ones, and returns whether it did.
    async fn update_weights(
        &self,
        next_weights: impl Fn(Weights) -> Option<Weights> + Sync,
    ) -> Result<bool, Error> {
        let spec = &self.config.spec;
        let mut is_set = false;
        // The store calls this again after a conflict, so only the last call counts.
        let edit = |trigger: &mut HttpTrigger| {
            let current = self.weights_in(trigger);
            let next = current.and_then(&next_weights);
            is_set = next.is_some();
            let Some(next) = next.filter(|next| Some(*next) != current) else { return };

            let before = trigger.spec.function_ref.weights.clone();
            stamp_before_canary(trigger, &before);
            let weights = &mut trigger.spec.function_ref.weights;
            weights.insert(spec.old_function.clone(), next.old);
            weights.insert(spec.new_function.clone(), next.new);
        };
        match self.store.update(self.config.namespace(), &spec.trigger, edit).await {
            Ok(_) => Ok(is_set),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(error),
        }
    }
}
