//! Fissile's control daemon: resource API, feed server and executor.

pub mod api;
pub mod home;
