//! The `fissile-control` program.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use fissile_metrics::Registry;
use reqwest::Url;
use tracing_subscriber::EnvFilter;

use crate::cluster::ClusterOptions;
use crate::config::{Config, FeedTls, Options};
use crate::daemon::{self, StopSignals};
use crate::home::Home;
use crate::work::move_durable_work;

const DEFAULT_LOG_FILTER: &str = "info,async_nats=warn";

/// Serves the resource API, runs functions, and feeds routers. Its data is in $FISSILE_HOME.
#[derive(Parser)]
#[command(name = "fissile-control", version)]
struct Command {
    #[command(flatten)]
    options: Options,
    /// Where routers connect
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8891")]
    feed_listen: SocketAddr,
    /// Serves the feed over TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "feed_tls_key")]
    feed_tls_cert: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, value_name = "FILE", requires = "feed_tls_cert")]
    feed_tls_key: Option<PathBuf>,
    /// Serves the feed over TLS at this host name, with a certificate that is derived from its token
    #[arg(long, value_name = "HOST", conflicts_with = "feed_tls_cert")]
    feed_tls_name: Option<String>,
    /// The routers' internal listener, through which triggers call functions
    #[arg(
        long,
        value_name = "URL",
        env = "FISSION_ROUTER_INTERNAL_URL",
        default_value = "http://127.0.0.1:8889"
    )]
    router_internal_url: String,
    /// The routers' --call-listen, through which functions call one another [default: they are given no way to]
    #[arg(long, value_name = "URL", value_parser = http_url)]
    router_call_url: Option<Url>,
    /// The router's --listen, for which the name router.fission stands in functions on one machine
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8888")]
    router_address: SocketAddr,
    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8081")]
    metrics_listen: SocketAddr,
    /// Moves the durable work in FISSILE_HOME to the database, and exits
    #[arg(long, requires = "database_url")]
    import_to_database: bool,
    #[command(flatten)]
    kubernetes: ClusterOptions,
}

/// The program's flags, from which the manual's page is made.
pub fn command_line() -> clap::Command {
    Command::command()
}

/// Runs the daemon until it is told to stop.
pub fn main() -> ExitCode {
    if let Some(code) = fissile_executor::process::run_helper() {
        return code;
    }

    let command = Command::parse();
    start_logging();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text) {
        Ok(url) if url.scheme() == "http" && url.query().is_none() && url.fragment().is_none() => Ok(url),
        _ => Err("expected a URL such as http://127.0.0.1:8892"),
    }
}

fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LOG_FILTER.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        // Or else a line that can't be written, as on a full disk, panics the task that logs it.
        .log_internal_errors(false)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
}

#[tokio::main]
async fn run(command: Command) -> anyhow::Result<()> {
    if command.import_to_database
        && let Some(url) = &command.options.work.database_url
    {
        println!("{}", move_durable_work(&Home::locate()?, url).await?);
        return Ok(());
    }

    let registry = Registry::install()?;
    let mut config = Config::new(Home::locate()?);
    config.options = command.options;
    config.feed_listen = command.feed_listen;
    config.feed_tls = match (command.feed_tls_cert, command.feed_tls_key) {
        (Some(certificate), Some(key)) => Some(FeedTls::Files(certificate, key)),
        _ => command.feed_tls_name.map(FeedTls::Derived),
    };
    config.metrics = Some((command.metrics_listen, registry));
    config.router_address = Some(command.router_address);
    config.router_call_url = command.router_call_url;

    // From here on a signal waits to be read, so it can't kill a daemon that is half started.
    let signals = StopSignals::listen()?;
    let parts = if command.kubernetes.cluster {
        daemon::cluster_parts(config, command.kubernetes).await?
    } else {
        let credentials = config.home.prepare()?;
        daemon::local_parts(config, &credentials).await?
    };
    daemon::run(parts, &command.router_internal_url, signals).await
}
