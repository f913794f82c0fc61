//! Workflows.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::Status;
use super::fields::{is_default, null_as_default, positive_duration};
use super::invocation::RetrySpec;
use super::object::{Object, Spec};
use super::workflow_state::WorkflowState;
use crate::Kind;
use crate::resource::impl_resource;

/// A graph of states that call functions, which the platform runs to its end through any crash.
pub type Workflow = Object<WorkflowSpec>;

impl_resource!(Workflow, WORKFLOW);

impl Spec for WorkflowSpec {
    const KIND: Kind = Kind::WORKFLOW;
    const DESCRIPTION: &str =
        "A graph of states that call functions, which the platform runs to its end through any crash.";
    type Status = Status;
}

/// A workflow's states. A run copies them when it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct WorkflowSpec {
    /// The first state.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub start_at: String,
    /// The states, by their names.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub states: BTreeMap<String, WorkflowState>,
    /// The policy of every Task that has no `retry`, those in branches included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_retry: Option<RetrySpec>,
    /// How long a whole run may take. `24h` if empty.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub timeout: String,
    /// How long finished runs are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_retention: Option<HistoryRetention>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Which of a workflow's finished runs are kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct HistoryRetention {
    /// How many are kept. The oldest go first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_count: Option<i64>,
    /// How long each is kept. `168h` if empty.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub max_age: String,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl WorkflowSpec {
    /// How long a whole run may take.
    pub fn effective_timeout(&self) -> Duration {
        positive_duration(&self.timeout).unwrap_or(Duration::from_secs(24 * 3600))
    }

    /// How long a finished run is kept.
    pub fn effective_retention(&self) -> Duration {
        let max_age =
            self.history_retention.as_ref().and_then(|retention| positive_duration(&retention.max_age));
        max_age.unwrap_or(Duration::from_secs(168 * 3600))
    }

    /// How many finished runs are kept, if the workflow says.
    pub fn max_finished_runs(&self) -> Option<u64> {
        self.history_retention.as_ref()?.max_count?.try_into().ok().filter(|count| *count > 0)
    }

    /// Every state with its name, those in branches included.
    pub fn all_states(&self) -> Vec<(&str, &WorkflowState)> {
        let mut found = Vec::new();
        let mut graphs = vec![&self.states];
        while let Some(states) = graphs.pop() {
            for (name, state) in states {
                found.push((name.as_str(), state));
                graphs.extend(state.branches.iter().map(|branch| &branch.states));
            }
        }
        found
    }
}
