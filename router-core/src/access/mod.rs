//! Access policies: who may call a route, and how often.
//!
//! A control plane puts a [`PolicySpec`], and routes that [name it](crate::RouteSpec::policy). A proxy then checks
//! each match with an [`Authorizer`], or puts an [`AccessLayer`] around its tower service.
//!
//! ```
//! use router_core::access::{ApiKey, Authorizer, PolicySpec};
//! use router_core::{Change, FunctionName, RouteSpec, Router};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut policy = PolicySpec::new("partners");
//! policy.api_keys = Some(vec![ApiKey::new("acme", "a long random key")]);
//! let mut route = RouteSpec::new("orders", "/orders", FunctionName::new("shop", "orders"));
//! route.policy = Some("partners".into());
//! let router = Router::new();
//! router.replace([Change::PutPolicy(policy.into()), Change::PutRoute(route)]);
//!
//! let authorizer = Authorizer::new(router.clone());
//! let request = http::Request::get("/orders").header("x-api-key", "a long random key").body(())?;
//! let (mut request, ()) = request.into_parts();
//! let mut matched = router.route_request(&request)?;
//! authorizer.authorize(&mut matched, &mut request, None).await?;
//! assert_eq!(matched.identity().map(|identity| identity.subject()), Some("acme"));
//! # Ok(())
//! # }
//! ```
//!
//! Policies that take tokens or ask a service make their requests with reqwest and rustls. Install rustls'
//! default `CryptoProvider` before the first of those.

mod authorizer;
mod layer;

pub use authorizer::{Admission, Authorizer};
pub use fissile_egress::{EgressRules, IpNet};
pub use layer::{AccessLayer, AccessService, ClientAddress};

pub use crate::policy::{
    ApiKey, Denial, PolicySpec, RateLimit, RequiredClaim, ServiceRefusal, TokenError, TokenRules,
};
