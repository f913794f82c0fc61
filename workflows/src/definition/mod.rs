//! A workflow's spec with its paths parsed and its names resolved, as the interpreter needs it.
//!
//! `compile` makes one from a spec, and `choice` has the rules of a Choice. The rules that users are told
//! about are in `fissile-resources`.

mod choice;
mod compile;

use std::time::Duration;

use fissile_documents::{Path, Template};
use fissile_invoke::RetryPolicy;
use jiff::Timestamp;

pub(crate) use self::choice::Rule;

/// An index into [`Definition::states`].
pub(crate) type StateId = usize;

pub(crate) struct Definition {
    /// The states of all branches too.
    pub(crate) states: Vec<State>,
    pub(crate) start: StateId,
    pub(crate) timeout: Duration,
}

pub(crate) struct State {
    pub(crate) name: String,
    /// Its name, after those of the states and the numbers of the branches that it is in: `fan/0/step`.
    pub(crate) full_name: String,
    pub(crate) kind: StateKind,
    pub(crate) input_path: Option<Path>,
    pub(crate) parameters: Option<Template>,
    pub(crate) result_path: Option<Path>,
    pub(crate) output_path: Option<Path>,
    pub(crate) catches: Vec<Catch>,
    /// It is `None` if the graph ends here.
    pub(crate) next: Option<StateId>,
}

pub(crate) enum StateKind {
    Task(Task),
    Pass,
    Choice { rules: Vec<Rule>, default: Option<StateId> },
    FanOut(FanOut),
    Sleep(Duration),
    SleepUntil(Source<Timestamp>),
    Signal { name: Source<String>, timeout: Option<Duration> },
    Succeed,
    Fail { error_type: String, cause: Source<String> },
}

/// A value that is either in the spec, or at a path of the document.
pub(crate) enum Source<T> {
    Constant(T),
    Path(Path),
}

pub(crate) struct Task {
    pub(crate) target: Target,
    pub(crate) retry: RetryPolicy,
    /// The errors for which it is tried again.
    pub(crate) retry_on: Vec<String>,
}

pub(crate) enum Target {
    /// The name may end in `:` and an alias or a version.
    Function {
        name: String,
        timeout: Duration,
    },
    Workflow {
        name: String,
        timeout: Option<Duration>,
    },
}

/// A Parallel or a Map.
pub(crate) struct FanOut {
    /// The first state of each branch. A Map has one.
    pub(crate) starts: Vec<StateId>,
    /// Set for a Map.
    pub(crate) items_path: Option<Path>,
    pub(crate) item_parameters: Option<Template>,
    pub(crate) max_concurrency: usize,
    pub(crate) tolerated_failure_percentage: f64,
}

pub(crate) struct Catch {
    pub(crate) error_type: String,
    pub(crate) result_path: Option<Path>,
    pub(crate) next: StateId,
}
