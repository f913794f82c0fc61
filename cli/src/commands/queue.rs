//! `fissile mqtrigger`.

use anyhow::{Result, ensure};
use clap::{Arg, Args, Command};
use fissile_resources::{FunctionReference, Kind, MessageQueueTrigger, TopicReference};

use super::{
    resource::{ObjectEdit, StandardHelp, StandardKind, TableRow},
    target::{TriggerTargetFlags, require_function_or_workflow},
};
use crate::{
    arguments::{
        flags::{MetadataFlags, set_if_given},
        values,
    },
    objects::{
        self, conditions,
        queue_triggers::{self, PARALLELISM},
    },
    output,
    platform::{Context, Platform},
};

const EXAMPLES: &str = "\
Examples:
  fissile mqt create --name photos --function resize --mqtype statestore --topic photos --parallelism 8
  fissile mqt create --name orders --function ship --mqtype nats-jetstream --topic orders.new \\
    --resptopic orders.shipped --errortopic orders.failed --maxretries 3 \\
    --metadata natsServer=nats://localhost:4222
  fissile mqt create --name clicks --function count --mqtype kafka --topic clicks \\
    --metadata bootstrapServers=kafka:9093 --secret kafka-login";

#[derive(Args)]
pub(crate) struct QueueFlags {
    /// The function to call
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    target: TriggerTargetFlags,
    /// The broker: kafka, nats-jetstream, stan, azure-storage-queue, or statestore for the platform's own topics
    #[arg(long = "mqtype", value_name = "TYPE")]
    broker_type: Option<String>,
    /// Which of Fission's two sets of request headers the function expects
    #[arg(long = "mqtkind", value_name = "KIND", value_parser = ["keda", "fission"])]
    trigger_kind: Option<String>,
    /// The topic, subject or queue to read
    #[arg(long)]
    topic: Option<String>,
    /// Where the function's responses go
    #[arg(long = "resptopic", value_name = "TOPIC")]
    response_topic: Option<String>,
    /// Where the messages go that the function fails on [default: <topic>-poison; for statestore, the dead letters]
    #[arg(long = "errortopic", value_name = "TOPIC")]
    error_topic: Option<String>,
    /// Attempts after the first; without --errortopic, 0 means 3
    #[arg(long = "maxretries", value_name = "N")]
    max_retries: Option<u32>,
    /// The request's content type
    #[arg(short, long = "contenttype", value_name = "TYPE")]
    content_type: Option<String>,
    /// A setting of the broker, such as bootstrapServers=HOST:9092; an empty value removes it
    #[arg(long = "metadata", value_name = "KEY=VALUE", value_parser = values::pair)]
    broker_settings: Vec<(String, String)>,
    /// Events that are delivered at once, for statestore [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    parallelism: Option<u16>,
    /// The secret with more settings, such as credentials
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// The longest pause between looks at an empty Azure queue
    #[arg(long = "pollinginterval", value_name = "SECONDS")]
    polling_interval: Option<u32>,
    /// Caps the default of 8 messages at once; `--metadata concurrency=N` sets it outright
    #[arg(long = "maxreplicacount", value_name = "N")]
    max_replica_count: Option<u32>,
    /// Kept for KEDA; it has no effect
    #[arg(long = "minreplicacount", value_name = "N")]
    min_replica_count: Option<u32>,
    /// Kept for KEDA; it has no effect
    #[arg(long = "cooldownperiod", value_name = "SECONDS")]
    cooldown_period: Option<u32>,
    #[command(flatten)]
    metadata: MetadataFlags,
}

impl StandardKind for QueueFlags {
    const HELP: StandardHelp = StandardHelp {
        create: "Create a message queue trigger",
        get: "Show a message queue trigger",
        update: "Change the settings that are given",
        delete: "Delete a message queue trigger",
        list: "List message queue triggers",
        wait: "Wait until a trigger meets a condition",
        name_flag: "The trigger's name [default: a UUID]",
        examples: EXAMPLES,
    };

