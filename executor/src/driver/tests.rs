//! The order, the time limits and the spans of the calls to the backend.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fissile_resources::{Archive, Environment, Event as WatchEvent, Function, Package, Resource};
use fissile_test_wait::soon;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::backend_calls::BackendCalls;
use crate::catalog::{Catalog, Update};
use crate::event::Event;
use crate::ids::InstanceId;
use crate::strategy::Command;
use crate::test_log::{self, assert_logged};
use crate::{Backend, Endpoint, EnvironmentPlan, Fault, HostId, Name, Notices, Survivor, Workload};

const LOAD_TIME: Duration = Duration::from_secs(10);
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

/// Takes a second to start a host or to remove something, and longer than allowed to load.
#[derive(Default)]
struct SlowBackend {
    finished_calls: Mutex<Vec<&'static str>>,
}

impl SlowBackend {
    async fn finish_after(&self, duration: Duration, call: &'static str) {
        sleep(duration).await;
        self.finished_calls.lock().push(call);
    }
}

#[async_trait]
impl Backend for SlowBackend {
    async fn open(&self, _notices: Notices) -> Vec<Survivor> {
        Vec::new()
    }

    async fn prepare_environment(&self, _environment: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        self.finished_calls.lock().push("prepare_environment");
        Ok(())
    }

    async fn remove_environment(&self, _environment: &Name) {
        self.finish_after(Duration::from_secs(1), "remove_environment").await;
    }

    async fn prepare_workload(&self, _workload: &Workload) {
        self.finished_calls.lock().push("prepare_workload");
    }

    async fn remove_function(&self, _function: &Name) {
        self.finish_after(Duration::from_secs(1), "remove_function").await;
    }

    async fn start_host(&self, _host: HostId, _environment: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        self.finish_after(Duration::from_secs(1), "start_host").await;
        Ok(())
    }

    async fn stop_host(&self, _host: HostId) {
        self.finished_calls.lock().push("stop_host");
    }

    async fn load(&self, _host: HostId, _workload: &Arc<Workload>) -> Result<Endpoint, Fault> {
        self.finish_after(LOAD_TIME, "load").await;
        Ok(Endpoint::new("late", "127.0.0.1:1"))
    }

    async fn unload(&self, _host: HostId, _endpoint: &Endpoint) {
        self.finished_calls.lock().push("unload");
    }

    fn hosts_outlive_daemon(&self) -> bool {
        false
    }

    async fn close(&self) {}
}

/// The workload of the function `f` in the environment `env`.
fn workload(functions_per_host: &str) -> Arc<Workload> {
    let mut environment = Environment::named("default", "env");
    environment.spec.allowed_functions_per_container = functions_per_host.into();
    let mut package = Package::named("default", "code");
    package.spec.deployment = Archive::from_literal(b"code");
    let mut function = Function::named("default", "f");
    function.spec.environment.name = "env".into();
    function.spec.package.package_ref.name = "code".into();

    let mut catalog = Catalog::default();
    catalog.apply(Update::Environment(WatchEvent::Applied(Arc::new(environment))));
    catalog.apply(Update::Package(WatchEvent::Applied(Arc::new(package))));
    catalog.apply(Update::Function(WatchEvent::Applied(Arc::new(function))));
    let Some(Event::PutFunction(plan)) = catalog.flush().pop() else { panic!("the function has no plan") };
    plan.wanted.workload.clone().unwrap()
}

#[tokio::test(start_paused = true)]
async fn preparations_starts_and_loads_have_debug_spans_that_end_with_their_result() {
    test_log::start();
    let workload = workload("single");
    let environment = workload.environment.clone();
    let host = HostId::unique();
    let (sender, mut events) = mpsc::unbounded_channel();
    let mut calls = BackendCalls::new(Arc::new(SlowBackend::default()), sender);

    calls.spawn(Command::PrepareEnvironment(environment.clone()));
    calls.spawn(Command::StartHost { host, environment });
    calls.spawn(Command::Load { host, instance: InstanceId::unique(), workload, timeout: LOAD_TIMEOUT });
    assert!(matches!(soon(events.recv()).await, Some(Event::EnvironmentPrepared { result: Ok(()), .. })));
    assert!(matches!(soon(events.recv()).await, Some(Event::HostStarted { result: Ok(()), .. })));
    assert!(matches!(soon(events.recv()).await, Some(Event::Loaded { result: Err(_), .. })));

    let host = format!("host={host}");
    assert_logged(&["DEBUG prepare_environment", "environment=default/env"]);
    assert_logged(&["DEBUG start_host", "environment=default/env", &host]);
    assert_logged(&["DEBUG", "done", "elapsed=1s"]);
    assert_logged(&["DEBUG load", "function=default/f", &host]);
    assert_logged(&["DEBUG", "failed", "the function didn't load within 5 s"]);
}

/// The calls that the backend has finished, long after it was given these commands.
async fn finished_calls(commands: impl IntoIterator<Item = Command>) -> Vec<&'static str> {
    let backend = Arc::new(SlowBackend::default());
    let mut calls = BackendCalls::new(backend.clone(), mpsc::unbounded_channel().0);
    for command in commands {
        calls.spawn(command);
        // This lets the call begin.
        sleep(Duration::from_millis(1)).await;
    }
    sleep(2 * LOAD_TIME).await;
    backend.finished_calls.lock().clone()
}

#[tokio::test(start_paused = true)]
async fn what_is_deleted_and_made_again_is_prepared_only_after_its_removal() {
    let workload = workload("single");
    let environment = &workload.environment;

    let prepare = || Command::PrepareEnvironment(environment.clone());
    let commands = [Command::RemoveEnvironment(environment.name.clone()), prepare(), prepare()];
    assert_eq!(finished_calls(commands).await, ["remove_environment", "prepare_environment"]);

    let prepare = || Command::PrepareWorkload(workload.clone());
    let commands = [Command::RemoveFunction(workload.name.clone()), prepare(), prepare()];
    assert_eq!(finished_calls(commands).await, ["remove_function", "prepare_workload"]);
}

#[tokio::test(start_paused = true)]
async fn stopping_a_host_cancels_its_start() {
    let host = HostId::unique();
    let environment = workload("single").environment.clone();
    let commands = [Command::StartHost { host, environment }, Command::StopHost { host }];
    assert_eq!(finished_calls(commands).await, ["stop_host"]);
}

#[tokio::test(start_paused = true)]
async fn a_function_that_loads_too_late_is_unloaded_from_a_shared_host() {
    let load = |functions_per_host| Command::Load {
        host: HostId::unique(),
        instance: InstanceId::unique(),
        workload: workload(functions_per_host),
        timeout: LOAD_TIMEOUT,
    };
    assert_eq!(finished_calls([load("infinite")]).await, ["load", "unload"]);
    assert!(finished_calls([load("single")]).await.is_empty());
}
