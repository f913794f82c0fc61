//! The rules within one state.

use std::collections::{BTreeMap, BTreeSet};

use fissile_documents::Template;
use serde_json::Value;

use super::graph::{graph, target};
use super::{choice, no_unknown_fields, path, positive_duration, retry};
use crate::WorkflowState;
use crate::validate::{check::Check, reference::function_ref_at};

const MAX_BRANCHES: usize = 100;
const MAX_DEPTH: usize = 5;
const MAX_ERROR_TYPE_BYTES: usize = 256;

const TRANSITION: &[&str] = &["next", "end"];
const INPUT: &[&str] = &["inputPath", "parameters"];
const RESULT: &[&str] = &["resultPath", "outputPath"];
const FAN_OUT: &[&str] = &["branches", "maxConcurrency", "catch"];
const WAITS: &[&str] = &["duration", "until", "untilPath", "signal", "signalPath"];

/// The fields that a state may have beside its type.
fn allowed_fields(state: &WorkflowState) -> Vec<&'static str> {
    let is_signal = !state.signal.is_empty() || !state.signal_path.is_empty();
    let groups: &[&[&str]] = match state.type_.as_str() {
        "Task" => {
            &[TRANSITION, INPUT, RESULT, &["function", "workflow", "timeout", "retry", "retryOn", "catch"]]
        }
        "Pass" => &[TRANSITION, INPUT, RESULT],
        "Choice" => &[&["choices", "default"]],
        "Parallel" => &[TRANSITION, INPUT, RESULT, FAN_OUT],
        "Map" => &[
            TRANSITION,
            INPUT,
            RESULT,
            FAN_OUT,
            &["itemsPath", "itemParameters", "toleratedFailurePercentage"],
        ],
        "Wait" if is_signal => &[TRANSITION, WAITS, RESULT, &["timeout", "catch"]],
        "Wait" => &[TRANSITION, WAITS],
        "Fail" => &[&["errorType", "cause", "causePath"]],
        _ => &[],
    };
    groups.concat()
}

/// `siblings` are the states of its graph.
pub(super) fn state(
    check: &mut Check<'_>,
    field: &str,
    state: &WorkflowState,
    siblings: &BTreeMap<String, WorkflowState>,
    depth: usize,
) {
    let at = |key: &str| format!("{field}.{key}");
    let type_ = state.type_.as_str();
    check.required(&at("type"), type_);
    check.one_of(&at("type"), type_, &WorkflowState::TYPES);
    if !WorkflowState::TYPES.contains(&type_) {
        return;
    }

    // Only the fields that are set are written.
    let Ok(Value::Object(mut given)) = serde_json::to_value(state) else { return };
    given.retain(|key, value| key != "type" && !value.is_null());
    let allowed = allowed_fields(state);
    for key in given.keys().filter(|key| !allowed.contains(&key.as_str())) {
        let advice = if allowed.is_empty() { "none".to_owned() } else { allowed.join(", ") };
        check.fail(&at(key), format!("is not a field of this {type_}, which may have {advice}"));
    }
    let count_of = |keys: &[&str]| keys.iter().filter(|key| given.contains_key(**key)).count();

    if allowed.contains(&"next") {
        check.that(count_of(TRANSITION) == 1, field, "must have either `next` or `end: true`");
    }
    for (key, name) in [("next", &state.next), ("default", &state.default)] {
        if !name.is_empty() {
            target(check, &at(key), name, siblings);
        }
    }
    for (key, text) in
        given.iter().filter(|(key, _)| key.ends_with("Path") && allowed.contains(&key.as_str()))
    {
        path(check, &at(key), text.as_str().unwrap_or_default());
    }
    for (key, template) in [("parameters", &state.parameters), ("itemParameters", &state.item_parameters)] {
        if let Some(Err(error)) = template.as_ref().map(Template::new) {
            check.fail(&at(key), error.to_string());
        }
    }
    positive_duration(check, &at("timeout"), &state.timeout);
    catches(check, field, state, siblings);

    match type_ {
        "Task" => {
            check.that(
                count_of(&["function", "workflow"]) == 1,
                field,
                "must have either `function` or `workflow`",
            );
            task(check, field, state);
        }
        "Choice" => choice::rules(check, &at("choices"), &state.choices, siblings),
        "Parallel" | "Map" => fan_out(check, field, state, depth),
        "Wait" => {
            check.that(
                count_of(WAITS) == 1,
                field,
                &format!("must have exactly one of {}", WAITS.join(", ")),
            );
            wait(check, field, state);
        }
        "Fail" => {
            check.that(
                count_of(&["cause", "causePath"]) < 2,
                field,
                "may have `cause` or `causePath`, not both",
            );
            check.that(
                state.error_type.len() <= MAX_ERROR_TYPE_BYTES,
                &at("errorType"),
                "may have 256 bytes",
            );
        }
        _ => {}
    }
}

