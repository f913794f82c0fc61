//! Moves traffic to a new function or version in steps, and back if it fails.
//!
//! - `traffic` counts the calls that routers report, and `verdict` judges those counts.
//! - `split` is what a canary moves: the weights of a `route`, or of an `alias`.
//! - `rollout` takes the steps, and writes the canary's `status`.

mod alias;
mod rollout;
mod route;
mod split;
mod status;
#[cfg(test)]
mod tests;
mod traffic;
mod verdict;

pub(crate) use self::rollout::run;
pub(crate) use self::status::has_ended;
pub(crate) use self::traffic::CanaryTraffic;
