//! The flags that choose an alias or a version of a function, in place of its present code, or a workflow.

use anyhow::{Result, ensure};
use clap::{Args, Command};
use fissile_control::versions::alias_targets;
use fissile_resources::{FunctionReference, Kind};

use crate::{
    objects::{self, aliases},
    platform::Platform,
};

/// For routes and the other triggers.
#[derive(Args)]
pub(crate) struct TriggerTargetFlags {
    /// Call this alias of the function. --function alone goes back to its present code
    #[arg(long, value_name = "ALIAS", conflicts_with = "function_version")]
    function_alias: Option<String>,
    /// Call this version of the function: 3, v3 or its full name
    #[arg(long, value_name = "VERSION")]
    function_version: Option<String>,
    /// Start a run of this workflow, in place of calling a function
    #[arg(long, value_name = "NAME", conflicts_with_all = ["function", "function_alias", "function_version"])]
    workflow: Option<String>,
}

/// For a `create` command that has [`TriggerTargetFlags`].
pub(super) fn require_function_or_workflow(create: Command) -> Command {
    create.mut_arg("function", |flag| flag.required_unless_present("workflow"))
}

impl TriggerTargetFlags {
    fn is_given(&self) -> bool {
        self.function_alias.is_some() || self.function_version.is_some()
    }

    pub(super) fn names_workflow(&self) -> bool {
        self.workflow.is_some()
    }

    /// Call it once the reference names its function.
    pub(super) fn apply(&self, reference: &mut FunctionReference) -> Result<()> {
        if let Some(workflow) = &self.workflow {
            *reference = FunctionReference::workflow(workflow);
        }
        if !self.is_given() {
            return Ok(());
        }
        ensure!(
            !reference.is_weighted() && !reference.is_workflow(),
            "--function-alias and --function-version need exactly one --function"
        );
        let alias = self.function_alias.as_deref().unwrap_or_default();
        reference.alias = aliases::short_name(&reference.name, alias).to_owned();
        let version = self.function_version.as_deref().unwrap_or_default();
        reference.version = aliases::version_name(&reference.name, version);
        Ok(())
    }

    /// A missing target is no error, because objects may be created in any order.
    pub(super) async fn warn_if_missing(&self, platform: &Platform, reference: &FunctionReference) {
        if let Some(workflow) = &self.workflow {
            objects::warn_if_missing(platform, Kind::WORKFLOW, workflow).await;
        }
        if self.is_given() {
            warn_of_missing_qualifier(platform, reference).await;
        }
    }
}

/// Warns if the reference has an alias or a version that doesn't exist.
pub(super) async fn warn_of_missing_qualifier(platform: &Platform, reference: &FunctionReference) {
    let FunctionReference { name: function, alias, version, .. } = reference;
    let full_name = aliases::version_name(function, version);
    if *version != full_name {
        warn!("a version is given by its full name, so '{version}' should be '{full_name}'");
    } else if !version.is_empty() {
        objects::warn_if_missing(platform, Kind::FUNCTION_VERSION, version).await;
    }
    if !alias.is_empty() && matches!(aliases::find_if_exists(platform, Some(function), alias).await, Ok(None))
    {
        warn!("function '{function}' has no alias '{alias}'; create it before use");
    }
}

/// For the commands that call a function or look at its instances.
#[derive(Args)]
pub(crate) struct TargetFlags {
    /// Use this alias of the function
    #[arg(long, conflicts_with = "version")]
    alias: Option<String>,
    /// Use this version of the function: 3, v3 or its full name
    #[arg(long)]
    version: Option<String>,
}

/// A function, or an alias or version of it.
pub(super) struct Target {
    /// What routers call it.
    pub(super) qualified_name: String,
    /// The versions that it stands for. Empty for the function itself.
    pub(super) versions: Vec<String>,
}

impl TargetFlags {
    /// Fails if the alias or version doesn't exist.
    pub(super) async fn resolve(&self, platform: &Platform, function: &str) -> Result<Target> {
        if let Some(name) = &self.alias {
            let alias = aliases::find(platform, Some(function), name).await?;
            let versions: Vec<_> = alias_targets(&alias).into_iter().map(str::to_owned).collect();
            ensure!(!versions.is_empty(), "no version has the digest of alias '{name}' yet");
            return Ok(Target { qualified_name: format!("{function}:{}", alias.alias_name()), versions });
        }
        if let Some(text) = &self.version {
            aliases::read_version(platform, function, text).await?;
            let version = aliases::version_name(function, text);
            return Ok(Target { qualified_name: format!("{function}:{version}"), versions: vec![version] });
        }
        Ok(Target { qualified_name: function.to_owned(), versions: Vec::new() })
    }
}
