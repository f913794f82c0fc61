//! `fissile workflow`.
//!
//! `definition.rs` has the commands for workflows, `start.rs` starts a run, and `runs.rs` has the commands
//! under `runs`, with `list.rs`, `describe.rs` and `history.rs`. They reach runs through `client.rs`.
//! `wait.rs` follows a run to its end, in the words of `progress.rs`. `documents.rs` reads and prints JSON
//! without rounding it. `mermaid.rs` draws a workflow, and `page.rs` serves the drawing to a browser.

mod client;
mod definition;
mod describe;
mod documents;
mod history;
mod list;
mod mermaid;
mod page;
mod progress;
mod runs;
mod start;
mod wait;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use clap::Subcommand;
use fissile_resources::Workflow;

use self::{definition::FileFlags, page::OpenFlag};
use super::resource;
use crate::{
    arguments::flags::{DeleteFlags, Destination, GetFlags, ListFlags},
    objects,
    platform::Context,
    specs::WorkflowFile,
};

pub(super) const EXAMPLES: &str = "\
Examples:
  fissile workflow create --name order -f order.yaml
  fissile workflow run --name order --input '{\"sku\": \"tea\"}' --wait
  fissile workflow runs list --workflow order --phase Failed
  fissile workflow runs signal --name order-x7k2p --signal approval --data true
  fissile workflow runs retry --name order-x7k2p --wait";

#[derive(Subcommand)]
pub(crate) enum WorkflowCommand {
    /// Create a workflow from a file
    Create {
        #[command(flatten)]
        file: FileFlags,
        #[command(flatten)]
        destination: Destination,
    },
    /// Show a workflow
    Get(GetFlags),
    /// Replace a workflow's spec with a file's; runs that have started keep theirs
    Update(FileFlags),
    /// Delete a workflow; its unfinished runs go on
    Delete(DeleteFlags),
    /// List workflows
    List(ListFlags),
    /// Check a workflow's file
    Validate {
        #[command(flatten)]
        file: FileFlags,
        /// Don't ask the platform whether its functions and sub-workflows exist
        #[arg(long)]
        offline: bool,
    },
    /// Print a workflow as a Mermaid diagram
    Graph {
        /// The workflow's name
        #[arg(long, required_unless_present = "file")]
        name: Option<String>,
        /// Draw this file instead; - is standard input
        #[arg(short, long)]
        file: Option<PathBuf>,
        #[command(flatten)]
        open: OpenFlag,
    },
    /// Start a run
    Run(start::StartFlags),
    /// Follow and control runs
    #[command(subcommand)]
    Runs(runs::RunsCommand),
}

impl WorkflowCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { file, destination } => definition::create(context, &file, &destination).await,
            Self::Get(flags) => resource::get::<Workflow>(context, &flags).await,
            Self::Update(file) => definition::update(context, &file).await,
            Self::Delete(flags) => definition::delete(context, &flags).await,
            Self::List(flags) => resource::list::<Workflow>(context, &flags).await,
            Self::Validate { file, offline } => definition::validate(context, &file, offline).await,
            Self::Graph { name, file, open } => {
                let workflow = match file {
                    Some(file) => WorkflowFile::read(&file, name.as_deref())?.workflow,
                    None => {
                        let stored: Workflow = resource::read(context, &name.unwrap_or_default()).await?;
                        objects::validate(&stored)?;
                        stored
                    }
                };
                open.show(&mermaid::diagram(&workflow.spec, &BTreeMap::new())).await
            }
            Self::Run(flags) => flags.run(context).await,
            Self::Runs(command) => command.run(context).await,
        }
    }
}
