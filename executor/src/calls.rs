//! What a function is given so that it can call the functions of its namespace: an address and a token.
//!
//! They are worked out at each load, and are part of no plan. So they are in no fingerprint or status.

use std::collections::BTreeMap;

use fissile_protocol::credential::{Identity, TokenKey};
use fissile_resources::{ExecutorType, Function, Resource};
use reqwest::Url;

pub(crate) const URL_VARIABLE: &str = "FISSILE_CALL_URL";
pub(crate) const TOKEN_VARIABLE: &str = "FISSILE_CALL_TOKEN";

/// A container function gets the variables only if this annotation is `true`. They are part of its pods'
/// spec, so to give them to every such function would restart those that don't use them.
const CALLS_ANNOTATION: &str = "fissile/calls";

/// Whether this is a container function that has asked for the variables.
pub(crate) fn container_makes_calls(function: &Function) -> bool {
    function.spec.executor() == ExecutorType::Container
        && function.annotation(CALLS_ANNOTATION) == Some("true")
}

/// Where routers take functions' calls, and the key of the tokens that they ask for.
#[derive(Clone, Debug)]
pub struct CallAccess {
    listener: Url,
    key: TokenKey,
}

impl CallAccess {
    /// `listener` is the routers' call listener as functions reach it, and `secret` the signing secret.
    pub fn new(listener: Url, secret: &[u8]) -> Self {
        Self { listener, key: TokenKey::new(secret) }
    }

    /// The listener's URL, with no slash at its end.
    pub(crate) fn listener(&self) -> &str {
        self.listener.as_str().trim_end_matches('/')
    }

    /// The URL to which this function adds the name of the one that it calls.
    pub(crate) fn url(&self, function: &Function) -> String {
        format!("{}/fission-function/{}", self.listener(), function.namespace())
    }

    pub(crate) fn token(&self, function: &Function) -> String {
        self.key.issue(Identity {
            namespace: function.namespace(),
            function: function.name(),
            uid: function.uid(),
        })
    }

    pub(crate) fn variables(&self, function: &Function) -> BTreeMap<&'static str, String> {
        BTreeMap::from([(URL_VARIABLE, self.url(function)), (TOKEN_VARIABLE, self.token(function))])
    }
}
