//! Lists runs: workflow by workflow, first the unfinished ones, and then the others from the newest.

use axum::Json;
use axum::extract::{Query, State};
use fissile_durable::{CollectionKind, Job, JobState, Name};
use fissile_work::api::{Caller, Refusal};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::interpreter::Phase;
use crate::record::{QUEUE_PREFIX, queue_of, workflow_of};
use crate::{status::RunStatus, workflows::Workflows};

const STATES: [JobState; 3] = [JobState::Running, JobState::Pending, JobState::Finished];
const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    namespace: String,
    workflow: String,
    phase: Option<Phase>,
    limit: usize,
    token: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page {
    runs: Vec<RunStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_token: Option<String>,
}

/// The last job that a page has looked at.
struct Token {
    queue: Name,
    /// An index into [`STATES`].
    state: usize,
    place: (Timestamp, u64),
}

impl Token {
    fn after(job: &Job, state: usize) -> String {
        let workflow = workflow_of(&job.queue).unwrap_or_default();
        format!(
            "{}/{workflow}/{state}/{}/{}",
            job.queue.namespace(),
            job.due_at.as_microsecond(),
            job.sequence
        )
    }

    fn parse(text: &str) -> Option<Self> {
        let [namespace, workflow, state, due_at, sequence] = text.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let place = (Timestamp::from_microsecond(due_at.parse().ok()?).ok()?, sequence.parse().ok()?);
        Some(Self { queue: queue_of(namespace, workflow), state: state.parse().ok()?, place })
    }
}

/// A page looks at `limit` runs, so one that is filtered by phase may be short or empty, and still have a token.
pub(super) async fn list(
    State(workflows): State<Workflows>,
    caller: Caller,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Page>, Refusal> {
    let namespace = caller.optional_namespace(Some(&parameters.namespace))?;
    let token = match parameters.token.as_str() {
        "" => None,
        text => Some(Token::parse(text).ok_or_else(|| Refusal::bad_request("`token` is not one of ours"))?),
    };
    let store = workflows.store();
    let mut queues =
        store.collections_with_prefix(CollectionKind::Queue, namespace.as_deref(), QUEUE_PREFIX).await?;
    queues.retain(|queue| {
        parameters.workflow.is_empty() || workflow_of(&queue.name) == Some(&parameters.workflow)
    });

    let mut page = Page::default();
    let mut left = if parameters.limit == 0 { DEFAULT_PAGE } else { parameters.limit.min(MAX_PAGE) };
    for queue in queues.iter().map(|queue| &queue.name) {
        for (index, state) in STATES.into_iter().enumerate() {
            let is_done = token.as_ref().is_some_and(|token| (queue, index) < (&token.queue, token.state));
            let is_wanted =
                parameters.phase.is_none_or(|phase| phase.has_ended() == (state == JobState::Finished));
            if is_done || !is_wanted {
                continue;
            }
            let place = token.as_ref().filter(|token| (queue, index) == (&token.queue, token.state));
            let jobs = store.jobs_backwards(queue, state, place.map(|token| token.place), left).await?;

            let runs = jobs.iter().map(RunStatus::of);
            page.runs.extend(runs.filter(|run| parameters.phase.is_none_or(|phase| phase == run.phase)));
            left -= jobs.len();
            if left == 0 {
                page.next_token = jobs.last().map(|job| Token::after(job, index));
                return Ok(Json(page));
            }
        }
    }
    Ok(Json(page))
}
