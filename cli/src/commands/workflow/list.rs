//! `fissile workflow runs list`, which joins the runs of the durable store with the WorkflowRuns.

use std::collections::HashSet;

use anyhow::Result;
use clap::Args;
use fissile_resources::{Kind, Query, WorkflowRun};
use fissile_workflows::{Phase, RunStatus};
use jiff::Timestamp;

use super::{
    client::{RunClient, name_of, status_of_object},
    documents,
};
use crate::{
    arguments::flags::{LimitFlag, ListFlags},
    objects, output,
};

const PAGE_SIZE: usize = 1000;
const PHASES: [Phase; 6] =
    [Phase::Pending, Phase::Running, Phase::Succeeded, Phase::Failed, Phase::Cancelled, Phase::TimedOut];

#[derive(Args)]
pub(crate) struct RunListFlags {
    /// Only the runs of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only the runs in this phase: Pending, Running, Succeeded, Failed, Cancelled or TimedOut
    #[arg(long, value_parser = phase)]
    phase: Option<Phase>,
    #[command(flatten)]
    limit: LimitFlag,
    #[command(flatten)]
    list: ListFlags,
}

fn phase(text: &str) -> Result<Phase, String> {
    let found = PHASES.into_iter().find(|phase| phase.name().eq_ignore_ascii_case(text));
    found.ok_or_else(|| format!("expected one of {}", PHASES.map(Phase::name).join(", ")))
}

impl RunListFlags {
    pub(super) async fn run(&self, client: &RunClient<'_>) -> Result<()> {
        let platform = client.platform;
        let query = if self.list.all_namespaces { Query::all() } else { platform.namespace_query() };
        // The objects are read first, so that a run which starts meanwhile is among the stored ones.
        let objects = platform.store.list_if_served::<WorkflowRun>(&query).await?;
        let stored = self.stored_runs(client, query.namespace.as_deref()).await?;
        let mut runs = self.other_runs(client, objects.into_iter().flatten(), &stored).await?;
        runs.extend(stored);

        let limit = self.limit.get();
        if runs.len() > limit {
            runs.truncate(limit);
            note!(
                "These are the first {limit}, by workflow and then from the newest; \
                 --workflow and --phase choose among them, and --limit 0 lists all"
            );
        }
        // A deleted workflow may still have runs, so only an empty list suggests a misspelt name.
        if let Some(workflow) = &self.workflow
            && runs.is_empty()
            && !self.list.all_namespaces
            && objects::is_missing(&platform.store, Kind::WORKFLOW, &platform.namespace, workflow).await
        {
            warn!("{}", objects::not_found(Kind::WORKFLOW, &platform.namespace, workflow));
        }
        documents::print(self.list.output.format, &runs, || {
            let header = ["NAME", "WORKFLOW", "PHASE", "ACTIVE", "AGE", "NAMESPACE"];
            output::print_table(&header, runs.iter().map(row));
        })
    }

    /// It has more than the limit if any are left out.
    async fn stored_runs(&self, client: &RunClient<'_>, namespace: Option<&str>) -> Result<Vec<RunStatus>> {
        let mut runs = Vec::new();
        let mut ids = HashSet::new();
        let mut token = None;
        loop {
            let page = client.list(namespace, self.workflow.as_deref(), self.phase, PAGE_SIZE, token).await?;
            // A run that ends during the listing comes twice.
            runs.extend(page.runs.into_iter().filter(|run| ids.insert(run.id.clone())));
            token = page.next_token;
            if token.is_none() || runs.len() > self.limit.get() {
                return Ok(runs);
            }
        }
    }

    /// The objects whose runs have not started, or are no longer stored.
    async fn other_runs(
        &self,
        client: &RunClient<'_>,
        objects: impl Iterator<Item = WorkflowRun>,
        stored: &[RunStatus],
    ) -> Result<Vec<RunStatus>> {
        let limit = self.limit.get();
        let listed_ids: HashSet<_> = stored.iter().map(|run| &run.id).collect();
        let is_wanted = |run: &RunStatus| {
            self.workflow.as_ref().is_none_or(|name| *name == run.workflow)
                && self.phase.is_none_or(|phase| phase == run.phase)
        };
        let candidates = objects
            .filter_map(|object| status_of_object(&object).inspect_err(|error| warn!("{error:#}")).ok())
            .filter(|run| is_wanted(run) && !listed_ids.contains(&run.id))
            // If the stored runs were cut short, an object that has started is most likely among the rest.
            .filter(|run| stored.len() <= limit || run.phase == Phase::Pending);

        let mut runs = Vec::new();
        for from_object in candidates.take(limit.saturating_add(1)) {
            // An object's status may be behind its run.
            let mut run = client.status(&from_object.id).await?.unwrap_or(from_object);
            run.output = None;
            run.cause = None;
            runs.extend(Some(run).filter(is_wanted));
        }
        Ok(runs)
    }
}

fn row(run: &RunStatus) -> Vec<String> {
    vec![
        name_of(run).to_owned(),
        run.workflow.clone(),
        run.phase.name().to_owned(),
        run.state.clone().filter(|_| !run.phase.has_ended()).unwrap_or_default(),
        age(Timestamp::now().duration_since(run.started_at).as_secs()),
        run.namespace.clone(),
    ]
}

/// In the largest unit of which it has at least two.
fn age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}
