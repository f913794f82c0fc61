//! Bearer tokens, against a provider whose keys and answers the test chooses.
//!
//! The system tests cover RS256, with a real provider.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use axum::{Json, extract::State, http::StatusCode, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use parking_lot::Mutex;
use ring::{
    hmac,
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair},
};
use router_core::access::{Denial, PolicySpec, RequiredClaim, TokenError, TokenRules};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::access::Guarded;

const CALLER: &str = "192.0.2.1";

/// What the provider publishes, and how often it has been asked for its keys.
#[derive(Default)]
struct Published {
    issuer: String,
    keys: Vec<Value>,
    is_down: bool,
    fetches: usize,
}

struct Provider(Arc<Mutex<Published>>);

struct Key {
    id: &'static str,
    pair: Ed25519KeyPair,
}

impl Key {
    fn new(id: &'static str) -> Self {
        Self { id, pair: Ed25519KeyPair::from_seed_unchecked(&[id.as_bytes()[0]; 32]).unwrap() }
    }

    fn jwk(&self) -> Value {
        json!({"kty": "OKP", "crv": "Ed25519", "kid": self.id, "x": BASE64.encode(self.pair.public_key())})
    }

    fn sign(&self, claims: &Value) -> String {
        token(&json!({"alg": "EdDSA", "kid": self.id}), claims, |text| self.pair.sign(text).as_ref().to_vec())
    }
}

fn token(header: &Value, claims: &Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let text = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64.encode(sign(text.as_bytes())))
}

fn unix_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

impl Provider {
    async fn start(keys: Vec<Value>) -> Self {
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let issuer = format!("http://{}", listener.local_addr().unwrap());
        let jwks_uri = format!("{issuer}/keys");
        let published = Arc::new(Mutex::new(Published { issuer, keys, ..Published::default() }));

        let discovery = async move |State(published): State<Arc<Mutex<Published>>>| {
            Json(json!({"issuer": published.lock().issuer, "jwks_uri": jwks_uri}))
        };
        let keys = async |State(published): State<Arc<Mutex<Published>>>| {
            let mut published = published.lock();
            published.fetches += 1;
            if published.is_down {
                Err(StatusCode::BAD_GATEWAY)
            } else {
                Ok(Json(json!({"keys": published.keys})))
            }
        };
        let routes = axum::Router::new()
            .route("/.well-known/openid-configuration", get(discovery))
            .route("/keys", get(keys))
            .with_state(published.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self(published)
    }

    fn trust(&self, policy: &mut PolicySpec) {
        policy.tokens = Some(TokenRules::new(&self.0.lock().issuer, "shop"));
    }

    /// Valid claims with these over them. A null removes one.
    fn claims(&self, changes: Value) -> Value {
        let mut claims =
            json!({"iss": self.0.lock().issuer, "aud": "shop", "sub": "u1", "exp": unix_now() + 3600});
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }

    fn token(&self, key: &Key, subject: &str) -> String {
        key.sign(&self.claims(json!({"sub": subject})))
    }
}

async fn subject_of(guarded: &Guarded, token: &str) -> Result<String, Denial> {
    let matched = guarded.call_from(CALLER, &[("authorization", &format!("Bearer {token}"))]).await?;
    Ok(matched.identity().unwrap().subject().to_owned())
}

/// The clock stands still only for the step, since a paused one would time the sockets out.
async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn each_fault_of_a_token_is_named() {
    let key = Key::new("a");
    let secret = json!({"kty": "oct", "kid": "shared", "k": BASE64.encode("published")});
    let short = json!({"kty": "OKP", "crv": "Ed25519", "kid": "short", "x": "AA"});
    let provider = Provider::start(vec![json!("no key"), secret, short, key.jwk()]).await;
    let guarded = Guarded::new(|policy| provider.trust(policy));
    assert_eq!(subject_of(&guarded, &provider.token(&key, "u1")).await.unwrap(), "u1");

    let valid = provider.claims(json!({}));
    let changed = |changes| key.sign(&provider.claims(changes));
    let with_secret =
        |text: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"published"), text).as_ref().to_vec();
    for (token, expected) in [
        (changed(json!({"exp": unix_now() - 1})), TokenError::Expired),
        (changed(json!({"nbf": unix_now() + 600})), TokenError::NotValidYet),
        (changed(json!({"aud": ["bank", "shops"]})), TokenError::Audience),
        (changed(json!({"iss": "http://other.test"})), TokenError::Issuer),
        (changed(json!({"exp": null})), TokenError::MissingClaim),
        (changed(json!({"aud": null})), TokenError::MissingClaim),
        (changed(json!({"iss": null})), TokenError::MissingClaim),
        (changed(json!({"sub": ""})), TokenError::MissingClaim),
        (changed(json!({"padding": "x".repeat(16 << 10)})), TokenError::Malformed),
        (Key { id: "a", ..Key::new("b") }.sign(&valid), TokenError::Signature),
        (token(&json!({"alg": "HS256", "kid": "shared"}), &valid, with_secret), TokenError::Algorithm),
        (token(&json!({"alg": "none"}), &valid, |_| Vec::new()), TokenError::Malformed),
        (Key { id: "short", ..Key::new("a") }.sign(&valid), TokenError::UnknownKey),
        ("a.b".into(), TokenError::Malformed),
    ] {
        let outcome = subject_of(&guarded, &token).await;
        assert!(matches!(outcome, Err(Denial::Token(error)) if error == expected), "{expected}: {outcome:?}");
    }

    let good = format!("Bearer {}", key.sign(&valid));
    let doubled = guarded.call_from(CALLER, &[("authorization", &good), ("authorization", "Bearer x")]).await;
    assert!(matches!(doubled, Err(Denial::Token(TokenError::Malformed))));
}

