//! TLS towards a broker, from the settings `ca`, `cert` and `key`.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;

use super::{broker::BrokerError, settings::Settings};

/// Whether the settings ask for TLS, by `tls` or by giving a certificate.
pub(super) fn is_wanted(settings: &Settings) -> Result<bool, BrokerError> {
    Ok(settings.switch("tls")?.unwrap_or(settings.any(&["ca", "cert"]).is_some()))
}

/// Trusts `ca` alone if it is given, and else the system's authorities.
pub(super) fn client_config(settings: &Settings) -> Result<ClientConfig, BrokerError> {
    let invalid = |error: rustls::Error| BrokerError::Invalid(format!("can't set up TLS: {error}"));
    let builder = ClientConfig::builder_with_provider(Arc::new(crate::crypto_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(invalid)?;
    let builder = match certificates(settings, "ca")? {
        Some(authorities) => {
            let mut roots = RootCertStore::empty();
            authorities.into_iter().try_for_each(|authority| roots.add(authority)).map_err(invalid)?;
            builder.with_root_certificates(roots)
        }
        None => builder.with_platform_verifier().map_err(invalid)?,
    };
    let Some(chain) = certificates(settings, "cert")? else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(settings.require("key")?.as_bytes())
        .map_err(|_| BrokerError::Invalid("the setting key holds no unencrypted PEM private key".into()))?;
    builder.with_client_auth_cert(chain, key).map_err(invalid)
}

fn certificates(settings: &Settings, key: &str) -> Result<Option<Vec<CertificateDer<'static>>>, BrokerError> {
    let Some(pem) = settings.get(key) else { return Ok(None) };
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(Some(certificates)),
        _ => Err(BrokerError::Invalid(format!("the setting {key} holds no PEM certificate"))),
    }
}
