//! Connects to NATS: the servers' addresses, TLS and credentials.

use std::time::Duration;

use async_nats::{Client, ConnectOptions, ServerAddr};
use fissile_egress::EgressRules;
use percent_encoding::percent_decode_str;

use crate::queue::{error::BrokerError, settings::Settings, tls};

pub(super) const ADDRESS_KEY: &str = "natsServer";
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// Connects and logs in. The server's monitoring shows the connection under `name`.
pub(super) async fn connect(settings: &Settings, name: String) -> Result<Client, BrokerError> {
    let servers = server_addresses(settings)?;
    for server in &servers {
        settings.egress.check_host(server.host()).await.map_err(BrokerError::unavailable)?;
    }

    let mut options = ConnectOptions::new().name(name).ping_interval(PING_INTERVAL);
    // A server names the others of its cluster, and the client would connect to them unchecked.
    if ![EgressRules::default(), EgressRules::unrestricted()].contains(&settings.egress) {
        options = options.ignore_discovered_servers();
    }
    if tls::is_enabled(settings)? {
        options = options.require_tls(true).tls_client_config(tls::client_config(settings)?);
    }
    let options = with_credentials(options, settings, &servers)?;

    options.connect(servers).await.map_err(BrokerError::unavailable)
}

fn server_addresses(settings: &Settings) -> Result<Vec<ServerAddr>, BrokerError> {
    let list = settings.require(ADDRESS_KEY)?;
    let servers: Result<_, _> = list.split(',').map(|server| server.trim().parse()).collect();
    servers.map_err(|_| {
        BrokerError::Invalid("the setting natsServer is not a list of URLs such as nats://HOST:4222".into())
    })
}

/// Adds the first kind of credential that the settings have, or else the one in a server's URL.
fn with_credentials(
    options: ConnectOptions,
    settings: &Settings,
    servers: &[ServerAddr],
) -> Result<ConnectOptions, BrokerError> {
    if let Some(file) = settings.get("creds") {
        // `Settings` has trimmed the file's last line break, so it is put back for the client's parser.
        return options
            .credentials(&format!("{file}\n"))
            .map_err(|_| BrokerError::Invalid("the setting creds is not a NATS credentials file".into()));
    }
    if let Some(seed) = settings.get("nkey") {
        return Ok(options.nkey(seed.to_owned()));
    }
    if let Some(token) = settings.get("token") {
        return Ok(options.token(token.to_owned()));
    }
    if let Some(user) = settings.get("username") {
        let password = settings.require("password")?;
        return Ok(options.user_and_password(user.to_owned(), password.to_owned()));
    }

    for server in servers {
        let Some(user) = server.username() else { continue };
        return Ok(match server.password() {
            Some(password) => options.user_and_password(percent_decode(user), percent_decode(password)),
            // In a NATS URL, a user name without a password is a token.
            None => options.token(percent_decode(user)),
        });
    }
    Ok(options)
}

fn percent_decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
