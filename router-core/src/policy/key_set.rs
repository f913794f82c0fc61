//! An identity provider's public keys: fetches them, follows their rotation, and keeps the last ones while
//! the provider is away.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use fissile_egress::EgressRules;
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, Header,
    jwk::{Jwk, PublicKeyUse},
};
use reqwest::Url;
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::{
    denial::Denial,
    http_client::{HttpClient, parse_url, read_body, root_cause},
};

/// While tokens come, the keys are fetched again this often. That bounds the life of a withdrawn key.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// Anybody can cause a fetch, with a token that names an unknown key.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// For this long after a failed fetch, requests that need another are refused at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_KEYS: usize = 100;
/// How many keys are tried on a token that names none.
const MAX_CANDIDATES: usize = 4;
const ED25519_KEY_BYTES: usize = 32;

#[derive(Clone, PartialEq)]
pub(super) struct KeySource {
    pub(super) issuer: String,
    /// Without it, the issuer is asked where its keys are.
    pub(super) jwks_url: Option<Url>,
    pub(super) egress: EgressRules,
}

pub(super) struct KeySet {
    pub(super) source: KeySource,
    keys: ArcSwap<Keys>,
    /// By the router's clock, in nanoseconds. `Relaxed`, and pairs with nothing: it only spaces the refreshes.
    refresh_at: AtomicU64,
    /// It is held for the whole of a fetch, so there is one at a time.
    last_fetch: Mutex<Option<Fetch>>,
}

/// The keys of one answer. A token that was verified with them stays valid while they are current.
#[derive(Default)]
pub(super) struct Keys {
    /// Counts the changes to the set.
    pub(super) version: u64,
    keys: Vec<(Jwk, DecodingKey)>,
}

struct Fetch {
    began_at: Instant,
    failed_at: Option<Instant>,
}

impl Keys {
    /// The keys that may have signed a token with this header.
    pub(super) fn candidates(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        let fitting = self.keys.iter().filter(|(jwk, key)| {
            let has_id = header.kid.is_none() || jwk.common.key_id == header.kid;
            let own_algorithm = jwk.common.key_algorithm.and_then(|name| Algorithm::try_from(name).ok());
            let has_algorithm = own_algorithm.is_none_or(|algorithm| algorithm == header.alg);
            has_id && has_algorithm && key.family() == header.alg.family()
        });
        fitting.map(|(_, key)| key).take(MAX_CANDIDATES)
    }
}

impl KeySet {
    pub(super) fn new(source: KeySource) -> Self {
        Self { source, keys: ArcSwap::default(), refresh_at: AtomicU64::new(0), last_fetch: Mutex::new(None) }
    }

    pub(super) fn current(&self) -> Arc<Keys> {
        self.keys.load_full()
    }

    pub(super) fn version(&self) -> u64 {
        self.keys.load().version
    }

    /// Starts a fetch that nobody waits for, if one is due.
    pub(super) fn refresh_if_due(self: &Arc<Self>, http: &Arc<HttpClient>, now: u64) {
        let due_at = self.refresh_at.load(Relaxed);
        let next = now + REFRESH_INTERVAL.as_nanos() as u64;
        if now >= due_at && self.refresh_at.compare_exchange(due_at, next, Relaxed, Relaxed).is_ok() {
            tokio::spawn(self.clone().fetch_in_turn(http.clone(), self.version(), Instant::now()));
        }
    }

    /// Waits until the keys are newer than `known`, or the provider has just confirmed those.
    pub(super) async fn renew(self: &Arc<Self>, http: &Arc<HttpClient>, known: &Keys) -> Result<(), Denial> {
        // The fetch has a task of its own, so that a caller who hangs up doesn't cancel it for the others.
        let fetch = tokio::spawn(self.clone().fetch_in_turn(http.clone(), known.version, Instant::now()));
        fetch.await.unwrap_or(Err(Denial::ProviderUnavailable))
    }

