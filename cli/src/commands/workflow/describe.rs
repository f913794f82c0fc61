//! `fissile workflow runs describe`.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use fissile_workflows::{Event, EventType, Phase, RunStatus};

use super::{
    client::{Run, RunClient, signal_command},
    documents,
    history::state_name,
    progress::{awaited, time},
};
use crate::output::{self, Format};

/// Of a run's waits, and of its sub-workflows' runs.
const MAX_LISTED: usize = 10;

pub(super) async fn print(client: &RunClient<'_>, name: &str, format: Format) -> Result<()> {
    let Run { status, is_stored } = client.find(name).await?;
    let mut events = Vec::new();
    if is_stored && format == Format::Table {
        // The status is worth showing even for a run whose history is damaged.
        match client.history(&status.id, 0, false).await {
            Ok(history) => events = history,
            Err(error) => warn!("{error:#}"),
        }
    }
    documents::print(format, &status, || {
        print_status(&status, &events);
        print_attempts(&events);
    })
}

fn print_status(status: &RunStatus, events: &[Event]) {
    let text = |text: &Option<String>| output::on_one_line(text.as_deref().unwrap_or_default());
    output::print_fields([
        ("Name:", text(&status.name)),
        ("Id:", status.id.clone()),
        ("Namespace:", status.namespace.clone()),
        ("Workflow:", status.workflow.clone()),
        ("Started by:", status.source.clone()),
        ("Parent run:", text(&status.parent)),
        ("Phase:", status.phase.name().to_owned()),
        ("State:", text(&status.state)),
        ("Started:", time(status.started_at)),
        ("Finished:", status.finished_at.map(time).unwrap_or_default()),
        ("Expires:", status.expires_at.map(time).unwrap_or_default()),
        ("Stalled:", text(&status.stalled)),
    ]);
    if !status.phase.has_ended() {
        print_list("Waiting:", open_waits(events));
        print_list("Signal with:", status.signals.iter().map(|name| signal_command(status, name)).collect());
    }
    let child_run = |event: &Event| event.run.as_ref().map(|id| format!("{}: {id}", state_name(event)));
    print_list("Child runs:", events.iter().filter_map(child_run).collect());

    let cause = status.cause.as_ref().filter(|cause| !cause.is_null());
    // An output of `null` is read as none.
    let has_output = status.output.is_some() || (status.phase == Phase::Succeeded && !events.is_empty());
    let document = has_output.then(|| status.output.clone().unwrap_or_default());
    output::print_fields([
        ("Error:", text(&status.error_type)),
        ("Cause:", cause.map(documents::cause_text).unwrap_or_default()),
        ("Output:", document.as_ref().map(documents::compact).unwrap_or_default()),
    ]);
}

fn print_list(label: &'static str, mut items: Vec<String>) {
    if items.len() > MAX_LISTED {
        let rest = items.len() - MAX_LISTED;
        items.truncate(MAX_LISTED);
        items.push(format!("and {rest} more"));
    }
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    output::print_fields(labels.zip(items.iter().map(|item| output::on_one_line(item))));
}

/// What the last event of the run itself, and that of each of its branches, has left it waiting for.
fn open_waits(events: &[Event]) -> Vec<String> {
    let mut last_events = HashMap::new();
    for event in events.iter().filter(|event| event.state.is_some()) {
        // An event outside any branch means that all earlier branches are over.
        if event.region.is_none() {
            last_events.clear();
        }
        last_events.insert((&event.region, &event.branch), event);
    }
    let mut last_events: Vec<_> = last_events.into_values().collect();
    last_events.sort_by_key(|event| event.seq);

    let describe = |event: &Event| {
        let attempt = event.attempt.unwrap_or(1);
        let wait = match event.type_ {
            EventType::StepScheduled => format!("for the result of attempt {attempt}"),
            EventType::ChildStarted => format!("for the run {}", event.run.as_ref()?),
            EventType::StepFailed => format!("until {}, for attempt {}", time(event.until?), attempt + 1),
            EventType::WaitStarted => awaited(event),
            _ => return None,
        };
        Some(format!("{}: {wait}", state_name(event)))
    };
    last_events.into_iter().filter_map(describe).collect()
}

/// What has happened in one state, in all its visits and branches.
#[derive(Default)]
struct Attempts<'a> {
    first_event: u64,
    count: usize,
    failures: usize,
    last_failure: Option<&'a Event>,
}

fn print_attempts(events: &[Event]) {
    let mut states = BTreeMap::<String, Attempts>::new();
    for event in events {
        if !matches!(event.type_, EventType::StepScheduled | EventType::StepFailed) {
            continue;
        }
        let state = event.state.as_deref().unwrap_or_default();
        let name = match event.region.as_ref().and_then(|region| region.rsplit_once('@')) {
            Some((parent, _visit)) => format!("{parent}/{state}"),
            None => state.to_owned(),
        };
        let attempts =
            states.entry(name).or_insert(Attempts { first_event: event.seq, ..Attempts::default() });
        if event.type_ == EventType::StepScheduled {
            attempts.count += 1;
        } else {
            attempts.failures += 1;
            attempts.last_failure = Some(event);
        }
    }
    if states.is_empty() {
        return;
    }

    let mut states: Vec<_> = states.into_iter().collect();
    states.sort_by_key(|(_, attempts)| attempts.first_event);
    let rows = states.into_iter().map(|(name, attempts)| {
        let error = attempts.last_failure.map(|event| {
            documents::error_text(event.error_type.as_deref().unwrap_or_default(), event.cause.as_ref())
        });
        let error = documents::brief(error.unwrap_or_default());
        vec![name, attempts.count.to_string(), attempts.failures.to_string(), error]
    });
    say!("");
    output::print_table(&["STATE", "ATTEMPTS", "FAILURES", "LAST_ERROR"], rows);
}
