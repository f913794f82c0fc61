//! The durable store: one conformance suite for both backends, and what is particular to each.

mod conformance;
mod embedded;
mod fixture;
mod postgres;
mod transfer;
