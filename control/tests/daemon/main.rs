//! The `fissile-control` binary, with real processes below it and a scripted router above.

mod feed;
mod harness;
mod metrics;
mod oci;
mod pod_list;
mod policies;
mod processes;
mod routes;
