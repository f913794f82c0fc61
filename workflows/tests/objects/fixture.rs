use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::body::Body;
use fissile_durable::{Clock, CollectionKind, JobId};
use fissile_invoke::{FunctionResponse, Invocation, InvokeError, Invoker};
use fissile_resources::store::Mode;
use fissile_resources::{Condition, Kind, Resource, Store, WorkflowRun, WorkflowRunStatus};
use fissile_work::{Settings, Work, api::Caller};
use fissile_workflows::{Phase, Workflows};
use http::{Request, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::observed::Observed;

pub(crate) const NAMESPACE: &str = "shop";

/// The function `long` answers with an integer that Kubernetes would round, and `fail` with a long error. Any other
/// answers with its input, which `slow` does after 100 ms.
#[derive(Default)]
struct Functions {
    calls: AtomicUsize,
}

#[async_trait]
impl Invoker for Functions {
    async fn invoke(&self, invocation: &Invocation) -> Result<FunctionResponse, InvokeError> {
        self.calls.fetch_add(1, SeqCst);
        match invocation.function.as_str() {
            "long" => return Ok(FunctionResponse::new(StatusCode::OK, r#"{"id":123456789012345678901234}"#)),
            "fail" => {
                let body = json!({"errorType": "OutOfStock", "cause": "é".repeat(1000)}).to_string();
                return Err(InvokeError::answered(FunctionResponse::new(StatusCode::CONFLICT, body)));
            }
            "slow" => tokio::time::sleep(Duration::from_millis(100)).await,
            _ => {}
        }
        Ok(FunctionResponse::new(StatusCode::OK, invocation.body.clone()))
    }
}

pub(crate) struct Fixture {
    /// What users see. Their requests are not observed.
    pub(crate) resources: Store,
    pub(crate) observed: Arc<Observed>,
    pub(crate) workflows: Workflows,
    functions: Arc<Functions>,
    leader: JoinSet<()>,
    _daemon: JoinSet<()>,
}

impl Fixture {
    /// A daemon that leads.
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        change(&mut settings);
        let resources = Store::in_memory();
        let observed = Arc::new(Observed::new(resources.clone()));
        let store = fissile_durable::Store::in_memory(Clock::following_tokio(Timestamp::now())).unwrap();
        let workflows = Workflows::new(Work::new(store.clone(), Store::new(observed.clone()), settings));
        let functions = Arc::new(Functions::default());

        let mut daemon = JoinSet::new();
        daemon.spawn(fissile_workflows::drive(
            workflows.clone(),
            functions.clone(),
            CancellationToken::new(),
        ));
        daemon.spawn(fissile_workflows::trim_forever(workflows.clone()));
        daemon.spawn(async move { store.sweep_forever(settings.finished_limit()).await });
        let mut fixture =
            Self { resources, observed, workflows, functions, leader: JoinSet::new(), _daemon: daemon };
        fixture.lead();
        fixture
    }

    pub(crate) fn lead(&mut self) {
        self.leader.spawn(fissile_workflows::reconcile_runs(self.workflows.clone()));
        self.leader.spawn(fissile_workflows::report_validity(self.workflows.work().resources().clone()));
    }

    /// Runs go on, as they do on the other daemons.
    pub(crate) async fn lose_leader(&mut self) {
        self.leader.shutdown().await;
    }

    pub(crate) async fn workflow(&self, name: &str, spec: Value) {
        let workflow = json!({"metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec});
        self.resources.raw().create(Kind::WORKFLOW, workflow, Mode::Commit).await.unwrap();
    }

    pub(crate) async fn run(&self, name: &str, workflow: &str, input: Value) -> JobId {
        let mut run = WorkflowRun::named(NAMESPACE, name);
        run.spec.workflow_ref = workflow.into();
        run.spec.input = Some(input);
        self.create(&run).await
    }

    pub(crate) async fn create(&self, run: &WorkflowRun) -> JobId {
        JobId::parse_uuid(self.resources.create(run).await.unwrap().uid()).unwrap()
    }

    pub(crate) async fn object(&self, name: &str) -> Option<WorkflowRun> {
        self.resources.find(NAMESPACE, name).await.unwrap()
    }

    pub(crate) async fn status(&self, name: &str) -> WorkflowRunStatus {
        self.object(name).await.unwrap().status
    }

    pub(crate) async fn accepted(&self, name: &str) -> Condition {
        Condition::find(&self.status(name).await.conditions, "Accepted").unwrap().clone()
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.resources.delete::<WorkflowRun>(NAMESPACE, name).await.unwrap();
    }

    /// The phase of a run in the durable store.
    pub(crate) async fn phase(&self, id: JobId) -> Option<Phase> {
        self.workflows.brief_status(id).await.unwrap().map(|status| status.phase)
    }

    /// How many records of objects the durable store has.
    pub(crate) async fn links(&self) -> u64 {
        let keyspaces = self.workflows.work().store().collections(CollectionKind::Keyspace, None).await;
        keyspaces.unwrap().iter().map(|keyspace| keyspace.items).sum()
    }

    pub(crate) async fn post(&self, id: JobId, action: &str) {
        let request = Request::post(format!("/v1/workflow/runs/{id}/{action}"));
        let request = request.extension(Caller::Administrator).body(Body::empty()).unwrap();
        let response = fissile_workflows::routes(self.workflows.clone()).oneshot(request).await.unwrap();
        assert!(response.status().is_success(), "{action}: {response:?}");
    }

    pub(crate) fn calls(&self) -> usize {
        self.functions.calls.load(SeqCst)
    }

    pub(crate) fn writes(&self) -> usize {
        self.observed.writes.load(SeqCst)
    }
}

/// A workflow of one Task.
pub(crate) fn calling(function: &str) -> Value {
    json!({"startAt": "call", "states": {"call": {"type": "Task", "function": {"name": function}, "end": true}}})
}

/// A workflow that waits for the signal `go`.
pub(crate) fn waiting() -> Value {
    json!({"startAt": "wait", "states": {"wait": {"type": "Wait", "signal": "go", "end": true}}})
}

pub(crate) async fn pass(duration: &str) {
    tokio::time::sleep(fissile_resources::parse_duration(duration).unwrap()).await;
}
