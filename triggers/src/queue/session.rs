//! Connects to a broker with one set of settings, and keeps a bounded number of messages in flight.

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use fissile_invoke::Invoker;
use fissile_resources::MessageQueueTrigger;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    broker::{Broker, Driver},
    cleanup::ConsumerCleanup,
    dispatcher::Dispatcher,
    error::BrokerError,
    metrics::subscriptions_gauge,
    settings::Settings,
};
use crate::{retry, status::StatusReporter};

const DEFAULT_CONCURRENCY: usize = 8;
const MAX_CONCURRENCY: usize = 1000;
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Session {
    pub(super) trigger: MessageQueueTrigger,
    pub(super) driver: &'static Driver,
    pub(super) settings: Settings,
    pub(super) invoker: Arc<dyn Invoker>,
    pub(super) reporter: StatusReporter,
    pub(super) cleanup: Arc<ConsumerCleanup>,
    pub(super) stop: CancellationToken,
}

impl Session {
    /// Runs until the session is told to stop, or its settings turn out to be invalid.
    pub(super) async fn run(self) {
        let concurrency = match self.concurrency() {
            Ok(concurrency) => concurrency,
            Err(error) => return self.report_error(&error),
        };
        let broker = match self.stop.run_until_cancelled(self.subscribe_with_retries()).await {
            Some(Ok(broker)) => broker,
            Some(Err(error)) => return self.report_error(&error),
            None => return,
        };
        self.report_subscribed();

        let subscriptions = subscriptions_gauge();
        subscriptions.increment(1);
        self.receive_until_stopped(&broker, concurrency).await;
        subscriptions.decrement(1);

        // Every message in flight has ended by now, so closing sends the last acknowledgements.
        broker.close().await;
    }

    /// How many messages may be in flight.
    fn concurrency(&self) -> Result<usize, BrokerError> {
        let configured = self.settings.parse("concurrency", "a number from 1 to 1000", |text| {
            text.parse().ok().filter(|number| (1..=MAX_CONCURRENCY).contains(number))
        })?;
        if let Some(concurrency) = configured {
            return Ok(concurrency);
        }

        // Under KEDA each replica takes one message at a time, so `maxReplicaCount` bounds the default.
        match self.trigger.spec.max_replica_count.map(usize::try_from) {
            Some(Ok(replicas)) if replicas > 0 => Ok(DEFAULT_CONCURRENCY.min(replicas)),
            _ => Ok(DEFAULT_CONCURRENCY),
        }
    }

    /// Retries for as long as the broker is unavailable.
    async fn subscribe_with_retries(&self) -> Result<Arc<dyn Broker>, BrokerError> {
        let subscribe = || self.subscribe();
        subscribe
            .retry(retry::fast_backoff())
            .when(|error| matches!(error, BrokerError::Unavailable(_)))
            .notify(|error, _delay| self.report_error(error))
            .await
    }

    async fn subscribe(&self) -> Result<Arc<dyn Broker>, BrokerError> {
        let broker = (self.driver.connect)(&self.trigger, &self.settings).await?;
        // The consumer is recorded before it is made, so that a kill can't leave one without a record.
        if broker.has_own_consumer() {
            self.cleanup.record_consumer(&self.trigger, self.driver, &self.settings).await;
        }
        broker.subscribe().await?;
        Ok(broker)
    }

    /// Dispatches messages until the session is told to stop, and then waits for those in flight.
    async fn receive_until_stopped(&self, broker: &Arc<dyn Broker>, concurrency: usize) {
        let dispatcher = Arc::new(Dispatcher::new(
            &self.trigger,
            broker.clone(),
            self.invoker.clone(),
            self.reporter.clone(),
            self.stop.clone(),
        ));
        let mut in_flight = JoinSet::new();
        let mut backoff = retry::fast_backoff();

        loop {
            if in_flight.len() >= concurrency {
                self.wait_for_one_message(&mut in_flight, &**broker).await;
            }
            while in_flight.try_join_next().is_some() {}

            // Only what can be worked on at once is received, so no lease runs out in a buffer.
            let capacity = concurrency - in_flight.len();
            match self.stop.run_until_cancelled(broker.receive(capacity)).await {
                Some(Ok(deliveries)) => {
                    backoff = retry::fast_backoff();
                    self.report_subscribed();
                    for delivery in deliveries {
                        in_flight.spawn(dispatcher.clone().dispatch(delivery).in_current_span());
                    }
                }
                Some(Err(error)) => {
                    self.report_error(&error);
                    _ = retry::pause(&mut backoff, &self.stop).await;
                }
                None => break,
            }
        }

        while in_flight.join_next().await.is_some() {}
    }

    /// Waits until a message in flight has ended. All of them may be waiting for a broker that is
    /// gone, which the status should say, so the broker's health is checked meanwhile.
    async fn wait_for_one_message(&self, in_flight: &mut JoinSet<()>, broker: &dyn Broker) {
        while timeout(HEALTH_CHECK_INTERVAL, in_flight.join_next()).await.is_err() {
            match self.stop.run_until_cancelled(broker.check_health()).await {
                Some(Ok(())) => self.report_subscribed(),
                Some(Err(error)) => self.report_error(&error),
                None => {}
            }
        }
    }

    fn report_subscribed(&self) {
        self.reporter.muted_after(&self.stop).ready("Subscribed");
    }

    fn report_error(&self, error: &BrokerError) {
        let reporter = self.reporter.muted_after(&self.stop);
        match error {
            BrokerError::Invalid(message) => reporter.not_ready("InvalidSettings", message),
            BrokerError::Unavailable(message) => reporter.not_ready("BrokerUnavailable", message),
        }
    }
}
