//! The installed chart on a real Kubernetes, through its router. `.ci/cluster` runs these.

mod applications;
mod availability;
mod builds;
mod calls;
mod chart;
mod cli;
mod durable;
mod executors;
mod ingress;
mod observability;
mod release;
mod teams;
mod triggers;
mod tutorial;
mod wasm;
mod workflows;

/// A Python function that answers with this text.
fn answering(text: &str) -> String {
    format!("def main():\n    return {text:?}\n")
}

/// A Python function of at least this size that answers with this text.
fn bulky(text: &str, bytes: usize) -> String {
    let padding = format!("# {}\n", "x".repeat(997));
    answering(text) + &padding.repeat(bytes.div_ceil(padding.len()))
}
