//! The rules of workflows and their runs.
//!
//! `graph` has those between states, `state` those within one, and `choice` those of a Choice's rules.

mod choice;
mod graph;
mod state;

use fissile_documents::Path;
use serde_json::{Map, Value};

use super::check::Check;
use crate::{RetrySpec, Workflow, WorkflowRun, parse_duration};

/// Each run keeps a copy of the spec.
const MAX_SPEC_BYTES: usize = 256 << 10;
const MAX_STATES_IN_ALL: usize = 1000;
const MAX_INPUT_BYTES: usize = 256 << 10;

pub(super) fn workflow(check: &mut Check<'_>, workflow: &Workflow) {
    let spec = &workflow.spec;
    let bytes = serde_json::to_vec(spec).map_or(0, |json| json.len());
    if bytes > MAX_SPEC_BYTES {
        return check.fail("spec", format!("has {bytes} bytes as JSON, and may have {MAX_SPEC_BYTES}"));
    }
    let states = spec.all_states().len();
    if states > MAX_STATES_IN_ALL {
        let message =
            format!("has {states} states with those of its branches, and may have {MAX_STATES_IN_ALL}");
        return check.fail("spec.states", message);
    }

    no_unknown_fields(check, "spec", &spec.extra);
    positive_duration(check, "spec.timeout", &spec.timeout);
    if let Some(policy) = &spec.default_retry {
        retry(check, "spec.defaultRetry", policy);
    }
    if let Some(retention) = &spec.history_retention {
        no_unknown_fields(check, "spec.historyRetention", &retention.extra);
        check.duration("spec.historyRetention.maxAge", &retention.max_age);
        check.not_negative("spec.historyRetention.maxCount", retention.max_count.unwrap_or(0));
    }
    graph::graph(check, "spec", &spec.start_at, &spec.states, 0);
}

pub(super) fn run(check: &mut Check<'_>, run: &WorkflowRun) {
    no_unknown_fields(check, "spec", &run.spec.extra);
    check.required("spec.workflowRef", &run.spec.workflow_ref);
    if !run.spec.workflow_ref.is_empty() {
        check.subdomain("spec.workflowRef", &run.spec.workflow_ref);
    }
    let bytes = run.spec.input.as_ref().map_or(0, |input| input.to_string().len());
    if bytes > MAX_INPUT_BYTES {
        check.fail("spec.input", format!("has {bytes} bytes, and may have {MAX_INPUT_BYTES}"));
    }
}

/// Other kinds keep fields that they don't know. A workflow would then run otherwise than it was written.
fn no_unknown_fields(check: &mut Check<'_>, field: &str, extra: &Map<String, Value>) {
    for (key, _) in extra.iter().filter(|(_, value)| !value.is_null()) {
        check.fail(&format!("{field}.{key}"), "is not a known field");
    }
}

/// Passes `""`, which is unset.
fn positive_duration(check: &mut Check<'_>, field: &str, text: &str) {
    check.duration(field, text);
    check.that(!parse_duration(text).is_some_and(|duration| duration.is_zero()), field, "must be above 0");
}

/// Passes `""`, which is unset.
fn path(check: &mut Check<'_>, field: &str, text: &str) {
    if !text.is_empty()
        && let Err(error) = text.parse::<Path>()
    {
        check.fail(field, error.to_string());
    }
}

fn retry(check: &mut Check<'_>, field: &str, policy: &RetrySpec) {
    no_unknown_fields(check, field, &policy.extra);
    super::durable::retry(check, field, policy);
}