#[tokio::test]
async fn an_es256_token_gives_its_subject_and_claims_as_plain_ascii() {
    let random = SystemRandom::new();
    let document = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &random).unwrap();
    let pair =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, document.as_ref(), &random).unwrap();
    let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
    let jwk = json!({"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)});
    let provider = Provider::start(vec![jwk]).await;
    let guarded = Guarded::new(|policy| provider.trust(policy));

    let claims = provider.claims(json!({"sub": "é\r\nX-Own: 1", "name": "😀\u{7f}"}));
    let signed =
        token(&json!({"alg": "ES256"}), &claims, |text| pair.sign(&random, text).unwrap().as_ref().to_vec());
    let matched = guarded.call_from(CALLER, &[("authorization", &format!("bearer {signed}"))]).await.unwrap();
    let identity = matched.identity().unwrap();
    assert_eq!(identity.subject(), "%C3%A9%0D%0AX-Own:%201");
    assert!(identity.claims().unwrap().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    assert_eq!(serde_json::from_str::<Value>(identity.claims().unwrap()).unwrap(), claims);
}

#[tokio::test]
async fn a_token_seen_before_is_judged_again_when_the_policy_changes() {
    let key = Key::new("a");
    let provider = Provider::start(vec![key.jwk()]).await;
    let guarded = Guarded::new(|policy| provider.trust(policy));
    let token = provider.token(&key, "u1");
    subject_of(&guarded, &token).await.unwrap();

    guarded.put_policy(|policy| {
        provider.trust(policy);
        let claim = RequiredClaim { name: "groups".into(), values: vec!["ops".into()] };
        policy.tokens.as_mut().unwrap().required_claims.push(claim);
    });
    for _ in 0..2 {
        assert!(matches!(subject_of(&guarded, &token).await, Err(Denial::Claim(name)) if name == "groups"));
    }
}

#[tokio::test]
async fn a_new_key_works_at_once_and_a_withdrawn_one_ends_its_tokens() {
    let [old, new] = ["a", "b"].map(Key::new);
    let provider = Provider::start(vec![old.jwk()]).await;
    let guarded = Guarded::new(|policy| provider.trust(policy));
    let old_token = provider.token(&old, "u1");
    subject_of(&guarded, &old_token).await.unwrap();

    provider.0.lock().keys.push(new.jwk());
    subject_of(&guarded, &provider.token(&new, "u2")).await.unwrap();
    subject_of(&guarded, &old_token).await.unwrap();

    // No token names an unknown key now, so only the periodic fetch can find this out.
    provider.0.lock().keys.remove(0);
    skip(301).await;
    let refused = async {
        while subject_of(&guarded, &old_token).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), refused).await.unwrap();
    subject_of(&guarded, &provider.token(&new, "u2")).await.unwrap();
}

#[tokio::test]
async fn the_last_keys_serve_while_the_provider_is_away() {
    let [known, unknown] = ["a", "b"].map(Key::new);
    let provider = Provider::start(vec![known.jwk()]).await;
    let guarded = Guarded::new(|policy| provider.trust(policy));
    subject_of(&guarded, &provider.token(&known, "u1")).await.unwrap();

    provider.0.lock().is_down = true;
    skip(3000).await;
    let of_unknown_key = provider.token(&unknown, "u2");
    assert!(matches!(subject_of(&guarded, &of_unknown_key).await, Err(Denial::ProviderUnavailable)));
    guarded.put_policy(|policy| provider.trust(policy));
    assert_eq!(subject_of(&guarded, &provider.token(&known, "u3")).await.unwrap(), "u3");

    provider.0.lock().is_down = false;
    provider.0.lock().keys.push(unknown.jwk());
    skip(6).await;
    assert_eq!(subject_of(&guarded, &of_unknown_key).await.unwrap(), "u2");
}

#[tokio::test]
async fn forgeries_neither_flood_the_provider_nor_lock_out_a_token_seen_before() {
    let key = Key::new("a");
    let provider = Provider::start(vec![key.jwk()]).await;
    let guarded = Guarded::new(|policy| provider.trust(policy));
    let honest = provider.token(&key, "u1");
    subject_of(&guarded, &honest).await.unwrap();

    let forged: Vec<_> = (0..500).map(|number| provider.token(&Key::new("b"), &number.to_string())).collect();
    let outcomes =
        futures_util::future::join_all(forged.iter().map(|token| subject_of(&guarded, token))).await;
    assert!(outcomes.iter().all(Result::is_err));
    assert!(outcomes.iter().any(|outcome| matches!(outcome, Err(Denial::RateLimited(_)))));
    assert!(provider.0.lock().fetches < 10);
    subject_of(&guarded, &honest).await.unwrap();
}

#[tokio::test]
async fn keys_are_not_fetched_from_a_provider_of_another_name_or_at_a_refused_address() {
    let key = Key::new("a");
    let provider = Provider::start(vec![key.jwk()]).await;
    let token = provider.token(&key, "u1");
    let out_of_reach = Guarded::new(|policy| {
        provider.trust(policy);
        policy.egress.deny.push("127.0.0.0/8".parse().unwrap());
    });
    assert!(matches!(subject_of(&out_of_reach, &token).await, Err(Denial::ProviderUnavailable)));

    let misnamed = Guarded::new(|policy| provider.trust(policy));
    provider.0.lock().issuer = "http://other.test".into();
    assert!(matches!(subject_of(&misnamed, &token).await, Err(Denial::ProviderUnavailable)));
    assert_eq!(provider.0.lock().fetches, 0);
}
