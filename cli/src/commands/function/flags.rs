//! The flags that set a function's package, limits, scaling and configuration.

use anyhow::{Context as _, Result, ensure};
use clap::{Args, value_parser};
use fissile_resources::{ExecutorType, Function, FunctionSpec, Kind, Mount};
use serde_json::json;

use super::{
    async_policy::AsyncFlags, provisioned::ProvisionedFlags, state_settings::StateFlags,
    variables::VariableFlags,
};
use crate::{
    arguments::flags::{Destination, MetadataFlags, RequirementFlags, Switch, set_if_given},
    commands::resource,
    objects,
    platform::{Context, Platform},
};

pub(crate) const DEFAULT_CONCURRENCY: i64 = 500;
const DEFAULT_REQUESTS_PER_POD: i64 = 1;
const DEFAULT_TIMEOUT_SECONDS: i64 = 60;
const DEFAULT_IDLE_TIMEOUT_SECONDS: i64 = 120;
const DEFAULT_SPECIALIZATION_TIMEOUT_SECONDS: i64 = 120;

/// A function with the defaults of Fission's CLI.
pub(super) async fn new_function(
    context: &Context,
    name: &str,
    destination: &Destination,
) -> Result<Function> {
    let mut function: Function = resource::new_object(context, name, destination).await?;
    set_defaults(&mut function.spec);
    Ok(function)
}

fn set_defaults(spec: &mut FunctionSpec) {
    spec.function_timeout = DEFAULT_TIMEOUT_SECONDS;
    spec.idle_timeout = Some(DEFAULT_IDLE_TIMEOUT_SECONDS);
    spec.invoke_strategy.strategy_type = "execution".into();
    spec.invoke_strategy.execution.specialization_timeout = DEFAULT_SPECIALIZATION_TIMEOUT_SECONDS;
}

/// The defaults of a function that runs in an environment.
pub(crate) fn set_pooled_defaults(spec: &mut FunctionSpec) {
    set_defaults(spec);
    spec.concurrency = DEFAULT_CONCURRENCY;
    spec.requests_per_pod = DEFAULT_REQUESTS_PER_POD;
    spec.invoke_strategy.execution.executor_type = ExecutorType::Poolmgr.as_str().into();
}

/// What applies under every executor.
#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub(crate) struct FunctionFlags {
    /// A secret that the function reads. In an update, these replace all earlier ones
    #[arg(long = "secret", value_name = "NAME", value_delimiter = ',')]
    secrets: Vec<String>,
    /// A configmap that the function reads. In an update, these replace all earlier ones
    #[arg(long = "configmap", value_name = "NAME", value_delimiter = ',')]
    configmaps: Vec<String>,
    /// Time for one request [default: 60]
    #[arg(long = "fntimeout", visible_alias = "ft", value_name = "SECONDS")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Time before an idle instance stops [default: 120]
    #[arg(long = "idletimeout", value_name = "SECONDS")]
    idle_timeout: Option<u32>,
    /// Time for a cold start [default and least: 120]
    #[arg(long = "specializationtimeout", visible_alias = "st", value_name = "SECONDS")]
    #[arg(value_parser = value_parser!(u32).range(120..))]
    specialization_timeout: Option<u32>,
    /// Limit a response's silences rather than its length
    #[arg(long, value_name = "BOOL", switch())]
    streaming: Option<bool>,
    /// The fewest instances, under newdeploy and container [default: 1]
    #[arg(long = "minscale", value_name = "N")]
    min_scale: Option<u32>,
    /// The most instances, under newdeploy and container [default: --minscale]
    #[arg(long = "maxscale", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_scale: Option<u32>,
    /// The CPU use at which to add instances, under newdeploy and container [default: 80]
    #[arg(long = "targetcpu", value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100))]
    target_cpu: Option<u8>,
    /// auto publishes a version at each change, manual leaves that to `function publish`, and off also
    /// stops the deletion of old versions [default: off]
    #[arg(long, value_name = "MODE", value_parser = ["auto", "manual", "off"])]
    versioning: Option<String>,
    /// How many of the newest versions to keep [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    retain_versions: Option<u32>,
    #[command(flatten)]
    metadata: MetadataFlags,
    #[command(flatten)]
    variables: VariableFlags,
    #[command(flatten)]
    provisioned: ProvisionedFlags,
    #[command(flatten)]
    async_policy: AsyncFlags,
    #[command(flatten)]
    state: StateFlags,
    #[command(flatten)]
    requirements: RequirementFlags,
}

