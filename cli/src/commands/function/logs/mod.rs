//! `fissile function log`: chooses where to read a function's output.
//!
//! The daemon keeps the output of past instances too (`from_daemon.rs`). If it can't be asked, the
//! pods that exist now are read instead (`from_pods.rs`). `flags.rs` says which lines to show, and how.

mod flags;
mod from_daemon;
pub(super) mod from_pods;

use anyhow::{Result, bail, ensure};
use fissile_resources::Function;

pub(super) use self::flags::LogFlags;
pub(crate) use self::from_daemon::LogPage;
use self::{flags::LogSource, from_daemon::DaemonLog};
use crate::{objects, platform::Context};

pub(super) async fn run(context: &Context, flags: &LogFlags) -> Result<()> {
    ensure!(
        !(flags.source == Some(LogSource::Influxdb) && flags.follow),
        "InfluxDB can't be followed; leave out --dbtype to follow the daemon"
    );
    let platform = context.platform().await?;
    let versions = flags.target.resolve(platform, &flags.name).await?.versions;

    // The daemon has the logs of a deleted function too, so a failure here is not an error yet.
    let function = objects::read::<Function>(platform, &flags.name).await;
    if flags.source == Some(LogSource::Kubernetes) {
        return from_pods::show(flags, platform, &function?, &versions).await;
    }

    let environment = function.as_ref().ok().map(|function| function.spec.environment.name.clone());
    let (daemon_log, past_lines) = match DaemonLog::open(platform, flags, environment, &versions).await {
        Ok(opened) => opened,
        Err(error) if flags.source.is_some() => return Err(error),
        Err(error) => {
            note!("Showing only the instances that exist now, since the daemon can't be asked: {error:#}");
            return from_pods::show(flags, platform, &function?, &versions).await;
        }
    };

    if past_lines.is_empty() && flags.count != Some(0) {
        // With no lines to show, a function that doesn't exist is an error after all.
        function?;
        explain_empty_log(flags)?;
    }
    flags.print_past(past_lines)?;
    if flags.follow {
        daemon_log.follow().await?;
    }
    Ok(())
}

/// Fails if the likeliest cause is a mistyped `--pod`.
fn explain_empty_log(flags: &LogFlags) -> Result<()> {
    let has_time_range = flags.since.is_some() || flags.until.is_some();
    if let Some(pod) = &flags.pod
        && !flags.follow
        && !has_time_range
    {
        bail!("function '{}' has no instance '{pod}' with any output", flags.name);
    }
    note!("Function '{}' has no output to show.", flags.name);
    Ok(())
}
