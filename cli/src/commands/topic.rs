//! `fissile topic`.

use std::path::PathBuf;

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::{Args, Subcommand, value_parser};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    arguments::flags::{ListFlags, OutputFlag},
    input::{self, MIB},
    json, output,
    platform::{Context, WorkClient},
};

const MAX_PAYLOAD_BYTES: u64 = MIB;
/// The most events that one answer holds.
const PAGE_SIZE: u64 = 100;
/// How much of a payload a table shows.
const PREVIEW_CHARACTERS: usize = 80;

pub(super) const EXAMPLES: &str = "\
Examples:
  fissile topic publish --topic orders --data '{\"id\": 7}' --key customer-3
  fissile topic peek --topic orders
  fissile topic replay --trigger ship --from 2027-01-05T09:00:00Z";

#[derive(Subcommand)]
pub(crate) enum TopicCommand {
    /// Add an event to a topic, which its first event creates
    Publish(PublishFlags),
    /// Show a topic's newest events, without consuming them
    Peek(PeekFlags),
    /// List topics, and how far behind their triggers are
    List(ListFlags),
    /// Have a trigger go on from another event of its topic
    Replay {
        /// The message queue trigger's name
        #[arg(long, value_name = "NAME")]
        trigger: String,
        /// A sequence number, an RFC 3339 time, `start` or `end`
        #[arg(long, value_name = "WHERE")]
        from: String,
    },
    /// Delete a topic's events, also those that have not been delivered
    Purge {
        /// The topic's name
        #[arg(long)]
        topic: String,
    },
}

#[derive(Args)]
pub(crate) struct PublishFlags {
    /// The topic's name
    #[arg(long)]
    topic: String,
    /// The event's payload
    #[arg(long, allow_hyphen_values = true, required_unless_present = "from_file")]
    data: Option<String>,
    /// A file with the payload, or /dev/stdin
    #[arg(long, value_name = "PATH", conflicts_with = "data")]
    from_file: Option<PathBuf>,
    /// The payload's content type
    #[arg(long, value_name = "TYPE", default_value = "application/json")]
    content_type: String,
    /// Events that have the same key are delivered in order
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// statestore for one of the platform's own topics, or kafka
    #[arg(long = "mqtype", value_name = "TYPE", default_value = "statestore")]
    broker_type: String,
}

#[derive(Args)]
pub(crate) struct PeekFlags {
    /// The topic's name
    #[arg(long)]
    topic: String,
    /// The most events
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u64).range(1..))]
    limit: u64,
    /// Start at this sequence number
    #[arg(long, value_name = "SEQ")]
    from: Option<u64>,
    #[command(flatten)]
    output: OutputFlag,
}

impl TopicCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let platform = match self {
            Self::Peek(_) | Self::List(_) => context.platform().await?,
            _ => context.platform_for_writing().await?,
        };
        let client = &WorkClient::connect(platform).await?;
        let namespace = &platform.namespace;
        match self {
            Self::Publish(flags) => flags.run(client, namespace).await,
            Self::Peek(flags) => flags.run(client, namespace).await,
            Self::List(flags) => {
                let namespace = (!flags.all_namespaces).then_some(namespace);
                let request =
                    || client.get(&["eventing", "topic", "list"]).query_if_given("namespace", namespace);
                let topics = WorkClient::list(request, "topics", usize::MAX).await?;
                flags.output.format.print(topics.clone().into(), || print_topics(&topics))
            }
            Self::Replay { trigger, from } => {
                let request = client.post(&["eventing", "topic", "replay"]).query("namespace", namespace);
                let answer: Value = request.query("trigger", &trigger).query("from", from).json().await?;
                say!(
                    "trigger '{trigger}' goes on from event {}; the newest is {}",
                    answer["from"],
                    answer["head"]
                );
                Ok(())
            }
            Self::Purge { topic } => {
                let request = client.post(&["eventing", "topic", "purge"]).query("namespace", namespace);
                let answer: Value = request.query("topic", &topic).json().await?;
                say!("purged {} of topic '{topic}'", output::counted(&answer["count"], "event"));
                Ok(())
            }
        }
    }
}

