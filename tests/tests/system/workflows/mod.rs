//! Workflows, on a whole platform.

mod commands;
mod starts;
