//! Fission's HMAC signatures on requests between components.
//!
//! Each service has its own key, derived from one master secret, so a signature made for one
//! service is worthless at another. A signature covers the method, the path with its query, the
//! body and the minute in which it was made. It does not cover headers.

use std::{
    fmt,
    time::{SystemTime, UNIX_EPOCH},
};

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

/// The header that holds [`Signature::timestamp`].
pub const TIMESTAMP_HEADER: &str = "x-fission-auth-timestamp";
/// The header that holds [`Signature::hex`].
pub const SIGNATURE_HEADER: &str = "x-fission-auth-signature";
/// The header that selects a key made by [`Key::for_namespace`].
pub const NAMESPACE_HEADER: &str = "x-fission-auth-namespace";

/// On a router's internal listener, a path after this is served as if a caller had asked for it.
pub const REPLAY_PREFIX: &str = "/fissile-replay";

const MAX_SKEW_SECONDS: u64 = 60;
const SECONDS_PER_MINUTE: u64 = 60;

/// A service that takes signed requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Service {
    /// The router's internal listener.
    RouterInternal,
    /// The archive store.
    Storage,
    /// A pod's fetcher.
    Fetcher,
    /// A pod's builder.
    Builder,
    /// The daemon's logs, recordings and live figures.
    Observability,
    /// Whatever takes a function's [token](crate::credential).
    FunctionTokens,
    /// The state API on the router's internal listener, as Fission's CLI signs for it.
    StateApi,
    /// A run's history on the router's internal listener, as Fission's CLI signs for it.
    Workflow,
    /// The daemon's service `Work`, which takes a router's [proof](crate::credential::router_proof).
    Work,
}

impl Service {
    /// This goes into the service's key, so it must never change.
    fn name(self) -> &'static str {
        match self {
            Self::RouterInternal => "router-internal",
            Self::Storage => "storagesvc",
            Self::Fetcher => "fetcher",
            Self::Builder => "builder",
            Self::FunctionTokens => "function-tokens",
            Self::StateApi => "stateapi",
            Self::Workflow => "workflow",
            Self::Work => "work",
            // Keys are derived from these strings, so they can never change.
            Self::Observability => "insight",
        }
    }
}

/// The parts of a request that a signature covers.
#[derive(Clone, Copy, Debug)]
pub struct SignedRequest<'a> {
    /// The method, in upper case.
    pub method: &'a str,
    /// The path and query, as on the wire.
    pub target: &'a str,
    /// The body's SHA-256, as from [`digest`].
    pub body_sha256: [u8; 32],
}

/// The SHA-256 of a body that is in memory.
pub fn digest(body: &[u8]) -> [u8; 32] {
    Sha256::digest(body).into()
}

/// The values of the two signature headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// Unix time in seconds.
    pub timestamp: u64,
    /// HMAC-SHA256, in hexadecimal.
    pub hex: String,
}

impl Signature {
    /// Reads the two header values. Call this before reading a body: it refuses a request that
    /// is unsigned or stale at no cost.
    pub fn parse(timestamp: Option<&[u8]>, hex: Option<&[u8]>, now: SystemTime) -> Result<Self, Error> {
        let (Some(timestamp), Some(hex)) = (timestamp, hex) else { return Err(Error::Unsigned) };

        let timestamp = str::from_utf8(timestamp).map_err(|_| Error::Malformed)?;
        let timestamp: u64 = timestamp.parse().map_err(|_| Error::Malformed)?;
        if timestamp.abs_diff(unix_seconds(now)) > MAX_SKEW_SECONDS {
            return Err(Error::Stale);
        }

        let hex = str::from_utf8(hex).map_err(|_| Error::Malformed)?;
        Ok(Self { timestamp, hex: hex.to_owned() })
    }

    /// The headers to send, as names and values.
    pub fn headers(self) -> [(&'static str, String); 2] {
        [(TIMESTAMP_HEADER, self.timestamp.to_string()), (SIGNATURE_HEADER, self.hex)]
    }
}

/// Why a request's signature was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A signature header is missing.
    #[error("the request is not signed")]
    Unsigned,
    /// A signature header can't be read.
    #[error("the signature headers are malformed")]
    Malformed,
    /// The timestamp is over a minute from now.
    #[error("the signature's time is more than {MAX_SKEW_SECONDS} s from this clock")]
    Stale,
    /// Another key or another request made the signature.
    #[error("the signature does not match the request")]
    Mismatch,
}

