//! `fissile function run-container` and `update-container`.

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fissile_resources::{ExecutorType, Function};
use serde_json::{Map, Value, json};

use super::{
    flags::{FunctionFlags, new_function},
    variables,
    wait::WaitForLoadFlag,
};
use crate::{
    arguments::flags::Destination,
    commands::resource::{self, ObjectEdit},
    json,
    objects::{self, deploy_marks},
    platform::{Context, Platform},
};

const DEFAULT_PORT: u16 = 8888;

pub(super) const EXAMPLES: &str = "\
Example:
  fissile function run-container --name web --image nginx --port 80 --minscale 0";

#[derive(Args)]
pub(crate) struct ContainerFlags {
    /// The function's name
    #[arg(long)]
    name: String,
    /// The image
    #[arg(long)]
    image: Option<String>,
    /// The port that it serves on [default: 8888]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Replaces the image's entry point; quote as in a shell
    #[arg(long, allow_hyphen_values = true)]
    command: Option<String>,
    /// Replaces the image's arguments; quote as in a shell
    #[arg(long, allow_hyphen_values = true)]
    args: Option<String>,
    /// The secret for pulling the image
    #[arg(long = "imagepullsecret", value_name = "NAME")]
    image_pull_secret: Option<String>,
    /// Time that an instance has to stop
    #[arg(long = "graceperiod", visible_alias = "period", value_name = "SECONDS")]
    grace_period: Option<u32>,
    #[command(flatten)]
    wait_for_load: WaitForLoadFlag,
    #[command(flatten)]
    common: FunctionFlags,
}

pub(super) async fn create(
    context: &Context,
    mut flags: ContainerFlags,
    destination: &Destination,
) -> Result<()> {
    ensure!(flags.image.is_some(), "give the image with --image");
    flags.port.get_or_insert(DEFAULT_PORT);

    let mut function = new_function(context, &flags.name, destination).await?;
    function.spec.podspec = json!({"containers": [{"name": flags.name}]});
    let function = resource::create(context, function, &flags, destination).await?;
    if destination.is_offline() {
        return Ok(());
    }
    flags.wait_for_load.after_create(context.platform().await?, &function).await
}

pub(super) async fn update(context: &Context, flags: &ContainerFlags) -> Result<()> {
    let platform = context.platform_for_writing().await?;
    flags.common.warn_of_missing_objects(platform).await;

    let name = &flags.name;
    let stored: Function = objects::read(platform, name).await?;
    let edit = |function: &mut Function| {
        ensure!(
            function.spec.executor() == ExecutorType::Container,
            "function '{name}' doesn't run a container; change it with `fissile function update`"
        );
        deploy_marks::unmark_rollback(function);
        flags.apply(function)
    };
    let written = objects::update(platform, name, edit).await?;
    say!("Function '{name}' updated");
    variables::warn_of_dropped(&stored.spec, &written.spec);
    flags.wait_for_load.after_update(platform, &written).await
}

/// `update` uses only `apply`, since it has other messages and warnings than the shared command.
impl ObjectEdit for ContainerFlags {
    type Object = Function;

    fn apply(&self, function: &mut Function) -> Result<()> {
        self.common.apply(function, Some(ExecutorType::Container))?;

        let podspec = &mut function.spec.podspec;
        let container = podspec.pointer_mut("/containers/0").context("the function has no container")?;
        self.apply_to_container(json::fields_mut(container))?;
        if let Some(name) = &self.image_pull_secret {
            podspec["imagePullSecrets"] = if name.is_empty() { json!([]) } else { json!([{"name": name}]) };
        }
        if let Some(seconds) = self.grace_period {
            podspec["terminationGracePeriodSeconds"] = seconds.into();
        }
        Ok(())
    }

    async fn check(&self, platform: &Platform, _function: &Function) -> Result<()> {
        self.common.warn_of_missing_objects(platform).await;
        if platform.is_local() {
            warn!("container functions run only in a cluster");
        }
        Ok(())
    }
}

impl ContainerFlags {
    fn apply_to_container(&self, container: &mut Map<String, Value>) -> Result<()> {
        if let Some(image) = &self.image {
            container.insert("image".into(), json!(image));
        }
        if let Some(port) = self.port {
            container.insert("ports".into(), json!([{"name": "http-env", "containerPort": port}]));
        }
        // These two flags have the names of their fields.
        for (field, line) in [("command", &self.command), ("args", &self.args)] {
            if let Some(line) = line {
                let words = shlex::split(line).with_context(|| format!("--{field} has an unclosed quote"))?;
                container.insert(field.into(), words.into());
            }
        }
        Ok(())
    }
}
