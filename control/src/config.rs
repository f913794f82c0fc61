//! The daemon's settings.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use fissile_builder::BuildLimits;
use fissile_executor::process::ImageMapping;
use fissile_metrics::Registry;
use reqwest::Url;

use crate::api::AdmissionOptions;
use crate::egress::EgressOptions;
use crate::error::Error;
use crate::flag_values::positive_duration;
use crate::home::Home;
use crate::logs::{InfluxDb, Logs};
use crate::recordings::Recordings;
use crate::triggers::BrokerOptions;
use crate::work::WorkOptions;

const DEFAULT_API_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8890);
const DEFAULT_FEED_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8891);
const DEFAULT_SHUTDOWN_GRACE: Duration = Duration::from_secs(30);
const DEFAULT_RETENTION: Duration = Duration::from_secs(24 * 3600);
/// The default of `--log-memory` and of `--record-memory`.
const DEFAULT_MEMORY_MEBIBYTES: u16 = 32;

/// The settings that `fissile-control` and `fissile up` both take as flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "control")]
#[non_exhaustive]
pub struct Options {
    /// Where the resource API listens
    #[arg(long, value_name = "ADDR:PORT", default_value_t = DEFAULT_API_ADDRESS)]
    pub api_listen: SocketAddr,
    /// The service that reviews writes to that API.
    #[command(flatten)]
    pub admission: AdmissionOptions,
    /// Where the platform may connect on its users' behalf.
    #[command(flatten)]
    pub egress: EgressOptions,
    /// The most runtime processes, warm pools included [default: by the machine's memory]
    #[arg(long, value_name = "N", env = "FISSILE_MAX_INSTANCES")]
    pub max_instances: Option<NonZeroUsize>,
    /// Where archives are kept: a folder, or s3://BUCKET/PREFIX with the usual AWS_ variables
    /// [default: in FISSILE_HOME]
    #[arg(long, value_name = "PLACE", env = "FISSILE_ARCHIVE_STORE")]
    pub archive_store: Option<String>,
    /// Run functions and builds as plain processes, even where Linux allows a sandbox
    #[arg(long, env = "FISSILE_NO_SANDBOX", value_parser = clap::builder::FalseyValueParser::new())]
    pub no_sandbox: bool,
    /// A file or folder under /tmp, /var/tmp or /dev/shm that all functions and builds see, although each
    /// has those to itself. Repeatable
    #[arg(long, value_name = "PATH", env = "FISSILE_SHARE", value_delimiter = '\n', value_parser = existing_path)]
    pub share: Vec<PathBuf>,
    /// In place of a runtime or builder image, use python, node, go, binary, server or a command. Repeatable
    #[arg(long, value_name = "IMAGE=WHAT", env = "FISSILE_MAP_IMAGE", value_delimiter = '\n')]
    pub map_image: Vec<ImageMapping>,
    /// The bounds on source builds.
    #[command(flatten)]
    pub builds: BuildOptions,
    /// The platform's own message brokers.
    #[command(flatten)]
    pub brokers: BrokerOptions,
    /// Where durable work is kept.
    #[command(flatten)]
    pub work: WorkOptions,
    /// How long logs and recordings are kept [default: 24h]
    #[arg(long, value_name = "DURATION", env = "FISSILE_RETENTION", value_parser = positive_duration)]
    pub retention: Option<Duration>,
    /// Memory for functions' logs; 0 collects none [default: 32]
    #[arg(long, value_name = "MIB", env = "FISSILE_LOG_MEMORY")]
    pub log_memory: Option<u16>,
    /// Memory for recordings [default: 32]
    #[arg(long, value_name = "MIB", env = "FISSILE_RECORD_MEMORY")]
    pub record_memory: Option<u16>,
    /// Also send logs to this InfluxDB database. Reads INFLUXDB_USERNAME and INFLUXDB_PASSWORD
    #[arg(long, value_name = "http://HOST:PORT/DATABASE", env = "FISSILE_INFLUXDB", hide_env_values = true)]
    pub influxdb: Option<String>,
}

