//! Workflows, on a whole platform.

mod starts;
