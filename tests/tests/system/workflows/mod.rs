//! Workflows, on a whole platform.

mod commands;
mod example;
mod faults;
mod starts;
