//! Stores, drivers, and functions whose answers are scripted.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::body::Body;
use fissile_durable::{Clock, Collection, CollectionKind, Name, Store};
use fissile_invoke::{FunctionResponse, Invocation, InvokeError, Invoker};
use fissile_resources::{Resource, Workflow};
use fissile_work::{Settings, Work, api::Caller};
use fissile_workflows::Workflows;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

pub(crate) type Answer = Result<FunctionResponse, InvokeError>;
type Script = Box<dyn Fn(&Invocation) -> Option<Answer> + Send + Sync>;

pub(crate) fn answer(status: u16, body: impl Into<bytes::Bytes>) -> Answer {
    let response = FunctionResponse::new(StatusCode::from_u16(status).unwrap(), body);
    if response.status.is_success() { Ok(response) } else { Err(InvokeError::answered(response)) }
}

pub(crate) async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

pub(crate) fn header<'a>(call: &'a Invocation, name: &str) -> &'a str {
    call.headers[format!("x-fission-workflow-{name}")].to_str().unwrap()
}

/// Each gives its input back, unless the script answers. One named `sleep-N` takes that many seconds.
pub(crate) struct Functions {
    script: Mutex<Script>,
    calls: Mutex<Vec<Invocation>>,
    ended: Mutex<usize>,
}

impl Functions {
    pub(crate) fn script(&self, script: impl Fn(&Invocation) -> Option<Answer> + Send + Sync + 'static) {
        *self.script.lock() = Box::new(script);
    }

    pub(crate) fn calls(&self) -> Vec<Invocation> {
        self.calls.lock().clone()
    }

    /// The states that have made the calls.
    pub(crate) fn states(&self) -> String {
        self.calls().iter().map(|call| header(call, "state")).collect::<Vec<_>>().join(" ")
    }

    /// How many calls have run to their end.
    pub(crate) fn ended(&self) -> usize {
        *self.ended.lock()
    }
}

#[async_trait]
impl Invoker for Functions {
    async fn invoke(&self, call: &Invocation) -> Answer {
        self.calls.lock().push(call.clone());
        let scripted = (self.script.lock())(call);
        if let Some(seconds) = call.function.strip_prefix("sleep-") {
            pass(seconds.parse().unwrap()).await;
        }
        *self.ended.lock() += 1;
        scripted.unwrap_or_else(|| answer(200, call.body.clone()))
    }
}

pub(crate) struct Daemon {
    pub(crate) workflows: Workflows,
    pub(crate) functions: Arc<Functions>,
    stop: CancellationToken,
    driver: JoinHandle<()>,
}

impl Daemon {
    /// For a paused clock.
    pub(crate) fn in_memory() -> Self {
        Self::with_settings(Settings::default())
    }

    pub(crate) fn with_settings(settings: Settings) -> Self {
        let store =
            Store::in_memory(Clock::following_tokio("2030-01-01T00:00:00Z".parse().unwrap())).unwrap();
        Self::on(store, fissile_resources::Store::in_memory(), settings)
    }

    pub(crate) fn on(store: Store, resources: fissile_resources::Store, settings: Settings) -> Self {
        let workflows = Workflows::new(Work::new(store, resources, settings));
        let functions = Arc::new(Functions {
            script: Mutex::new(Box::new(|_| None)),
            calls: Mutex::default(),
            ended: Mutex::default(),
        });
        let stop = CancellationToken::new();
        let driver =
            tokio::spawn(fissile_workflows::drive(workflows.clone(), functions.clone(), stop.clone()));
        Self { workflows, functions, stop, driver }
    }

    fn start_driver(&mut self) {
        self.stop = CancellationToken::new();
        let driver =
            fissile_workflows::drive(self.workflows.clone(), self.functions.clone(), self.stop.clone());
        self.driver = tokio::spawn(driver);
    }

    /// The driver loses all that it has in memory, and another starts after this many seconds.
    pub(crate) async fn crash(&mut self, seconds: f64) {
        self.driver.abort();
        pass(seconds).await;
        self.start_driver();
    }

    pub(crate) async fn stop(&mut self) {
        self.stop.cancel();
        (&mut self.driver).await.unwrap();
    }

    pub(crate) async fn restart(&mut self) {
        self.stop().await;
        self.start_driver();
    }

    pub(crate) fn store(&self) -> &Store {
        self.workflows.work().store()
    }

    pub(crate) async fn queue(&self, workflow: &str) -> Collection {
        let queue = Name::new("shop", &format!("workflow/{workflow}"));
        self.store().collection(CollectionKind::Queue, &queue).await.unwrap()
    }

    pub(crate) async fn define(&self, name: &str, yaml: &str) {
        let mut workflow = Workflow::named("shop", name);
        workflow.spec = serde_json::from_value(serde_saphyr::from_str::<Value>(yaml).unwrap()).unwrap();
        self.workflows.work().resources().create(&workflow).await.unwrap();
    }

    pub(crate) async fn request_as(
        &self,
        caller: Caller,
        method: &str,
        target: &str,
        body: &str,
    ) -> (u16, String) {
        let request = http::Request::builder().method(method).uri(target).extension(caller);
        let request = request.body(Body::from(body.to_owned())).unwrap();
        let routes = fissile_workflows::routes(self.workflows.clone());
        let response =
            routes.layer(axum::extract::DefaultBodyLimit::disable()).oneshot(request).await.unwrap();
        let status = response.status().as_u16();
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        (status, String::from_utf8(body.into()).unwrap())
    }

    /// `target` follows `/v1/workflow/runs`.
    pub(crate) async fn request(&self, method: &str, target: &str, body: &str) -> (u16, String) {
        self.request_as(Caller::Administrator, method, &format!("/v1/workflow/runs{target}"), body).await
    }

    pub(crate) async fn json(&self, method: &str, target: &str, body: &str) -> Value {
        let (status, text) = self.request(method, target, body).await;
        assert!(status < 300, "{method} {target}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Gives the run's id.
    pub(crate) async fn start(&self, workflow: &str, input: &str) -> String {
        let status = self.json("POST", &format!("?namespace=shop&workflow={workflow}"), input).await;
        status["id"].as_str().unwrap().to_owned()
    }

    pub(crate) async fn status(&self, id: &str) -> Value {
        self.json("GET", &format!("/{id}"), "").await
    }

    /// Waits for up to ten minutes of the test's clock.
    pub(crate) async fn end_of(&self, id: &str) -> Value {
        for _ in 0..60 {
            let status = self.json("GET", &format!("/{id}?wait=10s"), "").await;
            if status["finishedAt"].is_string() {
                return status;
            }
        }
        panic!("the run has not ended: {}", self.status(id).await)
    }

    pub(crate) async fn run(&self, workflow: &str, input: &str) -> Value {
        self.end_of(&self.start(workflow, input).await).await
    }
}

/// A workflow of Tasks in a row, named `a`, `b` and so on, that call these functions.
pub(crate) fn chain(functions: &[&str]) -> String {
    let mut yaml = "startAt: a\nstates:\n".to_owned();
    for (index, (function, name)) in functions.iter().zip(b'a'..).enumerate() {
        let next = if index + 1 == functions.len() {
            "end: true".into()
        } else {
            format!("next: '{}'", char::from(name + 1))
        };
        yaml +=
            &format!("  '{}': {{type: Task, function: {{name: {function}}}, {next}}}\n", char::from(name));
    }
    yaml
}
