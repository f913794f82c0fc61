//! A run's job: its queue, its header and its summary. Their names and JSON are part of the durable format.

use bytes::Bytes;
use fissile_durable::{Job, Name};
use fissile_work::calls::Ticket;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::interpreter::{ActionId, Phase};

pub(crate) const QUEUE_PREFIX: &str = "workflow/";

pub(crate) fn queue_of(namespace: &str, workflow: &str) -> Name {
    Name::new(namespace, &format!("{QUEUE_PREFIX}{workflow}"))
}

/// It is `None` for a queue that has other jobs than runs.
pub(crate) fn workflow_of(queue: &Name) -> Option<&str> {
    queue.name().strip_prefix(QUEUE_PREFIX)
}

/// What never changes about a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Header {
    /// What has started it.
    pub(crate) source: String,
    /// The name of its WorkflowRun, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) object: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent: Option<Parent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ticket: Option<Ticket>,
    /// How long it is kept once it has ended.
    pub(crate) retention_seconds: u64,
}

/// The run that has started a sub-workflow, and that gets its result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Parent {
    pub(crate) run: String,
    pub(crate) workflow: String,
    pub(crate) action: ActionId,
    /// How many runs are above the child.
    pub(crate) depth: u32,
}

/// Where a run stood at its last commit, so that a list needs no replay. It is the job's outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    pub(crate) phase: Phase,
    pub(crate) state: String,
    /// The first few that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) signals: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error_type: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stall: Option<Stall>,
}

/// The platform can't make one of the run's calls, or can't read the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub(crate) cause: String,
    pub(crate) since: Timestamp,
}

impl Header {
    pub(crate) fn of(job: &Job) -> Self {
        serde_json::from_slice(&job.header).unwrap_or_default()
    }
}

impl Summary {
    /// It is `None` until the run's first commit.
    pub(crate) fn of(job: &Job) -> Option<Self> {
        serde_json::from_slice(&job.outcome).ok()
    }
}

pub(crate) fn to_bytes(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("what is stored has only text keys").into()
}