    fn configure_create(create: Command) -> Command {
        // A statestore trigger reads none of KEDA's fields, so it gets no defaults for them.
        let keda_default = |value: &'static str| {
            move |flag: Arg| {
                flag.default_value(value).default_value_if("broker_type", TopicReference::STATESTORE, None)
            }
        };
        require_function_or_workflow(create)
            .mut_arg("topic", |flag| flag.required(true))
            .mut_arg("broker_type", |flag| flag.default_value("kafka"))
            .mut_arg("trigger_kind", |flag| flag.default_value("keda"))
            .mut_arg("max_retries", |flag| flag.default_value("0"))
            .mut_arg("content_type", |flag| flag.default_value("application/json"))
            .mut_arg("polling_interval", keda_default("30"))
            .mut_arg("cooldown_period", keda_default("300"))
            .mut_arg("min_replica_count", keda_default("0"))
            .mut_arg("max_replica_count", keda_default("100"))
    }

    async fn after_write(context: &Context, name: &str) -> Result<()> {
        queue_triggers::warn_if_without_broker(context.platform().await?, name).await;
        Ok(())
    }
}

impl ObjectEdit for QueueFlags {
    type Object = MessageQueueTrigger;

    fn apply(&self, trigger: &mut MessageQueueTrigger) -> Result<()> {
        self.metadata.apply(&mut trigger.metadata);
        let spec = &mut trigger.spec;
        set_if_given(&mut spec.function_ref, &self.function.as_deref().map(FunctionReference::named));
        self.target.apply(&mut spec.function_ref)?;
        set_if_given(&mut spec.message_queue_type, &self.broker_type);
        set_if_given(&mut spec.mqt_kind, &self.trigger_kind);
        set_if_given(&mut spec.topic, &self.topic);
        set_if_given(&mut spec.response_topic, &self.response_topic);
        set_if_given(&mut spec.error_topic, &self.error_topic);
        set_if_given(&mut spec.max_retries, &self.max_retries);
        set_if_given(&mut spec.content_type, &self.content_type);
        set_if_given(&mut spec.secret, &self.secret);
        set_if_given(&mut spec.polling_interval, &self.polling_interval.map(i64::from));
        set_if_given(&mut spec.cooldown_period, &self.cooldown_period.map(i64::from));
        set_if_given(&mut spec.min_replica_count, &self.min_replica_count.map(i64::from));
        set_if_given(&mut spec.max_replica_count, &self.max_replica_count.map(i64::from));

        for (key, value) in &self.broker_settings {
            if value.is_empty() {
                spec.metadata.remove(key);
            } else {
                spec.metadata.insert(key.clone(), value.clone());
            }
        }
        if let Some(count) = self.parallelism {
            ensure!(
                spec.message_queue_type == TopicReference::STATESTORE,
                "--parallelism is for --mqtype statestore; other brokers take `--metadata concurrency=N`"
            );
            spec.metadata.insert(PARALLELISM.into(), count.to_string());
        }
        Ok(())
    }

    async fn check(&self, platform: &Platform, trigger: &MessageQueueTrigger) -> Result<()> {
        if let Some(function) = &self.function {
            objects::warn_if_missing(platform, Kind::FUNCTION, function).await;
        }
        self.target.warn_if_missing(platform, &trigger.spec.function_ref).await;
        for field in queue_triggers::unknown_settings(trigger) {
            warn!("{field} {}", queue_triggers::UNKNOWN_SETTING);
        }
        // An empty name removes the secret.
        if let Some(secret) = self.secret.as_deref().filter(|name| !name.is_empty()) {
            objects::warn_if_missing(platform, Kind::SECRET, secret).await;
        }
        Ok(())
    }
}

impl TableRow for MessageQueueTrigger {
    const NOUN: &str = "trigger";
    const COLUMNS: &[&str] = &[
        "FUNCTION_NAME",
        "MESSAGE_QUEUE_TYPE",
        "TOPIC",
        "RESPONSE_TOPIC",
        "ERROR_TOPIC",
        "MAX_RETRIES",
        "PUB_MSG_CONTENT_TYPE",
        "READY",
    ];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        vec![
            spec.function_ref.qualified_name(),
            spec.message_queue_type.clone(),
            spec.topic.clone(),
            spec.response_topic.clone(),
            spec.error_topic.clone(),
            spec.max_retries.to_string(),
            spec.content_type.clone(),
            conditions::readiness_with_reason(&self.status.conditions),
        ]
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let mut details = Vec::new();
        if self.spec.message_queue_type == TopicReference::STATESTORE {
            let parallelism = self.spec.metadata.get(PARALLELISM).map_or("1", String::as_str);
            details.push(("Parallelism:", output::on_one_line(parallelism)));
        }
        if let Some(trouble) = conditions::first_trouble(&self.status.conditions) {
            details.push(("Cause:", output::on_one_line(&trouble.message)));
        }
        details
    }
}
