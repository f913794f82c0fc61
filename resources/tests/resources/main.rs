//! The kinds and stores, through the crate's public interface.

// For the long tables in `json!`.
#![recursion_limit = "256"]

mod cluster;
mod crd_rules;
mod damage;
mod embedded;
mod kinds;
mod samples;
mod validation;
mod workflows;
