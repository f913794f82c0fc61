//! The flags of `fissile function log`, and how they print a line.

use anyhow::Result;
use jiff::Timestamp;

use crate::{commands::target::TargetFlags, output};

pub(super) const DEFAULT_COUNT: u32 = 20;

const EXAMPLES: &str = "\
Examples:
  fissile function logs --name hello --follow
  fissile function logs --name hello --since 1h --until 30m --detail";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct LogFlags {
    /// The function's name
    #[arg(long)]
    pub(super) name: String,
    #[command(flatten)]
    pub(super) target: TargetFlags,
    /// Keep printing, from new instances too
    #[arg(short, long)]
    pub(super) follow: bool,
    /// Show each line's time and instance
    #[arg(short, long)]
    detail: bool,
    /// Newest first
    #[arg(short, long, conflicts_with = "follow")]
    reverse: bool,
    /// How many past lines to show [default: 20, or all with --since]
    #[arg(long = "recordcount", value_name = "N")]
    pub(super) count: Option<u32>,
    /// Start at this time (2030-01-31T12:00:00Z), or this long ago (15m)
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    pub(super) since: Option<Timestamp>,
    /// End before this time, or this long ago
    #[arg(long, value_name = "WHEN", value_parser = parse_time, conflicts_with = "follow")]
    pub(super) until: Option<Timestamp>,
    /// Only this instance [default: all]
    #[arg(long, visible_alias = "instance", conflicts_with = "all_pods")]
    pub(super) pod: Option<String>,
    /// Fission's way to ask for all instances, which is the default here
    #[arg(long, hide = true)]
    all_pods: bool,
    /// Where to read [default: the daemon, or the pods if it can't be asked]
    #[arg(long = "dbtype", value_name = "DBTYPE", value_enum)]
    pub(super) source: Option<LogSource>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum LogSource {
    /// The daemon's memory
    Daemon,
    /// The instances that exist now
    Kubernetes,
    /// The InfluxDB that the daemon forwards to
    Influxdb,
}

pub(super) struct LogLine {
    /// `None` if the line came without a time.
    pub(super) time: Option<Timestamp>,
    pub(super) pod: String,
    pub(super) text: String,
}

/// Reads a time, or a duration that says how long ago.
fn parse_time(text: &str) -> Result<Timestamp, String> {
    if let Some(ago) = fissile_resources::parse_duration(text) {
        return Ok(Timestamp::now().checked_sub(ago).unwrap_or(Timestamp::MIN));
    }
    let advice = fissile_resources::advice_on_days(text);
    text.parse().map_err(|_| {
        format!(
            "expected a duration such as 15m, or a time with its zone such as 2030-01-31T12:00:00Z{advice}"
        )
    })
}

impl LogFlags {
    /// How many past lines to show. `None` means all.
    pub(super) fn past_line_limit(&self) -> Option<u32> {
        match (self.count, self.since) {
            (Some(count), _) => Some(count),
            (None, Some(_)) => None,
            (None, None) => Some(DEFAULT_COUNT),
        }
    }

    /// `lines` has the oldest first.
    pub(super) fn print_past(&self, mut lines: Vec<LogLine>) -> Result<()> {
        if self.reverse {
            lines.reverse();
        }
        for line in &lines {
            self.print(line)?;
        }
        Ok(())
    }

    /// Fails if nobody is reading, which ends `--follow`.
    pub(super) fn print(&self, line: &LogLine) -> Result<()> {
        let LogLine { time, pod, text } = line;
        if !self.detail {
            return output::try_print_line(text);
        }
        match time {
            Some(time) => output::try_print_line(&format!("{time:.3} {pod} {text}")),
            None => output::try_print_line(&format!("- {pod} {text}")),
        }
    }
}
