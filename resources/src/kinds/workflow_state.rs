//! The states of a workflow.

use std::collections::BTreeMap;

use fissile_documents::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::FunctionReference;
use super::fields::{any_value, is_default, null_as_default};
use super::invocation::RetrySpec;

/// One state. Its type decides which of the other fields it may have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct WorkflowState {
    /// `Task`, `Pass`, `Choice`, `Parallel`, `Map`, `Wait`, `Succeed` or `Fail`.
    #[serde(rename = "type", deserialize_with = "null_as_default")]
    #[schemars(extend("enum" = WorkflowState::TYPES))]
    pub type_: String,
    /// The state that follows.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub next: String,
    /// Whether the run, or the branch, ends after this state.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub end: bool,
    /// The path that selects the state's input from the document.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub input_path: String,
    /// Builds the state's input anew. A member whose name ends in `.$` takes its value from a path.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub parameters: Option<Value>,
    /// Where in the document the result is written. If empty, the result replaces the document.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub result_path: String,
    /// The path that selects the next document from that.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub output_path: String,
    /// The function that a Task calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<FunctionReference>,
    /// The workflow that a Task runs, in place of a function.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub workflow: String,
    /// How long one attempt of a Task, or a wait for a signal, may take. `5m` for a function if empty.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub timeout: String,
    /// When a Task is tried again. It replaces `defaultRetry` whole. There is 1 attempt if
    /// `maxAttempts` is absent, and the longest wait is `1m` if `backoffCap` is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetrySpec>,
    /// Further errors for which a Task is tried again, such as a function's own.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub retry_on: Vec<String>,
    /// Where errors lead. The first that matches counts.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub catch: Vec<WorkflowCatch>,
    /// A Choice's rules. The first that holds counts.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub choices: Vec<ChoiceRule>,
    /// The state that follows a Choice if no rule holds.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub default: String,
    /// A Parallel's branches, or the one branch of a Map.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub branches: Vec<WorkflowBranch>,
    /// The path of the array in a Map's input.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub items_path: String,
    /// Builds the input of each of a Map's branches, as `parameters` does. `$$.item` is the element.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub item_parameters: Option<Value>,
    /// How many branches are under way at once. 0 means 10.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub max_concurrency: i64,
    /// The share of a Map's items that may fail, from 0 to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerated_failure_percentage: Option<f64>,
    /// How long a Wait lasts.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub duration: String,
    /// The time at which a Wait ends, in RFC 3339.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub until: String,
    /// The path of that time.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub until_path: String,
    /// The name of the signal that ends a Wait.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub signal: String,
    /// The path of that name.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub signal_path: String,
    /// The name of a Fail's error. `Fission.Failed` if empty.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub error_type: String,
    /// The cause of a Fail's error.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub cause: String,
    /// The path of that cause.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub cause_path: String,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A graph of its own inside a Parallel or a Map.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct WorkflowBranch {
    /// The first state.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub start_at: String,
    /// The states, by their names. They have the same fields as the workflow's own.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    // A CRD can't be recursive.
    #[schemars(with = "Value")]
    pub states: BTreeMap<String, WorkflowState>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Leads an error to another state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct WorkflowCatch {
    /// The error's name, or `Fission.All`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub error_type: String,
    /// The state that follows.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub next: String,
    /// Where in the document the error is written. If empty, the error replaces the document.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub result_path: String,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A test of one value. It has a variable and one operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ChoiceCondition {
    /// The path of the value to test.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub variable: String,
    /// The value is this string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string_equals: Option<String>,
    /// The value is this boolean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boolean_equals: Option<bool>,
    /// The value is a number, and equals this Kubernetes quantity.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub numeric_equals: Option<Value>,
    /// The value is a number, and is greater than this Kubernetes quantity.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub numeric_greater_than: Option<Value>,
    /// The value is a number, and is less than this Kubernetes quantity.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub numeric_less_than: Option<Value>,
    /// Whether the path matches a value, which may be `null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_present: Option<bool>,
    /// Whether the path matches `null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_null: Option<bool>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Leads to a state if it holds. It has either a condition of its own, or one of `and`, `or` and `not`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ChoiceRule {
    /// The state that follows.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub next: String,
    /// All of these hold.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub and: Vec<ChoiceCondition>,
    /// One of these holds.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub or: Vec<ChoiceCondition>,
    /// This doesn't hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not: Option<ChoiceCondition>,
    /// Its own condition, which also has the fields that this version doesn't know.
    #[serde(flatten)]
    pub condition: ChoiceCondition,
}

impl WorkflowState {
    /// The values of `type`.
    pub const TYPES: [&str; 8] = ["Task", "Pass", "Choice", "Parallel", "Map", "Wait", "Succeed", "Fail"];

    /// What [`is_signal_name`](Self::is_signal_name) asks for.
    pub const SIGNAL_NAME_RULE: &str = "a name of 1 to 128 bytes, with no control character";

    /// Whether a signal may have this name.
    pub fn is_signal_name(name: &str) -> bool {
        (1..=128).contains(&name.len()) && !name.contains(char::is_control)
    }

    /// The names of the states that it may lead to.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        let rules = self.choices.iter().map(|rule| &rule.next);
        let catches = self.catch.iter().map(|catch| &catch.next);
        let all = [&self.next].into_iter().chain(rules).chain([&self.default]).chain(catches);
        all.map(String::as_str).filter(|name| !name.is_empty())
    }
}

impl ChoiceCondition {
    /// Reads the operand of a numeric operator, which is a number or a string such as `500m`.
    pub fn quantity(operand: &Value) -> Option<Decimal> {
        match operand {
            Value::Number(number) => Decimal::parse(&number.to_string()),
            Value::String(text) => Decimal::parse_quantity(text),
            _ => None,
        }
    }
}
