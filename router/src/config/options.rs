//! The router's settings, which are flags of both `fissile-router` and `fissile up`.
//!
//! The fields' doc comments are the help text. Each struct has a group id of its own, because clap would
//! use the struct's name, and `fissile up` joins these flags with the daemon's.

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{Args, builder::BoolishValueParser};

use super::trusted_proxies::TrustedProxies;

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// The router's settings. Parse them with clap.
#[derive(Args, Clone)]
#[group(id = "router")]
#[command(next_help_heading = "Router")]
pub struct Options {
    /// Where callers reach functions
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8888")]
    pub(crate) listen: SocketAddr,
    /// Where signed requests reach functions by name
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8889")]
    pub(crate) internal_listen: SocketAddr,
    /// Where functions call one another by name, each with its own token [default: for `fissile up`, a free
    /// port on loopback; otherwise nowhere]
    #[arg(long, value_name = "ADDR:PORT")]
    pub call_listen: Option<SocketAddr>,
    /// Where Prometheus finds /metrics
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8080")]
    pub(crate) metrics_listen: SocketAddr,
    /// Proxies whose X-Forwarded-For and similar headers are kept: addresses and CIDR ranges,
    /// separated by commas [default: none]
    #[arg(long, value_name = "LIST", value_parser = TrustedProxies::parse)]
    #[arg(default_value = "", hide_default_value = true)]
    pub(crate) trusted_proxies: TrustedProxies,
    /// Threads that serve requests [default: one for each CPU]
    #[arg(long, value_name = "N")]
    pub(crate) workers: Option<NonZeroUsize>,
    /// After a stop signal, keep accepting for this long while readiness fails
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub(crate) shutdown_delay: Duration,
    /// Then let accepted requests finish for up to this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    #[arg(env = "GRACEFUL_SHUTDOWN_TIMEOUT")]
    pub(crate) shutdown_timeout: Duration,
    #[command(flatten)]
    pub(crate) limits: LimitOptions,
    #[command(flatten)]
    pub(crate) tls: TlsOptions,
    #[command(flatten)]
    pub(crate) login: LoginOptions,
    #[command(flatten)]
    pub(crate) telemetry: TelemetryOptions,
}

#[derive(Args, Clone, Copy)]
#[group(id = "router-limits")]
#[command(next_help_heading = "Router limits")]
pub(crate) struct LimitOptions {
    /// Open connections from callers. Never more than three quarters of the open-file limit
    #[arg(long, value_name = "N", default_value = "100000")]
    pub(crate) max_connections: NonZeroUsize,
    /// Requests held for one function; more get 429
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub(crate) max_held: usize,
    /// Requests held for all functions; one function gets at most half
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    pub(crate) max_held_total: usize,
    /// Size of a request's line and headers; larger ones get 431
    #[arg(long, value_name = "BYTES", default_value_t = 128 * 1024)]
    #[arg(value_parser = clap::value_parser!(u32).range(1024..=1024 * 1024))]
    pub(crate) max_header_bytes: u32,
    /// Time for a caller to send a request's headers
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_positive_duration)]
    pub(crate) header_timeout: Duration,
    /// Time that a connection may sit between requests
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_positive_duration)]
    pub(crate) idle_timeout: Duration,
    /// Time that a caller may go without taking any of a response
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_positive_duration)]
    pub(crate) send_timeout: Duration,
}

#[derive(Args, Clone)]
#[group(id = "router-tls")]
#[command(next_help_heading = "Router TLS")]
pub(crate) struct TlsOptions {
    /// Also serve callers over TLS, here
    #[arg(long, value_name = "ADDR:PORT", requires = "tls_cert")]
    pub(crate) tls_listen: Option<SocketAddr>,
    /// A PEM certificate chain, read again when it changes. Repeat it for more server names
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_listen"])]
    pub(crate) tls_cert: Vec<PathBuf>,
    /// The PEM private key for each --tls-cert, in the same order
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Vec<PathBuf>,
}

#[derive(Args, Clone)]
#[group(id = "router-login")]
#[command(next_help_heading = "Router login")]
pub(crate) struct LoginOptions {
    /// Require a token from callers. Needs AUTH_PASSWORD and JWT_SIGNING_KEY, and reads AUTH_USERNAME
    #[arg(long, env = "FISSILE_AUTH", value_parser = BoolishValueParser::new())]
    pub(crate) auth: bool,
    /// Where callers log in
    #[arg(long, value_name = "PATH", default_value = "/auth/login")]
    pub(crate) auth_path: String,
    /// How long a token lasts
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_positive_duration)]
    pub(crate) jwt_expiry: Duration,
    /// The issuer that tokens name
    #[arg(long, value_name = "NAME", default_value = "fission")]
    pub(crate) jwt_issuer: String,
}

#[derive(Args, Clone)]
#[group(id = "router-telemetry")]
#[command(next_help_heading = "Router logs and traces")]
pub(crate) struct TelemetryOptions {
    /// Write a line of JSON to standard output for each request
    #[arg(long)]
    pub(crate) access_log: bool,
    /// Add a Server-Timing header that splits time held from time in the function
    #[arg(long)]
    pub(crate) server_timing: bool,
    /// Tell callers who send "X-Fission-Debug: true" the cause of an error
    #[arg(long, env = "DEBUG_ENV", value_parser = BoolishValueParser::new())]
    pub(crate) debug_errors: bool,
    /// Send spans to this OTLP/HTTP collector, such as http://localhost:4318
    #[arg(long, value_name = "URL", env = "FISSILE_OTLP_ENDPOINT")]
    pub(crate) otlp_endpoint: Option<reqwest::Url>,
    /// The share of new traces to record. A caller's own decision is followed
    #[arg(long, value_name = "0..1", default_value_t = 1.0, value_parser = parse_ratio)]
    pub(crate) trace_ratio: f64,
}

/// A bare number is seconds.
fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => parse_duration_with_units(text),
    };
    match parsed {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        _ => Err("expected a duration such as 500ms, 30s or 1h30m".into()),
    }
}

fn parse_duration_with_units(text: &str) -> Option<Duration> {
    let signed: jiff::SignedDuration = text.parse().ok()?;
    Duration::try_from(signed).ok()
}

fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration.is_zero() {
        return Err("it must be above zero".into());
    }
    Ok(duration)
}

fn parse_ratio(text: &str) -> Result<f64, String> {
    match text.parse() {
        Ok(ratio) if (0.0..=1.0).contains(&ratio) => Ok(ratio),
        _ => Err("expected 0 to 1".into()),
    }
}
