//! NATS JetStream, read through a durable pull consumer.

use std::{sync::Arc, time::Duration};

use async_nats::{
    ConnectOptions, HeaderMap, HeaderName, HeaderValue, ServerAddr,
    connection::State,
    header::NATS_MESSAGE_ID,
    jetstream::{
        self, AckKind, ErrorCode,
        consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
        context::{GetStreamByNameErrorKind, PublishError, PublishErrorKind},
        stream,
    },
};
use async_trait::async_trait;
use fissile_resources::{MessageQueueTrigger, Resource};
use futures_util::StreamExt;
use percent_encoding::percent_decode_str;
use tokio::{sync::Mutex, time::timeout};

use super::{
    broker::{Broker, BrokerError, Delivery, Driver, Message, Receipt, lag_gauge},
    settings::Settings,
    tls,
};

pub(super) const DRIVER: Driver = Driver {
    types: &["nats-jetstream", "nats", "nats-streaming", "stan"],
    address_keys: &["natsServer"],
    connect: |trigger, settings| Box::pin(connect(trigger, settings)),
};

const IDLE_WAIT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

struct Nats {
    context: jetstream::Context,
    stream: Option<String>,
    /// NATS Streaming made a channel on first use, so for its triggers we make the stream.
    makes_streams: bool,
    config: pull::Config,
    /// Looked up again after an error, in case a restarted server has lost it.
    consumer: Mutex<Option<PullConsumer>>,
    lag: metrics::Gauge,
}

async fn connect(trigger: &MessageQueueTrigger, settings: &Settings) -> Result<Arc<dyn Broker>, BrokerError> {
    let servers = settings.require("natsServer")?.split(',').map(|server| server.trim().parse());
    let servers: Vec<ServerAddr> = servers.collect::<Result<_, _>>().map_err(|_| {
        BrokerError::Invalid("the setting natsServer is not a list of URLs such as nats://HOST:4222".into())
    })?;
    let name = settings.any(&["consumer", "fissionConsumer", "durableName"]);
    let own_name = || format!("fissile-{}", digest(&format!("{} {}", trigger.uid(), trigger.spec.topic)));
    let config = pull::Config {
        durable_name: Some(name.map_or_else(own_name, str::to_owned)),
        description: Some(format!("{}/{}", trigger.namespace(), trigger.name())),
        filter_subject: trigger.spec.topic.clone(),
        deliver_policy: if settings.starts_at_latest()? { DeliverPolicy::New } else { DeliverPolicy::All },
        ack_policy: AckPolicy::Explicit,
        ack_wait: settings.lease()?,
        ..pull::Config::default()
    };
    let options =
        options(settings, &servers)?.name(format!("fissile {}/{}", trigger.namespace(), trigger.name()));
    let nats = Nats {
        context: jetstream::new(options.connect(servers).await.map_err(BrokerError::unavailable)?),
        stream: settings.get("stream").map(str::to_owned),
        makes_streams: matches!(&*trigger.spec.message_queue_type, "nats-streaming" | "stan"),
        config,
        consumer: Mutex::default(),
        lag: lag_gauge(trigger, 0),
    };
    *nats.consumer.lock().await = Some(nats.find_consumer().await?);
    Ok(Arc::new(nats))
}

fn options(settings: &Settings, servers: &[ServerAddr]) -> Result<ConnectOptions, BrokerError> {
    let mut options = ConnectOptions::new().ping_interval(Duration::from_secs(10));
    if tls::is_wanted(settings)? {
        options = options.require_tls(true).tls_client_config(tls::client_config(settings)?);
    }
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let in_url = servers.iter().find_map(|server| Some((server.username()?, server.password())));
    Ok(if let Some(file) = settings.get("creds") {
        let invalid = |_| BrokerError::Invalid("the setting creds is not a NATS credentials file".into());
        options.credentials(&format!("{file}\n")).map_err(invalid)?
    } else if let Some(seed) = settings.get("nkey") {
        options.nkey(seed.to_owned())
    } else if let Some(token) = settings.get("token") {
        options.token(token.to_owned())
    } else if let Some(user) = settings.get("username") {
        options.user_and_password(user.to_owned(), settings.require("password")?.to_owned())
    } else {
        match in_url {
            Some((user, Some(password))) => options.user_and_password(decode(user), decode(password)),
            Some((token, None)) => options.token(decode(token)),
            None => options,
        }
    })
}

impl Nats {
    async fn find_consumer(&self) -> Result<PullConsumer, BrokerError> {
        let subject = &self.config.filter_subject;
        let stream = match &self.stream {
            Some(stream) => stream.clone(),
            None => match self.context.stream_by_subject(subject).await {
                Ok(stream) => stream,
                Err(error) if error.kind() == GetStreamByNameErrorKind::NotFound => {
                    self.make_stream(subject).await?
                }
                Err(error) => return Err(BrokerError::unavailable(error)),
            },
        };
        let stream = self.context.get_stream(stream).await.map_err(BrokerError::unavailable)?;
        let name = self.config.durable_name.as_deref().unwrap_or_default();
        let consumer = stream.get_or_create_consumer(name, self.config.clone()).await;
        let consumer = consumer.map_err(BrokerError::unavailable)?;
        // A consumer that exists is used as it is, and may not be what the trigger describes.
        let found = &consumer.cached_info().config;
        let objection = if found.ack_policy != AckPolicy::Explicit {
            "doesn't take explicit acknowledgements, so it would lose messages".to_owned()
        } else if !found.filter_subject.is_empty() && found.filter_subject != *subject {
            format!("reads {:?}, not the trigger's topic", found.filter_subject)
        } else {
            return Ok(consumer);
        };
        Err(BrokerError::Unavailable(format!("the consumer {name:?} {objection}")))
    }

