//! A canary between two versions of a function, which moves the weight of the alias that its route names.
//!
//! During the rollout the old version stays the alias's `version`, and the new one is its
//! `secondaryVersion`. The alias's `weight` is therefore the old side's.

use fissile_resources::{
    CanaryConfig, Condition, Error, FunctionAlias, FunctionAliasSpec, FunctionReference, FunctionVersion,
    Resource, Store,
};

use super::split::{FULL_WEIGHT, Split, SplitState, stamp_before_canary};
use super::traffic::Sides;

pub(super) struct AliasSplit<'a> {
    store: &'a Store,
    config: &'a CanaryConfig,
    /// The route's reference to the alias.
    reference: &'a FunctionReference,
    /// As it was at the start of the step.
    alias: Option<FunctionAlias>,
}

impl<'a> AliasSplit<'a> {
    pub(super) async fn read(
        store: &'a Store,
        config: &'a CanaryConfig,
        reference: &'a FunctionReference,
    ) -> Result<Self, Error> {
        let mut split = Self { store, config, reference, alias: None };
        for name in [&format!("{}.{}", reference.name, reference.alias), &reference.alias] {
            let alias = split.find::<FunctionAlias>(name).await?;
            split.alias = alias.filter(|alias| {
                alias.spec.function_name == reference.name && alias.alias_name() == reference.alias
            });
            if split.alias.is_some() {
                break;
            }
        }
        Ok(split)
    }

    async fn find<T: Resource>(&self, name: &str) -> Result<Option<T>, Error> {
        match self.store.find(self.config.namespace(), name).await {
            Err(error) if error.is_missing_kind() => Ok(None),
            found => found,
        }
    }

    async fn has_version(&self, name: &str) -> Result<bool, Error> {
        let version = self.find::<FunctionVersion>(name).await?;
        Ok(version.is_some_and(|version| version.spec.function_name == self.reference.name))
    }

    /// The new version's weight, or `None` if the alias is not at the old version.
    fn weight_in(&self, spec: &FunctionAliasSpec) -> Option<i64> {
        if spec.version != self.config.spec.old_function {
            return None;
        }
        match spec.weight {
            Some(old_weight) if spec.secondary_version == self.config.spec.new_function => {
                Some(FULL_WEIGHT - old_weight.clamp(0, FULL_WEIGHT))
            }
            _ => Some(0),
        }
    }

    /// `None` once traffic follows the alias's spec.
    fn unfinished_change(&self, alias: &FunctionAlias) -> Option<SplitState> {
        let name = &self.reference.alias;
        let current = |type_| {
            let condition = Condition::find(&alias.status.conditions, type_);
            condition.filter(|condition| condition.observed_generation == alias.generation())
        };
        // Both versions exist. If the alias has not resolved, the executor has yet to see one of them.
        let is_resolving = current("Resolved").is_some_and(|resolved| !resolved.is_true());

        match current("Ready") {
            Some(ready) if ready.is_true() => None,
            Some(ready) if ready.reason != "Loading" && !is_resolving => Some(SplitState::NewSideBroken(
                format!("alias {name:?} can't follow the canary: {}", ready.message),
            )),
            _ => Some(SplitState::Changing(format!(
                "alias {name:?} is loading {:?}",
                self.config.spec.new_function
            ))),
        }
    }

    /// Sets the spec that `next_spec` makes of the present one, and returns whether it did.
    async fn update_spec(
        &self,
        next_spec: impl Fn(&FunctionAliasSpec) -> Option<FunctionAliasSpec> + Sync,
    ) -> Result<bool, Error> {
        let Some(alias) = &self.alias else { return Ok(false) };
        let mut is_set = false;
        // The store calls this again after a conflict, so only the last call counts.
        let edit = |alias: &mut FunctionAlias| {
            let next = next_spec(&alias.spec);
            is_set = next.is_some();
            if let Some(next) = next {
                let before = std::mem::replace(&mut alias.spec, next);
                stamp_before_canary(alias, &before);
            }
        };
        match self.store.update(alias.namespace(), alias.name(), edit).await {
            Ok(_) => Ok(is_set),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Split for AliasSplit<'_> {
    fn sides(&self) -> Sides {
        let function = &self.reference.name;
        Sides {
            old: format!("{function}:{}", self.config.spec.old_function),
            new: format!("{function}:{}", self.config.spec.new_function),
            alias: Some(format!("{}/{}", self.config.namespace(), self.reference.qualified_name())),
        }
    }

    async fn state(&self, is_promoting: bool) -> Result<SplitState, Error> {
        let function = &self.reference.name;
        let name = &self.reference.alias;
        let old = &self.config.spec.old_function;
        let new = &self.config.spec.new_function;
        let invalid = |message| Ok(SplitState::Invalid(message));

        let Some(alias) = &self.alias else {
            return invalid(format!("function {function:?} has no alias {name:?}"));
        };
        if !alias.spec.package_digest.is_empty() {
            return invalid(format!(
                "alias {name:?} follows a package digest, and a canary needs it to name a version"
            ));
        }
        if is_promoting && alias.spec.version == *new {
            return Ok(self.unfinished_change(alias).unwrap_or(SplitState::Promoted));
        }
        let Some(weight) = self.weight_in(&alias.spec) else {
            return invalid(format!("alias {name:?} is at {:?}, not at {old:?}", alias.spec.version));
        };

        if !self.has_version(new).await? {
            let message = format!("function {function:?} has no version {new:?}");
            return Ok(if weight > 0 {
                SplitState::NewSideBroken(message)
            } else if FunctionVersion::is_name_for(function, new) {
                // The apply that made this canary may have changed the function, which is then published.
                SplitState::NewSideMissing(format!("{message} yet"))
            } else {
                SplitState::Invalid(message)
            });
        }
        if !self.has_version(old).await? {
            return invalid(format!("function {function:?} has no version {old:?}"));
        }
        if weight == 0 {
            return Ok(SplitState::Serving(0));
        }
        Ok(self.unfinished_change(alias).unwrap_or(SplitState::Serving(weight)))
    }

    async fn increase_weight(&self, from: i64, to: i64) -> Result<bool, Error> {
        let next_spec = |spec: &FunctionAliasSpec| {
            (self.weight_in(spec) == Some(from)).then(|| FunctionAliasSpec {
                weight: Some(FULL_WEIGHT - to),
                secondary_version: self.config.spec.new_function.clone(),
                ..spec.clone()
            })
        };
        self.update_spec(next_spec).await
    }

    async fn promote(&self, from: i64) -> Result<bool, Error> {
        let new = &self.config.spec.new_function;
        self.update_spec(|spec| (self.weight_in(spec) == Some(from)).then(|| with_only(new, spec))).await
    }

    async fn old_side_exists(&self) -> Result<bool, Error> {
        self.has_version(&self.config.spec.old_function).await
    }

    async fn roll_back(&self) -> Result<(), Error> {
        let old = &self.config.spec.old_function;
        let new = &self.config.spec.new_function;
        let next_spec = |spec: &FunctionAliasSpec| {
            // An alias that someone has moved elsewhere meanwhile is left there.
            let is_split = spec.version == *old && spec.secondary_version == *new;
            (is_split || spec.version == *new).then(|| with_only(old, spec))
        };
        self.update_spec(next_spec).await?;
        Ok(())
    }
}

fn with_only(version: &str, spec: &FunctionAliasSpec) -> FunctionAliasSpec {
    FunctionAliasSpec {
        version: version.to_owned(),
        weight: None,
        secondary_version: String::new(),
        ..spec.clone()
    }
}
