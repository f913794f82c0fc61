//! A store, a dispatcher and a router whose answers are scripted.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::{body::Body, response::Response};
use bytes::Bytes;
use fissile_durable::{Clock, CollectionKind, JobId, Store, Write};
use fissile_invoke::{FunctionResponse, Invocation, InvokeError, Invoker, RetryPolicy};
use fissile_protocol::feed::{FunctionName, Submission, WorkHeader};
use fissile_resources::{Function, Resource};
use fissile_work::calls::{self, Envelope, Lane};
use fissile_work::topics::{BrokerPublisher, EventHeader};
use fissile_work::{Settings, Work, api::Caller};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::Instant};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

pub(crate) type Answer = Result<FunctionResponse, InvokeError>;
type Script = Box<dyn Fn(&Invocation) -> Answer + Send + Sync>;

pub(crate) fn answer(status: u16) -> Answer {
    let response = FunctionResponse::new(StatusCode::from_u16(status).unwrap(), format!("said {status}"));
    if response.status.is_success() { Ok(response) } else { Err(InvokeError::answered(response)) }
}

pub(crate) fn not_run() -> Answer {
    Err(InvokeError::NotRun("the router at 10.0.0.1 is away".into()))
}

pub(crate) async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// It stands for brokers too. A call with the body `sleep N` takes that many seconds.
pub(crate) struct Router {
    script: Mutex<Script>,
    started: Mutex<Vec<(Instant, Invocation)>>,
    /// Each call in flight holds a clone.
    in_flight: Arc<()>,
}

impl Router {
    pub(crate) fn script(&self, script: impl Fn(&Invocation) -> Answer + Send + Sync + 'static) {
        *self.script.lock() = Box::new(script);
    }

    pub(crate) fn calls(&self) -> Vec<Invocation> {
        self.started.lock().iter().map(|(_, call)| call.clone()).collect()
    }

    pub(crate) fn bodies(&self) -> Vec<String> {
        self.calls().iter().map(|call| String::from_utf8_lossy(&call.body).into_owned()).collect()
    }

    /// When each call began, in whole seconds after the first.
    pub(crate) fn seconds(&self) -> Vec<u64> {
        let started = self.started.lock();
        started.iter().map(|(time, _)| (*time - started[0].0).as_secs()).collect()
    }

    pub(crate) fn in_flight(&self) -> usize {
        Arc::strong_count(&self.in_flight) - 1
    }
}

#[async_trait]
impl Invoker for Router {
    async fn invoke(&self, call: &Invocation) -> Answer {
        let _in_flight = self.in_flight.clone();
        self.started.lock().push((Instant::now(), call.clone()));
        let answer = (self.script.lock())(call);
        if let Some(seconds) = call.body.strip_prefix(b"sleep ") {
            pass(String::from_utf8_lossy(seconds).parse().unwrap()).await;
        }
        answer
    }
}

#[async_trait]
impl BrokerPublisher for Router {
    fn check_type(&self, _: &str) -> Result<(), String> {
        Ok(())
    }

