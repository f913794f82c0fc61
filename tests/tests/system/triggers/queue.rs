//! Message queue triggers against real servers. `.ci/install-servers` installs them.

use std::collections::BTreeSet;

use fissile_tests::{Platform, Project, assert_has, until};

use super::{
    brokers::{Azurite, Broker, Nats},
    deploy, reaches,
};

/// The example, on the broker that `flags` name to the platform, with `changes` to its trigger.
pub(super) async fn example(flags: &str, changes: &str) -> Platform {
    let platform = Platform::start_in(Project::default(), flags).await;
    deploy(&platform, "queue").await;
    platform.ok(&format!("mqt update --name orders --metadata lease=6s --pollinginterval 1 {changes}")).await;
    platform
}

/// The distinct messages that have been read from a topic.
pub(super) struct Collected(&'static str, BTreeSet<String>);

impl Collected {
    pub(super) fn new(topic: &'static str) -> Self {
        Self(topic, BTreeSet::new())
    }

    pub(super) async fn reach(&mut self, broker: &mut impl Broker, count: usize) -> &BTreeSet<String> {
        until(&format!("{count} messages on {}", self.0), async || {
            self.1.extend(broker.read(self.0).await);
            if self.1.len() >= count { Ok(()) } else { Err(self.1.len()) }
        })
        .await;
        &self.1
    }
}

pub(super) fn orders(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}

pub(super) fn shipped(count: usize) -> BTreeSet<String> {
    (0..count).map(|number| format!("shipped {number}")).collect()
}

async fn nothing_is_lost<B: Broker>(mut broker: B, count: usize) {
    let poison = "<not> a number & never will be";
    broker.publish("orders", [orders(0..10), vec![poison.into()], orders(10..count * 4 / 5)].concat()).await;
    let flags = format!("--broker '{}={}'", B::TYPE, broker.address());
    let mut platform = example(&flags, &format!("--mqtype {}", B::TYPE)).await;
    let mut responses = Collected::new("shipped");

    let seen = responses.reach(&mut broker, count / 5).await.len();
    platform.process.kill();
    assert!(seen < count * 4 / 5, "the kill came too late to show anything");
    broker.publish("orders", orders(count * 4 / 5..count)).await;
    platform.restart().await;

    let seen = responses.reach(&mut broker, count / 2).await.len();
    broker.stop().await;
    assert!(seen < count, "the restart came too late to show anything");
    reaches(&platform, "mqt get --name orders", "Ready", "BrokerUnavailable").await;
    broker.resume().await;

    assert!(*responses.reach(&mut broker, count).await == shipped(count));
    assert_eq!(*Collected::new("rejected").reach(&mut broker, 1).await, [poison.to_owned()].into());
    platform.ok("mqt wait --name orders").await;
    assert_has(
        &platform.metrics().await,
        &["fission_mqt_subscriptions 1", "fission_mqt_messages_processed_total"],
    );
}

/// Makes or replaces the secret `login`, from files as a user would.
async fn set_login(platform: &Platform, settings: &[(&str, &str)]) {
    let mut flags = String::new();
    for (key, value) in settings {
        platform.write(key, format!("{}\n", value.trim_end()).replace('\n', "\r\n"));
        flags += &format!(" --from-file {key}");
    }
    platform.ok("secret delete --name login --ignorenotfound").await;
    reaches(platform, "mqt get --name orders", "Ready", "SecretNotFound").await;
    platform.ok(&format!("secret create --name login {flags}")).await;
}

/// Settings, and what the refusal of them says if they are refused.
type Login<'a> = (&'a [(&'a str, &'a str)], Option<&'a str>);

/// Each refused login names its cause, and each accepted one carries a message.
async fn try_logins(platform: &Platform, broker: &mut impl Broker, logins: &[Login<'_>]) {
    let mut responses = Collected::new("shipped");
    let mut count = 0;
    for (settings, refusal) in logins {
        set_login(platform, settings).await;
        if let Some(cause) = refusal {
            until(cause, async || {
                let message = reaches(platform, "mqt get --name orders", "Ready", "BrokerUnavailable").await;
                if message.to_lowercase().contains(cause) { Ok(()) } else { Err(message) }
            })
            .await;
            continue;
        }
        reaches(platform, "mqt get --name orders", "Ready", "Subscribed").await;
        broker.publish("orders", orders(count..count + 1)).await;
        count += 1;
        assert_eq!(*responses.reach(broker, count).await, shipped(count));
    }
    assert!(!platform.process.log().contains("hush"), "a password was logged");
}

#[tokio::test]
#[ignore = "needs .ci/install-servers"]
async fn nats_loses_none_of_10_000_messages_to_a_kill_and_a_restart() {
    nothing_is_lost(Nats::start().await, 10_000).await;
}

#[tokio::test]
#[ignore = "needs .ci/install-servers"]
async fn nats_takes_mutual_tls_passwords_and_nkeys() {
    let (mut nats, seed) = Nats::start_secured().await;
    let platform = example("", &format!("--metadata natsServer={} --secret login", nats.address())).await;
    let identity = nats.identity.clone();
    let ca = ("ca", &*identity.ca);
    let cert = ("cert", &*identity.cert);
    let key = ("key", &*identity.key);
    let logins: &[(&[_], _)] = &[
        (&[("tls", "enable"), cert, key, ("username", "user"), ("password", "hush")], Some("certificate")),
        (&[ca, cert, key, ("username", "user"), ("password", "hush-not")], Some("authorization")),
        (&[ca, cert, key, ("username", "user"), ("password", "hush")], None),
        (&[ca, cert, key, ("nkey", &seed)], None),
    ];
    try_logins(&platform, &mut nats, logins).await;
}

#[tokio::test]
#[ignore = "needs .ci/install-servers"]
async fn nats_makes_streams_only_for_nats_streaming_triggers() {
    let mut nats = Nats::start().await;
    let platform =
        example(&format!("--broker stan={}", nats.address()), "--topic old.in --resptopic old.out").await;
    assert_has(
        &reaches(&platform, "mqt get --name orders", "Ready", "BrokerUnavailable").await,
        &["no stream"],
    );
    platform
        .ok("mqt update --name orders --mqtype stan --metadata durableName=due --metadata clusterId=x")
        .await;
    platform.ok("mqt wait --name orders").await;
    nats.publish("old.in", orders(0..3)).await;
    assert_eq!(*Collected::new("old.out").reach(&mut nats, 3).await, shipped(3));
}

/// The call lasts longer than the lease, and there is room for a second delivery.
async fn a_slow_call_keeps_its_message<B: Broker>(mut broker: B) {
    let flags = format!("--broker '{}={}'", B::TYPE, broker.address());
    let platform = example(&flags, &format!("--mqtype {} --function slow", B::TYPE)).await;
    let record = platform.path("calls");
    platform.write("slow.sh", format!("echo call >> '{}'; sleep 9; printf done", record.display()));
    broker.publish("orders", orders(0..1)).await;
    reaches(&platform, "mqt get --name orders", "Delivering", "FunctionUnavailable").await;
    platform.ok("env create --name sh --image fission/binary-env --poolsize 1").await;
    platform.ok("fn create --name slow --env sh --code slow.sh").await;
    Collected::new("shipped").reach(&mut broker, 1).await;
    assert_eq!(std::fs::read_to_string(record).unwrap(), "call\n");
}

#[tokio::test]
#[ignore = "needs .ci/install-servers"]
async fn leases_are_renewed_while_a_function_is_missing_or_slow() {
    let (nats, azurite) = tokio::join!(Nats::start(), Azurite::start());
    tokio::join!(a_slow_call_keeps_its_message(nats), a_slow_call_keeps_its_message(azurite));
}

/// Azurite takes longer over each request the more messages it holds.
#[tokio::test]
#[ignore = "needs .ci/install-servers"]
async fn azure_loses_none_of_500_messages_to_a_kill_and_a_restart() {
    nothing_is_lost(Azurite::start().await, 500).await;
}

#[tokio::test]
#[ignore = "needs .ci/install-servers"]
async fn azure_takes_tls_keys_and_shared_access_signatures() {
    let mut azurite = Azurite::start_secured().await;
    let platform =
        example("", "--mqtype azure-queue --metadata connectionFromEnv=STORAGE --secret login").await;
    let identity = azurite.identity.clone();
    let keyed = azurite.address();
    let signed = azurite.signed_address("rwdlacup");
    let wrong = keyed.replace("AccountKey=", "AccountKey=hush");
    let logins: &[(&[_], _)] = &[
        (&[("STORAGE", &*keyed)], Some("certificate")),
        (&[("STORAGE", &wrong), ("ca", &identity.ca)], Some("403")),
        (&[("STORAGE", &keyed), ("ca", &identity.ca)], None),
        (&[("STORAGE", &signed), ("ca", &identity.ca)], None),
    ];
    try_logins(&platform, &mut azurite, logins).await;
    platform.ok("mqt update --name orders --errortopic '' --maxretries 0").await;
    platform.ok("mqt wait --name orders").await;
    azurite.publish("orders", vec!["poison".into()]).await;
    Collected::new("orders-poison").reach(&mut azurite, 1).await;
}

#[cfg(feature = "kafka")]
mod kafka {
    use super::{super::brokers::Kafka, *};

    #[tokio::test]
    #[ignore = "needs .ci/install-servers"]
    async fn gets_the_events_that_are_published_to_it_even_while_it_is_away() {
        let mut kafka = Kafka::start().await;
        let flags = format!("--broker kafka={}", kafka.address());
        let mut platform = Platform::start_in(Project::default(), &flags).await;
        let mut published = Collected::new("orders");
        platform.ok("topic publish --mqtype kafka --topic orders --key a --data 0").await;
        published.reach(&mut kafka, 1).await;

        kafka.stop().await;
        platform.ok("topic publish --mqtype kafka --topic orders --data 1").await;
        kafka.resume().await;
        published.reach(&mut kafka, 2).await;

        platform.restart().await;
        platform.ok("topic publish --mqtype kafka --topic orders --data 2").await;
        assert_eq!(*published.reach(&mut kafka, 3).await, BTreeSet::from_iter(orders(0..3)));
    }

    #[tokio::test]
    #[ignore = "needs .ci/install-servers"]
    async fn loses_none_of_10_000_messages_to_a_kill_and_a_restart() {
        nothing_is_lost(Kafka::start().await, 10_000).await;
    }

    #[tokio::test]
    #[ignore = "needs .ci/install-servers"]
    async fn takes_sasl_over_mutual_tls_and_shares_a_topic_within_a_group() {
        let mut kafka = Kafka::start().await;
        let secured = format!("--metadata bootstrapServers={} --secret login", kafka.secured_address());
        let platform = example("", &format!("--mqtype kafka --metadata consumerGroup=g {secured}")).await;
        let identity = kafka.identity.clone();
        let ca = ("ca", &*identity.ca);
        let cert = ("cert", &*identity.cert);
        let key = ("key", &*identity.key);
        let user = ("username", "user");
        let password = ("password", "hush");
        let plain = ("sasl", "plaintext");
        let logins: &[(&[_], _)] = &[
            (&[("tls", "enable"), plain, user, password], Some("certificate")),
            (&[ca, cert, key, plain, user, ("password", "hush-not")], Some("authentication")),
            (&[ca, cert, key, plain, user, password], None),
            (&[ca, cert, key, ("sasl", "scram_sha512"), user, password], None),
        ];
        try_logins(&platform, &mut kafka, logins).await;

        let second = "mqt create --name second --function ship --topic orders --resptopic also-shipped";
        platform.ok(&format!("{second} --metadata consumerGroup=g {secured}")).await;
        let mut count = 2;
        until("the second member to get a share", async || {
            kafka.publish("orders", orders(count..count + 4)).await;
            count += 4;
            kafka.read("also-shipped").await.pop().ok_or("none yet")
        })
        .await;
        until("the group to commit all", async || {
            Some(kafka.committed("g", "orders")).filter(|it| *it == count).ok_or("not yet")
        })
        .await;
        // With the group settled, each message goes to one member.
        let mut answers = Vec::new();
        kafka.publish("orders", orders(9000..9040)).await;
        until("the last answers", async || {
            answers.extend([kafka.read("shipped").await, kafka.read("also-shipped").await].concat());
            answers.retain(|answer| answer.len() == "shipped 9000".len() && answer.starts_with("shipped 9"));
            (answers.len() >= 40 && kafka.committed("g", "orders") == count + 40)
                .then_some(())
                .ok_or(answers.len())
        })
        .await;
        assert_eq!((answers.len(), answers.iter().collect::<BTreeSet<_>>().len()), (40, 40));
    }
}
