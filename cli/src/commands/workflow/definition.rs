//! Creates, updates, checks and deletes workflows.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fissile_resources::{Condition, Kind, Resource, Workflow};

use super::client::RunClient;
use crate::{
    arguments::flags::{DeleteFlags, Destination},
    commands::{
        resource::{self, ObjectEdit, TableRow},
        target::warn_of_missing_qualifier,
    },
    objects, output,
    platform::{Context, Platform},
    specs::WorkflowFile,
};

const COUNT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_COUNTED_RUNS: usize = 1000;

#[derive(Args)]
pub(crate) struct FileFlags {
    /// A Workflow, or only its spec, in YAML or JSON; - is standard input
    #[arg(short, long)]
    file: PathBuf,
    /// The workflow's name [default: the file's metadata.name]
    #[arg(long)]
    name: Option<String>,
}

impl FileFlags {
    fn read(&self) -> Result<WorkflowFile> {
        let file = WorkflowFile::read(&self.file, self.name.as_deref())?;
        for warning in &file.warnings {
            warn!("{warning}");
        }
        Ok(file)
    }

    fn read_named(&self) -> Result<WorkflowFile> {
        let file = self.read()?;
        ensure!(!file.workflow.name().is_empty(), "{} has no metadata.name; give --name", file.name());
        Ok(file)
    }
}

/// `-n` goes before the file's namespace, and that before the default one.
fn context_of(file: &WorkflowFile, context: &Context) -> Context {
    context.with_default_namespace(file.workflow.metadata.namespace.clone())
}

pub(super) async fn create(context: &Context, flags: &FileFlags, destination: &Destination) -> Result<()> {
    let file = flags.read_named()?;
    let context = &context_of(&file, context);
    let workflow = resource::new_object(context, file.workflow.name(), destination).await?;
    resource::create(context, workflow, &file, destination).await?;
    Ok(())
}

pub(super) async fn update(context: &Context, flags: &FileFlags) -> Result<()> {
    let file = flags.read_named()?;
    resource::update(&context_of(&file, context), file.workflow.name(), &file).await?;
    Ok(())
}

pub(super) async fn validate(context: &Context, flags: &FileFlags, is_offline: bool) -> Result<()> {
    let file = flags.read()?;
    if !is_offline {
        let context = context_of(&file, context);
        let platform =
            context.platform().await.context("can't look for its functions; --offline skips that")?;
        file.check(platform, &file.workflow).await?;
    }
    match file.workflow.name() {
        "" => say!("{} is valid", file.name()),
        name => say!("workflow '{name}' is valid"),
    }
    Ok(())
}

pub(super) async fn delete(context: &Context, flags: &DeleteFlags) -> Result<()> {
    resource::delete::<Workflow>(context, flags).await?;

    let name = &flags.name;
    let counting = count_unfinished_runs(context.platform().await?, name);
    let count = match tokio::time::timeout(COUNT_TIMEOUT, counting).await {
        Ok(Ok(0)) => return Ok(()),
        Ok(Ok(MAX_COUNTED_RUNS)) => format!("at least {MAX_COUNTED_RUNS} unfinished runs"),
        Ok(Ok(count)) => output::counted(&count.into(), "unfinished run"),
        // The workflow is gone, so a router that doesn't answer is no error.
        _ => "any unfinished runs".to_owned(),
    };
    note!("The platform goes on with {count}; see `fissile workflow runs list --workflow {name}`");
    Ok(())
}

/// One page is enough, since a workflow's unfinished runs come first.
async fn count_unfinished_runs(platform: &Platform, workflow: &str) -> Result<usize> {
    let client = RunClient::connect(platform).await?;
    let page = client.list(Some(&platform.namespace), Some(workflow), None, MAX_COUNTED_RUNS, None).await?;
    Ok(page.runs.iter().filter(|run| !run.phase.has_ended()).count())
}

impl ObjectEdit for WorkflowFile {
    type Object = Workflow;

    fn apply(&self, workflow: &mut Workflow) -> Result<()> {
        workflow.spec = self.workflow.spec.clone();
        let given = &self.workflow.metadata;
        if let Some(labels) = given.labels.clone() {
            workflow.metadata.labels.get_or_insert_default().extend(labels);
        }
        if let Some(annotations) = given.annotations.clone() {
            workflow.metadata.annotations.get_or_insert_default().extend(annotations);
        }
        Ok(())
    }

    /// Warns once of each function, alias, version and sub-workflow that is missing.
    async fn check(&self, platform: &Platform, workflow: &Workflow) -> Result<()> {
        let Platform { store, namespace, .. } = platform;
        let mut seen_objects = BTreeSet::new();
        let mut seen_qualifiers = BTreeSet::new();
        for (field, state) in self.states() {
            let (kind, key, name) = match &state.function {
                Some(function) => (Kind::FUNCTION, "function", &function.name),
                // A workflow may run itself.
                None if state.workflow.is_empty() || state.workflow == workflow.name() => continue,
                None => (Kind::WORKFLOW, "workflow", &state.workflow),
            };
            if seen_objects.insert((key, name)) && objects::is_missing(store, kind, namespace, name).await {
                let place = self.location_of(&format!("{field}.{key}"));
                warn!(
                    "{place}: {kind} '{name}' does not exist in namespace '{namespace}'; create it before use"
                );
            }
            if let Some(function) = &state.function
                && seen_qualifiers.insert(function.qualified_name())
            {
                warn_of_missing_qualifier(platform, function).await;
            }
        }
        Ok(())
    }
}

impl TableRow for Workflow {
    const NOUN: &str = "workflow";
    const COLUMNS: &[&str] = &["STARTAT", "STATES", "VALIDATED"];

    fn cells(&self) -> Vec<String> {
        let validated = Condition::find(&self.status.conditions, "Validated");
        vec![
            self.spec.start_at.clone(),
            self.spec.states.len().to_string(),
            validated.map(|condition| condition.status.clone()).unwrap_or_default(),
        ]
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let invalid = Condition::find(&self.status.conditions, "Validated").filter(|found| !found.is_true());
        vec![
            ("Timeout:", output::show_duration(self.spec.effective_timeout())),
            ("Runs kept:", output::show_duration(self.spec.effective_retention())),
            ("Faults:", invalid.map(|condition| condition.message.clone()).unwrap_or_default()),
        ]
    }
}
