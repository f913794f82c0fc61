//! `fissile timer run` and `fissile timer history`, which ask the daemon about a timer's calls.

use anyhow::Result;
use serde_json::Value;

use crate::{
    arguments::flags::GetFlags,
    commands::invocation::{InvocationId, wait_for_result},
    json, output,
    platform::{Context, WorkClient},
};

pub(super) async fn run_now(context: &Context, name: &str, waits: bool) -> Result<()> {
    let platform = context.platform_for_writing().await?;
    let client = WorkClient::connect(platform).await?;
    let answer: Value = client.post(&["timers", &platform.namespace, name, "run"]).json().await?;
    let id: InvocationId = json::text(&answer["invocationId"]).parse()?;
    if waits {
        return wait_for_result(&client, &id, None).await;
    }
    say!("trigger '{name}' queued invocation '{id}'");
    Ok(())
}

pub(super) async fn print_history(context: &Context, flags: &GetFlags) -> Result<()> {
    let platform = context.platform().await?;
    let client = WorkClient::connect(platform).await?;
    let answer: Value = client.get(&["timers", &platform.namespace, &flags.name, "history"]).json().await?;

    let calls = &answer["calls"];
    flags.output.format.print(calls.clone(), || {
        let header = ["SCHEDULED", "SOURCE", "STATE", "ATTEMPTS", "STATUS", "ID", "CAUSE"];
        output::print_table(&header, calls.as_array().into_iter().flatten().map(history_row));
    })
}

fn history_row(call: &Value) -> Vec<String> {
    let text = |field: &str| json::text(&call[field]).to_owned();
    let number = |field: &str| call[field].as_u64().map(|number| number.to_string()).unwrap_or_default();
    let source = if call["manual"] == true { "manual" } else { "schedule" };
    vec![
        text("scheduledAt"),
        source.to_owned(),
        text("state"),
        number("attempts"),
        number("statusCode"),
        text("invocationId"),
        text("cause"),
    ]
}
