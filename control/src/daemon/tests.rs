//! The wiring, with backends that run nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use fissile_builder::{BuildBackend, BuildError, BuildLimits, BuildLog, BuildRequest};
use fissile_executor::{Backend, Endpoint, EnvironmentPlan, Fault, HostId, Notices, Survivor, Workload};
use fissile_resources::Store;
use fissile_storage::Digest;
use fissile_tasks::{Health, Supervisor};
use fissile_test_wait::{soon, until_true};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, PostParams};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::leader::{Leader, LeaderParts};
use super::listeners::{BoundListener, HttpService, Listeners};
use super::parts::{Leadership, Parts};
use super::wiring::RunningDaemon;
use crate::cluster::{Election, fake_api_server};
use crate::config::Options;
use crate::feed::{FeedGate, FeedServer};
use crate::live_figures::LiveFigures;
use crate::logs::LogSource;
use crate::tenants::{TenancyOptions, Tenants};
use crate::triggers::TriggerParts;

/// A backend and a build backend that run nothing, and panic when told to.
#[derive(Default)]
struct FaultyBackend {
    panics_in_executor: AtomicBool,
    panics_in_builder: AtomicBool,
    builder_starts: AtomicUsize,
    is_closed: AtomicBool,
}

#[async_trait]
impl Backend for FaultyBackend {
    fn capacity(&self) -> usize {
        assert!(!self.panics_in_executor.load(Relaxed));
        1
    }
    async fn open(&self, _: Notices) -> Vec<Survivor> {
        Vec::new()
    }
    async fn prepare_environment(&self, _: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        unreachable!()
    }
    async fn start_host(&self, _: HostId, _: &Arc<EnvironmentPlan>) -> Result<(), Fault> {
        unreachable!()
    }
    async fn load(&self, _: HostId, _: &Arc<Workload>) -> Result<Endpoint, Fault> {
        unreachable!()
    }
    async fn stop_host(&self, _: HostId) {}
    async fn unload(&self, _: HostId, _: &Endpoint) {}
    fn hosts_outlive_daemon(&self) -> bool {
        true
    }
    async fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }
}

#[async_trait]
impl BuildBackend for FaultyBackend {
    async fn open(&self) {
        assert!(!self.panics_in_builder.swap(false, Relaxed));
        self.builder_starts.fetch_add(1, Relaxed);
    }
    async fn build(&self, _: &BuildRequest, _: &BuildLog) -> Result<Digest, BuildError> {
        unreachable!()
    }
}

async fn leader_parts(backend: &Arc<FaultyBackend>, folder: &TempDir) -> LeaderParts {
    let options = Options::default();
    let no_pods = Box::new(|| Box::pin(futures_util::stream::pending()) as _);
    let (tenants, store) = Tenants::new(Store::in_memory(), TenancyOptions::local());
    LeaderParts {
        tenants,
        egress: Default::default(),
        feed_log: fissile_feed_log::FeedLog::new("token"),
        store,
        archives: fissile_storage::ArchiveStore::folder(folder).await.unwrap(),
        instance_backend: backend.clone(),
        build_backend: backend.clone(),
        build_limits: BuildLimits::default(),
        logs: options.new_logs().unwrap(),
        log_source: LogSource::Pods { client: fake_api_server::client(), watch_pods: no_pods },
        recordings: options.new_recordings(),
        cluster_controllers: None,
    }
}

