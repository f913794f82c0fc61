//! The settings of source builds.

use std::num::NonZeroUsize;
use std::time::Duration;

use fissile_builder::Limits;

/// The bounds on source builds.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct BuildOptions {
    /// How many builds run at once [default: 4]
    #[arg(long, value_name = "N", env = "FISSILE_MAX_BUILDS")]
    pub max_builds: Option<NonZeroUsize>,
    /// How many builds may wait; any more fail [default: 1000]
    #[arg(long, value_name = "N", env = "FISSILE_MAX_QUEUED_BUILDS")]
    pub max_queued_builds: Option<usize>,
    /// How long a build may take [default: 30m]
    #[arg(long, value_name = "DURATION", env = "FISSILE_BUILD_TIMEOUT", value_parser = duration)]
    pub build_timeout: Option<Duration>,
}

impl BuildOptions {
    pub(crate) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.at_once = self.max_builds.map_or(limits.at_once, usize::from);
        limits.waiting = self.max_queued_builds.unwrap_or(limits.waiting);
        limits.time = self.build_timeout.unwrap_or(limits.time);
        limits
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = fissile_resources::parse_duration(text).filter(|it| !it.is_zero());
    duration.ok_or("expected a duration above zero, such as 90s or 1h")
}
