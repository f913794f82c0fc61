//! The credential with which a function proves to the platform who it is.
//!
//! A token is `fissile1:<namespace>:<function>:<uid>:<HMAC of what comes before>`. It is derived from the
//! signing secret, so nothing is stored. It has no expiry: whoever checks it must also check that a function
//! of that name still has that UID.

use hmac::Mac;

use crate::signing::{Key, Service};

/// The header in which a function sends its token.
pub const TOKEN_HEADER: &str = "x-fissile-token";

/// The gRPC metadata in which a router sends a [`router_proof`] for each signing secret that it has.
pub const ROUTER_PROOF_METADATA: &str = "x-fissile-router-proof";

const FORMAT: &str = "fissile1";

/// The function that a token names. Its versions have the same identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity<'a> {
    /// Its namespace.
    pub namespace: &'a str,
    /// Its name, without a version or an alias.
    pub function: &'a str,
    /// Its UID, which a later function of the same name doesn't have.
    pub uid: &'a str,
}

/// Issues and verifies functions' tokens.
#[derive(Clone, Debug)]
pub struct TokenKey(Key);

impl TokenKey {
    /// Derives the key from the platform's signing secret.
    pub fn new(master: &[u8]) -> Self {
        Self(Key::new(master, Service::FunctionTokens))
    }

    /// The token of one function.
    pub fn issue(&self, identity: Identity<'_>) -> String {
        let Identity { namespace, function, uid } = identity;
        let claims = format!("{FORMAT}:{namespace}:{function}:{uid}");
        let tag = self.0.hmac.clone().chain_update(&claims).finalize().into_bytes();
        format!("{claims}:{}", hex::encode(tag))
    }

    /// The function that a token names, if this key has issued it. The comparison takes constant time.
    pub fn verify<'a>(&self, token: &'a str) -> Option<Identity<'a>> {
        let (claims, tag) = token.rsplit_once(':')?;
        let tag = hex::decode(tag).ok()?;
        self.0.hmac.clone().chain_update(claims).verify_slice(&tag).ok()?;

        match claims.split(':').collect::<Vec<_>>()[..] {
            [FORMAT, namespace, function, uid] => Some(Identity { namespace, function, uid }),
            _ => None,
        }
    }
}

/// Shows the daemon that a router has the signing secret. A router vouches for administrators and functions,
/// and the feed's token alone, which any embedding proxy has, must not allow that.
pub fn router_proof(master: &[u8]) -> String {
    hex::encode(Key::new(master, Service::Work).hmac.chain_update("router").finalize().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDENTITY: Identity<'static> = Identity { namespace: "shop", function: "cart", uid: "u-1" };

    /// Instances outlive an upgrade, and keep the token that they were given.
    #[test]
    fn agrees_with_pythons_hmac_module() {
        let token = TokenKey::new(b"master").issue(IDENTITY);
        assert_eq!(
            token,
            "fissile1:shop:cart:u-1:fea4017dec41a59596f8971e59fbc1ce585823281ee5f6c59478889ccb41ad23"
        );
    }

    #[test]
    fn a_token_holds_only_unchanged_and_under_its_own_secret() {
        let key = TokenKey::new(b"master");
        let token = key.issue(IDENTITY);
        assert_eq!(key.verify(&token), Some(IDENTITY));
        assert_eq!(TokenKey::new(b"other").verify(&token), None);

        for (part, replacement) in
            [("shop", "bank"), ("cart", "till"), ("u-1", "u-2"), ("fissile1", "fissile2")]
        {
            assert_eq!(key.verify(&token.replace(part, replacement)), None, "{part}");
        }
        for length in 0..token.len() {
            assert_eq!(key.verify(&token[..length]), None, "{length}");
        }
    }
}
