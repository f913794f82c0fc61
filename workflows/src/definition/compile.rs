//! Makes a [`Definition`] from a spec.
//!
//! Every run compiles the copy of the spec in its journal, however old that is. So this must go on accepting
//! all that it ever has, and checks no more than it needs.

use std::{collections::BTreeMap, time::Duration};

use fissile_documents::{Path, Template};
use fissile_invoke::RetryPolicy;
use fissile_resources::{RetrySpec, WorkflowSpec, WorkflowState, parse_duration};
use serde_json::Value;

use super::{Catch, Definition, FanOut, Rule, Source, State, StateId, StateKind, Target, Task};
use crate::error;

const DEFAULT_TASK_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_BACKOFF_CAP: Duration = Duration::from_secs(60);
const DEFAULT_CONCURRENCY: usize = 10;

impl Definition {
    pub(crate) fn compile(spec: &WorkflowSpec) -> Result<Self, String> {
        let mut compiler =
            Compiler { default_retry: spec.default_retry.as_ref(), states: BTreeMap::new(), ids: 0 };
        let start = compiler.graph("", &spec.start_at, &spec.states)?;
        Ok(Self { states: compiler.states.into_values().collect(), start, timeout: spec.effective_timeout() })
    }
}

struct Compiler<'a> {
    default_retry: Option<&'a RetrySpec>,
    states: BTreeMap<StateId, State>,
    /// How many ids have been given out.
    ids: usize,
}

/// The ids of one graph's states.
struct Names<'a>(BTreeMap<&'a str, StateId>);

impl Names<'_> {
    fn id(&self, name: &str) -> Result<StateId, String> {
        self.0.get(name).copied().ok_or_else(|| format!("there is no state {name:?}"))
    }

    fn optional_id(&self, name: &str) -> Result<Option<StateId>, String> {
        non_empty(name).map(|name| self.id(name)).transpose()
    }
}

impl Compiler<'_> {
    /// Gives the graph's first state.
    fn graph(
        &mut self,
        prefix: &str,
        start_at: &str,
        states: &BTreeMap<String, WorkflowState>,
    ) -> Result<StateId, String> {
        let names = Names(states.keys().map(String::as_str).zip(self.ids..).collect());
        self.ids += states.len();
        for (name, state) in states {
            let compiled = self.state(name, format!("{prefix}{name}"), state, &names);
            let compiled = compiled.map_err(|cause| format!("in the state {name:?}: {cause}"))?;
            self.states.insert(names.id(name)?, compiled);
        }
        names.id(start_at)
    }

    fn state(
        &mut self,
        name: &str,
        full_name: String,
        state: &WorkflowState,
        names: &Names,
    ) -> Result<State, String> {
        let mut catches = Vec::new();
        for catch in &state.catch {
            catches.push(Catch {
                error_type: catch.error_type.clone(),
                result_path: path(&catch.result_path)?,
                next: names.id(&catch.next)?,
            });
        }
        Ok(State {
            name: name.to_owned(),
            kind: self.kind(&full_name, state, names)?,
            full_name,
            input_path: path(&state.input_path)?,
            parameters: template(state.parameters.as_ref())?,
            result_path: path(&state.result_path)?,
            output_path: path(&state.output_path)?,
            catches,
            next: names.optional_id(&state.next)?,
        })
    }

    fn kind(&mut self, full_name: &str, state: &WorkflowState, names: &Names) -> Result<StateKind, String> {
        Ok(match state.type_.as_str() {
            "Task" => StateKind::Task(self.task(state)?),
            "Pass" => StateKind::Pass,
            "Choice" => {
                let rules = state.choices.iter().map(|rule| Rule::compile(rule, names.id(&rule.next)?));
                StateKind::Choice {
                    rules: rules.collect::<Result<_, _>>()?,
                    default: names.optional_id(&state.default)?,
                }
            }
            "Parallel" | "Map" => StateKind::FanOut(self.fan_out(full_name, state)?),
            "Wait" => wait(state)?,
            "Succeed" => StateKind::Succeed,
            "Fail" => StateKind::Fail {
                error_type: non_empty(&state.error_type).unwrap_or(error::FAILED).to_owned(),
                cause: text_source(&state.cause, &state.cause_path)?,
            },
            other => return Err(format!("{other:?} is not a type of state")),
        })
    }

    fn task(&self, state: &WorkflowState) -> Result<Task, String> {
        let timeout = duration(&state.timeout)?;
        let target = match &state.function {
            Some(function) => Target::Function {
                name: function.qualified_name(),
                timeout: timeout.unwrap_or(DEFAULT_TASK_TIMEOUT),
            },
            None => Target::Workflow { name: state.workflow.clone(), timeout },
        };
        // Another attempt at a sub-workflow repeats its finished steps, so it must be asked for by the Task.
        let default_retry = self.default_retry.filter(|_| state.function.is_some());
        let retry = retry_policy(state.retry.as_ref().or(default_retry).unwrap_or(&RetrySpec::default()))?;
        let mut retry_on = state.retry_on.clone();
        retry_on.extend([error::FUNCTION_ERROR, error::TIMEOUT].map(String::from));
        Ok(Task { target, retry, retry_on })
    }

    fn fan_out(&mut self, full_name: &str, state: &WorkflowState) -> Result<FanOut, String> {
        let mut starts = Vec::new();
        for (index, branch) in state.branches.iter().enumerate() {
            starts.push(self.graph(&format!("{full_name}/{index}/"), &branch.start_at, &branch.states)?);
        }
        if starts.is_empty() {
            return Err("it has no branch".to_owned());
        }
        let max_concurrency = usize::try_from(state.max_concurrency).ok().filter(|limit| *limit > 0);
        Ok(FanOut {
            starts,
            items_path: path(&state.items_path)?,
            item_parameters: template(state.item_parameters.as_ref())?,
            max_concurrency: max_concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            tolerated_failure_percentage: state.tolerated_failure_percentage.unwrap_or(0.0),
        })
    }
}

