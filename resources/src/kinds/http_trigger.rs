//! HTTPTrigger: a route to a function.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::{FunctionReference, Status};
use super::fields::{METHODS, is_default, method_choices, non_empty_or, null_as_default};
use super::object::{Object, Spec};
use crate::resource::impl_resource;
use crate::{Kind, parse_duration};

/// Paths that the router answers itself.
pub(crate) const RESERVED_PATHS: [&str; 4] = ["/router-healthz", "/readyz", "/_version", "/auth/login"];
/// Fission refuses `/` in both fields. An application that is to have a whole host needs it as a prefix.
pub(crate) const ROOT_NEEDS_PREFIX: &str = "is reserved for the router; only a prefix may be '/'";

/// A route from a host, path and methods to a function.
pub type HttpTrigger = Object<HttpTriggerSpec>;

impl_resource!(HttpTrigger, HTTP_TRIGGER);

impl Spec for HttpTriggerSpec {
    const KIND: Kind = Kind::HTTP_TRIGGER;
    const DESCRIPTION: &str = "A route from a host, path and methods to a function.";
    type Status = Status;
}

/// Which requests go to which function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["functionref"]))]
pub struct HttpTriggerSpec {
    /// The host to match. Empty matches all.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub host: String,

    /// A template for the whole path.
    #[serde(
        rename = "relativeurl",
        deserialize_with = "null_as_default",
        skip_serializing_if = "is_default"
    )]
    #[schemars(length(max = 4096))]
    pub relative_url: String,

    /// A template for the start of the path. It wins over `relativeurl`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(length(max = 4096), pattern("^(/.*)?$"))]
    pub prefix: String,

    /// Whether the function sees the prefix.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub keep_prefix: bool,

    /// One more method, in the older form.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(extend("enum" = method_choices()))]
    pub method: String,

    /// The methods to match, in upper case. All nine together match any method.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(extend("items" = {"type": "string", "enum": method_choices()}))]
    pub methods: Vec<String>,

    /// Where the requests go.
    #[serde(rename = "functionref", deserialize_with = "null_as_default")]
    pub function_ref: FunctionReference,

    /// Makes an Ingress for the route, in a cluster.
    #[serde(rename = "createingress")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub create_ingress: bool,

    /// Settings of that Ingress.
    #[serde(rename = "ingressconfig")]
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub ingress_config: IngressConfig,

    /// Exposes the route through an Ingress or a Gateway.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub route_config: Value,

    /// Has the router answer preflights and add CORS headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cors_config: Option<Box<CorsConfig>>,

    /// `async` queues every request, and answers 202. Empty leaves that to each caller.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub invocation_mode: String,

    /// The AccessPolicy, in the route's namespace, that callers must pass.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub access_policy: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Settings of a route's Ingress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct IngressConfig {
    /// The Ingress's annotations.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,

    /// Its path.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub path: String,

    /// Its host, or `*`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub host: String,

    /// The secret that holds its certificate.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub tls: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A route's CORS policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct CorsConfig {
    /// Each is `scheme://host[:port]` or `*`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub allow_origins: Vec<String>,

    /// Empty means the route's methods.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub allow_methods: Vec<String>,

    /// Request headers that a preflight allows.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub allow_headers: Vec<String>,

    /// Response headers that scripts may read.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub expose_headers: Vec<String>,

    /// Whether credentials may be sent. Not with the origin `*`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub allow_credentials: bool,

    /// How long a preflight may be cached, such as `10m`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub max_age: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl HttpTriggerSpec {
    /// The short form for every method. It is [expanded](Self::expand_any_method) before a route is stored.
    pub const ANY_METHOD: &str = "ANY";

    /// The template in effect.
    pub fn path(&self) -> &str {
        non_empty_or(&self.prefix, &self.relative_url)
    }

    /// Whether [`Self::path`] is a prefix rather than the whole path.
    pub fn is_prefix(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// `methods` and `method` together, sorted, each once.
    pub fn effective_methods(&self) -> Vec<String> {
        let mut methods = self.methods.clone();
        methods.push(self.method.clone());
        methods.retain(|method| !method.is_empty());
        methods.sort();
        methods.dedup();
        methods
    }

    /// The methods for a person to read: `GET,POST`, or `ANY`.
    pub fn describe_methods(&self) -> String {
        let methods = self.effective_methods();
        let has_all = METHODS.iter().all(|known| methods.iter().any(|method| method == known));
        if has_all { Self::ANY_METHOD.to_owned() } else { methods.join(",") }
    }

    /// Replaces `ANY`, in any case, with all nine standard methods, which a router takes to mean every
    /// method. Neither Fission's CRDs nor ours would store the word itself.
    pub fn expand_any_method(&mut self) {
        let is_any = |method: &String| method.eq_ignore_ascii_case(Self::ANY_METHOD);
        if is_any(&self.method) {
            self.method.clear();
        } else if !self.methods.iter().any(is_any) {
            return;
        }

        // Other entries stay, so that validation can report one that is misspelled.
        self.methods.retain(|method| !is_any(method));
        for known in METHODS {
            if !self.methods.iter().any(|method| method == known) {
                self.methods.push(known.to_owned());
            }
        }
    }
}

impl CorsConfig {
    /// How long a preflight may be cached, if that is set.
    pub fn effective_max_age(&self) -> Option<Duration> {
        parse_duration(&self.max_age)
    }
}
