//! The platform that `fissile up` runs, and the file in which it records where it listens.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use fissile_control::home::Home;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::http::direct_client_builder;

const LISTENERS_FILE: &str = "listeners.json";
const LISTENERS_VERSION: u32 = 1;

/// What is known of the local platform besides its resource API.
pub(crate) struct LocalPlatform {
    /// `None` if it is reached through a kubeconfig alone, as with a named token.
    home: Option<Home>,
    pub(crate) api_url: String,
    /// The API's bearer token.
    pub(super) token: String,
    /// The API's CA, in DER.
    root_certificates: Vec<Vec<u8>>,
}

impl LocalPlatform {
    pub(super) fn new(home: Option<Home>, config: &kube::Config) -> Self {
        Self {
            home,
            api_url: config.cluster_url.to_string(),
            token: config
                .auth_info
                .token
                .as_ref()
                .map(|token| token.expose_secret().to_owned())
                .unwrap_or_default(),
            root_certificates: config.root_cert.clone().unwrap_or_default(),
        }
    }

    /// The platform's folder, which has its listeners' addresses and the secret that signs requests to them.
    pub(crate) fn home(&self) -> Result<&Home> {
        self.home.as_ref().context("this command needs more than a token: run it as the user of `fissile up`")
    }

    /// A client of the local API, which trusts only its CA.
    pub(crate) fn api_client(&self) -> Result<reqwest::Client> {
        let mut roots = Vec::new();
        for der in &self.root_certificates {
            roots.push(reqwest::Certificate::from_der(der)?);
        }
        Ok(direct_client_builder().tls_certs_only(roots).build()?)
    }

    /// The URL of one of the listeners in the [`ListenersFile`].
    pub(super) fn listener_url(&self, name: &str) -> Result<String> {
        let path = self.home()?.path().join(LISTENERS_FILE);
        let bytes =
            fs::read(&path).with_context(|| format!("can't read {path:?}; is `fissile up` ready?"))?;
        let listeners: Value =
            serde_json::from_slice(&bytes).with_context(|| format!("{path:?} is damaged"))?;
        ensure!(
            listeners["version"] == LISTENERS_VERSION,
            "{path:?} is from a newer version; upgrade this program"
        );

        let address = listeners[name].as_str().and_then(|address| address.parse::<SocketAddr>().ok());
        let mut address = address.with_context(|| format!("{path:?} has no address for {name:?}"))?;
        // A listener on every address is reached through loopback.
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        Ok(format!("http://{address}"))
    }
}

/// The file that tells other commands and scripts where the platform listens. Dropping this removes it.
pub(crate) struct ListenersFile {
    path: PathBuf,
}

impl ListenersFile {
    pub(crate) fn path(home: &Home) -> PathBuf {
        home.path().join(LISTENERS_FILE)
    }

    pub(crate) fn write(home: &Home, router: &fissile_router::Addresses, api: SocketAddr) -> Result<Self> {
        let mut listeners = json!({
            "version": LISTENERS_VERSION,
            "router": router.public,
            "internal": router.internal,
            "api": api,
            "metrics": router.metrics,
        });
        if let Some(tls) = router.tls {
            listeners["tls"] = json!(tls);
        }

        // Scripts wait for this file to appear, so it must appear whole.
        let path = Self::path(home);
        let draft = path.with_extension("json.new");
        let cant_write = || format!("can't write {}", path.display());
        fs::write(&draft, listeners.to_string()).with_context(cant_write)?;
        fs::rename(&draft, &path).with_context(cant_write)?;
        Ok(Self { path })
    }
}

impl Drop for ListenersFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
