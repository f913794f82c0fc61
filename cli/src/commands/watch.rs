//! `fissile watch`.

use anyhow::Result;
use clap::{Args, Subcommand};
use fissile_resources::{FunctionReference, KubernetesWatchTrigger, Resource};

use crate::{
    flags::{self, Pairs, SpecOutput, set},
    objects::{self, Editable, Shown},
    target::{Context, Platform},
};

const EXAMPLES: &str = "\
Example:
  fissile watch create --name jobs --function notify --type job --labels team=data";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a watch
    #[command(after_help = EXAMPLES, mut_arg("function", flags::required))]
    #[command(mut_arg("type_", |it| it.default_value("pod")))]
    Create {
        /// The watch's name [default: a UUID]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        to: SpecOutput,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a watch
    Get(flags::Get),
    /// Change the settings that are given
    Update {
        #[command(flatten)]
        name: flags::Name,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a watch
    Delete(flags::Delete),
    /// List watches
    List(flags::List),
    /// Wait until a watch meets a condition
    Wait(flags::Wait),
}

#[derive(Args)]
pub(crate) struct Settings {
    /// The function to call
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// What to watch: pod, service, replicationcontroller or job
    #[arg(long = "type", value_name = "TYPE")]
    type_: Option<String>,
    /// Watch only the objects that have these labels
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = flags::pairs)]
    labels: Vec<Pairs>,
    /// The namespace to watch, which must be the watch's own
    #[arg(long, value_name = "NAMESPACE")]
    ns: Option<String>,
}

impl Editable for Settings {
    type Object = KubernetesWatchTrigger;

    fn apply(&self, watch: &mut KubernetesWatchTrigger) {
        watch.spec.namespace = self.ns.clone().unwrap_or_else(|| objects::namespace_of(watch));
        set(&mut watch.spec.function_ref, &self.function.as_deref().map(FunctionReference::named));
        set(&mut watch.spec.type_, &self.type_);
        if !self.labels.is_empty() {
            watch.spec.label_selector = flags::merged(&self.labels);
        }
    }

    async fn check(&self, platform: &Platform, _: &KubernetesWatchTrigger) -> Result<()> {
        objects::expect_function(platform, &self.function).await;
        if platform.local.is_some() {
            warn!("a watch needs a Kubernetes cluster; on the local platform it never fires");
        }
        Ok(())
    }
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { name, to, settings } => {
                objects::create_from(context, name, &to, &settings).await.map(drop)
            }
            Self::Get(args) => objects::get::<KubernetesWatchTrigger>(context, args).await,
            Self::Update { name, settings } => objects::update_from(context, &name.name, &settings).await,
            Self::Delete(args) => objects::delete::<KubernetesWatchTrigger>(context, &args).await,
            Self::List(args) => objects::list::<KubernetesWatchTrigger>(context, args).await,
            Self::Wait(args) => objects::wait(context, KubernetesWatchTrigger::KIND, args).await,
        }
    }
}

impl Shown for KubernetesWatchTrigger {
    const NOUN: &str = "trigger";
    const COLUMNS: &[&str] = &["OBJTYPE", "LABELS", "FUNCTION_NAME", "READY"];

    fn cells(&self) -> Vec<String> {
        let labels: Vec<_> =
            self.spec.label_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let ready = objects::explained_readiness(&self.status.conditions);
        vec![self.spec.type_.clone(), labels.join(","), self.spec.function_ref.name.clone(), ready]
    }
}
