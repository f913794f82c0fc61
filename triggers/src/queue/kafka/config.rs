//! Translates KEDA's Kafka settings into librdkafka's properties.
//!
//! Nothing is passed through by name: some of librdkafka's properties read files or load code.

use fissile_resources::{MessageQueueTrigger, Resource};
use rdkafka::{ClientConfig, error::KafkaError};

use crate::queue::{error::BrokerError, settings::Settings, tls};

pub(super) const ADDRESS_KEYS: &[&str] = &["bootstrapServers", "brokerList"];

/// librdkafka's default. It refuses a poll interval that is shorter than the session timeout.
const DEFAULT_MAX_POLL_INTERVAL_MS: u128 = 300_000;
/// More than a function's largest response, which leaves the real limit to the broker.
const MAX_MESSAGE_BYTES: usize = 17 << 20;
/// Each setting for TLS, with the property that takes it.
const TLS_PROPERTIES: [(&str, &str); 4] = [
    ("ca", "ssl.ca.pem"),
    ("cert", "ssl.certificate.pem"),
    ("key", "ssl.key.pem"),
    ("keyPassword", "ssl.key.password"),
];

pub(super) fn consumer(
    trigger: &MessageQueueTrigger,
    settings: &Settings,
) -> Result<ClientConfig, BrokerError> {
    let mut config = common(settings)?;
    let lease_ms = settings.lease_duration()?.as_millis();
    config
        .set("group.id", settings.get("consumerGroup").unwrap_or(trigger.uid()))
        // This also applies when retention has overtaken the group, where `latest` would skip all
        // that is left. A start at the latest message is committed instead: see `starting_offsets.rs`.
        .set("auto.offset.reset", "earliest")
        .set("session.timeout.ms", lease_ms.to_string())
        .set("max.poll.interval.ms", lease_ms.max(DEFAULT_MAX_POLL_INTERVAL_MS).to_string())
        .set("heartbeat.interval.ms", "2000")
        // librdkafka's timer commits only the offsets that we store, once their messages are finished.
        .set("enable.auto.offset.store", "false")
        .set("auto.commit.interval.ms", "500")
        .set("allow.auto.create.topics", "true")
        .set("queued.max.messages.kbytes", "4096")
        .set("fetch.queue.backoff.ms", "50")
        .set("statistics.interval.ms", "10000");
    Ok(config)
}

pub(super) fn producer(settings: &Settings) -> Result<ClientConfig, BrokerError> {
    let mut config = common(settings)?;
    config
        .set("acks", "all")
        // A partition's next message waits for this one, so lingering would gather nothing.
        .set("linger.ms", "0")
        .set("message.timeout.ms", "15000")
        .set("message.max.bytes", MAX_MESSAGE_BYTES.to_string())
        // This places keys as Java's client does.
        .set("partitioner", "murmur2_random");
    Ok(config)
}

/// The hosts in a list such as `a:9092, SSL://[::1]:9093`.
pub(super) fn bootstrap_hosts(settings: &Settings) -> Vec<&str> {
    let servers = settings.first_of(ADDRESS_KEYS).unwrap_or_default().split([',', ' ']);
    servers.filter(|server| !server.is_empty()).map(host_of).collect()
}

/// It reads a server as librdkafka does.
fn host_of(server: &str) -> &str {
    let address = server.split_once("://").map_or(server, |(_protocol, address)| address);
    let address = address.split('/').next().unwrap_or_default();
    let host = match address.rsplit_once(':') {
        Some((host, _port)) if !host.contains(':') || host.ends_with(']') => host,
        _ => address,
    };
    if host.is_empty() { "localhost" } else { host }
}

/// The address, credentials and TLS, which every client needs.
pub(super) fn common(settings: &Settings) -> Result<ClientConfig, BrokerError> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", settings.first_of(ADDRESS_KEYS).unwrap_or_default())
        .set("client.id", "fissile")
        .set("enable.metrics.push", "false")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "2000");

    let sasl = SaslMode::from_settings(settings)?;
    if let Some(mechanism) = sasl.mechanism {
        config
            .set("sasl.mechanism", mechanism)
            .set("sasl.username", settings.require("username")?)
            .set("sasl.password", settings.require("password")?);
    }

    let uses_tls = sasl.implies_tls || tls::is_enabled(settings)?;
    let protocol = match sasl.mechanism {
        Some(_) if uses_tls => "sasl_ssl",
        Some(_) => "sasl_plaintext",
        None if uses_tls => "ssl",
        None => "plaintext",
    };
    config.set("security.protocol", protocol);

    for (key, property) in TLS_PROPERTIES {
        if let Some(value) = settings.get(key) {
            config.set(property, value);
        }
    }
    Ok(config)
}

#[derive(Default)]
struct SaslMode {
    mechanism: Option<&'static str>,
    implies_tls: bool,
}

impl SaslMode {
    fn from_settings(settings: &Settings) -> Result<Self, BrokerError> {
        // `authMode` is the older spelling, in which one word also turns on TLS.
        let key = if settings.get("sasl").is_some() { "sasl" } else { "authMode" };
        let mode = settings.parse(key, "none, plaintext, scram_sha256 or scram_sha512", Self::parse)?;
        Ok(mode.unwrap_or_default())
    }

    fn parse(text: &str) -> Option<Self> {
        let name = text.trim_start_matches("sasl_").replace(['-', '_'], "");
        match name.as_str() {
            "none" => Some(Self { mechanism: None, implies_tls: false }),
            "plain" | "plaintext" => Some(Self { mechanism: Some("PLAIN"), implies_tls: false }),
            "ssl" | "sslplain" => Some(Self { mechanism: Some("PLAIN"), implies_tls: true }),
            "scramsha256" => Some(Self { mechanism: Some("SCRAM-SHA-256"), implies_tls: false }),
            "scramsha512" => Some(Self { mechanism: Some("SCRAM-SHA-512"), implies_tls: false }),
            _ => None,
        }
    }
}

/// An error's text. That of a bad property would quote the value, which may be a password.
pub(super) fn redacted_message(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, property, _value) => format!("{property}: {cause}"),
        error => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bootstrap_server_gives_its_host() {
        let mut settings = Settings::default();
        settings.set("bootstrapServers", "a:9092, SSL://b:1/x,c [::1]:9093,::2,:9092");
        assert_eq!(bootstrap_hosts(&settings), ["a", "b", "c", "[::1]", "::2", "localhost"]);
    }
}
