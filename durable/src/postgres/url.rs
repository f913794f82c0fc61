//! Reads a PostgreSQL URL.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{Config, config::Host};

const DEFAULT_PORT: u16 = 5432;
const TCP_KEEPALIVE: Duration = Duration::from_secs(10);

/// A URL of the form `postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=…`, as libpq takes it.
///
/// It has no `Display`, and its `Debug` shows nothing, because it holds a password.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(super) config: Box<Config>,
    /// Whether the server's certificate and name are checked.
    pub(super) verifies_server: bool,
    /// The authorities to trust in place of the system's.
    pub(super) root_certificates: Option<PathBuf>,
    pub(super) owner: Option<Owner>,
    pub(super) may_be_empty: bool,
}

/// The platform that expects the database to be its own.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) platform: String,
    pub(super) predecessor: Option<String>,
}

impl DatabaseUrl {
    /// Makes the store refuse a database that another platform has used, unless that is the `predecessor`,
    /// from which this one then takes it over. Two platforms would run, or give up, each other's jobs.
    #[must_use]
    pub fn owned_by(self, platform: &str, predecessor: Option<&str>) -> Self {
        let owner = Owner { platform: platform.to_owned(), predecessor: predecessor.map(str::to_owned) };
        Self { owner: Some(owner), ..self }
    }

    /// Makes the store refuse an empty database, where it would otherwise make its schema.
    #[must_use]
    pub fn in_use(self) -> Self {
        Self { may_be_empty: false, ..self }
    }

    /// Its first server and its database, for a message.
    pub fn location(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => self.config.get_hostaddrs().first().map(ToString::to_string).unwrap_or_default(),
        };
        let port = self.config.get_ports().first().unwrap_or(&DEFAULT_PORT);
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        format!("{host}:{port}/{database}")
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    /// An error doesn't repeat the URL.
    fn from_str(text: &str) -> Result<Self, String> {
        // A URL from a file or a Secret often ends in a line break.
        let text = text.trim();
        if !text.starts_with("postgres://") && !text.starts_with("postgresql://") {
            return Err("expected a URL such as postgres://USER:PASSWORD@HOST:5432/DATABASE".into());
        }

        // The driver knows only some of libpq's TLS parameters, so the others are taken out here.
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let mut verifies_server = false;
        let mut root_certificates = None;
        let mut driver_parameters = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", "verify-ca" | "verify-full")) => verifies_server = true,
                Some(("sslrootcert", "system")) => verifies_server = true,
                Some(("sslrootcert", path)) => {
                    verifies_server = true;
                    root_certificates = Some(PathBuf::from(&*percent_decode_str(path).decode_utf8_lossy()));
                }
                _ => driver_parameters.push(parameter),
            }
        }
        if verifies_server {
            driver_parameters.push("sslmode=require");
        }

        let parsed = format!("{address}?{}", driver_parameters.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| super::statement::describe(&error))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("the URL names no host".into());
        }
        // Messages show the database's name, which after such a slip would have a parameter or a password.
        if config.get_dbname().is_some_and(|name| name.contains(['&', '=', '@'])) {
            return Err("the database's name has `&`, `=` or `@`; parameters follow a `?`".into());
        }
        if config.get_application_name().is_none() {
            config.application_name("fissile");
        }
        // A connection that only listens would otherwise not notice a server that has vanished.
        config.keepalives_idle(TCP_KEEPALIVE).keepalives_interval(TCP_KEEPALIVE).keepalives_retries(2);
        Ok(Self {
            config: Box::new(config),
            verifies_server,
            root_certificates,
            owner: None,
            may_be_empty: true,
        })
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("DatabaseUrl").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    #[test]
    fn tls_parameters_follow_libpq() {
        let read = |query: &str| {
            let url: DatabaseUrl = format!("postgres://u:p@db/fissile{query}\n").parse().unwrap();
            (url.config.get_ssl_mode(), url.verifies_server, url.root_certificates)
        };
        assert_eq!(read(""), (SslMode::Prefer, false, None));
        assert_eq!(read("?sslmode=disable"), (SslMode::Disable, false, None));
        assert_eq!(read("?sslmode=require"), (SslMode::Require, false, None));
        assert_eq!(read("?sslmode=verify-full&connect_timeout=3"), (SslMode::Require, true, None));
        assert_eq!(read("?sslrootcert=/a%20b.pem"), (SslMode::Require, true, Some("/a b.pem".into())));
    }

    #[test]
    fn errors_name_the_cause_and_not_the_password() {
        for (text, cause) in [
            ("mysql://u:hunter2@db/x", "postgres://"),
            ("postgres://u:hunter2@db/x?sslmod=disable", "sslmod"),
            ("postgres://u:hunter2@db:port/x", "port"),
            ("postgres://u@db/x&password=hunter2", "parameters follow"),
            ("postgres://u:hunter2@/x", "no host"),
        ] {
            let error = text.parse::<DatabaseUrl>().unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
