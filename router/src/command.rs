//! The `fissile-router` command: it reads its flags and secrets, and runs a server until it is stopped.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use tracing_subscriber::EnvFilter;

use crate::{
    config::{Options, env_var},
    error::Error,
    feed::Feed,
    message::BYTE_ORDER_MARK,
    server::Server,
    signals::Signals,
    telemetry::Metrics,
};

/// Routes requests to functions, following a Fissile control daemon.
#[derive(Parser)]
#[command(name = "fissile-router", version)]
struct RouterCommand {
    /// The daemon's feed
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8891", env = "FISSILE_FEED")]
    feed: String,
    /// Holds the feed's token [default: the variable FISSILE_FEED_TOKEN, else $FISSILE_HOME/feed-token]
    #[arg(long, value_name = "FILE")]
    feed_token_file: Option<PathBuf>,
    /// The PEM certificate authority of an https:// feed [default: the certificate that is derived from
    /// the token]
    #[arg(long, value_name = "FILE")]
    feed_ca: Option<PathBuf>,
    /// Serve only these namespaces, separated by commas [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_namespace)]
    namespaces: Vec<String>,
    /// Hear of a function's instances only while there are requests for it. Its first request in five minutes
    /// then needs the daemon
    #[arg(long)]
    endpoints_on_demand: bool,
    /// Holds the secret that internal requests are signed with [default: the variable
    /// FISSION_INTERNAL_AUTH_SECRET, else $FISSILE_HOME/internal-secret]. Without one, all are refused
    #[arg(long, value_name = "FILE")]
    internal_secret_file: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

/// The program's flags, from which the manual's page is made.
pub fn command_line() -> clap::Command {
    RouterCommand::command()
}

/// Runs the router until it is told to stop.
pub fn main() -> ExitCode {
    let command = RouterCommand::parse();
    start_logging();

    match run_blocking(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        // Otherwise a line that can't be written, as on a full disk, panics the task that logs it.
        .log_internal_errors(false)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
}

/// The main thread runs the feed and the metrics listener. The workers have threads of their own.
fn run_blocking(command: RouterCommand) -> Result<(), Error> {
    let tokio_runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio_runtime.block_on(run(command))
}

async fn run(command: RouterCommand) -> Result<(), Error> {
    let feed = command.feed()?;
    let internal_secrets = command.internal_secrets()?;

    // Signals are caught before the listeners open, so that one never kills a router that has callers.
    let mut signals = Signals::listen()?;
    let server = Server::start(command.options, feed, &internal_secrets, Metrics::install()?)?;
    for (listener, address) in server.addresses().by_listener_name() {
        tracing::info!(%listener, %address, "listening");
    }

    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        failure = server.health().failed() => Err(failure.into()),
    };

    tracing::info!("stopping");
    tokio::select! {
        () = server.shutdown() => {}
        // Another signal cuts the graceful shutdown short.
        () = signals.next() => {}
    }
    outcome
}

impl RouterCommand {
    fn feed(&self) -> Result<Feed, Error> {
        let token = find_secret(self.feed_token_file.as_deref(), "FISSILE_FEED_TOKEN", "feed-token")?;
        let Some(token) = token else {
            return Err(Error::Setting("the feed needs a token: pass --feed-token-file".into()));
        };
        let feed = Feed::new(&self.feed, &token)?.narrow(&self.namespaces, self.endpoints_on_demand);

        let Some(authority_path) = &self.feed_ca else { return Ok(feed) };
        if !self.feed.starts_with("https:") {
            return Err(Error::Setting("--feed-ca needs an https:// feed".into()));
        }
        let authority_pem =
            std::fs::read(authority_path).map_err(|error| Error::file(authority_path, error))?;
        feed.trust(&authority_pem)
    }

    /// The current secret, and the previous one while the secret is being rotated.
    fn internal_secrets(&self) -> Result<Vec<String>, Error> {
        let file = self.internal_secret_file.as_deref();
        let current = find_secret(file, "FISSION_INTERNAL_AUTH_SECRET", "internal-secret")?;
        let previous = env_var("FISSION_INTERNAL_AUTH_SECRET_OLD");
        Ok(current.into_iter().chain(previous).collect())
    }
}

/// A name that no namespace can have would leave the router without routes, and with no word of why.
fn parse_namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if !(1..=63).contains(&name.len()) || !name.bytes().all(is_allowed) {
        return Err("a namespace's name is made of up to 63 lower-case letters, digits and hyphens");
    }
    Ok(name.into())
}

/// Takes a secret from the flag's file, or else the variable, or else a file in `$FISSILE_HOME`.
fn find_secret(
    flag_file: Option<&Path>,
    variable: &str,
    file_in_home: &str,
) -> Result<Option<String>, Error> {
    if let Some(path) = flag_file {
        return read_secret(path).map(Some);
    }
    if let Some(secret) = env_var(variable) {
        return Ok(Some(secret));
    }
    match std::env::var_os("FISSILE_HOME") {
        Some(home) => read_secret(&Path::new(&home).join(file_in_home)).map(Some),
        None => Ok(None),
    }
}

fn read_secret(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::file(path, error))?;
    let secret = text.trim_start_matches(BYTE_ORDER_MARK).trim();
    if secret.is_empty() {
        return Err(Error::file(path, "it is empty"));
    }
    Ok(secret.to_owned())
}
