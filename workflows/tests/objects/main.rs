//! The controllers of Workflows and WorkflowRuns, with the real driver, on paused clocks and stores in memory.

mod cancelling;
mod deleting;
mod fixture;
mod observed;
mod starting;
mod status;
