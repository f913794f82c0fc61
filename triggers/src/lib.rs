//! Event sources that call functions: timers, message queues and Kubernetes watches.
//!
//! Each runner follows one kind of trigger in a [`Store`](fissile_resources::Store), calls
//! functions through an [`Invoker`], reports in the triggers' status conditions, and returns soon
//! after its token is cancelled. Run them on the leading daemon only.

mod backoff;
mod invoke;
mod queue;
mod status;
mod supervise;
#[cfg(test)]
mod testing;
mod timer;
mod watcher;

pub use invoke::{Call, CallError, Invoker, Reply, RouterInvoker, RouterInvokerError};
pub use queue::{Brokers, UnknownBroker, run_queues};
pub use supervise::supervise;
pub use timer::run_timers;
pub use watcher::run_watches;

/// An error and its causes on one line. Clients hide the useful part, such as a refused
/// certificate, several causes down.
fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// reqwest and async-nats take rustls's provider from the process.
fn install_crypto_provider() {
    _ = crypto_provider().install_default();
}
