//! Starts a daemon's parts, supervises them, and shuts them down.
//!
//! The steps are the same everywhere. Their order depends on the [`Leadership`]:
//!
//! - A permanent leader leads first and serves afterwards, so no client ever finds it standing by.
//! - An elected one serves first, because a standby answers probes and transfers archives. It leads
//!   only while it renews the Lease, and releases the Lease only after it has stopped acting.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use fissile_invoke::{Invoker, RouterInvoker};
use fissile_resources::Store;
use fissile_tasks::{Health, Supervisor};
use fissile_triggers::PlatformPublisher;
use fissile_work::Work;
use fissile_work::topics::BrokerPublisher;
use fissile_workflows::{RunStarter, Workflows};
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::leader::{Leader, LeaderParts};
use super::listeners::{Addresses, HttpService, Listeners, ProbeListener, serve_plain_http};
use super::parts::{Leadership, Parts};
use super::signals::StopSignals;
use super::{probes, queries, store_monitor};
use crate::api;
use crate::cluster::Election;
use crate::error::Error;
use crate::feed::FeedGate;
use crate::live_figures::LiveFigures;
use crate::logs::Logs;
use crate::recordings::Recordings;
use crate::triggers::{TriggerParts, Triggers};
use crate::work::{Dispatcher, WorkService};

/// How long transfers of archives get at shutdown in a cluster. The chart allows for it.
const TRANSFER_GRACE: Duration = Duration::from_secs(15);

/// Runs a daemon until a signal stops it or it fails. A second signal cuts its shutdown short.
///
/// Triggers call functions at `router_url`. The process must exit when this returns.
pub(crate) async fn run(parts: Parts, router_url: &str, mut signals: StopSignals) -> anyhow::Result<()> {
    let mut daemon = RunningDaemon::start(parts).await?;

    match daemon.leadership.clone() {
        Leadership::Permanent => {
            daemon.start_triggers(router_url)?;
            log_addresses(daemon.addresses);
            let outcome = tokio::select! {
                () = signals.next() => Ok(()),
                failure = daemon.health.failed() => Err(failure.into()),
            };

            // No other daemon can take over, so even one that has failed lets running requests finish.
            tracing::info!("stopping");
            tokio::select! {
                () = daemon.shutdown() => {}
                () = signals.next() => {}
            }
            outcome
        }
        Leadership::Elected(election) => {
            let stopping = daemon.stopping.clone();
            let second_signal = async {
                signals.next().await;
                tracing::info!("stopping");
                stopping.cancel();
                signals.next().await;
            };
            tokio::select! {
                outcome = daemon.run_for_election(&election, router_url) => outcome,
                () = second_signal => Ok(()),
            }
        }
    }
}

fn log_addresses(addresses: Addresses) {
    let log = |listener: &str, address| tracing::info!(%listener, %address, "listening");
    log("api", addresses.api);
    log("feed", addresses.feed);
    if let Some(address) = addresses.metrics {
        log("metrics", address);
    }
}

/// A daemon that serves, and may lead. Dropping it aborts its tasks.
pub(super) struct RunningDaemon {
    pub(super) addresses: Addresses,
    pub(super) store: Store,
    pub(super) health: Health,
    /// Cancelling it fails readiness, closes the HTTP port, and lets supervised tasks end.
    pub(super) stopping: CancellationToken,
    leadership: Leadership,
    shutdown_grace: Duration,

    feed_gate: FeedGate,
    logs: Logs,
    recordings: Recordings,
    live_figures: LiveFigures,

    /// Taken when the daemon begins to lead, which it does once at most.
    leader_parts: Option<LeaderParts>,
    leader: Option<Leader>,
    trigger_parts: TriggerParts,
    triggers: Option<Triggers>,

    work: Work,
    workflows: Workflows,
    brokers: Arc<dyn BrokerPublisher>,
    dispatcher: Option<Dispatcher>,