impl PublishFlags {
    async fn run(self, client: &WorkClient, namespace: &str) -> Result<()> {
        let payload = match &self.from_file {
            Some(path) => input::read_bytes(path, MAX_PAYLOAD_BYTES)?,
            None => self.data.unwrap_or_default().into_bytes(),
        };
        let request = client
            .post(&["eventing", "topic", "publish"])
            .query("namespace", namespace)
            .query("topic", &self.topic)
            .query("mqtype", &self.broker_type)
            .query_if_given("key", self.key)
            .body(&self.content_type, payload);
        let answer: Value = request.json().await?;
        match answer["seq"].as_u64() {
            Some(sequence) => say!("published event {sequence} to topic '{}'", self.topic),
            None => say!("queued an event for {} topic '{}'", self.broker_type, self.topic),
        }
        Ok(())
    }
}

impl PeekFlags {
    async fn run(self, client: &WorkClient, namespace: &str) -> Result<()> {
        let read_page = async |from: Option<u64>, limit: u64| {
            let request = client.get(&["eventing", "topic", "peek"]).query("namespace", namespace);
            let request = request.query("topic", &self.topic).query("limit", limit.min(PAGE_SIZE));
            request.query_if_given("from", from).json::<Value>().await
        };

        let mut from = self.from;
        if from.is_none() && self.limit > PAGE_SIZE {
            let head = read_page(None, 1).await?["head"].as_u64().unwrap_or_default();
            from = Some(head.saturating_sub(self.limit) + 1);
        }
        let mut events = Vec::new();
        let head = loop {
            let page = read_page(from, self.limit - events.len() as u64).await?;
            let head = page["head"].as_u64().unwrap_or_default();
            let found = json::items(&page["events"]);
            events.extend_from_slice(found);
            match found.last().and_then(|event| event["seq"].as_u64()) {
                Some(last) if last < head && (events.len() as u64) < self.limit => from = Some(last + 1),
                _ => break head,
            }
        };

        self.output.format.print(json!({"head": head, "events": events}), || {
            say!("head: {head}");
            print_events(&events);
        })
    }
}

fn print_events(events: &[Value]) {
    const KEY_COLUMN: usize = 1;

    let mut header = vec!["SEQ", "TYPE", "AGE", "PAYLOAD"];
    let mut rows: Vec<_> = events.iter().map(event_row).collect();
    if events.iter().any(|event| event["key"].is_string()) {
        header.insert(KEY_COLUMN, "KEY");
        for (row, event) in rows.iter_mut().zip(events) {
            row.insert(KEY_COLUMN, json::text(&event["key"]));
        }
    }
    output::print_table(&header, rows);
}

fn event_row(event: &Value) -> Vec<String> {
    let published = json::text(&event["at"]).parse::<Timestamp>();
    let seconds = published.map(|time| Timestamp::now().duration_since(time).as_secs().max(0));
    let age = seconds.map(|seconds| output::show_duration(std::time::Duration::from_secs(seconds as u64)));
    let payload = STANDARD.decode(json::text(&event["payload"])).unwrap_or_default();
    vec![json::text(&event["seq"]), json::text(&event["type"]), age.unwrap_or_default(), preview(&payload)]
}

fn preview(payload: &[u8]) -> String {
    match output::as_text(payload) {
        None => format!("({} bytes of binary data)", payload.len()),
        Some(text) => match text.char_indices().nth(PREVIEW_CHARACTERS) {
            Some((end, _)) => format!("{}... ({} bytes)", &text[..end], payload.len()),
            None => text.to_owned(),
        },
    }
}

fn print_topics(topics: &[Value]) {
    let row = |topic: &Value| {
        let text = |key| json::text(&topic[key]);
        let with_lag = |trigger: &Value| format!("{}:{}", json::text(&trigger["name"]), trigger["lag"]);
        let triggers: Vec<_> = json::items(&topic["triggers"]).iter().map(with_lag).collect();
        vec![
            text("topic"),
            text("first"),
            text("head"),
            text("events"),
            text("bytes"),
            triggers.join(","),
            text("namespace"),
        ]
    };
    let header = ["NAME", "FIRST", "HEAD", "EVENTS", "BYTES", "TRIGGER:LAG", "NAMESPACE"];
    output::print_table(&header, topics.iter().map(row));
}