impl FunctionFlags {
    /// Edits a function, and moves it to `new_executor` if one is given.
    pub(super) fn apply(&self, function: &mut Function, new_executor: Option<ExecutorType>) -> Result<()> {
        self.requirements.check()?;
        self.metadata.apply(&mut function.metadata);

        let namespace = objects::namespace_of(function);
        let spec = &mut function.spec;
        replace_mounts(&mut spec.secrets, &self.secrets, &namespace);
        replace_mounts(&mut spec.configmaps, &self.configmaps, &namespace);
        set_if_given(&mut spec.function_timeout, &self.timeout);
        set_if_given(&mut spec.idle_timeout, &self.idle_timeout.map(i64::from));
        match self.streaming {
            // A function that streams already keeps its settings for that.
            Some(true) => spec.streaming = Some(spec.streaming.take().unwrap_or_default()),
            Some(false) => spec.streaming = None,
            None => {}
        }
        self.requirements.apply(&mut spec.resources);
        self.variables.apply(spec);
        self.provisioned.apply(spec);
        self.async_policy.apply(spec);
        self.state.apply(spec)?;
        self.apply_versioning(spec)?;

        let old_executor = spec.executor();
        let execution = &mut spec.invoke_strategy.execution;
        set_if_given(&mut execution.executor_type, &new_executor.map(ExecutorType::as_str));
        set_if_given(&mut execution.specialization_timeout, &self.specialization_timeout);
        self.apply_scaling(spec, old_executor)
    }

    fn apply_versioning(&self, spec: &mut FunctionSpec) -> Result<()> {
        match self.versioning.as_deref() {
            Some("off") => spec.versioning = None,
            Some(mode) => spec.versioning.get_or_insert_default().mode = mode.into(),
            None => {}
        }
        if let Some(count) = self.retain_versions {
            let versioning = spec.versioning.as_mut();
            versioning.context("--retain-versions needs --versioning auto or manual")?.retain =
                Some(count.into());
        }
        Ok(())
    }

    fn apply_scaling(&self, spec: &mut FunctionSpec, old_executor: ExecutorType) -> Result<()> {
        if spec.executor() == ExecutorType::Poolmgr {
            let sets_scaling =
                self.min_scale.is_some() || self.max_scale.is_some() || self.target_cpu.is_some();
            ensure!(!sets_scaling, "--minscale, --maxscale and --targetcpu need --executortype newdeploy");
            return Ok(());
        }

        let execution = &mut spec.invoke_strategy.execution;
        // A function that is new, or that leaves poolmgr, has no range of scale yet.
        if old_executor == ExecutorType::Poolmgr {
            let min_scale = self.min_scale.unwrap_or(1);
            execution.min_scale = min_scale.into();
            execution.max_scale = min_scale.max(1).into();
        }
        set_if_given(&mut execution.min_scale, &self.min_scale);
        set_if_given(&mut execution.max_scale, &self.max_scale);
        ensure!(
            execution.min_scale <= execution.max_scale,
            "--minscale {} is above --maxscale {}",
            execution.min_scale,
            execution.max_scale
        );

        if let Some(percent) = self.target_cpu {
            let target = json!({"type": "Utilization", "averageUtilization": percent});
            let cpu_metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": target}});
            execution.hpa_metrics.retain(|metric| metric["resource"]["name"] != "cpu");
            execution.hpa_metrics.push(cpu_metric);
            // This is the older way to set the same target.
            execution.target_cpu_percent = 0;
        }
        Ok(())
    }