/// Signs and verifies the requests to one service.
#[derive(Clone)]
pub struct Key {
    pub(crate) hmac: Hmac<Sha256>,
}

impl Key {
    /// Derives a service's key from the master secret.
    pub fn new(master: &[u8], service: Service) -> Self {
        Self::derive(master, &format!("fission-internal-v1:{}", service.name()))
    }

    /// Derives the key that a service takes for requests on behalf of one namespace.
    pub fn for_namespace(master: &[u8], service: Service, namespace: &str) -> Self {
        Self::derive(master, &format!("fission-internal-v1:{}:{namespace}", service.name()))
    }

    fn derive(master: &[u8], info: &str) -> Self {
        let mut key = [0; 32];
        let hkdf = hkdf::Hkdf::<Sha256>::new(None, master);
        hkdf.expand(info.as_bytes(), &mut key).expect("32 bytes is a valid HKDF-SHA256 length");

        let hmac = Hmac::new_from_slice(&key).expect("HMAC takes a key of any length");
        Self { hmac }
    }

    /// Signs a request.
    pub fn sign(&self, message: SignedRequest<'_>, now: SystemTime) -> Signature {
        let timestamp = unix_seconds(now);
        let tag = self.hmac_over(message, timestamp).finalize().into_bytes();
        Signature { timestamp, hex: hex::encode(tag) }
    }

    /// Checks, in constant time, a signature that [`Signature::parse`] has accepted.
    pub fn verify(&self, message: SignedRequest<'_>, signature: &Signature) -> Result<(), Error> {
        let tag = hex::decode(&signature.hex).map_err(|_| Error::Malformed)?;
        self.hmac_over(message, signature.timestamp).verify_slice(&tag).map_err(|_| Error::Mismatch)
    }

    /// Feeds the HMAC the text that Fission signs: the method, target, body digest and minute, a line each.
    fn hmac_over(&self, message: SignedRequest<'_>, timestamp: u64) -> Hmac<Sha256> {
        let SignedRequest { method, target, body_sha256 } = message;
        let body_digest = hex::encode(body_sha256);
        let start_of_minute = timestamp - timestamp % SECONDS_PER_MINUTE;
        let signed_text = format!("{method}\n{target}\n{body_digest}\n{start_of_minute}");
        self.hmac.clone().chain_update(signed_text)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn message() -> SignedRequest<'static> {
        SignedRequest { method: "POST", target: "/fission-function/f?x=1", body_sha256: digest(b"hi") }
    }

    #[test]
    fn agrees_with_pythons_hmac_module() {
        let signature = Key::new(b"master", Service::RouterInternal).sign(message(), at(1_700_000_005));
        assert_eq!(signature.hex, "7bd7e93ef8f26a5128d6c74aaf4ab2fe3df61f9321e9691298d28404361535c9");
    }

    #[test]
    fn covers_the_request_and_the_service() {
        let key = Key::new(b"master", Service::RouterInternal);
        let signature = key.sign(message(), at(1000));
        assert_eq!(key.verify(message(), &signature), Ok(()));
        for altered in [
            SignedRequest { method: "PUT", ..message() },
            SignedRequest { target: "/fission-function/f?x=2", ..message() },
            SignedRequest { body_sha256: digest(b"ho"), ..message() },
        ] {
            assert_eq!(key.verify(altered, &signature), Err(Error::Mismatch));
        }
        assert_eq!(Key::new(b"master", Service::Storage).verify(message(), &signature), Err(Error::Mismatch));
    }

    #[test]
    fn refuses_missing_malformed_and_stale_headers() {
        assert_eq!(Signature::parse(None, Some(b"00"), at(1000)), Err(Error::Unsigned));
        assert_eq!(Signature::parse(Some(b"soon"), Some(b"00"), at(1000)), Err(Error::Malformed));
        assert_eq!(Signature::parse(Some(b"939"), Some(b"00"), at(1000)), Err(Error::Stale));
        assert_eq!(Signature::parse(Some(b"1061"), Some(b"00"), at(1000)), Err(Error::Stale));
        assert!(Signature::parse(Some(b"940"), Some(b"00"), at(1000)).is_ok());
    }
}
