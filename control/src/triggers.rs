//! Runs timers, message queue triggers and watch triggers. Only the leading daemon may.

use std::sync::Arc;

use fissile_egress::EgressRules;
use fissile_invoke::Invoker;
use fissile_resources::Store;
use fissile_tasks::{Health, Supervisor};
use fissile_triggers::{PlatformBrokers, run_queues, run_timers, run_topics, run_watches};
use fissile_work::Work;
use tokio_util::sync::{CancellationToken, DropGuard};

/// The brokers for message queue triggers that name none.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct BrokerOptions {
    /// The broker for the message queue triggers of a type that name none, such as kafka=HOST:9092
    #[arg(long = "broker", value_name = "TYPE=ADDRESS", value_parser = broker_address)]
    #[arg(env = "FISSILE_BROKERS", hide_env_values = true, value_delimiter = ' ')]
    addresses: Vec<PlatformBrokers>,
    /// The secret with that broker's credentials and other settings, which may include its address
    #[arg(long = "broker-secret", value_name = "TYPE=NAMESPACE/NAME", value_parser = broker_secret)]
    #[arg(env = "FISSILE_BROKER_SECRETS", value_delimiter = ' ')]
    secrets: Vec<PlatformBrokers>,
}

impl BrokerOptions {
    pub(crate) fn combined(&self, egress: EgressRules) -> PlatformBrokers {
        self.addresses
            .iter()
            .chain(&self.secrets)
            .cloned()
            .fold(PlatformBrokers::default(), PlatformBrokers::and)
            .with_egress(egress)
    }
}

fn broker_address(text: &str) -> Result<PlatformBrokers, String> {
    let (broker_type, address) = text.split_once('=').ok_or("expected TYPE=ADDRESS")?;
    PlatformBrokers::at(broker_type, address).map_err(|error| error.to_string())
}

fn broker_secret(text: &str) -> Result<PlatformBrokers, String> {
    let expected = "expected TYPE=NAMESPACE/NAME";
    let (broker_type, secret) = text.split_once('=').ok_or(expected)?;
    let (namespace, name) = secret.split_once('/').ok_or(expected)?;
    PlatformBrokers::in_secret(broker_type, namespace, name).map_err(|error| error.to_string())
}

/// What triggers need beside the store and a router.
pub(crate) struct TriggerParts {
    /// Where watch triggers look. On one machine there is nothing to watch.
    pub(crate) watched_cluster: Option<Store>,
    /// Where message queue triggers keep the records of their consumers.
    pub(crate) platform_namespace: String,
    /// Signs the requests to the router.
    pub(crate) internal_secret: String,
    pub(crate) brokers: PlatformBrokers,
}

/// Timers, message queue triggers and watches at work. Dropping it ends them at once.
pub(crate) struct Triggers {
    stop: DropGuard,
    tasks: Supervisor,
}

impl Triggers {
    pub(crate) fn start(
        work: &Work,
        parts: &TriggerParts,
        invoker: Arc<dyn Invoker>,
        health: &Health,
    ) -> Self {
        let store = work.resources();
        let stop = CancellationToken::new();
        let mut tasks = Supervisor::new(health, &stop);

        tasks.spawn_restarting("timers", {
            let work = work.clone();
            let stop = stop.clone();
            move || run_timers(work.clone(), stop.clone())
        });
        tasks.spawn_restarting("message queues", {
            let store = store.clone();
            let namespace = parts.platform_namespace.clone();
            let brokers = parts.brokers.clone();
            let invoker = invoker.clone();
            let stop = stop.clone();
            move || {
                run_queues(store.clone(), namespace.clone(), brokers.clone(), invoker.clone(), stop.clone())
            }
        });
        tasks.spawn_restarting("topic triggers", {
            let work = work.clone();
            let invoker = invoker.clone();
            let stop = stop.clone();
            move || run_topics(work.clone(), invoker.clone(), stop.clone())
        });
        tasks.spawn_restarting("watches", {
            let work = work.clone();
            let cluster = parts.watched_cluster.clone();
            let stop = stop.clone();
            move || run_watches(work.clone(), cluster.clone(), stop.clone())
        });

        Self { stop: stop.drop_guard(), tasks }
    }

    /// Takes no more events, and gives those in flight a few seconds.
    pub(crate) async fn stop(mut self) {
        drop(self.stop);
        self.tasks.join().await;
    }
}
