//! Limits the addresses that the platform connects to on its users' behalf: a package's URL, a trigger's
//! broker, and an access policy's provider or service.
//!
//! [`EgressRules`] judges addresses. With the feature `http`, `GuardedClient` makes requests that keep to them.

#[cfg(feature = "http")]
mod http;
mod range;
mod rules;

#[cfg(feature = "http")]
pub use http::GuardedClient;
pub use ipnet::IpNet;
pub use range::{InvalidRange, parse_range};
pub use rules::{EgressError, EgressRules};
