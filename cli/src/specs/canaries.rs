//! Keeps what a canary has made of a route or an alias, for as long as the files still say what they did.

use std::collections::{BTreeMap, HashMap, HashSet};

use fissile_resources::{CanaryConfig, FunctionAliasSpec, FunctionReference, Kind};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{canonical::canonical, contents::Specs, key::ObjectKey};
use crate::json;

/// On a route that a canary in the specs names: the JSON of the files' weights at the last apply.
///
/// [`CanaryConfig::BEFORE_CANARY`] is not enough there. A canary that began under an earlier release has
/// left none, or one with weights from the middle of its rollout.
const APPLIED_WEIGHTS: &str = "fissile/applied-weights";
const WEIGHTS_POINTER: &str = "/spec/functionref/functionweights";

type Weights = BTreeMap<String, i64>;

/// Whose weights a route gets.
#[derive(Debug, PartialEq)]
pub(super) enum WeightSource {
    Files,
    Live,
    /// Nothing records whether the files have changed. Their weights might send all traffic back to an old
    /// function, or to one that has failed, so the live ones stay.
    LiveInDoubt,
}

/// The routes that the canaries in the specs name.
#[derive(Default)]
pub(super) struct CanaryRoutes {
    pub(super) all: HashSet<ObjectKey>,
    /// Those whose canary is on the platform already, with the same spec.
    pub(super) of_unchanged_canaries: HashSet<ObjectKey>,
}

impl CanaryRoutes {
    pub(super) fn find(specs: &Specs, live: &HashMap<ObjectKey, Value>) -> Self {
        let mut routes = Self::default();
        for canary in specs.objects_of(Kind::CANARY_CONFIG) {
            let key = canary.key();
            let route = key.sibling(Kind::HTTP_TRIGGER, &json::text(&canary.spec()["trigger"]));
            let live_canary = live.get(&key).and_then(|live| canonical(key.kind, live).ok());
            if live_canary.is_some_and(|live| live["spec"] == *canary.spec()) {
                routes.of_unchanged_canaries.insert(route.clone());
            }
            routes.all.insert(route);
        }
        routes
    }
}

/// Adds [`APPLIED_WEIGHTS`] to a route as its file has it.
pub(super) fn record_weights(route: &mut Value) {
    if let Some(weights) = weights_of(route) {
        route["metadata"]["annotations"][APPLIED_WEIGHTS] = json!(weights).to_string().into();
    }
}

pub(super) fn weight_source(desired: &Value, live: &Value, has_unchanged_canary: bool) -> WeightSource {
    let (Some(in_files), Some(live_weights)) = (weights_of(desired), weights_of(live)) else {
        return WeightSource::Files;
    };
    let last_applied: Option<Weights> = annotation(live, APPLIED_WEIGHTS);
    let files_have_changed = last_applied.as_ref().is_some_and(|applied| *applied != in_files);
    // A canary moves weight between a route's functions, and never adds or removes one.
    if files_have_changed || !in_files.keys().eq(live_weights.keys()) {
        return WeightSource::Files;
    }

    let before_canary: Option<Weights> = annotation(live, CanaryConfig::BEFORE_CANARY);
    if before_canary.as_ref() == Some(&in_files) {
        WeightSource::Live
    } else if !has_unchanged_canary || in_files == live_weights {
        WeightSource::Files
    } else if last_applied.is_some() {
        WeightSource::Live
    } else {
        WeightSource::LiveInDoubt
    }
}

/// `next` is the route as its file has it.
pub(super) fn keep_live_weights(next: &mut Value, live: &Value, has_unchanged_canary: bool) {
    if weight_source(next, live, has_unchanged_canary) != WeightSource::Files {
        keep(next, live, WEIGHTS_POINTER);
    }
}

/// `next` is the alias as its file has it.
pub(super) fn keep_live_alias_spec(next: &mut Value, live: &Value) {
    let before_canary: Option<FunctionAliasSpec> = annotation(live, CanaryConfig::BEFORE_CANARY);
    if before_canary.is_some() && before_canary == FunctionAliasSpec::deserialize(&next["spec"]).ok() {
        keep(next, live, "/spec");
    }
}

/// Copies one field of the live object, and the canary's annotation with it.
fn keep(next: &mut Value, live: &Value, pointer: &str) {
    if let (Some(field), Some(live_field)) = (next.pointer_mut(pointer), live.pointer(pointer)) {
        *field = live_field.clone();
    }
    if let Some(before_canary) = live["metadata"]["annotations"].get(CanaryConfig::BEFORE_CANARY) {
        next["metadata"]["annotations"][CanaryConfig::BEFORE_CANARY] = before_canary.clone();
    }
}

/// `None` for a route that has one function.
fn weights_of(route: &Value) -> Option<Weights> {
    let reference = FunctionReference::deserialize(&route["spec"]["functionref"]).ok()?;
    reference.is_weighted().then_some(reference.weights)
}

/// An annotation that holds JSON. One that can't be read counts as absent.
fn annotation<T: DeserializeOwned>(object: &Value, key: &str) -> Option<T> {
    serde_json::from_str(object["metadata"]["annotations"][key].as_str()?).ok()
}

#[cfg(test)]
mod tests {
    use super::{WeightSource::*, *};

    fn weights(new: i64) -> Value {
        json!({"old": 100 - new, "new": new})
    }

    fn route(weights: Value) -> Value {
        json!({"spec": {"functionref": {"type": "function-weights", "functionweights": weights}}})
    }

    #[test]
    fn live_weights_stay_only_while_the_files_are_unchanged() {
        // Each weight is the new function's. The live one is 60.
        for (in_files, before_canary, last_applied, has_unchanged_canary, expected) in [
            (0, Some(0), None, false, Live),
            (0, Some(0), Some(0), true, Live),
            (50, Some(0), None, false, Files),
            (50, Some(0), Some(0), true, Files),
            (0, Some(0), Some(50), true, Files),
            (0, None, None, false, Files),
            (0, None, None, true, LiveInDoubt),
            (0, Some(40), None, true, LiveInDoubt),
            (0, Some(40), Some(0), true, Live),
            (0, None, Some(100), true, Files),
            (60, Some(0), None, true, Files),
        ] {
            let mut live = route(weights(60));
            for (key, weight) in
                [(CanaryConfig::BEFORE_CANARY, before_canary), (APPLIED_WEIGHTS, last_applied)]
            {
                live["metadata"]["annotations"][key] = json!(weight.map(|new| weights(new).to_string()));
            }
            let source = weight_source(&route(weights(in_files)), &live, has_unchanged_canary);
            assert_eq!(source, expected, "{in_files} over {live}");
        }
    }

    #[test]
    fn a_route_that_was_given_other_functions_is_set_back() {
        let mut live = route(json!({"old": 50, "other": 50}));
        live["metadata"]["annotations"][CanaryConfig::BEFORE_CANARY] = weights(0).to_string().into();
        assert_eq!(weight_source(&route(weights(0)), &live, true), Files);
    }
}