    async fn fetch_in_turn(
        self: Arc<Self>,
        http: Arc<HttpClient>,
        known_version: u64,
        asked_at: Instant,
    ) -> Result<(), Denial> {
        let mut last_fetch = self.last_fetch.lock().await;
        if self.version() != known_version {
            return Ok(());
        }
        if let Some(last) = &*last_fetch {
            match last.failed_at {
                Some(failed_at) if failed_at.elapsed() < PAUSE_AFTER_FAILURE => {
                    return Err(Denial::ProviderUnavailable);
                }
                // A fetch that began earlier may have missed a key that was published just before its use.
                None if last.began_at > asked_at => return Ok(()),
                _ => sleep_until(last.began_at + MIN_FETCH_INTERVAL).await,
            }
        }

        let began_at = Instant::now();
        match self.source.fetch(&http).await {
            Ok(keys) => {
                self.replace_if_changed(keys);
                *last_fetch = Some(Fetch { began_at, failed_at: None });
                Ok(())
            }
            Err(cause) => {
                tracing::warn!(issuer = ?self.source.issuer, ?cause, "can't fetch an identity provider's keys");
                *last_fetch = Some(Fetch { began_at, failed_at: Some(Instant::now()) });
                Err(Denial::ProviderUnavailable)
            }
        }
    }

    fn replace_if_changed(&self, keys: Vec<(Jwk, DecodingKey)>) {
        let current = self.current();
        let is_same = keys.iter().map(|(jwk, _)| jwk).eq(current.keys.iter().map(|(jwk, _)| jwk));
        if !is_same {
            self.keys.store(Arc::new(Keys { version: current.version + 1, keys }));
        }
    }
}

impl KeySource {
    async fn fetch(&self, http: &HttpClient) -> Result<Vec<(Jwk, DecodingKey)>, String> {
        let jwks_url = match &self.jwks_url {
            Some(url) => url.clone(),
            None => self.discover(http).await.map_err(|cause| format!("discovery failed: {cause}"))?,
        };
        let document = self.get_json(http, &jwks_url).await?;
        let listed = document["keys"].as_array().ok_or("the answer has no list of keys")?;
        Ok(listed.iter().filter_map(signing_key).take(MAX_KEYS).collect())
    }

    async fn discover(&self, http: &HttpClient) -> Result<Url, String> {
        let issuer = self.issuer.trim_end_matches('/');
        let url = parse_url(&format!("{issuer}/.well-known/openid-configuration"))?;
        let document = self.get_json(http, &url).await?;

        let own_name = document["issuer"].as_str().unwrap_or_default();
        if own_name.trim_end_matches('/') != issuer {
            return Err(format!("the provider calls itself {own_name:?}"));
        }
        parse_url(document["jwks_uri"].as_str().unwrap_or_default())
    }

    async fn get_json(&self, http: &HttpClient, url: &Url) -> Result<Value, String> {
        let response = http.get(url, &self.egress)?.send().await.map_err(root_cause)?;
        if !response.status().is_success() {
            return Err(format!("{} answered {}", url.path(), response.status()));
        }
        let body = read_body(response, MAX_DOCUMENT_BYTES).await?;
        serde_json::from_slice(&body).map_err(|error| format!("{} is not JSON: {error}", url.path()))
    }
}

/// `None` for a key that can't verify tokens. A provider may list such keys beside the others.
fn signing_key(listed: &Value) -> Option<(Jwk, DecodingKey)> {
    let jwk: Jwk = serde_json::from_value(listed.clone()).ok()?;
    let key = DecodingKey::from_jwk(&jwk).ok()?;
    let is_usable = match key.family() {
        // Anybody who can read a published secret could sign with it.
        AlgorithmFamily::Hmac => false,
        // `jsonwebtoken` panics on a shorter key.
        AlgorithmFamily::Ed => key.try_get_as_bytes().is_ok_and(|bytes| bytes.len() == ED25519_KEY_BYTES),
        _ => true,
    };
    let is_for_encryption = jwk.common.public_key_use == Some(PublicKeyUse::Encryption);
    (is_usable && !is_for_encryption).then_some((jwk, key))
}
