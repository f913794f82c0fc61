//! `fissile workflow runs history`.

use anyhow::Result;
use fissile_workflows::Event;

use super::{client::RunClient, documents, progress::time};
use crate::output::{self, Format};

pub(super) async fn print(
    client: &RunClient<'_>,
    name: &str,
    with_documents: bool,
    format: Format,
) -> Result<()> {
    let run = client.find_stored(name).await?;
    let events = client.history(&run.id, 0, with_documents).await?;
    documents::print(format, &events, || {
        let header = ["SEQ", "AT", "EVENT", "STATE", "ATTEMPT", "DETAIL"];
        output::print_table(&header, events.iter().map(|event| row(event, with_documents)));
    })
}

fn row(event: &Event, with_documents: bool) -> Vec<String> {
    vec![
        event.seq.to_string(),
        format!("{:.3}", event.at),
        format!("{:?}", event.type_),
        state_name(event),
        event.attempt.map(|attempt| attempt.to_string()).unwrap_or_default(),
        detail(event, with_documents),
    ]
}

/// The event's state. One in a branch is named like `fan[2]/step`.
pub(super) fn state_name(event: &Event) -> String {
    let state = event.state.as_deref().unwrap_or_default();
    match &event.branch_path {
        Some(branch_path) => format!("{branch_path}/{state}"),
        None => state.to_owned(),
    }
}

fn detail(event: &Event, with_documents: bool) -> String {
    let error = event.error_type.as_ref().map(|name| documents::error_text(name, event.cause.as_ref()));
    let parts = [
        event.signal.as_ref().map(|signal| format!("signal {signal:?}")),
        event.until.map(|until| format!("until {}", time(until))),
        event.branches.map(|count| format!("branches {count}")),
        event.run.as_ref().map(|id| format!("run {id}")),
        if with_documents { error } else { error.map(documents::brief) },
        event.input.as_ref().map(|input| format!("input {}", documents::compact(input))),
        event.output.as_ref().map(|output| format!("output {}", documents::compact(output))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
