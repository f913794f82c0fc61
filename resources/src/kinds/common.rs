//! Parts that several kinds share.

use std::collections::BTreeMap;

use super::non_empty_or;

record! {
    /// Names another object.
    struct Reference {
        /// Empty, or the namespace of the object that refers.
        present "namespace" namespace: String,
        /// The other object's name.
        optional "name" name: String,
    }

    /// The function, or functions, that a trigger calls. They are in the trigger's namespace.
    struct FunctionReference {
        /// `name` or `function-weights`.
        present "type" type_: String,
        /// The function, for type `name`.
        present "name" name: String,
        /// Each function's share of the requests, for type `function-weights`.
        optional "functionweights" weights: BTreeMap<String, i64>,
        /// An alias of the function. Kept, but not acted on.
        optional "alias" alias: String,
        /// A version of the function. Kept, but not acted on.
        optional "version" version: String,
    }

    /// One aspect of an object's state.
    struct Condition {
        /// The aspect, such as `Ready`.
        present "type" type_: String,
        /// `True`, `False` or `Unknown`.
        present "status" status: String,
        /// The cause, as one CamelCase word.
        present "reason" reason: String,
        /// The cause, for people.
        present "message" message: String,
        /// When `status` last changed, in RFC 3339.
        optional "lastTransitionTime" last_transition_time: String,
        /// The generation that this describes.
        optional "observedGeneration" observed_generation: i64,
    }

    /// The status of an environment or a trigger.
    struct Status {
        /// The last generation that the platform has acted on.
        optional "observedGeneration" observed_generation: i64,
        /// Whether the object works, and why not.
        optional "conditions" conditions: Vec<Condition>,
    }
}

impl Reference {
    /// A reference to this object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }
}

impl FunctionReference {
    /// A reference to one function.
    pub fn named(name: &str) -> Self {
        Self { type_: "name".into(), name: name.into(), ..Self::default() }
    }

    /// A reference that splits requests between functions.
    pub fn weighted(weights: BTreeMap<String, i64>) -> Self {
        Self { type_: "function-weights".into(), weights, ..Self::default() }
    }

    /// Whether `weights` applies rather than `name`.
    pub fn is_weighted(&self) -> bool {
        non_empty_or(&self.type_, "name") == "function-weights"
    }

    /// The functions and their weights. A lone function has weight 1.
    pub fn targets(&self) -> Vec<(&str, u32)> {
        if self.is_weighted() {
            self.weights
                .iter()
                .map(|(name, weight)| (name.as_str(), super::positive_or(*weight, 0)))
                .collect()
        } else {
            vec![(&self.name, 1)]
        }
    }
}

impl Condition {
    /// A condition that holds or doesn't, for `generation` of its object.
    pub fn new(type_: &str, holds: bool, reason: &str, message: impl Into<String>, generation: i64) -> Self {
        Self {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: generation,
            ..Self::default()
        }
    }

    /// Whether `status` is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// The condition of this type.
    pub fn find<'a>(conditions: &'a [Self], type_: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Adds this to `conditions`, or replaces the one of its type. The transition time moves only
    /// when `status` does, so setting the same condition again changes nothing.
    pub fn set_in(mut self, conditions: &mut Vec<Self>) {
        self.last_transition_time = timestamp_now();
        match conditions.iter_mut().find(|old| old.type_ == self.type_) {
            Some(old) => {
                if old.status == self.status {
                    self.last_transition_time = std::mem::take(&mut old.last_transition_time);
                }
                self.extra = std::mem::take(&mut old.extra);
                *old = self;
            }
            None => conditions.push(self),
        }
    }
}

/// The present time as Kubernetes writes it: RFC 3339 in UTC, to the second.
pub fn timestamp_now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
