//! `fissile canary`.

use anyhow::{Result, ensure};
use clap::{Args, Command};
use fissile_resources::{CanaryConfig, Condition, FunctionVersion, HttpTrigger, Kind};

use super::resource::{self, ObjectEdit, StandardHelp, StandardKind, TableRow};
use crate::{
    arguments::flags::{MetadataFlags, WaitFlags, set_if_given},
    objects::{self, conditions},
    platform::{Context, Platform},
};

const EXAMPLES: &str = "\
Example:
  fissile route create --name shop --url /shop --function v1 --weight 100 --function v2 --weight 0
  fissile canary create --name to-v2 --httptrigger shop --oldfunction v1 --newfunction v2
  fissile canary wait --name to-v2 --timeout 15m";

#[derive(Args)]
pub(crate) struct CanaryFlags {
    /// A route that has weights for both functions, or that names an alias
    #[arg(long = "httptrigger", value_name = "NAME")]
    route: Option<String>,
    /// The function that gains traffic, or the version if the route names an alias
    #[arg(long = "newfunction", visible_alias = "newfn", value_name = "NAME")]
    new_function: Option<String>,
    /// The function or version that loses traffic
    #[arg(long = "oldfunction", visible_alias = "oldfn", value_name = "NAME")]
    old_function: Option<String>,
    /// The weight that each step moves
    #[arg(long, value_name = "WEIGHT", value_parser = clap::value_parser!(i64).range(1..=100))]
    increment_step: Option<i64>,
    /// The time between steps
    #[arg(long, value_name = "DURATION")]
    increment_interval: Option<String>,
    /// Roll back when the new function's percentage of failed calls exceeds the old one's by more than this
    #[arg(long, value_name = "PERCENT")]
    failure_threshold: Option<u32>,
    /// Judge a step only once the new function has had this many calls in it [default: 20]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i64).range(1..))]
    minimum_calls: Option<i64>,
    /// Roll back when over 5% more of the new function's responses than the old one's take longer than this
    /// to begin. 0s removes the bound
    #[arg(long, value_name = "DURATION")]
    max_latency: Option<String>,
    #[command(flatten)]
    metadata: MetadataFlags,
}

impl StandardKind for CanaryFlags {
    const HELP: StandardHelp = StandardHelp {
        create: "Start a canary",
        get: "Show a canary",
        update: "Change the settings that are given. A canary that has ended starts again",
        delete: "Delete a canary. The route or alias keeps the weights that it has",
        list: "List canaries",
        wait: "Wait until a canary has succeeded, or meets another condition",
        name_flag: "The canary's name [default: a UUID]",
        examples: EXAMPLES,
    };

    fn configure_create(create: Command) -> Command {
        create
            .mut_arg("route", |flag| flag.required(true))
            .mut_arg("new_function", |flag| flag.required(true))
            .mut_arg("old_function", |flag| flag.required(true))
            .mut_arg("increment_step", |flag| flag.default_value("20"))
            .mut_arg("increment_interval", |flag| flag.default_value("2m"))
            .mut_arg("failure_threshold", |flag| flag.default_value("10"))
    }

    async fn wait(context: &Context, mut flags: WaitFlags) -> Result<()> {
        if flags.goal != "condition=Ready" {
            return resource::wait(context, Kind::CANARY_CONFIG, &flags).await;
        }

        // A rolled-back canary never gets ready. So this waits for it to end either way, and a
        // pipeline hears of a rollback at once instead of at its timeout.
        flags.goal = "condition=Progressing=False".into();
        conditions::wait_for(context, Kind::CANARY_CONFIG, &flags).await?;

        let name = &flags.name;
        let canary: CanaryConfig = resource::read(context, name).await?;
        let progressing = Condition::find(&canary.status.conditions, "Progressing");
        let was_rolled_back = progressing.is_some_and(|condition| condition.reason == "RolledBack");
        ensure!(!was_rolled_back, "canary '{name}' was rolled back: {}", progress(&canary));
        ensure!(canary.status.status == "succeeded", "canary '{name}' failed: {}", progress(&canary));
        say!("canary '{name}' succeeded");
        Ok(())
    }
}

impl ObjectEdit for CanaryFlags {
    type Object = CanaryConfig;

    fn apply(&self, canary: &mut CanaryConfig) -> Result<()> {
        self.metadata.apply(&mut canary.metadata);
        let spec = &mut canary.spec;
        set_if_given(&mut spec.trigger, &self.route);
        set_if_given(&mut spec.new_function, &self.new_function);
        set_if_given(&mut spec.old_function, &self.old_function);
        set_if_given(&mut spec.weight_increment, &self.increment_step);
        set_if_given(&mut spec.duration, &self.increment_interval);
        set_if_given(&mut spec.failure_threshold, &self.failure_threshold);
        set_if_given(&mut spec.minimum_calls, &self.minimum_calls);
        set_if_given(&mut spec.max_latency, &self.max_latency);
        spec.failure_type = "status-code".into();
        Ok(())
    }

    async fn check(&self, platform: &Platform, canary: &CanaryConfig) -> Result<()> {
        let spec = &canary.spec;
        let route: HttpTrigger = platform.store.get(&platform.namespace, &spec.trigger).await?;
        let targets = &route.spec.function_ref;
        if !targets.alias.is_empty() {
            return check_versions(platform, canary, &targets.name).await;
        }
        for function in [&spec.old_function, &spec.new_function] {
            ensure!(
                targets.is_weighted() && targets.weights.contains_key(function),
                "trigger '{}' has no weight for function '{function}'; give it one with `route update`",
                spec.trigger
            );
        }

        if let Some(function) = &self.new_function {
            objects::warn_if_missing(platform, Kind::FUNCTION, function).await;
        }
        Ok(())
    }
}

/// A canary on an alias would wait for ever for a mistyped version, so that is an error here and no warning.
async fn check_versions(platform: &Platform, canary: &CanaryConfig, function: &str) -> Result<()> {
    let spec = &canary.spec;
    for name in [&spec.old_function, &spec.new_function] {
        let version: Option<FunctionVersion> = platform.store.find(&platform.namespace, name).await?;
        ensure!(
            version.is_some_and(|version| version.spec.function_name == function),
            "trigger '{}' names an alias of function '{function}', which has no version '{name}'; \
             see `function versions --name {function}`",
            spec.trigger
        );
    }
    Ok(())
}

impl TableRow for CanaryConfig {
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

/// What the daemon last said of the canary's steps.
fn progress(canary: &CanaryConfig) -> String {
    let progressing = Condition::find(&canary.status.conditions, "Progressing");
    progressing.map(|condition| condition.message.clone()).unwrap_or_default()
}
