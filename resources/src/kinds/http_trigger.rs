//! HTTPTrigger: a route to a function.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{FunctionReference, Status, non_empty_or};

resource! {
    /// A route from a host, path and methods to a function.
    HttpTrigger, HTTP_TRIGGER, HttpTriggerSpec, Status
}

record! {
    /// Which requests go to which function.
    struct HttpTriggerSpec {
        /// The host to match. Empty matches all.
        optional "host" host: String,
        /// A template for the whole path.
        optional "relativeurl" relative_url: String,
        /// A template for the start of the path. It wins over `relativeurl`.
        optional "prefix" prefix: String,
        /// Whether the function sees the prefix.
        optional "keepPrefix" keep_prefix: bool,
        /// One more method, in the older form.
        optional "method" method: String,
        /// The methods to match, in upper case.
        optional "methods" methods: Vec<String>,
        /// Where the requests go.
        present "functionref" function_ref: FunctionReference,
        /// Makes an Ingress for the route, in a cluster.
        optional "createingress" create_ingress: bool,
        /// Settings of that Ingress.
        optional "ingressconfig" ingress_config: IngressConfig,
        /// Exposes the route through an Ingress or a Gateway.
        optional "routeConfig" route_config: Value,
        /// Has the router answer preflights and add CORS headers.
        optional "corsConfig" cors_config: Option<CorsConfig>,
        /// Empty or `async`. Kept, but not acted on.
        optional "invocationMode" invocation_mode: String,
    }

    /// Settings of a route's Ingress.
    struct IngressConfig {
        /// The Ingress's annotations.
        optional "annotations" annotations: BTreeMap<String, String>,
        /// Its path.
        optional "path" path: String,
        /// Its host, or `*`.
        optional "host" host: String,
        /// The secret that holds its certificate.
        optional "tls" tls: String,
    }

    /// A route's CORS policy.
    struct CorsConfig {
        /// Each is `scheme://host[:port]` or `*`.
        optional "allowOrigins" allow_origins: Vec<String>,
        /// Empty means the route's methods.
        optional "allowMethods" allow_methods: Vec<String>,
        /// Request headers that a preflight allows.
        optional "allowHeaders" allow_headers: Vec<String>,
        /// Response headers that scripts may read.
        optional "exposeHeaders" expose_headers: Vec<String>,
        /// Whether credentials may be sent. Not with the origin `*`.
        optional "allowCredentials" allow_credentials: bool,
        /// How long a preflight may be cached, such as `10m`.
        optional "maxAge" max_age: String,
    }
}

impl HttpTriggerSpec {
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
        let all = self.methods.iter().chain([&self.method]).filter(|method| !method.is_empty());
        all.cloned().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

impl CorsConfig {
    /// How long a preflight may be cached, if that is set.
    pub fn effective_max_age(&self) -> Option<Duration> {
        crate::parse_duration(&self.max_age)
    }
}
