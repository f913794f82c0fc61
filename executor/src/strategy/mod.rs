//! Decides what to run. It is a state machine with no clock, tasks or I/O of its own: [`Event`]s and the
//! time go in, and an [`Outbox`](outbox::Outbox) comes out. docs/design/scaling.md describes its rules.
//!
//! Each layer uses only those that are listed before it:
//!
//! 1. [`outbox`], [`routers`], [`timers`] and [`backoff`] are plain data.
//! 2. [`scaling`] has the formulas that turn measurements into a number of instances.
//! 3. [`pools`] keeps every host, starts generic ones, and shares them out among functions.
//! 4. [`context`] bundles the state that all functions share.
//! 5. [`function`] keeps one function's instances in line with its plan and its demand.
//! 6. [`eviction`] chooses an instance to stop when there is no room for another, and [`alias`] moves an
//!    alias's traffic between versions.
//! 7. [`state_machine`] owns all of these, and passes each event to the part that it concerns.

mod alias;
mod backoff;
mod context;
mod eviction;
mod function;
mod outbox;
mod pools;
mod routers;
mod scaling;
mod state_machine;
#[cfg(test)]
mod tests;
mod timers;

pub(crate) use self::outbox::{Command, MetricEvent};
pub(crate) use self::state_machine::Strategy;
