//! The gRPC service through which routers pass on asynchronous calls, starts of runs, and requests to the API.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response as HttpResponse};
use fissile_protocol::feed::{
    MAX_WORK_MESSAGE_BYTES, Submission, WorkHeader, WorkReply, WorkRequest, work_request, work_server,
};
use fissile_work::api::{Caller, Refusal};
use fissile_work::topics::BrokerPublisher;
use fissile_work::{calls, state, topics};
use fissile_workflows::Workflows;
use http::StatusCode;
use tonic::{Request, Response, Status};
use tower::ServiceExt;

const NO_STORE: &str = "this platform has no lasting place for asynchronous calls, topics, state or workflows; \
                        give it a PostgreSQL database with the chart's value `database`";

/// It checks no credential. The feed's server does.
#[derive(Clone)]
pub(crate) struct WorkService {
    workflows: Workflows,
    routes: axum::Router,
}

impl WorkService {
    pub(crate) fn new(workflows: Workflows, brokers: Arc<dyn BrokerPublisher>) -> Self {
        let work = workflows.work().clone();
        let routes = calls::routes(work.clone())
            .merge(topics::routes(work.clone(), brokers))
            .merge(state::routes(work.clone()))
            .merge(fissile_triggers::timer_routes(work.clone()))
            .merge(fissile_workflows::routes(workflows.clone()))
            .fallback(async || Refusal::not_found("the API has no such path"))
            // The size of a gRPC message is bounded already, and each route has a limit of its own.
            .layer(DefaultBodyLimit::disable());
        // This turns the handlers into services once, and not for each request.
        Self { workflows, routes: routes.with_state(()) }
    }

    fn refusal(&self) -> Option<HttpResponse> {
        let refuses = self.workflows.work().settings().refuses_work;
        refuses.then(|| Refusal::new(StatusCode::NOT_IMPLEMENTED, NO_STORE).into_response())
    }
}

#[tonic::async_trait]
impl work_server::Work for WorkService {
    async fn submit(&self, request: Request<Submission>) -> Result<Response<WorkReply>, Status> {
        let submission = request.into_inner();
        let response = match self.refusal() {
            Some(refusal) => refusal,
            None if submission.workflow.is_some() => {
                fissile_workflows::submit(&self.workflows, submission).await
            }
            None => calls::submit(self.workflows.work(), submission).await,
        };
        reply(response).await
    }

    async fn relay(&self, request: Request<WorkRequest>) -> Result<Response<WorkReply>, Status> {
        if let Some(refusal) = self.refusal() {
            return reply(refusal).await;
        }
        let request =
            to_http(request.into_inner()).map_err(|error| Status::invalid_argument(error.to_string()))?;
        let Ok(response) = self.routes.clone().oneshot(request).await;
        reply(response).await
    }
}

fn to_http(request: WorkRequest) -> Result<http::Request<Body>, http::Error> {
    let caller = match request.caller {
        Some(work_request::Caller::Administrator(true)) => Caller::Administrator,
        Some(work_request::Caller::Function(function)) => {
            Caller::Function { namespace: function.namespace, name: function.name }
        }
        Some(work_request::Caller::Administrator(false)) | None => Caller::Anybody,
    };
    let mut builder = http::Request::builder().method(&*request.method).uri(request.target).extension(caller);
    for header in request.headers {
        builder = builder.header(header.name, &header.value[..]);
    }
    builder.body(request.body.into())
}

async fn reply(response: HttpResponse) -> Result<Response<WorkReply>, Status> {
    let (head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, MAX_WORK_MESSAGE_BYTES).await;
    let body = body.map_err(|error| Status::internal(format!("can't pass the answer on: {error}")))?;

    let mut headers = Vec::with_capacity(head.headers.len());
    for (name, value) in &head.headers {
        headers.push(WorkHeader { name: name.to_string(), value: value.as_bytes().to_vec().into() });
    }
    Ok(Response::new(WorkReply { status: head.status.as_u16().into(), headers, body }))
}
