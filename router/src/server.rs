//! A running router: how its listeners, workers and background tasks start, and the order in which
//! they stop.

use std::{
    io,
    net::TcpListener,
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use fissile_protocol::credential::router_proof;
use fissile_tasks::{Health, Supervisor};
use router_core::{Router, access::Authorizer};
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    auth::{Login, SignatureVerifier, TokenVerifier},
    config::{LimitOptions, Options},
    context::{ListenerKind, ServerContext, Worker},
    error::Error,
    feed::Feed,
    listener::{
        Acceptor, Addresses, ConnectionLimits, Listeners,
        tls::{self, Certificates},
    },
    recording::Recorder,
    telemetry::{Metrics, RequestObserver},
};

/// How often a shutdown looks whether the last connection has closed.
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// Streams that are still open this long before the shutdown timeout are told to close.
const STREAM_CLOSE_TIME: Duration = Duration::from_secs(1);

/// A running router. Dropping it cuts its connections; [`shutdown`](Self::shutdown) lets them finish.
pub struct Server {
    addresses: Addresses,
    context: Arc<ServerContext>,
    workers: Arc<[Arc<Worker>]>,
    tasks: Supervisor,
    /// Ends the workers' threads when it is dropped.
    _workers_guard: DropGuard,
}

impl Server {
    /// Binds the listeners and starts the workers. The feed is followed on the current Tokio
    /// runtime. Internal requests must be signed, and functions' tokens issued, with one of `secrets`.
    pub fn start(options: Options, feed: Feed, secrets: &[String], metrics: Metrics) -> Result<Self, Error> {
        let listeners = Listeners::bind(&options)?;
        Self::start_on(listeners, options, feed, secrets, metrics)
    }

    /// Like [`start`](Self::start), for a program that had to know the addresses first.
    pub fn start_on(
        listeners: Listeners,
        options: Options,
        feed: Feed,
        secrets: &[String],
        metrics: Metrics,
    ) -> Result<Self, Error> {
        // The span exporter, the feed and access policies use the default provider. If the process has one
        // already, it stays.
        _ = tls::crypto_provider().install_default();

        let health = Health::default();
        let stop_accepting = CancellationToken::new();
        let mut tasks = Supervisor::new(&health, &stop_accepting);
        let certificates = Certificates::load(&options.tls)?;
        let router = Router::with_limits(queue_limits(&options.limits));
        let context = Arc::new(ServerContext {
            authorizer: Authorizer::new(router.clone()),
            router,
            login: Login::new(&options.login)?,
            signature_verifier: SignatureVerifier::new(secrets),
            token_verifier: TokenVerifier::new(secrets),
            call_graph: Default::default(),
            observer: RequestObserver::start(&options.telemetry, &mut tasks)?,
            recorder: Recorder::default(),
            daemon: feed.daemon.clone(),
            router_proofs: secrets.iter().map(|secret| router_proof(secret.as_bytes())).collect(),
            public_bodies: Default::default(),
            private_bodies: Default::default(),
            run_waiters: tokio::sync::Semaphore::new(crate::request::MAX_RUN_WAITERS),
            random: tls::crypto_provider().secure_random,
            #[cfg(target_os = "linux")]
            pipes: Default::default(),
            shutting_down: AtomicBool::new(false),
            stop_accepting,
            health,
            metrics,
            options,
        });

        let addresses = listeners.addresses()?;

        // The guard is made first, so that if a worker fails to start, those before it end.
        let workers_exit = CancellationToken::new();
        let workers_guard = workers_exit.clone().drop_guard();
        let workers = spawn_workers(&context, &workers_exit)?;

        let mut server = Self { addresses, context, workers, tasks, _workers_guard: workers_guard };
        server.start_accepting(listeners, certificates)?;
        server.start_background_tasks(feed);
        Ok(server)
    }