impl Options {
    pub(crate) fn new_logs(&self) -> Result<Logs, Error> {
        let influxdb = match &self.influxdb {
            Some(url) => Some(InfluxDb::new(url).map_err(Error::InfluxDb)?),
            None => None,
        };
        Ok(Logs::new(memory_bytes(self.log_memory), self.effective_retention(), influxdb))
    }

    pub(crate) fn new_recordings(&self) -> Recordings {
        Recordings::new(memory_bytes(self.record_memory), self.effective_retention())
    }

    fn effective_retention(&self) -> Duration {
        self.retention.unwrap_or(DEFAULT_RETENTION)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            api_listen: DEFAULT_API_ADDRESS,
            admission: AdmissionOptions::default(),
            egress: EgressOptions::default(),
            max_instances: None,
            archive_store: None,
            no_sandbox: false,
            share: Vec::new(),
            map_image: Vec::new(),
            builds: BuildOptions::default(),
            brokers: BrokerOptions::default(),
            work: WorkOptions::default(),
            retention: None,
            log_memory: None,
            record_memory: None,
            influxdb: None,
        }
    }
}

/// The bounds on source builds.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct BuildOptions {
    /// How many builds run at once [default: 4]
    #[arg(long, value_name = "N", env = "FISSILE_MAX_BUILDS")]
    pub max_builds: Option<NonZeroUsize>,
    /// How many builds may wait; any more fail [default: 1000]
    #[arg(long, value_name = "N", env = "FISSILE_MAX_QUEUED_BUILDS")]
    pub max_queued_builds: Option<usize>,
    /// How long a build may take [default: 30m]
    #[arg(long, value_name = "DURATION", env = "FISSILE_BUILD_TIMEOUT", value_parser = positive_duration)]
    pub build_timeout: Option<Duration>,
}

impl BuildOptions {
    pub(crate) fn limits(&self) -> BuildLimits {
        let mut limits = BuildLimits::default();
        limits.at_once = self.max_builds.map_or(limits.at_once, usize::from);
        limits.waiting = self.max_queued_builds.unwrap_or(limits.waiting);
        limits.time = self.build_timeout.unwrap_or(limits.time);
        limits
    }
}

/// All that [`Daemon::start`](crate::Daemon::start) needs. Any address may have port 0.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The platform's folder. It is made if need be.
    pub home: Home,
    /// The API's address, and limits.
    pub options: Options,
    /// Where routers connect.
    pub feed_listen: SocketAddr,
    /// The feed's certificate. Without one it is not encrypted.
    pub feed_tls: Option<FeedTls>,
    /// Where to serve `/metrics`, `/healthz` and `/readyz`, and the recorder to read.
    pub metrics: Option<(SocketAddr, Registry)>,
    /// How long running requests get at shutdown.
    pub shutdown_grace: Duration,
    /// The router's public listener, for which `router.fission` stands on one machine.
    pub router_address: Option<SocketAddr>,
    /// The routers' call listener, as functions reach it. Without it, functions are given no token.
    pub router_call_url: Option<Url>,
}

impl Config {
    /// The default addresses, on loopback, and no metrics listener.
    pub fn new(home: Home) -> Self {
        Self {
            home,
            options: Options::default(),
            feed_listen: DEFAULT_FEED_ADDRESS,
            feed_tls: None,
            metrics: None,
            shutdown_grace: DEFAULT_SHUTDOWN_GRACE,
            router_address: None,
            router_call_url: None,
        }
    }
}

/// Where the feed's certificate comes from.
#[derive(Clone, Debug)]
pub enum FeedTls {
    /// The PEM files of a certificate chain and of its key.
    Files(PathBuf, PathBuf),
    /// It is derived from the feed's token, for this hostname.
    Derived(String),
}

fn memory_bytes(mebibytes: Option<u16>) -> usize {
    usize::from(mebibytes.unwrap_or(DEFAULT_MEMORY_MEBIBYTES)) << 20
}

fn existing_path(text: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(text)
}
