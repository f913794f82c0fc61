//! Finds out why the router doesn't know a call's target.

use std::{collections::HashMap, time::Duration};

use fissile_resources::{Error, FunctionAlias, FunctionReference, FunctionVersion};
use jiff::Timestamp;
use tokio::{sync::Mutex, time::Instant};

use crate::calls::lane::split_qualifier;
use crate::context::Work;

const ANSWER_LIFETIME: Duration = Duration::from_secs(1);

/// What the resource store lacks of a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// The target exists, and the router has yet to hear of it.
    Nothing,
    /// There is no such function.
    Function,
    /// The function exists, but not its alias or version.
    Qualifier,
    /// There is no such workflow.
    Workflow,
}

impl Missing {
    /// A sentence for a status.
    pub fn cause(self, target: &str) -> String {
        let (function, qualifier) = split_qualifier(target);
        match self {
            Self::Nothing => format!("the router has yet to hear of the function {target:?}"),
            Self::Function => format!("the function {function:?} doesn't exist"),
            Self::Workflow => {
                format!(
                    "the workflow {:?} doesn't exist",
                    FunctionReference::workflow_in(target).unwrap_or(target)
                )
            }
            Self::Qualifier => {
                format!(
                    "the function {function:?} has no alias or version {:?}",
                    qualifier.unwrap_or_default()
                )
            }
        }
    }
}

/// What the resource store has lately said of one lane's targets, so that a backlog doesn't ask for each call.
#[derive(Default)]
pub struct Targets {
    /// It stays locked during a lookup, so that calls which are in flight together share the answer.
    answers: Mutex<HashMap<String, Answer>>,
}

struct Answer {
    missing: Missing,
    asked_at: Timestamp,
    expires_at: Instant,
}

impl Targets {
    /// An answer from before `queued_at` doesn't count, since the target may have been made for that call.
    pub async fn what_is_missing(
        &self,
        work: &Work,
        namespace: &str,
        target: &str,
        queued_at: Timestamp,
    ) -> Result<Missing, Error> {
        // No router is asked for a workflow, so its absence is the resource store's own word already.
        if FunctionReference::workflow_in(target).is_some() {
            return Ok(Missing::Workflow);
        }
        let mut answers = self.answers.lock().await;
        answers.retain(|_, answer| answer.expires_at > Instant::now());
        let has_function = work.functions().get(namespace, split_qualifier(target).0).is_some();
        if let Some(answer) = answers.get(target)
            && answer.asked_at >= queued_at
            && has_function == (answer.missing != Missing::Function)
        {
            return Ok(answer.missing);
        }

        let asked_at = work.store().clock().now();
        let missing = look_up(work, namespace, target).await?;
        let expires_at = Instant::now() + ANSWER_LIFETIME;
        answers.insert(target.to_owned(), Answer { missing, asked_at, expires_at });
        Ok(missing)
    }
}

/// Only the resource store's own word counts as an absence, never that of a mirror which may not be loaded.
async fn look_up(work: &Work, namespace: &str, target: &str) -> Result<Missing, Error> {
    let (function, qualifier) = split_qualifier(target);
    if work.functions().find(namespace, function).await?.is_none() {
        return Ok(Missing::Function);
    }
    let Some(qualifier) = qualifier else { return Ok(Missing::Nothing) };

    let version = work.resources().find::<FunctionVersion>(namespace, qualifier).await?;
    if version.is_some_and(|version| version.spec.function_name == function) {
        return Ok(Missing::Nothing);
    }
    for name in [format!("{function}.{qualifier}"), qualifier.to_owned()] {
        let alias = work.resources().find::<FunctionAlias>(namespace, &name).await?;
        if alias.is_some_and(|alias| alias.spec.function_name == function) {
            return Ok(Missing::Nothing);
        }
    }
    Ok(Missing::Qualifier)
}
