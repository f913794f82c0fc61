//! The daemon with separate routers, with an embedder, and under faults.

mod embedded;
mod faults;
mod feed_tls;
mod fleet;
mod hang_ups;
mod login;
mod several_routers;
mod shards;
mod streams;
