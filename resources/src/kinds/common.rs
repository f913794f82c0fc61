//! Parts that several kinds share.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fields::{DNS_LABEL_OR_EMPTY, is_default, non_empty_or, null_as_default, positive_or};

/// Names another object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Reference {
    /// Empty, or the namespace of the object that refers.
    #[serde(deserialize_with = "null_as_default")]
    pub namespace: String,

    /// The other object's name.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(length(max = 63), pattern(DNS_LABEL_OR_EMPTY))]
    pub name: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// The function or functions that a trigger calls, or the workflow that it starts. They are in its namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct FunctionReference {
    /// `name`, `function-weights` on a route, or `workflow` on any trigger.
    #[serde(rename = "type", deserialize_with = "null_as_default")]
    #[schemars(extend("enum" = ["", "name", "function-weights"]))]
    pub type_: String,

    /// The function for type `name`, or the workflow for type `workflow`.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(length(max = 63), pattern(DNS_LABEL_OR_EMPTY))]
    pub name: String,

    /// Each function's share of the requests, for type `function-weights`.
    #[serde(rename = "functionweights")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub weights: BTreeMap<String, i64>,

    /// An alias of the function, to call in place of its present code.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub alias: String,

    /// A version of the function, to call in place of its present code.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub version: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Condition {
    /// The aspect, such as `Ready`.
    #[serde(rename = "type", deserialize_with = "null_as_default")]
    pub type_: String,

    /// `True`, `False` or `Unknown`.
    #[serde(deserialize_with = "null_as_default")]
    pub status: String,

    /// The cause, as one CamelCase word.
    #[serde(deserialize_with = "null_as_default")]
    pub reason: String,

    /// The cause, for people.
    #[serde(deserialize_with = "null_as_default")]
    pub message: String,

    /// When `status` last changed, in RFC 3339.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub last_transition_time: String,

    /// The generation that this describes.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub observed_generation: i64,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// The status of an environment or a trigger.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Status {
    /// The last generation that the platform has acted on.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub observed_generation: i64,

    /// Whether the object works, and why not.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl Reference {
    /// A reference to this object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }
}

impl FunctionReference {
    /// No function's name has a slash, so a workflow is never taken for the function of its name.
    const WORKFLOW_PREFIX: &str = "workflow/";

    /// A reference to one function.
    pub fn named(name: &str) -> Self {
        Self { type_: "name".into(), name: name.into(), ..Self::default() }
    }

    /// A reference that splits requests between functions.
    pub fn weighted(weights: BTreeMap<String, i64>) -> Self {
        Self { type_: "function-weights".into(), weights, ..Self::default() }
    }

    /// A reference by which a trigger starts runs of a workflow.
    pub fn workflow(name: &str) -> Self {
        Self { type_: "workflow".into(), name: name.into(), ..Self::default() }
    }

    /// Whether `name` is a workflow's.
    pub fn is_workflow(&self) -> bool {
        self.type_ == "workflow"
    }

    /// The workflow that a [qualified name](Self::qualified_name) stands for, if it is not a function's.
    pub fn workflow_in(qualified_name: &str) -> Option<&str> {
        qualified_name.strip_prefix(Self::WORKFLOW_PREFIX)
    }

    /// Whether `weights` applies rather than `name`.
    pub fn is_weighted(&self) -> bool {
        non_empty_or(&self.type_, "name") == "function-weights"
    }

    /// The name by which routers know the target: the function's, followed by `:` and the alias or
    /// version if there is one. A workflow's is `workflow/<name>`.
    pub fn qualified_name(&self) -> String {
        if self.is_workflow() {
            return format!("{}{}", Self::WORKFLOW_PREFIX, self.name);
        }
        match non_empty_or(&self.alias, &self.version) {
            "" => self.name.clone(),
            qualifier => format!("{}:{qualifier}", self.name),
        }
    }

    /// The functions and their weights. A lone function has weight 1, and a workflow is not listed.
    pub fn targets(&self) -> Vec<(&str, u32)> {
        if self.is_weighted() {
            self.weights.iter().map(|(name, weight)| (name.as_str(), positive_or(*weight, 0))).collect()
        } else if self.is_workflow() {
            Vec::new()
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
