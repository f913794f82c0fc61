//! The TLS listener's certificates: chosen by server name, and replaced when their files change.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use rustls::{
    ServerConfig,
    client::verify_server_name,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ClientHello, ParsedCertificate, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use crate::{Error, options};

/// Files are compared by content, which also works for the links that Kubernetes swaps.
const RELOAD_PERIOD: Duration = Duration::from_secs(1);

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
pub(crate) fn provider() -> CryptoProvider {
    ring::default_provider()
}

#[derive(Debug)]
pub(crate) struct Certificates(Vec<Pair>);

#[derive(Debug)]
struct Pair {
    files: [PathBuf; 2],
    current: ArcSwap<CertifiedKey>,
}

impl Certificates {
    pub(crate) fn load(settings: &options::Tls) -> Result<Option<Arc<Self>>, Error> {
        if settings.tls_cert.len() != settings.tls_key.len() {
            return Err(Error::Setting("give one --tls-key for each --tls-cert".into()));
        }
        let pairs = settings.tls_cert.iter().zip(&settings.tls_key).map(|(certificate, key)| {
            let files = [certificate.clone(), key.clone()];
            Ok(Pair { current: ArcSwap::from_pointee(parse(&files, &read_both(&files)?)?), files })
        });
        let pairs = pairs.collect::<Result<Vec<_>, Error>>()?;
        Ok((!pairs.is_empty()).then(|| Arc::new(Self(pairs))))
    }

    pub(crate) fn acceptor(self: &Arc<Self>) -> Result<TlsAcceptor, Error> {
        let failed = |error: rustls::Error| Error::Setting(format!("can't set up TLS: {error}"));
        let mut provider = provider();
        // Every client has AES-128-GCM, and it is the cheapest.
        provider
            .cipher_suites
            .sort_by_key(|suite| suite.suite().as_str().is_none_or(|name| !name.contains("AES_128")));
        let builder =
            ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let mut config = builder.map_err(failed)?.with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        config.ticketer = ring::Ticketer::new().map_err(failed)?;
        Ok(Arc::new(config).into())
    }

    /// A pair that is half written or doesn't match leaves the previous one in use.
    pub(crate) async fn reload(self: Arc<Self>) {
        let mut seen = vec![None; self.0.len()];
        loop {
            tokio::time::sleep(RELOAD_PERIOD).await;
            for (pair, seen) in self.0.iter().zip(&mut seen) {
                let contents = read_both(&pair.files);
                let fingerprint = Some(contents.as_ref().ok().cloned());
                if std::mem::replace(seen, fingerprint) == *seen {
                    continue;
                }
                match contents.and_then(|contents| parse(&pair.files, &contents)) {
                    Ok(new) if new.cert == pair.current.load().cert => {}
                    Ok(new) => {
                        pair.current.store(Arc::new(new));
                        tracing::info!(file = ?pair.files[0], "reloaded a certificate");
                    }
                    Err(error) => tracing::warn!(%error, "keeping the previous certificate"),
                }
            }
        }
    }
}

impl ResolvesServerCert for Certificates {
    /// The first certificate that is valid for the name, else the first of all.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name =
            hello.server_name().filter(|_| self.0.len() > 1).and_then(|name| ServerName::try_from(name).ok());
        let covers = |key: &CertifiedKey, name| {
            let parsed = key.end_entity_cert().and_then(ParsedCertificate::try_from);
            parsed.is_ok_and(|certificate| verify_server_name(&certificate, name).is_ok())
        };
        let named =
            name.as_ref().and_then(|name| self.0.iter().find(|pair| covers(&pair.current.load(), name)));
        named.or(self.0.first()).map(|pair| pair.current.load_full())
    }
}

fn read_both([certificate, key]: &[PathBuf; 2]) -> Result<[Vec<u8>; 2], Error> {
    let read = |path: &Path| {
        let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
        Ok::<_, Error>(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).to_vec())
    };
    Ok([read(certificate)?, read(key)?])
}

fn parse(
    [certificate_path, key_path]: &[PathBuf; 2],
    [certificate, key]: &[Vec<u8>; 2],
) -> Result<CertifiedKey, Error> {
    let chain = CertificateDer::pem_slice_iter(certificate)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|c| !c.is_empty());
    let chain = chain.ok_or_else(|| Error::file(certificate_path, "it holds no PEM certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| Error::file(key_path, "it holds no unencrypted PEM key"))?;
    CertifiedKey::from_der(chain, key, &provider()).map_err(|error| {
        Error::file(key_path, format!("it doesn't fit {}: {error}", certificate_path.display()))
    })
}