    /// The HTTP port's task is apart from the others, because it ends by itself after its requests.
    http_server: Supervisor,
    /// The feed, the probes, the tenants and the store's monitor, which run until they are aborted.
    background_tasks: Supervisor,
}

impl RunningDaemon {
    /// Returns once every port is served. A permanent leader is leading by then.
    pub(super) async fn start(parts: Parts) -> Result<Self, Error> {
        let Parts { leadership, listeners, leader, triggers, work, store_is_embedded, shutdown_grace } =
            parts;
        let health = Health::default();
        let stopping = CancellationToken::new();
        let brokers = Arc::new(PlatformPublisher::new(leader.store.clone(), triggers.brokers.clone()));
        let tenants = leader.tenants.clone();
        let mut daemon = Self {
            addresses: listeners.addresses(),
            store: leader.store.clone(),
            health: health.clone(),
            stopping: stopping.clone(),
            leadership,
            shutdown_grace,
            feed_gate: FeedGate::default(),
            logs: leader.logs.clone(),
            recordings: leader.recordings.clone(),
            live_figures: LiveFigures::default(),
            leader_parts: Some(leader),
            leader: None,
            trigger_parts: triggers,
            triggers: None,
            workflows: Workflows::new(work.clone()),
            work,
            brokers,
            dispatcher: None,
            http_server: Supervisor::new(&health, &stopping),
            background_tasks: Supervisor::new(&health, &stopping),
        };

        daemon.background_tasks.spawn_restarting("tenants", move || tenants.clone().follow());
        if store_is_embedded {
            daemon.background_tasks.spawn("store", store_monitor::run(daemon.store.clone(), health.clone()));
        }
        if matches!(daemon.leadership, Leadership::Permanent) {
            // The leader retries its first read of the store until it succeeds. If the store is
            // damaged that is never, and the store's monitor fails the health.
            tokio::select! {
                () = daemon.start_leading() => {}
                failure = health.failed() => return Err(failure.into()),
            }
        }
        daemon.start_serving(listeners);
        Ok(daemon)
    }

    fn start_serving(&mut self, listeners: Listeners) {
        let Listeners { feed, feed_server, http, http_service, archive_routes, probes } = listeners;
        let work_service = WorkService::new(self.workflows.clone(), self.brokers.clone());
        self.background_tasks
            .spawn("feed", feed_server.serve(feed.socket, self.feed_gate.clone(), work_service));
        if let Some(ProbeListener { listener, registry }) = probes {
            let serve = probes::serve(listener.socket, registry, self.health.clone(), self.stopping.clone());
            self.background_tasks.spawn("probes", serve);
        }

        let queries = queries::routes(&self.logs, &self.recordings, &self.live_figures, &self.feed_gate);
        let stopping = self.stopping.clone();
        match http_service {
            HttpService::ResourceApi { tls, api } => {
                let api = api.routes_behind_token(queries).health(self.health.clone());
                self.http_server.spawn("API", api::serve(http.socket, tls, api, archive_routes, stopping));
            }
            HttpService::Storage { signing_secrets } => {
                let routes = archive_routes.merge(queries::behind_signature(queries, &signing_secrets));
                self.http_server.spawn("storage", serve_plain_http(http.socket, routes, stopping));
            }
        }
    }

    /// Returns once the store has been read and the feed takes routers.
    async fn start_leading(&mut self) {
        let Some(parts) = self.leader_parts.take() else { return };
        let mut tasks = Supervisor::new(&self.health, &self.stopping);
        crate::work::spawn_cleanup(&self.workflows, &mut tasks);
        self.leader = Some(Leader::start(parts, &self.live_figures, &self.feed_gate, tasks).await);
    }

    /// Starts what calls functions through the router at `router_url`: queued calls, triggers and replays.
    pub(super) fn start_triggers(&mut self, router_url: &str) -> Result<(), Error> {
        self.start_dispatcher(router_url)?;
        self.recordings.replay_through(router_url, &self.trigger_parts.internal_secret);
        let invoker = self.invoker(router_url)?;
        self.triggers = Some(Triggers::start(&self.work, &self.trigger_parts, invoker, &self.health));
        Ok(())
    }