    fn start_accepting(
        &mut self,
        listeners: Listeners,
        certificates: Option<Arc<Certificates>>,
    ) -> Result<(), Error> {
        let limits = ConnectionLimits::new(self.context.options.limits.max_connections.get());

        if let Some(listener) = listeners.tls
            && let Some(certificates) = certificates
        {
            self.accept_for_workers(
                listener,
                ListenerKind::Tls(certificates.acceptor()?),
                limits.public.clone(),
            );
            self.tasks.spawn_restarting("certificates", move || certificates.clone().reload_forever());
        }
        self.accept_for_workers(listeners.public, ListenerKind::Public, limits.public);
        self.accept_for_workers(listeners.internal, ListenerKind::Internal, limits.internal);
        if let Some(listener) = listeners.calls {
            self.accept_for_workers(listener, ListenerKind::Calls, limits.calls);
        }

        // Probes and scrapes are served on the current Tokio runtime, so busy workers don't delay them.
        let metrics_acceptor = Acceptor {
            kind: ListenerKind::Metrics,
            connection_limit: limits.metrics,
            workers: Arc::new([Worker::on_current_runtime(&self.context)]),
        };
        self.tasks.spawn("metrics listener", metrics_acceptor.run(listeners.metrics));
        Ok(())
    }

    /// The accept loop runs on the first worker's thread.
    fn accept_for_workers(
        &mut self,
        listener: TcpListener,
        kind: ListenerKind,
        connection_limit: Arc<Semaphore>,
    ) {
        let acceptor = Acceptor { kind, connection_limit, workers: self.workers.clone() };
        self.tasks.spawn_on("listener", acceptor.run(listener), &self.workers[0].tokio_runtime);
    }

    fn start_background_tasks(&mut self, feed: Feed) {
        let Feed { watch, daemon } = feed;

        let metrics = self.context.metrics.clone();
        self.tasks.spawn("metrics pruning", metrics.prune_forever(self.context.router.clone()));

        // The watch reconnects by itself and never returns.
        let router = self.context.router.clone();
        self.tasks.spawn("feed", async move { match watch.run(router).await {} });

        let context = self.context.clone();
        self.tasks.spawn_restarting("recordings", move || {
            let context = context.clone();
            let daemon = daemon.clone();
            async move { context.recorder.stay_connected(&daemon).await }
        });
    }

    /// The bound addresses, with real ports in place of 0.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// The routing state that the feed keeps current.
    pub fn router(&self) -> &Router {
        &self.context.router
    }

    /// What `/healthz` reports. If it fails, the router has lost a task that it needs, so stop it.
    pub fn health(&self) -> &Health {
        &self.context.health
    }

    /// Fails readiness, stops accepting after the shutdown delay, and waits for accepted work
    /// until the shutdown timeout. The feed runs throughout, so held requests are still served.
    pub async fn shutdown(self) {
        let options = &self.context.options;
        self.context.shutting_down.store(true, Relaxed);
        tokio::time::sleep(options.shutdown_delay).await;
        self.context.stop_accepting.cancel();

        let close_time = STREAM_CLOSE_TIME.min(options.shutdown_timeout / 2);
        let mut drained = timeout(options.shutdown_timeout - close_time, self.all_connections_closed()).await;
        if drained.is_err() {
            self.context.router.close_streams();
            drained = timeout(close_time, self.all_connections_closed()).await;
        }
        if drained.is_err() {
            let connections = self.open_connections();
            tracing::warn!(connections, "the shutdown timeout has passed; closing what is left");
        }

        if let Some(observer) = &self.context.observer {
            observer.flush().await;
        }
    }

    async fn all_connections_closed(&self) {
        loop {
            // The sleep comes first, so that the listeners have time to accept what is in their backlogs.
            tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
            if self.open_connections() == 0 {
                return;
            }
        }
    }

    fn open_connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.open_connections()).sum()
    }
}

fn queue_limits(options: &LimitOptions) -> router_core::Limits {
    let mut limits = router_core::Limits::default();
    limits.held_per_function = options.max_held;
    limits.held_total = options.max_held_total;
    limits
}

fn spawn_workers(context: &Arc<ServerContext>, exit: &CancellationToken) -> io::Result<Arc<[Arc<Worker>]>> {
    let cpus = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let count = context.options.workers.unwrap_or(cpus);
    (0..count.get()).map(|number| Worker::spawn(number, context, exit.clone())).collect()
}
