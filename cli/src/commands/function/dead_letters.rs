//! `fissile function dlq`.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};

use crate::{
    arguments::flags::{LimitFlag, OutputFlag},
    json,
    output::{self, Format},
    platform::{Context, Platform, WorkClient, WorkRequest},
};

pub(super) const EXAMPLES: &str = "\
Without -n or --function, these commands cover every namespace.

Examples:
  fissile function dlq list --function resize
  fissile function dlq show --id asyncinv/0f8c2a6e4b1d4c7f9a3e5d6b7c8f9012
  fissile function dlq redrive --function resize --all
  fissile function dlq purge -n shop";

#[derive(Subcommand)]
pub(crate) enum DeadLetterCommand {
    /// List dead letters
    List {
        #[command(flatten)]
        filter: FilterFlags,
        #[command(flatten)]
        limit: LimitFlag,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Print a dead letter with its request, as JSON
    Show {
        /// The dead letter's id, with or without asyncinv/
        #[arg(long)]
        id: String,
        #[command(flatten)]
        queue: QueueFlag,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Queue dead letters again, with new attempts
    #[command(group = ArgGroup::new("letters").required(true).args(["ids", "all"]))]
    Redrive {
        /// A dead letter's id, with or without asyncinv/
        #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
        ids: Vec<String>,
        /// Redrive all of them, in every namespace unless -n or --function is given
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        filter: FilterFlags,
    },
    /// Delete dead letters: all of them, in every namespace, unless -n, --function or --id is given
    Purge {
        /// Only the dead letter with this id
        #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
        ids: Vec<String>,
        #[command(flatten)]
        filter: FilterFlags,
    },
}

#[derive(Args)]
pub(crate) struct QueueFlag {
    /// asyncinv for calls, or mq-egress-kafka for events that Kafka has not taken [default: asyncinv]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
}

#[derive(Args)]
pub(crate) struct FilterFlags {
    /// Only those of this function, in the command's namespace
    // An empty name, as from a variable that is not set, would otherwise select everything.
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    function: Option<String>,
    #[command(flatten)]
    queue: QueueFlag,
}

/// The dead letters that a command is about.
struct Scope {
    /// `None` for every namespace.
    namespace: Option<String>,
    filter: FilterFlags,
}

impl DeadLetterCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let platform = context.platform().await?;
        let client = &WorkClient::connect(platform).await?;
        match self {
            Self::List { filter, limit, output } => {
                let scope = Scope::new(context, platform, filter);
                let request = || scope.narrow(client.get(&["async", "dlq", "list"]));
                let letters = WorkClient::list(request, "messages", limit.get()).await?;
                output.format.print(letters.clone().into(), || print_table(&letters))
            }
            Self::Show { id, queue, output } => {
                let request = client.get(&["async", "dlq", "show"]).query("id", id);
                let letter = request.query_if_given("queue", queue.queue).json().await?;
                let format = if output.format == Format::Table { Format::Json } else { output.format };
                format.print(letter, || ())
            }
            Self::Redrive { ids, filter, .. } => {
                let scope = Scope::new(context, platform, filter);
                let body = if ids.is_empty() { json!({"all": true}) } else { json!({"ids": ids}) };
                let request = client.post(&["async", "dlq", "redrive"]).json_body(&body);
                scope.change(platform, request, "redrove", &ids).await
            }
            Self::Purge { ids, filter } => {
                let scope = Scope::new(context, platform, filter);
                let mut request = client.post(&["async", "dlq", "purge"]);
                if !ids.is_empty() {
                    request = request.json_body(&json!({"ids": ids}));
                }
                scope.change(platform, request, "purged", &ids).await
            }
        }
    }
}

impl Scope {
    fn new(context: &Context, platform: &Platform, filter: FilterFlags) -> Self {
        let is_narrowed = filter.function.is_some() || context.names_namespace();
        Self { namespace: is_narrowed.then(|| platform.namespace.clone()), filter }
    }

    fn narrow<'a>(&self, request: WorkRequest<'a>) -> WorkRequest<'a> {
        request
            .query_if_given("namespace", self.namespace.as_ref())
            .query_if_given("function", self.filter.function.as_ref())
            .query_if_given("queue", self.filter.queue.queue.as_ref())
    }

    /// Sends a request that changes dead letters, and says what it did. `verb` is in the past tense.
    async fn change(
        &self,
        platform: &Platform,
        request: WorkRequest<'_>,
        verb: &str,
        ids: &[String],
    ) -> Result<()> {
        note!("Using {}", platform.description);
        let answer: Value = self.narrow(request).json().await?;
        let place = match (&self.namespace, &self.filter.function) {
            (Some(namespace), Some(function)) => {
                format!(" of function '{function}' in namespace '{namespace}'")
            }
            (Some(namespace), None) => format!(" in namespace '{namespace}'"),
            (None, _) if ids.is_empty() => " in all namespaces".to_owned(),
            (None, _) => String::new(),
        };
        say!("{verb} {}{place}", output::counted(&answer["count"], "dead letter"));
        ensure!(
            ids.is_empty() || answer["count"] != 0,
            "no dead letter{place} has such an id; `fissile function dlq list` shows them"
        );
        Ok(())
    }
}

fn print_table(letters: &[Value]) {
    let row = |letter: &Value| {
        let text = |key| json::text(&letter[key]);
        let target = match text("topic") {
            topic if topic.is_empty() => text("function"),
            topic => format!("topic:{topic}"),
        };
        vec![
            text("id"),
            text("namespace"),
            target,
            text("reason"),
            text("attempts"),
            text("diedAt"),
            text("source"),
        ]
    };
    output::print_table(
        &["ID", "NAMESPACE", "FUNCTION", "REASON", "ATTEMPTS", "DIED", "SOURCE"],
        letters.iter().map(row),
    );
}
