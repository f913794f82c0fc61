//! `fissile up`: the control daemon and a router in one foreground process, joined by the real feed.
//!
//! `demo.rs` has the function that `--demo` deploys.

mod demo;

use std::{
    io::{self, IsTerminal},
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use fissile_control::{Config, Daemon, home::Home};
use fissile_router::{Feed, Listeners, Metrics, Server, Signals};
use rustix::process::{Signal, getpid, kill_process};
use tracing_subscriber::EnvFilter;

use crate::platform::ListenersFile;

const DEFAULT_LOG_FILTER: &str = "info,async_nats=warn";
/// These threads run the daemon. Requests run on the router's own.
const DAEMON_THREADS: usize = 2;
const READINESS_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long blocking tasks may hold up the exit, once the daemon has stopped.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fissile up --demo &\n  curl localhost:8888/hello")]
pub(crate) struct UpFlags {
    /// Deploy a bundled function at GET /hello
    #[arg(long)]
    demo: bool,
    /// Stop when standard input ends. `fissile dev` gives this, so that its platform never outlives it
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
    #[command(flatten)]
    control: fissile_control::Options,
    #[command(flatten)]
    router: fissile_router::Options,
}

impl UpFlags {
    pub(crate) fn run(self) -> Result<()> {
        log_to_stderr();
        let tokio_runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(DAEMON_THREADS)
            // Blocking threads stop once a burst is over. An idle allocator would keep what the burst has freed.
            .on_thread_stop(|| mimalloc::collect(true))
            .enable_all()
            .build()?;
        let outcome = tokio_runtime.block_on(self.run_platform());
        tokio_runtime.shutdown_timeout(EXIT_TIMEOUT);
        outcome
    }

    async fn run_platform(self) -> Result<()> {
        let mut signals = Signals::listen()?;
        if self.stop_with_stdin {
            terminate_when_stdin_ends()?;
        }
        // The metrics exporter must be installed before the daemon registers its metrics.
        let metrics = Metrics::install()?;

        let home = Home::locate()?;
        let mut config = Config::new(home.clone());
        config.options = self.control;
        config.feed_listen = (Ipv4Addr::LOCALHOST, 0).into();

        // Hosts are told the router's addresses as they start, so those are bound before the daemon runs.
        let mut router_options = self.router;
        router_options.call_listen.get_or_insert((Ipv4Addr::LOCALHOST, 0).into());
        let listeners = Listeners::bind(&router_options);
        if let Ok(listeners) = &listeners {
            set_router_addresses(&mut config, listeners.addresses()?)?;
        }
        // If the platform is up already, the daemon's error says so, where the router's names only a port.
        let mut daemon = Daemon::start(config).await?;

        let outcome = match listeners {
            Ok(listeners) => {
                run_router(&mut daemon, &home, listeners, router_options, self.demo, metrics, &mut signals)
                    .await
            }
            Err(error) => Err(error.into()),
        };

        // The daemon stops last, so that functions can finish their requests. Another signal ends the wait.
        tokio::select! {
            () = daemon.shutdown() => {}
            () = signals.next() => {}
        }
        outcome
    }
}

/// Call this once SIGTERM is caught, so that the platform stops in its usual way.
fn terminate_when_stdin_ends() -> Result<()> {
    std::thread::Builder::new().spawn(|| {
        // An input that can't be read has ended too.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill_process(getpid(), Signal::TERM);
    })?;
    Ok(())
}

fn set_router_addresses(config: &mut Config, router: fissile_router::Addresses) -> Result<()> {
    config.router_address = Some(as_destination(router.public));
    if let Some(calls) = router.calls {
        config.router_call_url = Some(format!("http://{}", as_destination(calls)).parse()?);
    }
    Ok(())
}

/// Where a process on this machine reaches a listener, which may be bound to every address.
fn as_destination(listener: SocketAddr) -> SocketAddr {
    if listener.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listener.port()).into() } else { listener }
}

fn log_to_stderr() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LOG_FILTER.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Or else a line that can't be written, as on a full disk, panics the task that logs it.
        .log_internal_errors(false)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
}

/// Serves until a signal comes or a task fails, and then lets the requests in flight finish.
async fn run_router(
    daemon: &mut Daemon,
    home: &Home,
    listeners: Listeners,
    options: fissile_router::Options,
    with_demo: bool,
    metrics: Metrics,
    signals: &mut Signals,
) -> Result<()> {
    let credentials = daemon.credentials();
    let feed = Feed::new(&format!("http://{}", daemon.addresses().feed), &credentials.feed_token)?;
    if with_demo {
        demo::deploy(daemon.store()).await.context("can't deploy the demo")?;
    }
    let secrets = std::slice::from_ref(&credentials.internal_secret);
    let server = Server::start_on(listeners, options, feed, secrets, metrics)?;
    let daemon_health = daemon.health().clone();
    server.health().include(&daemon_health);

    let outcome = tokio::select! {
        startup_failure = finish_starting_and_stay_up(daemon, home, &server, with_demo) => return startup_failure,
        () = signals.next() => Ok(()),
        failure = daemon_health.failed() => Err(failure.into()),
        failure = server.health().failed() => Err(failure.into()),
    };

    note!("Stopping. Press Ctrl-C again to stop waiting for requests.");
    let drain = async {
        // Triggers call functions through the router, so they stop before it does.
        daemon.stop_triggers().await;
        server.shutdown().await;
    };
    tokio::select! {
        () = drain => {}
        () = signals.next() => {}
    }
    outcome
}

/// Returns only with an error. Dropping the future removes the file that says that the platform is up.
async fn finish_starting_and_stay_up(
    daemon: &mut Daemon,
    home: &Home,
    server: &Server,
    with_demo: bool,
) -> Result<()> {
    // Triggers start once the router has its routes, so that their first calls don't miss.
    while !server.router().is_ready() {
        tokio::time::sleep(READINESS_POLL_INTERVAL).await;
    }
    let router = server.addresses();
    daemon.start_triggers(&format!("http://{}", router.internal))?;

    let api = daemon.addresses().api;
    print_addresses(home, &router, api);
    if with_demo {
        note!("Try: curl http://{}/hello", router.public);
    }
    let _listeners_file = ListenersFile::write(home, &router, api)?;
    std::future::pending().await
}

fn print_addresses(home: &Home, router: &fissile_router::Addresses, api: SocketAddr) {
    note!("Fissile is up. Its data is in {}", home.path().display());
    note!("  functions  http://{}", router.public);
    if let Some(tls) = router.tls {
        note!("             https://{tls}");
    }
    note!("  internal   http://{}", router.internal);
    note!("  API        https://{api}");
    note!("  metrics    http://{}/metrics", router.metrics);
}