fn catches(
    check: &mut Check<'_>,
    field: &str,
    state: &WorkflowState,
    siblings: &BTreeMap<String, WorkflowState>,
) {
    let mut seen = BTreeSet::new();
    for (index, catch) in state.catch.iter().enumerate() {
        let field = format!("{field}.catch[{index}]");
        let type_field = format!("{field}.errorType");
        no_unknown_fields(check, &field, &catch.extra);
        check.required(&type_field, &catch.error_type);
        check.that(seen.insert(&catch.error_type), &type_field, "is caught twice");
        target(check, &format!("{field}.next"), &catch.next, siblings);
        path(check, &format!("{field}.resultPath"), &catch.result_path);
    }
}

fn task(check: &mut Check<'_>, field: &str, state: &WorkflowState) {
    if let Some(function) = &state.function {
        let field = format!("{field}.function");
        no_unknown_fields(check, &field, &function.extra);
        function_ref_at(check, &field, function, &["name"]);
        check.that(
            function.weights.is_empty(),
            &format!("{field}.functionweights"),
            "is not a field of a Task",
        );
    }
    if !state.workflow.is_empty() {
        check.subdomain(&format!("{field}.workflow"), &state.workflow);
    }
    if let Some(policy) = &state.retry {
        retry(check, &format!("{field}.retry"), policy);
    }
    for (index, name) in state.retry_on.iter().enumerate() {
        check.required(&format!("{field}.retryOn[{index}]"), name);
    }
}

fn fan_out(check: &mut Check<'_>, field: &str, state: &WorkflowState, depth: usize) {
    let at = |key: &str| format!("{field}.{key}");
    check.not_negative(&at("maxConcurrency"), state.max_concurrency);
    let count = state.branches.len();
    if state.type_ == "Map" {
        check.required(&at("itemsPath"), &state.items_path);
        check.that(count == 1, &at("branches"), "must have exactly one branch, which each item goes through");
        let is_percentage =
            state.tolerated_failure_percentage.is_none_or(|share| (0.0..=100.0).contains(&share));
        check.that(is_percentage, &at("toleratedFailurePercentage"), "must be from 0 to 100");
    } else if !(1..=MAX_BRANCHES).contains(&count) {
        check.fail(&at("branches"), format!("must have 1 to {MAX_BRANCHES} branches, not {count}"));
    }
    if depth == MAX_DEPTH {
        return check.fail(field, format!("Parallels and Maps may be nested {MAX_DEPTH} deep"));
    }

    for (index, branch) in state.branches.iter().enumerate() {
        let field = at(&format!("branches[{index}]"));
        no_unknown_fields(check, &field, &branch.extra);
        graph(check, &field, &branch.start_at, &branch.states, depth + 1);
    }
}

fn wait(check: &mut Check<'_>, field: &str, state: &WorkflowState) {
    positive_duration(check, &format!("{field}.duration"), &state.duration);
    if !state.until.is_empty() && state.until.parse::<jiff::Timestamp>().is_err() {
        let rule = "a time with an offset, such as 2030-01-31T09:00:00Z";
        check.fail(&format!("{field}.until"), format!("must be {rule}, not {:?}", state.until));
    }
    if !state.signal.is_empty() && !WorkflowState::is_signal_name(&state.signal) {
        check.fail(&format!("{field}.signal"), format!("must be {}", WorkflowState::SIGNAL_NAME_RULE));
    }
}
