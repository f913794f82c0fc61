//! `fissile invocation`. `result.rs` prints a call's result, for `function test --async --wait` too.

mod result;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use fissile_resources::Kind;
use http::Method;
use serde_json::Value;

pub(super) use self::result::{InvocationId, wait_for_result};
use crate::{
    arguments::{
        flags::{LimitFlag, ListFlags, OutputFlag},
        values,
    },
    json, objects,
    output::{self, Format},
    platform::{Context, Platform, WorkClient},
};

const QUEUE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) const EXAMPLES: &str = "\
Examples:
  fissile invocation list --function resize --state pending
  fissile invocation result --id asyncinv/0f8c2a6e4b1d4c7f9a3e5d6b7c8f9012 --wait
  fissile invocation cancel --function resize --all
  fissile invocation queues";

#[derive(Subcommand)]
pub(crate) enum InvocationCommand {
    /// List a function's asynchronous calls
    List {
        /// The function's name
        #[arg(long, value_name = "NAME")]
        function: String,
        /// Only the calls in this state; dead ones are dead letters, and finished ones have ended otherwise
        #[arg(long, value_parser = ["pending", "running", "succeeded", "failed", "cancelled", "finished", "dead"])]
        state: Option<String>,
        #[command(flatten)]
        limit: LimitFlag,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Show how a call stands
    Get {
        #[command(flatten)]
        call: IdFlag,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Print the function's reply to a call, and fail if the call has failed
    Result {
        #[command(flatten)]
        call: IdFlag,
        /// Wait until the call has ended
        #[arg(long)]
        wait: bool,
        /// Stop waiting after this long; the call goes on [default: no limit]
        #[arg(long, value_parser = values::duration, requires = "wait")]
        timeout: Option<Duration>,
    },
    /// Cancel a call, or all of a function's that are pending or running
    Cancel {
        /// The call's id, with or without asyncinv/
        #[arg(long, required_unless_present = "all", conflicts_with_all = ["all", "function"])]
        id: Option<InvocationId>,
        /// Cancel all the calls of --function
        #[arg(long, requires = "function")]
        all: bool,
        /// The function's name
        #[arg(long, value_name = "NAME")]
        function: Option<String>,
    },
    /// Show how many calls each queue holds
    Queues(ListFlags),
}

#[derive(Args)]
pub(crate) struct IdFlag {
    /// The call's id, with or without asyncinv/
    #[arg(long)]
    id: InvocationId,
}

impl InvocationCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let platform = match self {
            Self::Cancel { .. } => context.platform_for_writing().await?,
            _ => context.platform().await?,
        };
        let client = &WorkClient::connect(platform).await?;
        let namespace = &platform.namespace;
        match self {
            Self::List { function, state, limit, output } => {
                let request = || {
                    let request = client.get(&["async", "invocations"]).query("namespace", namespace);
                    request.query("function", &function).query_if_given("state", state.as_ref())
                };
                let calls = WorkClient::list(request, "invocations", limit.get()).await?;
                if calls.is_empty() {
                    check_function(platform, client, &function).await?;
                }
                output.format.print(calls.clone().into(), || print_calls(&calls))
            }
            Self::Get { call, output } => {
                let status = result::status(client, &call.id).await?;
                output.format.print(status.clone(), || print_call(&status))
            }
            Self::Result { call, wait: false, .. } => result::print_if_ended(client, &call.id).await,
            Self::Result { call, timeout, .. } => wait_for_result(client, &call.id, timeout).await,
            Self::Cancel { id: Some(id), .. } => {
                client.request(Method::DELETE, &["async", "invocations", id.digits()]).send().await?;
                say!("invocation '{id}' cancelled");
                Ok(())
            }
            Self::Cancel { function: Some(function), .. } => {
                let request = client.post(&["async", "cancel"]).query("namespace", namespace);
                let answer: Value = request.query("function", &function).json().await?;
                if answer["count"] == 0 {
                    check_function(platform, client, &function).await?;
                }
                say!("cancelled {} of function '{function}'", output::counted(&answer["count"], "call"));
                Ok(())
            }
            Self::Cancel { .. } => bail!("give --id, or --function with --all"),
            Self::Queues(flags) => {
                let namespace = (!flags.all_namespaces).then_some(namespace.as_str());
                print_queues(queues(client, namespace).await?, flags.output.format)
            }
        }
    }
}

/// The queues of a namespace, or of all.
pub(super) async fn queues(client: &WorkClient, namespace: Option<&str>) -> Result<Vec<Value>> {
    let answer: Value =
        client.get(&["async", "queues"]).query_if_given("namespace", namespace).json().await?;
    Ok(json::items(&answer["queues"]).to_vec())
}

async fn queue_of(client: &WorkClient, namespace: &str, function: &str) -> Result<Option<Value>> {
    let queues = queues(client, Some(namespace)).await?;
    Ok(queues.into_iter().find(|queue| queue["kind"] == "function" && queue["name"] == function))
}

/// A function's queue, for a command that can do without it. So a platform that doesn't answer is no error.
pub(super) async fn find_queue(platform: &Platform, function: &str) -> Option<Value> {
    let find = async { queue_of(&WorkClient::connect(platform).await?, &platform.namespace, function).await };
    tokio::time::timeout(QUEUE_TIMEOUT, find).await.ok()?.ok()?
}

/// Refuses a name that is probably misspelled. A deleted function may still have a queue.
async fn check_function(platform: &Platform, client: &WorkClient, function: &str) -> Result<()> {
    let namespace = &platform.namespace;
    if objects::is_missing(&platform.store, Kind::FUNCTION, namespace, function).await
        && queue_of(client, namespace, function).await?.is_none()
    {
        return Err(objects::not_found(Kind::FUNCTION, namespace, function));
    }
    Ok(())
}

fn print_queues(queues: Vec<Value>, format: Format) -> Result<()> {
    let columns = [
        ("NAME", "name"),
        ("KIND", "kind"),
        ("PENDING", "pending"),
        ("RUNNING", "running"),
        ("DEAD", "dead"),
        ("FINISHED", "finished"),
        ("BYTES", "bytes"),
        ("NAMESPACE", "namespace"),
    ];
    format.print(queues.clone().into(), || output::print_fields_table(&columns, &queues))
}

fn print_calls(calls: &[Value]) {
    let columns = [
        ("ID", "invocationId"),
        ("STATE", "state"),
        ("ATTEMPTS", "attempts"),
        ("STATUS", "statusCode"),
        ("ENQUEUED", "enqueuedAt"),
        ("REASON", "reason"),
        ("CAUSE", "cause"),
    ];
    output::print_fields_table(&columns, calls);
}

fn print_call(status: &Value) {
    let fields = [
        ("Id:", "invocationId"),
        ("Namespace:", "namespace"),
        ("Function:", "function"),
        ("State:", "state"),
        ("Attempts:", "attempts"),
        ("Enqueued:", "enqueuedAt"),
        ("Next attempt:", "nextAttemptAt"),
        ("Started:", "startedAt"),
        ("Finished:", "finishedAt"),
        ("Expires:", "expiresAt"),
        ("Status:", "statusCode"),
        ("Result bytes:", "resultBytes"),
        ("Reason:", "reason"),
        ("Cause:", "cause"),
    ];
    output::print_fields(fields.map(|(label, key)| (label, json::text(&status[key]))));
}
