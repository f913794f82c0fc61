//! A message queue trigger's task. It keeps one session running with the trigger's current settings.

use std::sync::Arc;

use fissile_invoke::Invoker;
use fissile_resources::{MessageQueueTrigger, Store};
use futures_util::StreamExt;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::{
    broker::Driver,
    cleanup::ConsumerCleanup,
    platform::PlatformBroker,
    resolver::{ResolveError, SettingsResolver},
    session::Session,
    settings::Settings,
};
use crate::{retry, status::StatusReporter};

/// Serves one spec of one trigger.
pub(super) struct Subscription {
    pub(super) trigger: MessageQueueTrigger,
    pub(super) driver: &'static Driver,
    pub(super) platform: PlatformBroker,
    pub(super) store: Store,
    pub(super) invoker: Arc<dyn Invoker>,
    pub(super) reporter: StatusReporter,
    pub(super) cleanup: Arc<ConsumerCleanup>,
}

/// The latest session. Dropping this tells it to stop, and it then finishes its messages in flight.
struct ActiveSession {
    settings: Settings,
    _stop_session: DropGuard,
}

impl Subscription {
    /// Runs until `stop` is cancelled, and starts a new session whenever a secret changes the settings.
    pub(super) async fn run(self, stop: CancellationToken) {
        let resolver = SettingsResolver {
            trigger: &self.trigger,
            driver: self.driver,
            platform: &self.platform,
            store: &self.store,
        };
        let mut secret_changes = resolver.secret_changes();
        let mut sessions = JoinSet::new();
        let mut active: Option<ActiveSession> = None;
        let mut backoff = retry::fast_backoff();

        while !stop.is_cancelled() {
            match resolver.resolve().await {
                Ok(settings) if active.as_ref().is_some_and(|active| active.settings == settings) => {}
                Ok(settings) => {
                    // The old session is told to stop before the new one starts.
                    drop(active.take());
                    active = Some(self.start_session(settings, &mut sessions, &stop));
                }
                Err(ResolveError::Store(error)) => {
                    // A running session carries on with its settings while the store is away.
                    if active.is_none() {
                        self.reporter.not_ready("SecretUnreadable", &error.to_string());
                    }
                    _ = retry::pause(&mut backoff, &stop).await;
                    continue;
                }
                Err(ResolveError::SecretNotFound(name)) => {
                    active = None;
                    self.reporter.not_ready("SecretNotFound", &format!("secret {name:?} does not exist"));
                }
                Err(ResolveError::NoBroker) => {
                    active = None;
                    self.report_no_broker();
                }
            }
            stop.run_until_cancelled(secret_changes.next()).await;
        }

        while sessions.join_next().await.is_some() {}
    }

    fn start_session(
        &self,
        settings: Settings,
        sessions: &mut JoinSet<()>,
        stop: &CancellationToken,
    ) -> ActiveSession {
        // Sessions that have ended stay in the set until they are joined.
        while sessions.try_join_next().is_some() {}

        let stop_session = stop.child_token();
        let session = Session {
            trigger: self.trigger.clone(),
            driver: self.driver,
            settings: settings.clone(),
            invoker: self.invoker.clone(),
            reporter: self.reporter.clone(),
            cleanup: self.cleanup.clone(),
            stop: stop_session.clone(),
        };
        sessions.spawn(session.run().in_current_span());
        ActiveSession { settings, _stop_session: stop_session.drop_guard() }
    }

    fn report_no_broker(&self) {
        let key = self.driver.main_address_key();
        let type_ = self.driver.name();
        let message = format!(
            "no broker is named: set {key} in the trigger's metadata or secret, \
             or start the platform with --broker {type_}=ADDRESS"
        );
        self.reporter.not_ready("NoBroker", &message);
    }
}
