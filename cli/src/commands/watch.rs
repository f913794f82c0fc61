//! `fissile watch`.

use anyhow::Result;
use clap::{Args, Command};
use fissile_resources::{FunctionReference, Kind, KubernetesWatchTrigger};

use super::{
    resource::{ObjectEdit, StandardHelp, StandardKind, TableRow, join_pairs},
    target::{TriggerTargetFlags, require_function_or_workflow},
};
use crate::{
    arguments::{
        flags::set_if_given,
        values::{self, Pairs, merge_pairs},
    },
    objects::{self, conditions},
    platform::Platform,
};

const EXAMPLES: &str = "\
Example:
  fissile watch create --name jobs --function notify --type job --labels team=data";

#[derive(Args)]
pub(crate) struct WatchFlags {
    /// The function to call
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    target: TriggerTargetFlags,
    /// What to watch: pod, service, replicationcontroller or job
    #[arg(long = "type", value_name = "TYPE")]
    object_type: Option<String>,
    /// Watch only the objects that have these labels
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = values::pairs)]
    labels: Vec<Pairs>,
    /// The namespace to watch, which must be the watch's own
    #[arg(long = "ns", value_name = "NAMESPACE")]
    watched_namespace: Option<String>,
}

impl StandardKind for WatchFlags {
    const HELP: StandardHelp = StandardHelp {
        create: "Create a watch",
        get: "Show a watch",
        update: "Change the settings that are given",
        delete: "Delete a watch",
        list: "List watches",
        wait: "Wait until a watch meets a condition",
        name_flag: "The watch's name [default: a UUID]",
        examples: EXAMPLES,
    };

    fn configure_create(create: Command) -> Command {
        require_function_or_workflow(create).mut_arg("object_type", |flag| flag.default_value("pod"))
    }
}

impl ObjectEdit for WatchFlags {
    type Object = KubernetesWatchTrigger;

    fn apply(&self, watch: &mut KubernetesWatchTrigger) -> Result<()> {
        let own_namespace = objects::namespace_of(watch);
        let spec = &mut watch.spec;
        spec.namespace = self.watched_namespace.clone().unwrap_or(own_namespace);
        set_if_given(&mut spec.function_ref, &self.function.as_deref().map(FunctionReference::named));
        self.target.apply(&mut spec.function_ref)?;
        set_if_given(&mut spec.type_, &self.object_type);
        if !self.labels.is_empty() {
            spec.label_selector = merge_pairs(&self.labels);
        }
        Ok(())
    }

    async fn check(&self, platform: &Platform, watch: &KubernetesWatchTrigger) -> Result<()> {
        if let Some(function) = &self.function {
            objects::warn_if_missing(platform, Kind::FUNCTION, function).await;
        }
        self.target.warn_if_missing(platform, &watch.spec.function_ref).await;
        if platform.is_local() {
            warn!("a watch needs a Kubernetes cluster; on the local platform it never fires");
        }
        Ok(())
    }
}

impl TableRow for KubernetesWatchTrigger {
    const NOUN: &str = "trigger";
    const COLUMNS: &[&str] = &["OBJTYPE", "LABELS", "FUNCTION_NAME", "READY"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.spec.type_.clone(),
            join_pairs(&self.spec.label_selector, '='),
            self.spec.function_ref.qualified_name(),
            conditions::readiness_with_reason(&self.status.conditions),
        ]
    }
}