    /// Warns of each secret, configmap or function that the flags name and that doesn't exist.
    pub(crate) async fn warn_of_missing_objects(&self, platform: &Platform) {
        for (kind, names) in [(Kind::SECRET, &self.secrets), (Kind::CONFIG_MAP, &self.configmaps)] {
            for name in names.iter().filter(|name| !name.is_empty()) {
                objects::warn_if_missing(platform, kind, name).await;
            }
        }
        self.variables.warn_of_missing_sources(platform).await;
        self.async_policy.warn_of_missing_destinations(platform).await;
    }
}

/// If any names are given, they become the only mounts, so `--secret ''` removes them all. A mount
/// that stays keeps its other fields.
fn replace_mounts(mounts: &mut Vec<Mount>, names: &[String], namespace: &str) {
    if names.is_empty() {
        return;
    }
    let earlier_mounts = std::mem::take(mounts);
    for name in names.iter().filter(|name| !name.is_empty()) {
        let earlier = earlier_mounts.iter().find(|mount| mount.name == *name);
        mounts.push(earlier.cloned().unwrap_or_else(|| Mount::new(namespace, name)));
    }
}

/// What applies to a function that runs in an environment, and not from an image of its own.
#[derive(Args)]
pub(crate) struct EnvironmentFunctionFlags {
    /// The environment that runs it [default: the package's]
    #[arg(long, visible_alias = "environment")]
    pub(super) env: Option<String>,
    /// An existing package to use or, with code, the name of the new one
    #[arg(long = "pkgname", visible_alias = "pkg", value_name = "NAME")]
    pub(super) package: Option<String>,
    /// The handler in the code, such as main.handler
    #[arg(long, visible_alias = "entry")]
    entrypoint: Option<String>,
    #[command(flatten)]
    pub(super) execution: ExecutionFlags,
}

/// How such a function runs, whatever its code is.
#[derive(Args)]
pub(crate) struct ExecutionFlags {
    /// poolmgr takes instances from a warm pool; newdeploy keeps its own [default: poolmgr]
    #[arg(long = "executortype", value_parser = ["poolmgr", "newdeploy"])]
    executor: Option<String>,
    /// The most instances, under poolmgr [default: 500]
    #[arg(long, visible_alias = "con", value_name = "N")]
    concurrency: Option<u32>,
    /// Requests that one instance serves at a time, under poolmgr [default: 1, or in `deploy` and `dev`
    /// what suits the project]
    #[arg(long = "requestsperpod", visible_alias = "rpp", value_name = "N")]
    requests_per_pod: Option<u32>,
    /// Give each request a new instance
    #[arg(long = "onceonly", visible_alias = "yolo", value_name = "BOOL", switch())]
    once_only: Option<bool>,
    /// Idle instances to keep, under poolmgr
    #[arg(long = "retainpods", value_name = "N")]
    retain_pods: Option<u32>,
    #[command(flatten)]
    pub(crate) common: FunctionFlags,
}

impl EnvironmentFunctionFlags {
    pub(super) fn apply(&self, function: &mut Function) -> Result<()> {
        let spec = &mut function.spec;
        set_if_given(&mut spec.environment.name, &self.env);
        set_if_given(&mut spec.package.function_name, &self.entrypoint);

        let package_ref = &mut spec.package.package_ref;
        if let Some(name) = &self.package
            && *name != package_ref.name
        {
            package_ref.name = name.clone();
            // The recorded version was that of the other package.
            package_ref.resource_version.clear();
        }
        self.execution.apply(function)
    }
}

impl ExecutionFlags {
    pub(crate) fn apply(&self, function: &mut Function) -> Result<()> {
        let spec = &mut function.spec;
        set_if_given(&mut spec.concurrency, &self.concurrency);
        set_if_given(&mut spec.requests_per_pod, &self.requests_per_pod);
        set_if_given(&mut spec.once_only, &self.once_only);
        set_if_given(&mut spec.retain_pods, &self.retain_pods);

        let new_executor = self.executor.as_deref().and_then(ExecutorType::parse);
        self.common.apply(function, new_executor)
    }
}