    async fn publish(
        &self,
        queue_type: &str,
        topic: &str,
        _: &EventHeader,
        body: Bytes,
    ) -> Result<(), InvokeError> {
        self.invoke(&Invocation { body, ..Invocation::new(queue_type, topic) }).await.map(drop)
    }
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Reply {
    async fn of(response: Response) -> Self {
        let (head, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            text: String::from_utf8_lossy(&body).into(),
        }
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{self:?}"))
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn id(&self) -> String {
        assert_eq!(self.status, 202, "{self:?}");
        self.header("x-fission-invocation-id").to_owned()
    }
}

pub(crate) fn submission(function: &str, body: &str, options: &[(&str, &str)]) -> Submission {
    let header =
        |(name, value): &(&str, &str)| WorkHeader { name: name.to_string(), value: value.to_string().into() };
    Submission {
        id: JobId::generate().0.to_vec().into(),
        function: Some(FunctionName { namespace: "shop".into(), name: function.into() }),
        method: "POST".into(),
        target: "/".into(),
        body: body.to_owned().into(),
        options: options.iter().map(header).collect(),
        ..Submission::default()
    }
}

pub(crate) struct Daemon {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Daemon {
    pub(crate) async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap();
    }

    pub(crate) async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}

pub(crate) struct Fixture {
    pub(crate) work: Work,
    pub(crate) router: Arc<Router>,
}

impl Fixture {
    /// It has the function `shop/f`, with this `spec.invocation`.
    pub(crate) async fn new(policy: Value) -> Self {
        Self::with_settings(policy, Settings::default()).await
    }

    pub(crate) async fn with_settings(policy: Value, settings: Settings) -> Self {
        let clock = Clock::following_tokio("2030-01-01T00:00:00Z".parse().unwrap());
        Self::on(Store::in_memory(clock).unwrap(), policy, settings).await
    }

    pub(crate) async fn on(store: Store, policy: Value, settings: Settings) -> Self {
        let work = Work::new(store, fissile_resources::Store::in_memory(), settings);
        let router = Router {
            script: Mutex::new(Box::new(|_| answer(200))),
            started: Mutex::default(),
            in_flight: Arc::default(),
        };
        let fixture = Self { work, router: Arc::new(router) };
        fixture.function("f", json!({"invocation": policy})).await;
        fixture
    }

    pub(crate) async fn function(&self, name: &str, mut spec: Value) {
        spec["environment"] = json!({"namespace": "shop", "name": "python"});
        spec["package"] = json!({"packageref": {"namespace": "shop", "name": "code"}});
        let mut function = Function::named("shop", name);
        function.spec = serde_json::from_value(spec).unwrap();
        self.work.resources().create(&function).await.unwrap();
    }

    pub(crate) fn start(&self) -> Daemon {
        let stop = CancellationToken::new();
        let dispatch =
            calls::dispatch(self.work.clone(), self.router.clone(), self.router.clone(), stop.clone());
        Daemon { stop, task: tokio::spawn(dispatch) }
    }

    pub(crate) async fn submit(&self, submission: Submission) -> Reply {
        Reply::of(calls::submit(&self.work, submission).await).await
    }

    /// Queues a call, and gives its id.
    pub(crate) async fn call(&self, function: &str, body: &str) -> String {
        self.submit(submission(function, body, &[])).await.id()
    }

    /// Queues a call as a timer does.
    pub(crate) async fn tick(&self, function: &str, body: &str, retry: RetryPolicy) -> String {
        let mut envelope =
            Envelope::new(&Invocation::new("shop", function), retry, Duration::from_secs(3600));
        envelope.history = Some("timer/t".into());
        let enqueue = envelope.enqueue("shop", &Lane::Timer("t".into()), body.to_owned().into());
        let id = enqueue.id.to_string();
        self.work.store().write(Write::Enqueue(enqueue)).await.unwrap();
        id
    }

    /// `line` is a method and a target.
    pub(crate) async fn request(&self, caller: Caller, line: &str, body: &str) -> Reply {
        let (method, target) = line.split_once(' ').unwrap();
        let request = http::Request::builder().method(method).uri(target).extension(caller);
        let request = request.body(Body::from(body.to_owned())).unwrap();
        Reply::of(calls::routes(self.work.clone()).oneshot(request).await.unwrap()).await
    }

    pub(crate) async fn admin(&self, line: &str) -> Reply {
        self.request(Caller::Administrator, line, "").await
    }

    pub(crate) async fn status(&self, id: &str) -> Value {
        self.admin(&format!("GET /v1/async/invocations/{id}")).await.json()
    }

    /// A call's state, attempts and reason.
    pub(crate) async fn summary(&self, id: &str) -> String {
        let status = self.status(id).await;
        let text = |field: &str| status[field].as_str().unwrap_or_default();
        format!("{} {} {}", text("state"), status["attempts"], text("reason")).trim().to_owned()
    }

    /// How many of a function's calls are pending, running, dead and finished.
    pub(crate) async fn counts(&self, function: &str) -> [u64; 4] {
        let name = Lane::Function(function.into()).queue("shop");
        let queue = self.work.store().collection(CollectionKind::Queue, &name).await.unwrap();
        [queue.pending(), queue.running, queue.dead, queue.finished]
    }
}
