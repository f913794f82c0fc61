//! Warns of what is valid in a workflow, but seldom what its author means.

use fissile_documents::Path;
use fissile_resources::{Resource, Workflow, WorkflowSpec, WorkflowState, parse_duration};
use fissile_workflows::RunError;
use serde_json::Value;

use super::states_with_fields;
use crate::{
    output,
    specs::{document::Document, findings::Findings},
};

/// A field of a state, and what is doubtful about it.
type Warning = (String, String);

pub(in crate::specs) fn check(document: &Document, findings: &mut Findings) {
    let Ok(Workflow { spec, .. }) = Workflow::from_json(&document.value) else { return };
    for (field, state) in states_with_fields("spec", &spec.states) {
        let mut warnings = Vec::new();
        check_wait(&spec, state, &mut warnings);
        check_paths(state, &mut warnings);
        check_retry_on(&spec, state, &mut warnings);
        check_catches(state, &mut warnings);
        for (key, template) in [("parameters", &state.parameters), ("itemParameters", &state.item_parameters)]
        {
            check_constants(key, template.as_ref().unwrap_or(&Value::Null), &mut warnings);
        }
        // In Amazon's language, `null` there discards the result.
        if state.result_path.is_empty() && document.lines.contains_key(&format!("{field}.resultPath")) {
            let problem = "is empty, so the result replaces the document; to keep the document, give a path \
                           such as $.ignored";
            warnings.push(("resultPath".into(), problem.into()));
        }

        for (key, problem) in warnings {
            findings.warn(document, &format!("{field}.{key}"), problem);
        }
    }
}

/// Finds a Wait that the run's own timeout would cut short.
fn check_wait(spec: &WorkflowSpec, state: &WorkflowState, warnings: &mut Vec<Warning>) {
    let limit = spec.effective_timeout();
    for (key, text) in [("duration", &state.duration), ("timeout", &state.timeout)] {
        if state.type_ == "Wait" && parse_duration(text).is_some_and(|wait| wait >= limit) {
            let limit = output::show_duration(limit);
            let problem = format!(
                "the whole run times out after {limit}, before {text} have passed; raise the workflow's `timeout`"
            );
            warnings.push((key.into(), problem));
        }
    }
}

/// Finds a path that looks as if it gave an array of its matches.
fn check_paths(state: &WorkflowState, warnings: &mut Vec<Warning>) {
    for (key, text) in [
        ("inputPath", &state.input_path),
        ("outputPath", &state.output_path),
        ("itemsPath", &state.items_path),
    ] {
        // A filter is the usual way to look up one element.
        let has_filter = text.contains("[?");
        if !has_filter && text.parse::<Path>().is_ok_and(|path| !path.is_singular()) {
            let problem = "gives one value, and never the array of its matches; `parameters` collects those";
            warnings.push((key.into(), problem.into()));
        }
    }
}

/// Finds a constant that looks like a path.
fn check_constants(key: &str, template: &Value, warnings: &mut Vec<Warning>) {
    match template {
        Value::Array(elements) => {
            for element in elements {
                check_constants(key, element, warnings);
            }
        }
        Value::Object(members) => {
            for (name, value) in members.iter().filter(|(name, _)| !name.ends_with(".$")) {
                if value.as_str().is_some_and(|text| text.starts_with("$.") || text.starts_with("$$.")) {
                    let problem =
                        format!("{name:?} is the text as written; to read that path, end the name in `.$`");
                    warnings.push((key.into(), problem));
                }
                check_constants(key, value, warnings);
            }
        }
        _ => {}
    }
}

fn check_retry_on(spec: &WorkflowSpec, state: &WorkflowState, warnings: &mut Vec<Warning>) {
    let default_retry = spec.default_retry.as_ref().filter(|_| state.function.is_some());
    let attempts = state.retry.as_ref().or(default_retry).and_then(|retry| retry.max_attempts);
    if !state.retry_on.is_empty() && attempts.unwrap_or(1) <= 1 {
        let problem = "has no effect, since the Task has one attempt; set `retry.maxAttempts`";
        warnings.push(("retryOn".into(), problem.into()));
    }
    for (index, name) in state.retry_on.iter().enumerate() {
        check_error_name(format!("retryOn[{index}]"), name, warnings);
    }
}

fn check_catches(state: &WorkflowState, warnings: &mut Vec<Warning>) {
    let catch_all = state.catch.iter().position(|catch| catch.error_type == RunError::ALL);
    for (index, catch) in state.catch.iter().enumerate() {
        check_error_name(format!("catch[{index}].errorType"), &catch.error_type, warnings);
        if catch_all.is_some_and(|position| position < index) {
            let problem = format!("is never reached, since {} comes before it", RunError::ALL);
            warnings.push((format!("catch[{index}]"), problem));
        }
    }
}

/// Finds a misspelt name of the platform's, or one from Amazon's language.
fn check_error_name(key: String, name: &str, warnings: &mut Vec<Warning>) {
    let is_known = name == RunError::ALL || RunError::BUILT_IN.contains(&name);
    if !is_known && (name.starts_with("Fission.") || name.starts_with("States.")) {
        let (all, others) = (RunError::ALL, RunError::BUILT_IN.join(", "));
        warnings
            .push((key, format!("no error of the platform's is named {name:?}; there are {all}, {others}")));
    }
}
