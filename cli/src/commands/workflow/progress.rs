//! Puts what a run does into lines for someone who waits for it.

use std::collections::{BTreeMap, HashMap};

use fissile_workflows::{Event, EventType, RunStatus};
use jiff::Timestamp;

use super::{client::signal_command, documents, history::state_name};
use crate::output;

/// The steps of more branches than this are counted, and not listed.
const MAX_LISTED_BRANCHES: usize = 20;
/// Of the steps that are counted, so many failures are still listed.
const MAX_LISTED_FAILURES: usize = 3;

#[derive(Default)]
pub(super) struct Progress {
    last_event: u64,
    /// By the state's name, which is all that tells a branch's events from which Parallel or Map they come.
    fan_outs: HashMap<String, FanOut>,
    /// By the name of the outermost state whose steps are counted.
    counts: BTreeMap<String, StepCounts>,
    stalled: Option<String>,
    signals: Vec<String>,
}

#[derive(Clone)]
struct FanOut {
    /// Its branches, multiplied by those of the states that it is in.
    width: usize,
    /// A key of `counts`.
    counted_under: Option<String>,
}

#[derive(Default)]
struct StepCounts {
    succeeded: usize,
    failed: usize,
    has_changed: bool,
}

impl Progress {
    pub(super) fn last_event(&self) -> u64 {
        self.last_event
    }

    /// The lines for events that follow [`Self::last_event`].
    pub(super) fn add_events(&mut self, events: &[Event]) -> Vec<String> {
        let mut lines = Vec::new();
        for event in events {
            self.last_event = event.seq;
            let parent_name = event.region.as_ref().and_then(|region| Some(region.rsplit_once('@')?.0));
            let parent = parent_name.and_then(|name| self.fan_outs.get(name)).cloned();

            let is_listed = match parent.as_ref().and_then(|parent| parent.counted_under.clone()) {
                Some(name) => self.counts.entry(name).or_default().add(event),
                None => {
                    lines.extend(self.changed_counts());
                    true
                }
            };
            if is_listed && let Some(text) = describe(event) {
                let place = event.state.as_ref().map(|_| format!("{}: ", state_name(event)));
                lines.push(place.unwrap_or_default() + &text);
            }
            if event.type_ == EventType::BranchesStarted {
                self.add_fan_out(event, parent);
            }
        }
        lines.extend(self.changed_counts());
        lines
    }

    /// The lines for what holds the run up, if that is new.
    pub(super) fn add_status(&mut self, status: &RunStatus) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(cause) = status.stalled.as_ref().filter(|_| status.stalled != self.stalled) {
            lines.push(format!("stalled: {cause}"));
        }
        for signal in status.signals.iter().filter(|signal| !self.signals.contains(signal)) {
            lines.push(format!("send the signal with: {}", signal_command(status, signal)));
        }
        self.stalled = status.stalled.clone();
        self.signals = status.signals.clone();
        lines
    }

    fn add_fan_out(&mut self, event: &Event, parent: Option<FanOut>) {
        let name = event.state.clone().unwrap_or_default();
        if event.region.is_none() {
            self.counts.clear();
        }
        let outer = parent.unwrap_or(FanOut { width: 1, counted_under: None });
        let width = outer.width.saturating_mul(event.branches.unwrap_or(1));
        let counted_under =
            outer.counted_under.or_else(|| (width > MAX_LISTED_BRANCHES).then(|| name.clone()));
        self.fan_outs.insert(name, FanOut { width, counted_under });
    }

    fn changed_counts(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, counts) in self.counts.iter_mut().filter(|(_, counts)| counts.has_changed) {
            counts.has_changed = false;
            let succeeded = output::counted(&counts.succeeded.into(), "step");
            lines.push(format!("{name}: {succeeded} succeeded, {} failed", counts.failed));
        }
        lines
    }
}

impl StepCounts {
    /// Returns whether the event is to be listed too.
    fn add(&mut self, event: &Event) -> bool {
        match event.type_ {
            EventType::StepSucceeded | EventType::BranchesJoined => self.succeeded += 1,
            // One with an attempt ends the pause before the next.
            EventType::TimerFired if event.attempt.is_none() => self.succeeded += 1,
            EventType::StepFailed if event.until.is_none() => self.failed += 1,
            _ => return false,
        }
        self.has_changed = true;
        event.type_ == EventType::StepFailed && self.failed <= MAX_LISTED_FAILURES
    }
}

/// `None` for an event that the command's own result, or the next event, tells of.
fn describe(event: &Event) -> Option<String> {
    let attempt = event.attempt.unwrap_or(1);
    Some(match event.type_ {
        EventType::StepScheduled if attempt == 1 => "started".to_owned(),
        EventType::StepScheduled => format!("attempt {attempt} started"),
        EventType::ChildStarted => format!("started the run {}", event.run.as_deref()?),
        EventType::StepSucceeded | EventType::BranchesJoined => "succeeded".to_owned(),
        EventType::StepFailed => {
            let error =
                documents::brief(documents::error_text(event.error_type.as_deref()?, event.cause.as_ref()));
            match event.until {
                Some(until) => {
                    format!("attempt {attempt} failed, and the next is at {}: {error}", time(until))
                }
                None => format!("failed: {error}"),
            }
        }
        EventType::WaitStarted => format!("waiting {}", awaited(event)),
        EventType::TimerFired if event.attempt.is_none() => "the wait is over".to_owned(),
        EventType::SignalReceived => format!("received the signal {:?}", event.signal.as_deref()?),
        EventType::BranchesStarted => match event.branches? {
            1 => "started 1 branch".to_owned(),
            count => format!("started {count} branches"),
        },
        EventType::RunRetried => "the run is retried".to_owned(),
        _ => return None,
    })
}

/// Such as `for the signal "approval" until 2030-01-31T09:00:00Z`.
pub(super) fn awaited(event: &Event) -> String {
    let signal = event.signal.as_ref().map(|signal| format!("for the signal {signal:?}"));
    let until = event.until.map(|until| format!("until {}", time(until)));
    signal.into_iter().chain(until).collect::<Vec<_>>().join(" ")
}

/// To the second.
pub(super) fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn event(type_: &str, state: &str, mut fields: Value) -> Event {
        fields["seq"] = 1.into();
        fields["at"] = "2030-01-31T09:00:00Z".into();
        fields["type"] = type_.into();
        fields["state"] = state.into();
        serde_json::from_str(&fields.to_string()).unwrap()
    }

    #[test]
    fn the_steps_of_a_big_map_and_of_what_is_in_it_are_counted() {
        let mut events = vec![event("BranchesStarted", "each", json!({"branches": 10_000}))];
        for index in 0..10_000 {
            let outer = json!({"region": "each@1", "branch": index.to_string(), "branches": 1});
            events.push(event("BranchesStarted", "inner", outer));
            let path = format!("each[{index}]/inner[0]");
            let inner = json!({"region": format!("inner@{index}"), "branchPath": path, "errorType": "Odd"});
            events.push(event(if index % 2 == 0 { "StepSucceeded" } else { "StepFailed" }, "step", inner));
        }
        events.push(event("BranchesJoined", "each", json!({})));

        let [first, second, third] =
            &[1, 3, 5].map(|index| format!("each[{index}]/inner[0]/step: failed: Odd"));
        let counts = "each: 5000 steps succeeded, 5000 failed";
        assert_eq!(
            Progress::default().add_events(&events),
            ["each: started 10000 branches", first, second, third, counts, "each: succeeded"]
        );
    }
}
