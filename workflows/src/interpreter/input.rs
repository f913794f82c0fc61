//! What comes to a run from outside. Its JSON is stored, and so is part of the durable format.

use fissile_documents::Json;
use fissile_resources::WorkflowSpec;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::actions::ActionId;
use crate::error::RunError;

/// What a run begins with.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Start {
    pub(crate) id: String,
    pub(crate) workflow: String,
    pub(crate) at: Timestamp,
    pub(crate) spec: WorkflowSpec,
    /// It is `null` unless `has_input` is set.
    pub(crate) input: Json,
    pub(crate) has_input: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Input {
    /// A function or a sub-workflow has given its result.
    Succeeded {
        action: ActionId,
        result: Json,
    },
    /// One attempt at either has failed.
    Failed {
        action: ActionId,
        error: RunError,
    },
    TimerFired {
        action: ActionId,
    },
    /// The sub-workflow has this run.
    ChildStarted {
        action: ActionId,
        run: String,
    },
    /// Of several signals with one name and one key, only the first counts. An empty key is no key.
    Signalled {
        name: String,
        payload: Json,
        key: String,
    },
    Cancelled,
    TimedOut,
    /// The platform ends the run with an error that no state can catch.
    Aborted {
        error: RunError,
    },
    /// The run is to go on from where it has failed. If its parent asks for that, the parent now awaits
    /// its result as `parent_action`.
    Retried {
        parent_action: Option<ActionId>,
    },
}
