//! The flags of both kinds of rollback.

use std::time::Duration;

use clap::Args;

use crate::arguments::values;

const EXAMPLES: &str = "\
Examples:
  fissile function rollback --name api
  fissile function rollback --name api --to 4 --wait
  fissile function rollback --name api --alias prod";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct RollbackFlags {
    /// The function's name
    #[arg(long)]
    pub(super) name: String,
    /// Move this alias to an earlier version, and leave the function as it is
    #[arg(long, value_name = "NAME")]
    pub(super) alias: Option<String>,
    /// The revision's number or, with --alias, the version [default: the one before]
    #[arg(long, value_name = "TARGET")]
    pub(super) to: Option<String>,
    /// Take the alias out of the spec directory that owns it
    #[arg(long, requires = "alias")]
    pub(super) detach: bool,
    /// Wait until the earlier code has the traffic, and fail with its error if it doesn't load
    #[arg(long)]
    pub(super) wait: bool,
    /// How long --wait waits
    #[arg(long, value_parser = values::duration, default_value = "5m")]
    pub(super) timeout: Duration,
}