fn wait(state: &WorkflowState) -> Result<StateKind, String> {
    if let Some(duration) = duration(&state.duration)? {
        return Ok(StateKind::Sleep(duration));
    }
    if let Some(path) = path(&state.until_path)? {
        return Ok(StateKind::SleepUntil(Source::Path(path)));
    }
    if let Some(text) = non_empty(&state.until) {
        let time = text.parse().map_err(|_| format!("{text:?} is not a time"))?;
        return Ok(StateKind::SleepUntil(Source::Constant(time)));
    }
    Ok(StateKind::Signal {
        name: text_source(&state.signal, &state.signal_path)?,
        timeout: duration(&state.timeout)?,
    })
}

fn retry_policy(spec: &RetrySpec) -> Result<RetryPolicy, String> {
    let backoff_cap =
        duration(&spec.backoff_cap)?.filter(|cap| !cap.is_zero()).unwrap_or(DEFAULT_BACKOFF_CAP);
    // In Fission's workflows, unlike in its asynchronous calls, a base of 0 stands for the cap.
    let is_base_zero = duration(&spec.backoff_base)?.is_some_and(|base| base.is_zero());
    Ok(RetryPolicy {
        max_attempts: spec.max_attempts.and_then(|count| count.try_into().ok()).unwrap_or(1),
        backoff_base: if is_base_zero { backoff_cap } else { spec.effective_backoff_base() },
        backoff_cap,
        jitter: spec.effective_jitter(),
        ..RetryPolicy::default()
    })
}

fn text_source(constant: &str, path_text: &str) -> Result<Source<String>, String> {
    Ok(path(path_text)?.map_or_else(|| Source::Constant(constant.to_owned()), Source::Path))
}

fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

fn path(text: &str) -> Result<Option<Path>, String> {
    non_empty(text).map(str::parse::<Path>).transpose().map_err(|error| error.to_string())
}

fn template(value: Option<&Value>) -> Result<Option<Template>, String> {
    value.map(Template::new).transpose().map_err(|error| error.to_string())
}

fn duration(text: &str) -> Result<Option<Duration>, String> {
    non_empty(text)
        .map(|text| parse_duration(text).ok_or_else(|| format!("{text:?} is not a duration")))
        .transpose()
}
