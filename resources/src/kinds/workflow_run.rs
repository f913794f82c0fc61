//! Runs of workflows that are objects. Other runs are only in the durable store.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::Condition;
use super::fields::{any_value, is_default, null_as_default};
use super::object::{Object, Spec};
use crate::resource::impl_resource;
use crate::{Kind, Resource};

/// One run of a workflow, which starts when the object is created.
pub type WorkflowRun = Object<WorkflowRunSpec>;

impl_resource!(WorkflowRun, WORKFLOW_RUN);

impl Spec for WorkflowRunSpec {
    const KIND: Kind = Kind::WORKFLOW_RUN;
    const DESCRIPTION: &str = "One run of a workflow, which starts when the object is created.";
    type Status = WorkflowRunStatus;
}

/// What to run. It can't be changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct WorkflowRunSpec {
    /// A workflow of the same namespace.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub workflow_ref: String,
    /// The workflow's generation when the run was made. Nothing depends on it.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub workflow_generation: i64,
    /// The run's first document, of at most 256 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub input: Option<Value>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Where a run stands. It may be a second or more behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct WorkflowRunStatus {
    /// `Pending` or empty, `Running`, `Succeeded`, `Failed`, `Cancelled` or `TimedOut`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub phase: String,
    /// The state that the run is in, outside any branch.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub active_states: Vec<String>,
    /// When it started, in RFC 3339.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub started_at: String,
    /// When it ended, in RFC 3339.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub finished_at: String,
    /// The last document, if it has at most 64 KiB and no number that would be rounded here.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub output: Option<Value>,
    /// Set in place of `output`. The run's history has the document.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub output_ref: String,
    /// The name of the error that has ended it.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub error_type: String,
    /// That error's cause as JSON text, cut to 1,024 bytes.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub cause: String,
    /// The last 20 events of its history.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub recent_events: Vec<RecentEvent>,
    /// The last generation that the platform has acted on.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// Whether the platform has accepted the run, and why not.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// An event of a run's history, without its documents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct RecentEvent {
    /// Its number, from 1.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub seq: i64,
    /// What has happened, such as `StepSucceeded`.
    #[serde(rename = "type", deserialize_with = "null_as_default")]
    pub type_: String,
    /// The state that it concerns.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub state: String,
    /// The attempt, from 1.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub attempt: i64,
    /// When, in RFC 3339.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub at: String,
    /// The error's name.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub note: String,
    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl WorkflowRun {
    /// Any value of this annotation but an empty one cancels the run.
    pub const CANCEL_ANNOTATION: &str = "fission.io/cancel-requested";
    /// The daemon sets this to the object's UID once its run has started or been refused. An object that is
    /// created with it is a copy, as from a backup, and gets no run.
    pub const STARTED_ANNOTATION: &str = "fissile/started-as";

    /// Whether it has the annotation that cancels it.
    pub fn is_cancel_requested(&self) -> bool {
        self.annotation(Self::CANCEL_ANNOTATION).is_some_and(|value| !value.is_empty())
    }
}
