//! One function: its instances, what routers report of them, and how many it should have.
//!
//! Each file uses only those that are listed before it:
//!
//! - [`instance`] has an instance's three states: loading, serving and draining.
//! - [`subscribers`] has the routers that take its endpoints on demand.
//! - [`instances`] moves a function's instances through those states, and tells routers.
//! - [`demand`] keeps routers' last reports, and finds broken instances in them.
//! - [`grants`] deals out slots where each belongs to one router, and [`saturation`] steers routers
//!   apart where they share all the slots.
//! - [`failures`] backs off after failed starts and crashes, and [`status`] reports how the function is
//!   doing.
//! - [`idle`] stops idle instances, and [`sizing`] chooses the number to have.
//! - [`minimum`] has the instances that are needed without any demand.
//! - [`updates`] chooses the revision to serve and the one to load, [`rollout`] loads it, and [`own_pools`]
//!   gives each a pool if its hosts are dedicated. [`revisions`] joins these three.
//! - [`controller`] owns one of each of these, and runs them in order.

mod controller;
mod demand;
mod failures;
mod grants;
mod idle;
mod instance;
mod instances;
mod minimum;
mod own_pools;
mod revisions;
mod rollout;
mod saturation;
mod sizing;
mod status;
mod subscribers;
mod updates;

pub(super) use self::controller::{FunctionController, Warmth};
pub(super) use self::rollout::{Rollout, function_of_rollout};
