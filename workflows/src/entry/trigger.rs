//! Starts a run for a timer, a topic, a message queue or a watch.

use std::sync::Arc;

use async_trait::async_trait;
use fissile_documents::Json;
use fissile_invoke::{Failure, FunctionResponse, Invocation, InvokeError, Invoker};
use fissile_resources::FunctionReference;
use fissile_work::api::Refusal;
use fissile_work::calls::RunOrigin;
use http::{HeaderValue, StatusCode, header};

use crate::start::{NewRun, Started, parse_document};
use crate::workflows::Workflows;

const NO_STORE: &str = "this platform has no lasting place for workflows; \
                        give it a PostgreSQL database with the chart's value `database`";

/// The triggers' invoker. It starts a run if the target is a workflow, and passes on all other invocations.
///
/// The response is a 202 with `{runId}`, as soon as the run is on disk. A repeat starts no second run.
pub struct RunStarter {
    workflows: Workflows,
    functions: Arc<dyn Invoker>,
}

impl RunStarter {
    /// `functions` gets the invocations of functions.
    pub fn new(workflows: Workflows, functions: Arc<dyn Invoker>) -> Self {
        Self { workflows, functions }
    }

    async fn start(&self, workflow: &str, invocation: &Invocation) -> Result<Started, Refusal> {
        if self.workflows.work().settings().refuses_work {
            return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, NO_STORE));
        }
        let origin = RunOrigin::of(invocation);
        let mut run = NewRun::new(&invocation.namespace, workflow, origin.source);
        run.input = input(origin.source, invocation)?;
        run.key = origin.key(&invocation.body);
        self.workflows.start(run).await
    }
}

#[async_trait]
impl Invoker for RunStarter {
    async fn invoke(&self, invocation: &Invocation) -> Result<FunctionResponse, InvokeError> {
        let Some(workflow) = FunctionReference::workflow_in(&invocation.function) else {
            return self.functions.invoke(invocation).await;
        };
        let started =
            self.start(workflow, invocation).await.map_err(|refusal| error_of(workflow, refusal))?;

        let body = serde_json::json!({"runId": started.id.to_string()});
        let mut response = FunctionResponse::new(StatusCode::ACCEPTED, body.to_string());
        response.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(response)
    }
}

/// A run has no headers, so the input of a timer's or a watch's run has what a function would find in those.
fn input(source: &str, invocation: &Invocation) -> Result<Option<Json>, Refusal> {
    let header = |name| {
        let text = invocation.headers.get(name).and_then(|value| value.to_str().ok());
        Json::from(text.unwrap_or_default())
    };
    let payload = parse_document(&invocation.body)?;
    Ok(match source.split_once('/') {
        Some(("timer", name)) => {
            Some(Json::object([("timer", name.into()), ("scheduledAt", header("x-fission-timer-scheduled"))]))
        }
        Some(("watch", _)) => Some(Json::object([
            ("type", header("x-kubernetes-event-type")),
            ("object", payload.unwrap_or_default()),
        ])),
        _ => payload,
    })
}

/// Only a bad payload is the event's own failure. For anything else the event waits, and uses no attempt.
fn error_of(workflow: &str, refusal: Refusal) -> InvokeError {
    match refusal.status {
        StatusCode::NOT_FOUND => InvokeError::NotFound(refusal.cause),
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
            let cause =
                format!("the payload can't be an input of the workflow {workflow:?}: {}", refusal.cause);
            let response = FunctionResponse::new(refusal.status, refusal.cause);
            InvokeError::Failed(Box::new(Failure { cause, response: Some(response) }))
        }
        _ => InvokeError::NotRun(refusal.cause),
    }
}
