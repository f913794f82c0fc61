//! `FISSILE_HOME`: the local platform's folder, and the credentials in it.

use std::{
    env, fs,
    io::{self, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};

/// The variable that names the folder.
pub const VARIABLE: &str = "FISSILE_HOME";

/// Where the local platform keeps objects of its own.
pub const PLATFORM_NAMESPACE: &str = "fissile-system";

const TOKEN_FILE: &str = "token";
const FEED_TOKEN_FILE: &str = "feed-token";
const INTERNAL_SECRET_FILE: &str = "internal-secret";
const CA_KEY_FILE: &str = "ca.key";
const CA_CERTIFICATE_FILE: &str = "ca.crt";
const DATABASE_FILE: &str = "database";
const KUBECONFIG_FILE: &str = "kubeconfig";

/// What precedes the API's address in the kubeconfig.
const SERVER_LINE_PREFIX: &str = "server: https://";
const OWNER_ONLY_MODE: u32 = 0o700;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Why the folder could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The environment names no folder.
    #[error("can't find your data folder; set {VARIABLE}")]
    Unknown,
    /// A file could not be read or written, or has the wrong content.
    #[error("can't use {0}: {1}")]
    File(PathBuf, io::Error),
    /// A certificate could not be made.
    #[error("can't make the API's certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    /// rustls refused the certificate.
    #[error("can't use the API's certificate: {0}")]
    Tls(#[from] rustls::Error),
}

/// The local platform's folder. Naming one touches nothing on disk.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

/// The platform's secrets. None of them is accepted in place of another.
#[derive(Clone)]
#[non_exhaustive]
pub struct Credentials {
    /// Opens the resource API and the storage service. In the file `token`.
    pub token: String,
    /// Opens the feed. In the file `feed-token`.
    pub feed_token: String,
    /// The master for request signing. In the file `internal-secret`.
    pub internal_secret: String,
}

impl Home {
    /// The folder at this path.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self(std::path::absolute(&path).unwrap_or(path))
    }

    /// `FISSILE_HOME`, or else `fissile` in the user's data folder.
    pub fn locate() -> Result<Self, Error> {
        if let Some(path) = path_variable(VARIABLE) {
            return Ok(Self::at(path));
        }
        let data_folder = user_data_folder().ok_or(Error::Unknown)?;
        Ok(Self::at(data_folder.join("fissile")))
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The file of the embedded store.
    pub fn store(&self) -> PathBuf {
        self.0.join("store.redb")
    }

    /// The file of the embedded durable store.
    pub fn durable_store(&self) -> PathBuf {
        self.0.join("durable.sqlite")
    }

    /// The file that says where the durable work is, once that is in a database.
    pub(crate) fn database_note(&self) -> PathBuf {
        self.0.join(DATABASE_FILE)
    }

    pub(crate) fn noted_database(&self) -> Result<Option<String>, Error> {
        match fs::read_to_string(self.database_note()) {
            Ok(location) => Ok(Some(location.trim().to_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::File(self.database_note(), error)),
        }
    }

    pub(crate) fn note_database(&self, location: &str) -> Result<(), Error> {
        self.write(DATABASE_FILE, &format!("{location}\n"), IfExists::Replace)
    }

    /// The kubeconfig that points clients at the API.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join(KUBECONFIG_FILE)
    }

    /// The certificate, in PEM, that clients verify the API with.
    pub fn ca_certificate(&self) -> PathBuf {
        self.0.join(CA_CERTIFICATE_FILE)
    }

    /// Makes the folder, for this user alone, and whichever secrets it lacks.
    pub fn prepare(&self) -> Result<Credentials, Error> {
        let folder_error = |error| Error::File(self.0.clone(), error);
        fs::DirBuilder::new().recursive(true).mode(OWNER_ONLY_MODE).create(&self.0).map_err(folder_error)?;
        // The folder may have existed already, with a wider mode.
        fs::set_permissions(&self.0, fs::Permissions::from_mode(OWNER_ONLY_MODE)).map_err(folder_error)?;

        for name in [TOKEN_FILE, FEED_TOKEN_FILE, INTERNAL_SECRET_FILE] {
            self.write(name, &random_secret(), IfExists::Keep)?;
        }
        self.credentials()
    }

    /// Reads the secrets of a prepared folder.
    pub fn credentials(&self) -> Result<Credentials, Error> {
        Ok(Credentials {
            token: self.read(TOKEN_FILE)?,
            feed_token: self.read(FEED_TOKEN_FILE)?,
            internal_secret: self.read(INTERNAL_SECRET_FILE)?,
        })
    }

    /// Makes a certificate for an API that listens on `address`, and points the kubeconfig at it.
    /// Open the store first: that stops a second daemon from redirecting the first one's clients.
    pub fn publish_api(&self, address: SocketAddr) -> Result<Arc<ServerConfig>, Error> {
        let ip = connectable_ip(address.ip());

        // Copies of the CA's certificate that clients hold stay valid, because its name and its key
        // are the same each time.
        self.write(CA_KEY_FILE, &KeyPair::generate()?.serialize_pem(), IfExists::Keep)?;
        let ca_key = KeyPair::from_pem(&self.read(CA_KEY_FILE)?)?;
        let ca_params = ca_params();
        let ca_pem = ca_params.self_signed(&ca_key)?.pem();
        self.write(CA_CERTIFICATE_FILE, &ca_pem, IfExists::Replace)?;

        let tls = server_tls(ip, &Issuer::from_params(&ca_params, ca_key))?;
        let text = kubeconfig(SocketAddr::new(ip, address.port()), &ca_pem, &self.read(TOKEN_FILE)?);
        self.write(KUBECONFIG_FILE, &text, IfExists::Replace)?;
        Ok(Arc::new(tls))
    }

    /// Where the API last listened.
    pub fn api_address(&self) -> Option<SocketAddr> {
        let kubeconfig = self.read(KUBECONFIG_FILE).ok()?;
        kubeconfig.lines().find_map(|line| line.trim().strip_prefix(SERVER_LINE_PREFIX)?.parse().ok())
    }

    /// Whether something listens at [`Self::api_address`].
    pub fn is_running(&self) -> bool {
        self.api_address()
            .is_some_and(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok())
    }

    /// A file's text, without the byte order mark and the line break that an editor may have added.
    fn read(&self, name: &str) -> Result<String, Error> {
        let path = self.0.join(name);
        let text = fs::read_to_string(&path).map_err(|error| Error::File(path.clone(), error))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(Error::File(path, io::Error::other("it is empty; remove it to get a new one"))),
            text => Ok(text.to_owned()),
        }
    }

    /// Writes a private file, whole or not at all.
    fn write(&self, name: &str, text: &str, if_exists: IfExists) -> Result<(), Error> {
        let path = self.0.join(name);
        if if_exists == IfExists::Keep && path.exists() {
            return Ok(());
        }
        self.write_and_rename(&path, text, if_exists).map_err(|error| Error::File(path, error))
    }

    fn write_and_rename(&self, path: &Path, text: &str, if_exists: IfExists) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;

        let renamed = match if_exists {
            IfExists::Keep => file.persist_noclobber(path),
            IfExists::Replace => file.persist(path),
        };
        match renamed {
            Ok(_) => Ok(()),
            // Another process made the file meanwhile, and both will read that one.
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(failure) => Err(failure.error),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum IfExists {
    Keep,
    Replace,
}

/// An environment variable. An empty one counts as unset.
fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn user_data_folder() -> Option<PathBuf> {
    let usual = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    path_variable("XDG_DATA_HOME").or_else(|| Some(env::home_dir()?.join(usual)))
}

pub(crate) fn random_secret() -> String {
    format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())
}

/// Clients reach an API that listens on every address through loopback.
fn connectable_ip(listening_ip: IpAddr) -> IpAddr {
    match listening_ip {
        IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}

fn ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Fissile local CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// A new key and certificate for loopback and `ip`. They are kept only in memory.
fn server_tls(ip: IpAddr, ca: &Issuer<'_, KeyPair>) -> Result<ServerConfig, Error> {
    let names = ["localhost", "127.0.0.1", "::1", &ip.to_string()].map(String::from);
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, "Fissile API");
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, ca)?;

    #[allow(deprecated, reason = "ring builds quickly, and without cmake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    Ok(config)
}

fn kubeconfig(address: SocketAddr, ca_pem: &str, token: &str) -> String {
    let ca = BASE64_STANDARD.encode(ca_pem);
    // A JSON string is also a quoted YAML string, whatever the token holds.
    let token = serde_json::Value::from(token);
    format!(
        "apiVersion: v1
kind: Config
current-context: fissile
contexts:
- name: fissile
  context: {{cluster: fissile, user: fissile, namespace: default}}
clusters:
- name: fissile
  cluster:
    {SERVER_LINE_PREFIX}{address}
    certificate-authority-data: {ca}
users:
- name: fissile
  user:
    token: {token}
"
    )
}
