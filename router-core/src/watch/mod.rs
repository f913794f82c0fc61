//! Keeps a [`Router`](crate::Router) in step with a Fissile control daemon.
//!
//! ```no_run
//! use router_core::{Router, watch::Watch};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::new();
//! let token = std::fs::read_to_string("feed-token")?;
//! tokio::spawn(Watch::new("http://127.0.0.1:8891", &token)?.run(router.clone()));
//! # Ok(())
//! # }
//! ```

// `client` connects, and reconnects after the pauses in `backoff`. `session` follows one stream.
// `decode` and `encode` translate the feed's messages, and `error` says what can go wrong.

mod backoff;
mod client;
mod decode;
#[cfg(feature = "access")]
mod decode_policy;
mod encode;
mod error;
mod session;

pub use client::Watch;
pub use error::WatchError;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use session::apply_updates;
