//! Hosts: starting them, keeping spare ones, and sharing them out among functions.
//!
//! A host starts generic, and goes to whichever function is waiting when it is ready. So a start that
//! demand has outrun is not wasted: it refills the pool.
//!
//! - [`hosts`] is the table of every host and the instances on it.
//! - [`pool`] is one environment's starting and spare hosts. It has a [`wait_queue`] of functions, and
//!   tracks the hosts that are [`unschedulable`].
//! - [`manager`] owns the table and all the pools, and starts hosts within the limits that they share.
//! - [`fair_share`] decides how many hosts each function may wait for when room is short, and [`quotas`] when
//!   its namespace has a quota.

mod fair_share;
mod hosts;
mod manager;
mod pool;
mod quotas;
mod unschedulable;
mod wait_queue;

pub(super) use self::fair_share::{FairShare, HostRequest};
pub(super) use self::manager::Pools;
pub(super) use self::pool::Placement;
pub(super) use self::quotas::Shortage;
