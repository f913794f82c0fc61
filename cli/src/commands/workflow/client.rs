//! Finds runs by name or id, and reads them from the API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fissile_documents::Json;
use fissile_resources::{Condition, Resource, WorkflowRun, is_subdomain};
use fissile_workflows::{Event, Phase, RunStatus};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use crate::{
    objects::PollBackoff,
    platform::{Platform, WorkClient, WorkRefusal, WorkRequest},
};

/// How long a command waits for the run of a new WorkflowRun to appear.
const START_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct RunClient<'a> {
    pub(super) platform: &'a Platform,
    work: WorkClient,
}

/// A run, or a WorkflowRun that has none.
pub(super) struct Run {
    pub(super) status: RunStatus,
    /// If not, the status is the object's, and the API knows nothing of the run.
    pub(super) is_stored: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RunPage {
    pub(super) runs: Vec<RunStatus>,
    pub(super) next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HistoryPage {
    events: Vec<Event>,
    has_more: bool,
}

impl<'a> RunClient<'a> {
    pub(super) async fn connect(platform: &'a Platform) -> Result<Self> {
        Ok(Self { platform, work: WorkClient::connect(platform).await? })
    }

    /// `path` is the segments that follow `/v1/workflow/runs`.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> WorkRequest<'_> {
        self.work.request(method, &[&["workflow", "runs"], path].concat())
    }

    /// `None` if the API has no such run.
    pub(super) async fn status(&self, id: &str) -> Result<Option<RunStatus>> {
        match self.request(Method::GET, &[id]).json().await {
            Err(error) if is_not_found(&error) => Ok(None),
            status => status.map(Some),
        }
    }

    /// `name` is a WorkflowRun's name in the command's namespace, or the id of any run.
    pub(super) async fn find(&self, name: &str) -> Result<Run> {
        self.find_if_exists(name).await?.ok_or_else(|| self.not_found(name))
    }

    pub(super) fn not_found(&self, name: &str) -> anyhow::Error {
        anyhow!("workflow run '{name}' not found in namespace '{}'", self.platform.namespace)
    }

    pub(super) async fn find_if_exists(&self, name: &str) -> Result<Option<Run>> {
        let id = Uuid::try_parse(name).ok();
        if let Some(id) = id
            && let Some(status) = self.status(&id.simple().to_string()).await?
        {
            return Ok(Some(Run { status, is_stored: true }));
        }

        let Platform { store, namespace, .. } = self.platform;
        let mut object: Option<WorkflowRun> = None;
        if is_subdomain(name) {
            object = store.find(namespace, name).await?;
        }
        if object.is_none() && id.is_some() {
            let objects = store.list_if_served::<WorkflowRun>(&self.platform.namespace_query()).await?;
            object = objects.into_iter().flatten().find(|object| Uuid::try_parse(object.uid()).ok() == id);
        }
        let Some(object) = object else { return Ok(None) };

        let from_object = status_of_object(&object)?;
        Ok(Some(match self.status(&from_object.id).await? {
            Some(status) => Run { status, is_stored: true },
            None => Run { status: from_object, is_stored: false },
        }))
    }

    /// As [`Self::find`], for a request that needs the run itself. That appears a moment after its object.
    pub(super) async fn find_stored(&self, name: &str) -> Result<RunStatus> {
        let deadline = Instant::now() + START_PATIENCE;
        let mut backoff = PollBackoff::new();
        loop {
            let Run { status, is_stored } = self.find(name).await?;
            if is_stored {
                return Ok(status);
            }
            if status.phase.has_ended() {
                bail!("workflow run '{name}' is {}, and has no history", status.phase.name());
            }
            if Instant::now() >= deadline {
                let cause = status.stalled.map(|cause| format!(": {cause}")).unwrap_or_default();
                bail!("workflow run '{name}' has not started yet{cause}");
            }
            backoff.sleep().await;
        }
    }

    pub(super) async fn list(
        &self,
        namespace: Option<&str>,
        workflow: Option<&str>,
        phase: Option<Phase>,
        limit: usize,
        token: Option<String>,
    ) -> Result<RunPage> {
        let request = self
            .request(Method::GET, &[])
            .query_if_given("namespace", namespace)
            .query_if_given("workflow", workflow)
            .query_if_given("phase", phase.map(Phase::name))
            .query("limit", limit)
            .query_if_given("token", token);
        request.json().await
    }

    /// All the events that follow the one numbered `after`.
    pub(super) async fn history(&self, id: &str, after: u64, with_documents: bool) -> Result<Vec<Event>> {
        let mut events: Vec<Event> = Vec::new();
        loop {
            let after = events.last().map_or(after, |event| event.seq);
            let request = self.request(Method::GET, &[id, "history"]);
            let page: HistoryPage = request.query("after", after).query("io", with_documents).json().await?;
            let is_last = !page.has_more || page.events.is_empty();
            events.extend(page.events);
            if is_last {
                return Ok(events);
            }
        }
    }
}

pub(super) fn is_not_found(error: &anyhow::Error) -> bool {
    WorkRefusal::status_of(error) == Some(StatusCode::NOT_FOUND)
}

/// What `--name` takes, and what lists show.
pub(super) fn name_of(run: &RunStatus) -> &str {
    run.name.as_deref().unwrap_or(&run.id)
}

/// A command under `runs` for this run, as a shell takes it.
pub(super) fn command_line(subcommand: &str, run: &RunStatus) -> String {
    let mut line = format!("fissile workflow runs {subcommand} --name {}", name_of(run));
    if run.namespace != "default" {
        line += &format!(" -n {}", run.namespace);
    }
    line
}

/// The command that sends a signal, whose name may come from a function.
pub(super) fn signal_command(run: &RunStatus, signal: &str) -> String {
    // Only a NUL can't be quoted, and no signal's name has one.
    let signal = shlex::try_quote(signal).unwrap_or_default();
    format!("{} --signal {signal} --data '{{}}'", command_line("signal", run))
}

/// The id that an object's run has, or will have.
pub(super) fn id_of_object(object: &WorkflowRun) -> String {
    object.uid().replace('-', "")
}

/// What an object says of its run, in the form of the API.
pub(super) fn status_of_object(object: &WorkflowRun) -> Result<RunStatus> {
    let given = &object.status;
    let if_set = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let required = json!({
        "id": id_of_object(object),
        "namespace": object.namespace(),
        "workflow": object.spec.workflow_ref,
        "source": "object",
        "phase": if_set(&given.phase).unwrap_or(Phase::Pending.name().to_owned()),
        "revision": 0,
        "startedAt": object.created().unwrap_or_default(),
    });
    let mut status: RunStatus = serde_json::from_value(required)
        .with_context(|| format!("can't read the status of workflow run '{}'", object.name()))?;

    status.name = Some(object.name().to_owned());
    status.state = given.active_states.first().cloned();
    status.finished_at = given.finished_at.parse().ok();
    status.error_type = if_set(&given.error_type);
    // A cause that has been cut is no longer JSON.
    status.cause = if_set(&given.cause).map(|text| Json::parse(&text).unwrap_or_else(|_| text.into()));
    status.output = given.output.as_ref().map(Json::from);
    if !status.phase.has_ended() {
        let refusal = Condition::find(&given.conditions, "Accepted").filter(|accepted| !accepted.is_true());
        status.stalled = refusal.map(|condition| condition.message.clone());
    }
    Ok(status)
}
