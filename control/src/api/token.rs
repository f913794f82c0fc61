//! Named tokens, which open only a part of the local API.
//!
//! Each is kept as a Secret in the platform's namespace, which has only the token's digest.

use fissile_resources::{ByteString, Resource, Secret};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::home::{PLATFORM_NAMESPACE, random_secret};

const TEXT_PREFIX: &str = "fissile_";
const SECRET_PREFIX: &str = "api-token-";
const DATA_KEY: &str = "token.json";
const FORMAT_VERSION: &str = "1";

/// What a named token may do. It can never change tenants or tokens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NamedToken {
    /// A DNS label.
    pub name: String,
    /// It changes nothing, and reads neither secrets nor recordings.
    pub read_only: bool,
    /// Empty means all, but only for a token that is read-only.
    pub namespaces: Vec<String>,
    /// `None` means never.
    pub expires: Option<Timestamp>,
    sha256: String,
}

impl NamedToken {
    /// The label that tokens' Secrets have. Its value is their format's version.
    pub const LABEL: &str = "fissile/api-token";

    /// A token that may do nothing yet, and its text, which is kept nowhere.
    pub fn generate(name: &str) -> (Self, String) {
        let text = format!("{TEXT_PREFIX}{name}_{}", random_secret());
        (Self { name: name.to_owned(), sha256: hex::encode(Sha256::digest(&text)), ..Self::default() }, text)
    }

    /// The name of the Secret that keeps the token of this name.
    pub fn secret_name(name: &str) -> String {
        format!("{SECRET_PREFIX}{name}")
    }

    /// The Secret that keeps it.
    pub fn to_secret(&self) -> Secret {
        let json = serde_json::json!(self).to_string();
        let mut secret = Secret::named(PLATFORM_NAMESPACE, &Self::secret_name(&self.name));
        secret.metadata.labels = Some([(Self::LABEL.into(), FORMAT_VERSION.into())].into());
        secret.data = Some([(DATA_KEY.into(), ByteString(json.into()))].into());
        secret.immutable = Some(true);
        secret
    }

    /// `None` for a Secret that is no token's, or is in another format.
    pub fn from_secret(secret: &Secret) -> Option<Self> {
        if secret.label(Self::LABEL) != Some(FORMAT_VERSION) {
            return None;
        }
        serde_json::from_slice(&secret.data.as_ref()?.get(DATA_KEY)?.0).ok()
    }

    /// The name that a token's text claims.
    pub(super) fn name_in(text: &str) -> Option<&str> {
        Some(text.strip_prefix(TEXT_PREFIX)?.split_once('_')?.0)
    }

    pub(super) fn has_text(&self, text: &str) -> bool {
        hex::encode(Sha256::digest(text)).as_bytes().ct_eq(self.sha256.as_bytes()).into()
    }
}