    /// Gives it the limits that a NATS Streaming channel had.
    async fn make_stream(&self, subject: &str) -> Result<String, BrokerError> {
        if !self.makes_streams {
            return Err(BrokerError::Unavailable(format!("no stream holds the subject {subject:?}")));
        }
        let name = format!("fissile-{}", digest(subject));
        let config = stream::Config {
            name: name.clone(),
            description: Some(subject.to_owned()),
            subjects: vec![subject.to_owned()],
            max_messages: 1_000_000,
            ..stream::Config::default()
        };
        self.context.get_or_create_stream(config).await.map_err(BrokerError::unavailable)?;
        Ok(name)
    }

    /// A batch lasts until it is full, so the one that waits asks for a single message.
    async fn pull(&self, consumer: &PullConsumer, room: usize) -> Result<Vec<Delivery>, BrokerError> {
        let waiting = consumer.fetch().max_messages(room).messages().await;
        let deliveries = self.collect(consumer, waiting.map_err(BrokerError::unavailable)?).await?;
        if !deliveries.is_empty() {
            return Ok(deliveries);
        }
        let next = consumer.batch().max_messages(1).expires(IDLE_WAIT).messages().await;
        self.collect(consumer, next.map_err(BrokerError::unavailable)?).await
    }

    async fn collect(
        &self,
        consumer: &PullConsumer,
        mut batch: pull::Batch,
    ) -> Result<Vec<Delivery>, BrokerError> {
        let (mut deliveries, lease) = (Vec::new(), consumer.cached_info().config.ack_wait);
        let failure = loop {
            match timeout(REPLY_TIMEOUT, batch.next()).await {
                Ok(Some(Ok(message))) => deliveries.push(self.delivery(message, lease)),
                Ok(None) => return Ok(deliveries),
                Ok(Some(Err(error))) => break error.to_string(),
                Err(_) => break "the server does not answer".to_owned(),
            }
        };
        if deliveries.is_empty() { Err(BrokerError::Unavailable(failure)) } else { Ok(deliveries) }
    }

    fn delivery(&self, source: jetstream::Message, lease: Duration) -> Delivery {
        let mut message = Message { body: source.payload.clone(), ..Message::default() };
        if let Ok(info) = source.info() {
            self.lag.set(info.pending as f64);
            // The time tells apart the messages of a stream that was deleted and made again.
            message.id =
                format!("{}/{}/{}", info.stream, info.stream_sequence, info.published.unix_timestamp());
        }
        for (name, values) in source.headers.iter().flat_map(HeaderMap::iter) {
            message.headers.extend(values.iter().map(|value| (name.to_string(), value.to_string().into())));
        }
        Delivery { message, receipt: Box::new(Claim { source, lease }) }
    }

    async fn store(&self, subject: &str, message: &Message) -> Result<(), PublishError> {
        let mut headers = HeaderMap::new();
        // Those that start with `Nats-` would be orders to the server.
        for (name, value) in message.headers.iter().filter(|(name, _)| !name.starts_with("Nats-")) {
            let value = String::from_utf8_lossy(value).parse::<HeaderValue>();
            if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value) {
                headers.append(name, value);
            }
        }
        // Without headers a message can be as large as the server allows.
        if !headers.is_empty() {
            headers.insert(NATS_MESSAGE_ID, digest(&message.id));
        }
        self.context
            .publish_with_headers(subject.to_owned(), headers, message.body.clone())
            .await?
            .await
            .map(drop)
    }
}

/// A short text that is legal in a name or a header, whatever `text` holds.
fn digest(text: &str) -> String {
    fissile_protocol::signing::digest(text.as_bytes())[..12]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[async_trait]
impl Broker for Nats {
    async fn receive(&self, room: usize) -> Result<Vec<Delivery>, BrokerError> {
        let mut kept = self.consumer.lock().await;
        let known = kept.take();
        self.check().await?;
        let consumer = match known {
            Some(consumer) => consumer,
            None => self.find_consumer().await?,
        };
        let deliveries = self.pull(&consumer, room).await?;
        *kept = Some(consumer);
        Ok(deliveries)
    }

    async fn check(&self) -> Result<(), BrokerError> {
        match self.context.client().connection_state() {
            State::Connected => Ok(()),
            _ => Err(BrokerError::Unavailable("the connection to the server is lost".into())),
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), BrokerError> {
        let mut stored = self.store(topic, message).await;
        if stored.as_ref().is_err_and(|error| error.kind() == PublishErrorKind::StreamNotFound) {
            self.make_stream(topic).await?;
            stored = self.store(topic, message).await;
        }
        stored.map_err(|error| {
            let from_server =
                std::error::Error::source(&error).and_then(|it| it.downcast_ref::<jetstream::Error>());
            let too_large = error.kind() == PublishErrorKind::MaxPayloadExceeded
                || from_server.is_some_and(|it| it.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM);
            if too_large {
                BrokerError::Invalid(crate::describe(&error))
            } else {
                BrokerError::unavailable(error)
            }
        })
    }
}

struct Claim {
    source: jetstream::Message,
    lease: Duration,
}

#[async_trait]
impl Receipt for Claim {
    fn lease(&self) -> Option<Duration> {
        Some(self.lease).filter(|lease| !lease.is_zero())
    }

    async fn renew(&mut self) -> Result<(), BrokerError> {
        self.source.ack_with(AckKind::Progress).await.map_err(|error| BrokerError::unavailable(&*error))
    }

    async fn acknowledge(&mut self) -> Result<(), BrokerError> {
        let confirmed =
            timeout(REPLY_TIMEOUT, self.source.double_ack()).await.map_err(BrokerError::unavailable)?;
        confirmed.map_err(|error| BrokerError::unavailable(&*error))
    }
}