async fn lead(backend: &Arc<FaultyBackend>, folder: &TempDir, tasks: Supervisor) -> Leader {
    let parts = leader_parts(backend, folder).await;
    tokio::spawn(parts.tenants.clone().follow());
    Leader::start(parts, &LiveFigures::default(), &FeedGate::default(), tasks).await
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_executor_fails_the_daemon() {
    let backend = Arc::new(FaultyBackend { panics_in_executor: true.into(), ..FaultyBackend::default() });
    let folder = TempDir::new().unwrap();
    let health = Health::default();
    let _leader = lead(&backend, &folder, Supervisor::new(&health, &CancellationToken::new())).await;
    let failure = soon(health.failed()).await;
    assert_eq!(failure.to_string(), r#"the task "executor" has ended"#);
}

#[tokio::test(start_paused = true)]
async fn the_builder_is_restarted_after_a_panic_and_stopping_is_no_failure() {
    let backend = Arc::new(FaultyBackend { panics_in_builder: true.into(), ..FaultyBackend::default() });
    let folder = TempDir::new().unwrap();
    let health = Health::default();
    let stopping = CancellationToken::new();
    let leader = lead(&backend, &folder, Supervisor::new(&health, &stopping)).await;
    sleep(Duration::from_millis(500)).await;
    assert!(health.problem().unwrap().contains("builds"));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(backend.builder_starts.load(Relaxed), 1);

    stopping.cancel();
    leader.stop(Duration::ZERO).await;
    assert_eq!(health.problem(), None);
}

/// A daemon that stands for election in a fake cluster, in a task of its own.
struct Candidate {
    backend: Arc<FaultyBackend>,
    stopping: CancellationToken,
    task: tokio::task::JoinHandle<anyhow::Result<()>>,
    _folder: TempDir,
}

impl Candidate {
    async fn start(client: &kube::Client, identity: &str) -> Self {
        fissile_storage::install_crypto();
        let backend = Arc::new(FaultyBackend::default());
        let folder = TempDir::new().unwrap();
        let election = Election::new(client.clone(), "fission", identity.into(), Duration::from_secs(10));
        let bind = || BoundListener::bind("--listen", ([127, 0, 0, 1], 0).into());
        let parts = Parts {
            leadership: Leadership::Elected(Box::new(election.clone())),
            listeners: Listeners {
                feed: bind().await.unwrap(),
                feed_server: FeedServer::new(None, "token", &[]).unwrap(),
                http: bind().await.unwrap(),
                http_service: HttpService::Storage { signing_secrets: vec!["secret".into()] },
                archive_routes: axum::Router::new(),
                probes: None,
            },
            leader: leader_parts(&backend, &folder).await,
            triggers: TriggerParts {
                watched_cluster: None,
                platform_namespace: "fission".into(),
                internal_secret: "secret".into(),
                brokers: Default::default(),
            },
            work: Options::default().work.open_in_memory(&Store::in_memory()).unwrap(),
            store_is_embedded: false,
            shutdown_grace: Duration::ZERO,
        };

        let daemon = RunningDaemon::start(parts).await.unwrap();
        let stopping = daemon.stopping.clone();
        let task =
            tokio::spawn(async move { daemon.run_for_election(&election, "http://127.0.0.1:1").await });
        Self { backend, stopping, task, _folder: folder }
    }

    fn has_led(&self) -> bool {
        self.backend.builder_starts.load(Relaxed) > 0
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_acts_only_after_the_leader_has_stopped_and_released_the_lease() {
    let client = fake_api_server::client();
    let first = Candidate::start(&client, "first").await;
    until_true("the first to lead", async || first.has_led()).await;
    let second = Candidate::start(&client, "second").await;
    sleep(Duration::from_secs(30)).await;
    assert!(!second.has_led());

    first.stopping.cancel();
    soon(first.task).await.unwrap().unwrap();
    assert!(first.backend.is_closed.load(Relaxed));
    // This is far less than the Lease's duration.
    sleep(Duration::from_secs(1)).await;
    assert!(second.has_led());
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leader_fails_at_its_next_renewal() {
    let client = fake_api_server::client();
    let candidate = Candidate::start(&client, "first").await;
    until_true("it to lead", async || candidate.has_led()).await;

    let leases = Api::<Lease>::namespaced(client, "fission");
    let mut lease = leases.get("fissile-control").await.unwrap();
    lease.spec.get_or_insert_default().holder_identity = Some("other".into());
    leases.replace("fissile-control", &PostParams::default(), &lease).await.unwrap();

    let deposed_at = Instant::now();
    let error = soon(candidate.task).await.unwrap().unwrap_err();
    assert_eq!(error.to_string(), r#"no longer the leader: the Lease has passed to "other""#);
    assert!(deposed_at.elapsed() < Duration::from_secs(2));
}
