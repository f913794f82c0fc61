//! The HTTP API of runs. Routers authenticate its requests, and pass them on.

mod history;
mod list;
mod runs;

use axum::routing::{get, post};
use fissile_durable::{Job, JobId};
use fissile_work::api::{Caller, Refusal};

use crate::{status::no_such_run, workflows::Workflows};

/// The API of runs, for functions and administrators.
pub fn routes(workflows: Workflows) -> axum::Router {
    axum::Router::new()
        .route("/v1/workflow/runs", get(list::list).post(runs::start))
        .route("/v1/workflow/runs/{id}", get(runs::status).delete(runs::delete))
        .route("/v1/workflow/runs/{id}/history", get(history::page))
        .route("/v1/workflow/runs/{id}/graph", get(runs::graph))
        .route("/v1/workflow/runs/{id}/signals/{name}", post(runs::signal))
        .route("/v1/workflow/runs/{id}/cancel", post(runs::cancel))
        .route("/v1/workflow/runs/{id}/retry", post(runs::retry))
        .route("/history/{namespace}/{name}", get(history::whole))
        .merge(crate::entry::ticket_routes())
        .with_state(workflows)
}

/// A function finds only the runs of its own namespace.
async fn callers_job(workflows: &Workflows, caller: &Caller, id: &str) -> Result<Job, Refusal> {
    let namespace = caller.optional_namespace(None)?;
    let job = workflows.job(JobId::parse_uuid(id).ok_or_else(no_such_run)?).await?;
    if namespace.is_some_and(|namespace| namespace != job.queue.namespace()) {
        return Err(no_such_run());
    }
    Ok(job)
}
