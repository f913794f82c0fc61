//! `fissile canary`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use fissile_resources::{CanaryConfig, Condition, HttpTrigger, Resource};

use crate::{
    flags::{self, Metadata, SpecOutput, set},
    objects::{self, Editable, Shown},
    target::{Context, Platform},
};

const EXAMPLES: &str = "\
Example:
  fissile route create --name shop --url /shop --function v1 --weight 100 --function v2 --weight 0
  fissile canary create --name to-v2 --httptrigger shop --oldfunction v1 --newfunction v2
  fissile canary wait --name to-v2 --timeout 15m";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Start a canary
    #[command(after_help = EXAMPLES)]
    #[command(
        mut_arg("httptrigger", flags::required),
        mut_arg("newfunction", flags::required),
        mut_arg("oldfunction", flags::required),
        mut_arg("increment_step", |it| it.default_value("20")),
        mut_arg("increment_interval", |it| it.default_value("2m")),
        mut_arg("failure_threshold", |it| it.default_value("10")),
    )]
    Create {
        /// The canary's name [default: a UUID]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        to: SpecOutput,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a canary
    Get(flags::Get),
    /// Change the settings that are given. A canary that has ended starts again
    Update {
        #[command(flatten)]
        name: flags::Name,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a canary. The route keeps the weights that it has
    Delete(flags::Delete),
    /// List canaries
    List(flags::List),
    /// Wait until a canary has succeeded, or meets another condition
    Wait(flags::Wait),
}

#[derive(Args)]
pub(crate) struct Settings {
    /// A route that has weights for both functions
    #[arg(long, value_name = "NAME")]
    httptrigger: Option<String>,
    /// The function that gains traffic
    #[arg(long, visible_alias = "newfn", value_name = "NAME")]
    newfunction: Option<String>,
    /// The function that loses traffic
    #[arg(long, visible_alias = "oldfn", value_name = "NAME")]
    oldfunction: Option<String>,
    /// The weight that each step moves
    #[arg(long, value_name = "WEIGHT", value_parser = clap::value_parser!(i64).range(1..=100))]
    increment_step: Option<i64>,
    /// The time between steps
    #[arg(long, value_name = "DURATION")]
    increment_interval: Option<String>,
    /// Roll back when more than this share of the new function's calls in an interval fail
    #[arg(long, value_name = "PERCENT")]
    failure_threshold: Option<u32>,
    #[command(flatten)]
    metadata: Metadata,
}

impl Editable for Settings {
    type Object = CanaryConfig;

    fn apply(&self, canary: &mut CanaryConfig) {
        self.metadata.apply(&mut canary.metadata);
        let spec = &mut canary.spec;
        set(&mut spec.trigger, &self.httptrigger);
        set(&mut spec.new_function, &self.newfunction);
        set(&mut spec.old_function, &self.oldfunction);
        set(&mut spec.weight_increment, &self.increment_step);
        set(&mut spec.duration, &self.increment_interval);
        set(&mut spec.failure_threshold, &self.failure_threshold);
        spec.failure_type = "status-code".into();
    }

    async fn check(&self, platform: &Platform, canary: &CanaryConfig) -> Result<()> {
        let spec = &canary.spec;
        let route: HttpTrigger = platform.store.get(&platform.namespace, &spec.trigger).await?;
        for function in [&spec.old_function, &spec.new_function] {
            ensure!(
                route.spec.function_ref.is_weighted()
                    && route.spec.function_ref.weights.contains_key(function),
                "trigger '{}' has no weight for function '{function}'; give it one with `route update`",
                spec.trigger
            );
        }
        objects::expect_function(platform, &self.newfunction).await;
        Ok(())
    }
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { name, to, settings } => {
                objects::create_from(context, name, &to, &settings).await.map(drop)
            }
            Self::Get(args) => objects::get::<CanaryConfig>(context, args).await,
            Self::Update { name, settings } => objects::update_from(context, &name.name, &settings).await,
            Self::Delete(args) => objects::delete::<CanaryConfig>(context, &args).await,
            Self::List(args) => objects::list::<CanaryConfig>(context, args).await,
            Self::Wait(args) => wait(context, args).await,
        }
    }
}

/// A rolled-back canary never gets ready, so a pipeline that waits for that hears of it at once.
async fn wait(context: &Context, mut args: flags::Wait) -> Result<()> {
    if args.goal != "condition=Ready" {
        return objects::wait(context, CanaryConfig::KIND, args).await;
    }
    let name = args.name.clone();
    args.goal = "condition=Progressing=False".into();
    objects::await_goal(context, CanaryConfig::KIND, args).await?;
    let canary: CanaryConfig = objects::read(context, &name).await?;
    ensure!(canary.status.status == "succeeded", "canary '{name}' was rolled back: {}", progress(&canary));
    say!("canary '{name}' succeeded");
    Ok(())
}

fn progress(canary: &CanaryConfig) -> String {
    Condition::find(&canary.status.conditions, "Progressing").map(|it| it.message.clone()).unwrap_or_default()
}

impl Shown for CanaryConfig {
    const NOUN: &str = "canary config";
    const COLUMNS: &[&str] = &[
        "TRIGGER",
        "FUNCTION-N",
        "FUNCTION-N-1",
        "WEIGHT-INCREMENT",
        "INTERVAL",
        "FAILURE-THRESHOLD",
        "STATUS",
        "PROGRESS",
    ];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        vec![
            spec.trigger.clone(),
            spec.new_function.clone(),
            spec.old_function.clone(),
            spec.effective_increment().to_string(),
            spec.duration.clone(),
            spec.failure_threshold.to_string(),
            self.status.status.clone(),
            progress(self),
        ]
    }
}
