//! Event sources that call functions: timers, message queues and Kubernetes watches.
//!
//! Each runner follows one kind of trigger in a [`Store`](fissile_resources::Store), reports in the
//! triggers' status conditions, and returns soon after its token is cancelled. Run them on the leading
//! daemon only.
//!
//! The runners are in `timer`, `queue` and `watcher`. All three start one task for each trigger with
//! `supervise`, and write conditions with `status`. `queue` calls functions itself. The other two queue
//! their calls in a `lane` of the durable store, for a dispatcher whose invoker is a [`TriggerGate`].

mod crypto;
mod lane;
mod queue;
mod retry;
mod status;
mod supervise;
#[cfg(test)]
mod testing;
mod timer;
mod topic;
mod watcher;

pub use lane::TriggerGate;
pub use queue::{PlatformBrokers, PlatformPublisher, UnknownBroker, run_queues};
pub use supervise::supervise;
pub use timer::{run_timers, timer_routes};
pub use topic::run_topics;
pub use watcher::run_watches;