    /// Delivers queued calls, if this daemon doesn't already. It need not lead for that.
    fn start_dispatcher(&mut self, router_url: &str) -> Result<(), Error> {
        if self.dispatcher.is_none() {
            let invoker = self.invoker(router_url)?;
            self.dispatcher =
                Some(Dispatcher::start(&self.workflows, invoker, self.brokers.clone(), &self.health));
        }
        Ok(())
    }

    fn invoker(&self, router_url: &str) -> Result<Arc<dyn Invoker>, Error> {
        let functions = RouterInvoker::new(router_url, self.trigger_parts.internal_secret.as_bytes())?;
        Ok(Arc::new(RunStarter::new(self.workflows.clone(), Arc::new(functions))))
    }

    /// Stands by, leads once it has won, and shuts down when `stopping` is cancelled.
    ///
    /// A daemon that is deposed, or loses a task that it needs, returns an error at once. The process
    /// must then exit, since nothing else stops every task for certain. For the same reason the Lease is
    /// not released then, but left to lapse.
    pub(super) async fn run_for_election(
        mut self,
        election: &Election,
        router_url: &str,
    ) -> anyhow::Result<()> {
        let health = self.health.clone();
        let is_leader = metrics::gauge!("fissile_leader");
        is_leader.set(0);

        self.start_dispatcher(router_url)?;
        tracing::info!(identity = election.identity(), "standing by");
        let acquired_at = tokio::select! {
            acquired_at = self.stopping.run_until_cancelled(election.acquire()) => acquired_at,
            failure = health.failed() => return Err(failure.into()),
        };

        if let Some(acquired_at) = acquired_at {
            is_leader.set(1);
            tokio::select! {
                // The Lease is checked first. A process that wakes after a long pause must learn
                // that it is deposed before it takes another step of its start or its stop.
                biased;
                cause = election.keep_renewing(acquired_at) => bail!("no longer the leader: {cause}"),
                failure = health.failed() => return Err(failure.into()),
                outcome = self.lead_until_stopping(router_url) => outcome?,
            }
            is_leader.set(0);
        }

        self.shutdown().await;
        Ok(())
    }

    /// One term as the elected leader. It includes the leader's stop, so that the Lease covers that too.
    async fn lead_until_stopping(&mut self, router_url: &str) -> Result<(), Error> {
        let stopping = self.stopping.clone();
        if stopping.run_until_cancelled(self.start_leading()).await.is_none() {
            return Ok(());
        }
        self.start_triggers(router_url)?;
        tracing::info!("leading");

        stopping.cancelled().await;
        self.stop_leading().await;
        Ok(())
    }

    pub(super) async fn stop_triggers(&mut self) {
        let stop_triggers = OptionFuture::from(self.triggers.take().map(Triggers::stop));
        let stop_dispatcher = OptionFuture::from(self.dispatcher.take().map(Dispatcher::stop));
        tokio::join!(stop_triggers, stop_dispatcher);
    }

    async fn stop_leading(&mut self) {
        // Triggers stop first, because their calls in flight need the executor.
        self.stop_triggers().await;
        // The supervisor would take the executor's end for a failure if `stopping` were not cancelled.
        self.stopping.cancel();
        if let Some(leader) = self.leader.take() {
            leader.stop(self.shutdown_grace).await;
        }
    }

    /// Stops leading, and then stops serving.
    pub(super) async fn shutdown(mut self) {
        self.stop_leading().await;

        match &self.leadership {
            Leadership::Permanent => {
                self.background_tasks.shutdown().await;
                self.http_server.join().await;
            }
            Leadership::Elected(election) => {
                // A standby releases too: an attempt that was cancelled on its way may have won.
                election.release().await;
                // The probes go on answering while the last transfers finish.
                _ = tokio::time::timeout(TRANSFER_GRACE, self.http_server.join()).await;
            }
        }
    }
}

impl Drop for RunningDaemon {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}
