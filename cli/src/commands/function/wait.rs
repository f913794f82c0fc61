//! `fissile function wait`, and the `--wait` of the commands that create or change a function.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use fissile_resources::{Condition, Function, Kind, Resource};
use tokio::time::Instant;

use crate::{
    arguments::{flags::WaitFlags, values},
    commands::resource,
    objects::{
        PollBackoff, builds,
        rollouts::{self, Progress, Rollout},
    },
    platform::{Context, Platform},
};

#[derive(Args)]
pub(crate) struct WaitForLoadFlag {
    /// Follow any build, then load the function, and fail with its error if it doesn't load
    #[arg(long)]
    wait: bool,
}

impl WaitForLoadFlag {
    pub(super) async fn after_create(&self, platform: &Platform, function: &Function) -> Result<()> {
        if self.wait { build_and_load(platform, function).await } else { Ok(()) }
    }

    pub(super) async fn after_update(&self, platform: &Platform, function: &Function) -> Result<()> {
        if self.wait {
            build_and_load(platform, function).await?;
            return check_not_replaced(platform, function).await;
        }
        rollouts::linger(&platform.store, &platform.namespace, function.name()).await;
        Ok(())
    }
}

async fn build_and_load(platform: &Platform, function: &Function) -> Result<()> {
    let package_name = &function.spec.package.package_ref.name;
    if !package_name.is_empty() {
        builds::follow(&platform.store, &platform.namespace, package_name).await?;
    }
    rollouts::load_and_wait(&platform.store, &platform.namespace, function.name()).await
}

/// What has loaded may be another command's change, which says nothing of whether ours works.
async fn check_not_replaced(platform: &Platform, function: &Function) -> Result<()> {
    let present: Function = platform.store.get(&platform.namespace, function.name()).await?;
    let is_still_ours = present.generation() == function.generation()
        && present.annotation(Function::PACKAGE_WRITE) == function.annotation(Function::PACKAGE_WRITE);
    ensure!(is_still_ours, "another update has replaced this change to function '{}'", function.name());
    Ok(())
}

#[derive(Args)]
pub(crate) struct FunctionWaitFlags {
    /// The function's name
    #[arg(long)]
    name: String,
    /// `condition=TYPE`, `condition=TYPE=False` or `delete` [default: that it is ready, and its last
    /// update serves]
    #[arg(long = "for", value_name = "WHAT")]
    goal: Option<String>,
    /// How long to wait
    #[arg(long, value_parser = values::duration, default_value = "60s")]
    timeout: Duration,
}

impl FunctionWaitFlags {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self { name, goal, timeout } = self;
        if let Some(goal) = goal {
            return resource::wait(context, Kind::FUNCTION, &WaitFlags { name, goal, timeout }).await;
        }
        wait_until_up_to_date(context.platform().await?, &name, timeout).await?;
        say!("{} '{name}' condition met", Kind::FUNCTION);
        Ok(())
    }
}

async fn wait_until_up_to_date(platform: &Platform, name: &str, timeout: Duration) -> Result<()> {
    let start = Instant::now();
    let mut rollout = Rollout::new(&platform.store, &platform.namespace, name);
    let mut backoff = PollBackoff::quick();
    loop {
        let why_waiting = match platform.store.find::<Function>(&platform.namespace, name).await? {
            Some(function) => why_not_up_to_date(&function, rollout.progress_of(&function).await?)?,
            None => Some("it does not exist".to_owned()),
        };
        let Some(why_waiting) = why_waiting else { return Ok(()) };
        if start.elapsed() >= timeout {
            bail!("timed out waiting for function '{name}': {why_waiting}");
        }
        backoff.sleep().await;
    }
}

/// `None` if the function is ready and up to date. Fails if more waiting can't make it so.
fn why_not_up_to_date(function: &Function, progress: Progress) -> Result<Option<String>> {
    let why = match progress {
        Progress::Unseen => "the platform has not acted on the last change".to_owned(),
        Progress::Building => "its package is not built yet".to_owned(),
        Progress::HalfWritten => rollouts::HALF_WRITTEN.to_owned(),
        Progress::Loading => "its last update is still loading".to_owned(),
        // Objects may be created in any order, so what is missing may be on its way.
        Progress::Failed { reason, message } if reason.ends_with("NotFound") => format!("{reason} {message}"),
        Progress::Failed { message, .. } => bail!("function '{}' did not load: {message}", function.name()),
        Progress::Loaded | Progress::NotLoaded | Progress::Unreported => {
            match Condition::find(&function.status.conditions, "Ready") {
                Some(ready) if ready.is_true() => return Ok(None),
                Some(ready) => format!("Ready is {}: {} {}", ready.status, ready.reason, ready.message),
                None => "it has no condition Ready".to_owned(),
            }
        }
    };
    Ok(Some(why))
}
