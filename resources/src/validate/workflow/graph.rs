//! The rules between the states of a workflow, or of one branch.

use std::collections::{BTreeMap, BTreeSet};

use super::state;
use crate::WorkflowState;
use crate::validate::check::Check;

const MAX_STATES: usize = 100;

type States = BTreeMap<String, WorkflowState>;

/// `depth` is the number of Parallels and Maps that the graph is in.
pub(super) fn graph(check: &mut Check<'_>, field: &str, start_at: &str, states: &States, depth: usize) {
    let states_field = format!("{field}.states");
    if !(1..=MAX_STATES).contains(&states.len()) {
        return check
            .fail(&states_field, format!("must have 1 to {MAX_STATES} states, not {}", states.len()));
    }
    let faults_before = check.fault_count();
    target(check, &format!("{field}.startAt"), start_at, states);
    for (name, state) in states {
        let field = format!("{states_field}.{name}");
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let is_name = (1..=64).contains(&name.len()) && name.bytes().all(is_allowed);
        check.that(is_name, &field, "a state's name must be 1 to 64 letters, digits, '_' and '-'");
        state::state(check, &field, state, states, depth);
    }
    // One mistyped name would otherwise make all that follows it a fault too.
    if check.fault_count() > faults_before {
        return;
    }

    let reachable = reachable_from([start_at], states, |_| true);
    for name in states.keys().filter(|name| !reachable.contains(name.as_str())) {
        check.fail(
            &format!("{states_field}.{name}"),
            format!("can't be reached from the first state, {start_at:?}"),
        );
    }
    let is_terminal = |state: &WorkflowState| state.end || matches!(state.type_.as_str(), "Succeed" | "Fail");
    let can_end = reachable.iter().any(|name| is_terminal(&states[*name]));
    check.that(
        can_end,
        &states_field,
        "has no end: no Succeed, Fail or state with `end: true` can be reached",
    );

    let is_in_busy_cycle = |(name, state): &(&String, &WorkflowState)| {
        !pauses(state)
            && reachable_from(state.targets(), states, |state| !pauses(state)).contains(name.as_str())
    };
    if let Some((name, _)) = states.iter().find(is_in_busy_cycle) {
        check.fail(&format!("{states_field}.{name}"), "is in a cycle that has no Task or Wait");
    }
}

/// Checks that a field names a state of the same graph.
pub(super) fn target(check: &mut Check<'_>, field: &str, name: &str, states: &States) {
    check.required(field, name);
    if !name.trim().is_empty() && !states.contains_key(name) {
        let mut known: Vec<_> = states.keys().map(|name| name.escape_debug().to_string()).take(12).collect();
        if states.len() > known.len() {
            known.push("and others".into());
        }
        check.fail(field, format!("there is no state {name:?} here; there are {}", known.join(", ")));
    }
}

/// The states that are reached, going on only from those that `is_passed`.
fn reachable_from<'a>(
    starts: impl IntoIterator<Item = &'a str>,
    states: &'a States,
    is_passed: impl Fn(&WorkflowState) -> bool,
) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut pending: Vec<_> = starts.into_iter().collect();
    while let Some(name) = pending.pop() {
        if let Some(state) = states.get(name)
            && reached.insert(name)
            && is_passed(state)
        {
            pending.extend(state.targets());
        }
    }
    reached
}

/// Whether the state is a Task or a Wait, or has one in a branch.
fn pauses(state: &WorkflowState) -> bool {
    matches!(state.type_.as_str(), "Task" | "Wait")
        || state.branches.iter().any(|branch| branch.states.values().any(pauses))
}
