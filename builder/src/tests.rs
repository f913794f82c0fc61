//! The manager on a real store, with a build backend whose builds the test ends by hand.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fissile_resources::{Archive, BuildStatus, Condition, Environment, Package, Resource, Store};
use fissile_storage::Digest;
use fissile_test_wait::{soon, until};
use futures_util::stream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{BuildBackend, BuildError, BuildLimits, BuildLog, BuildRequest, current_build_status, manage};

/// A build that has begun.
struct Build {
    source: String,
    end: oneshot::Sender<Result<&'static str, BuildError>>,
}

impl Build {
    fn ends(self, outcome: Result<&'static str, BuildError>) {
        self.end.send(outcome).expect("the build should still be running");
    }
}

struct ScriptedBackend {
    builds: mpsc::UnboundedSender<Build>,
    archives: fissile_storage::ArchiveStore,
}

#[async_trait]
impl BuildBackend for ScriptedBackend {
    async fn build(&self, request: &BuildRequest, log: &BuildLog) -> Result<Digest, BuildError> {
        let source = String::from_utf8(request.package.spec.source.literal_bytes().unwrap()).unwrap();
        log.note(&format!("building {source}"));
        let (end, ended) = oneshot::channel();
        _ = self.builds.send(Build { source, end });
        let Ok(outcome) = ended.await else { return std::future::pending().await };
        Ok(self.archives.put(stream::iter([Ok(outcome?.into())])).await.unwrap())
    }
}

struct Fixture {
    store: Store,
    build_backend: Arc<ScriptedBackend>,
    builds: mpsc::UnboundedReceiver<Build>,
    limits: BuildLimits,
    manager: JoinSet<()>,
    _folder: TempDir,
}

impl Fixture {
    async fn new(limits: BuildLimits) -> Self {
        let folder = TempDir::new().unwrap();
        let (sender, builds) = mpsc::unbounded_channel();
        let archives = fissile_storage::ArchiveStore::folder(&folder).await.unwrap();
        let build_backend = Arc::new(ScriptedBackend { builds: sender, archives });
        let store = Store::in_memory();
        let manager = JoinSet::new();
        let mut fixture = Self { store, build_backend, builds, limits, manager, _folder: folder };
        fixture.environment("default", "builder:1").await;
        fixture.restart().await;
        fixture
    }

    async fn restart(&mut self) {
        self.manager.shutdown().await;
        let archives = self.build_backend.archives.clone();
        let build_backend = self.build_backend.clone();
        self.manager.spawn(manage(self.store.clone(), archives, build_backend, self.limits));
    }

    async fn environment(&self, namespace: &str, image: &str) {
        let edit = |environment: &mut Environment| {
            environment.spec.version = 3;
            environment.spec.builder.image = image.into();
        };
        if self.store.update(namespace, "env", edit).await.is_err() {
            let mut environment = Environment::named(namespace, "env");
            edit(&mut environment);
            self.store.create(&environment).await.unwrap();
        }
    }

    /// A name is in `default` unless it has a slash.
    async fn source(&self, name: &str, source: &str) {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let edit = |package: &mut Package| {
            package.spec.environment.name = "env".into();
            package.spec.source = Archive::from_literal(source.as_bytes());
        };
        if self.store.update(namespace, name, edit).await.is_err() {
            let mut package = Package::named(namespace, name);
            edit(&mut package);
            self.store.create(&package).await.unwrap();
        }
    }

    async fn begins(&mut self, source: &str) -> Build {
        let build = soon(self.builds.recv()).await.unwrap();
        assert_eq!(build.source, source);
        build
    }

    async fn package_when(&self, name: &str, holds: impl Fn(&Package) -> bool) -> Package {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        until(name, async || {
            let package: Package = self.store.get(namespace, name).await.unwrap();
            if holds(&package) { Ok(package) } else { Err(package) }
        })
        .await
    }

    async fn shows(&self, name: &str, status: &str, reason: &str) -> Package {
        let has_reason = |package: &Package| {
            Condition::find(&package.status.conditions, "Ready").is_some_and(|ready| ready.reason == reason)
        };
        self.package_when(name, |package| package.status.build_status == status && has_reason(package)).await
    }

    async fn deploys(&self, name: &str, result: &str) -> Package {
        let sum = Digest::of(result.as_bytes()).to_string();
        let done = |package: &Package| {
            package.status.build_status == "succeeded" && package.status.content_hash.ends_with(&sum)
        };
        self.package_when(name, |package| done(package) && package.spec.deployment.checksum.sum == sum).await
    }
}

#[tokio::test]
async fn the_newest_source_wins_and_a_failure_keeps_the_last_result() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    fixture.source("p", "one").await;
    let mut overtaken = fixture.begins("one").await;
    fixture.source("p", "two").await;
    let newest = fixture.begins("two").await;
    soon(overtaken.end.closed()).await;
    fixture
        .package_when("p", |package| {
            package.status.build_status == "running" && package.status.build_log == "building two\n"
        })
        .await;
    newest.ends(Ok("2"));
    let good = fixture.deploys("p", "2").await;

    fixture.source("p", "three").await;
    fixture.begins("three").await.ends(Err(BuildError::Build("broken".into())));
    let failed = fixture.shows("p", "failed", "BuildFailed").await;
    assert_eq!(failed.spec.deployment, good.spec.deployment);
    assert_eq!(failed.status.build_log, "building three\nThe build failed: broken\n");
}

#[tokio::test]
async fn results_are_reused_in_their_namespace_unless_a_rebuild_is_asked_for() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    fixture.source("a", "same").await;
    let build = fixture.begins("same").await;
    fixture.source("b", "same").await;
    fixture.shows("b", "pending", "Queued").await;
    build.ends(Ok("first"));
    fixture.deploys("a", "first").await;
    assert!(fixture.deploys("b", "first").await.status.build_log.contains("Reused"));

    // A client that replaces the whole spec drops the result.
    fixture.restart().await;
    fixture
        .store
        .update("default", "a", |package: &mut Package| package.spec.deployment = Archive::default())
        .await
        .unwrap();
    fixture.deploys("a", "first").await;

    fixture.environment("other", "builder:1").await;
    fixture.source("other/a", "same").await;
    fixture.begins("same").await.ends(Ok("its own"));
    fixture.deploys("other/a", "its own").await;

    let ask = |package: &mut Package| package.status.build_status = "pending".into();
    fixture.store.update_status("default", "b", ask).await.unwrap();
    fixture.begins("same").await.ends(Ok("second"));
    fixture.deploys("b", "second").await;
}

#[tokio::test]
async fn a_package_waits_for_its_environment_and_follows_its_builder() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    fixture.source("late/p", "code").await;
    fixture.shows("late/p", "pending", "EnvironmentNotFound").await;
    fixture.environment("late", "").await;
    assert!(
        fixture.shows("late/p", "failed", "BuildFailed").await.status.build_log.contains("builder image")
    );
    for image in ["builder:1", "builder:2"] {
        fixture.environment("late", image).await;
        fixture.begins("code").await.ends(Ok(image));
        fixture.deploys("late/p", image).await;
    }
}

#[tokio::test]
async fn a_package_built_elsewhere_is_left_alone_until_its_source_changes() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    let mut package = Package::named("default", "p");
    package.spec.environment.name = "env".into();
    package.spec.source = Archive::from_literal(b"old");
    package.spec.deployment = Archive::from_literal(b"x");
    fixture.store.create(&package).await.unwrap();
    fixture.shows("p", "none", "BuiltElsewhere").await;
    fixture.source("p", "new").await;
    fixture.begins("new").await.ends(Ok("built"));
    fixture.deploys("p", "built").await;
}

#[tokio::test]
async fn a_package_that_gains_a_source_is_built() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    let mut package = Package::named("default", "p");
    package.spec.environment.name = "env".into();
    package.spec.deployment = Archive::from_literal(b"old");
    fixture.store.create(&package).await.unwrap();
    fixture.shows("p", "none", "NoBuildNeeded").await;
    fixture.source("p", "new").await;
    fixture.begins("new").await.ends(Ok("built"));
    fixture.deploys("p", "built").await;
}

#[tokio::test]
async fn the_queue_is_bounded_and_a_deleted_package_gives_up_its_place() {
    let mut fixture = Fixture::new(BuildLimits { at_once: 1, waiting: 1, ..BuildLimits::default() }).await;
    fixture.source("a", "a").await;
    let _stuck = fixture.begins("a").await;
    fixture.source("b", "b").await;
    fixture.shows("b", "pending", "Queued").await;
    fixture.source("c", "c").await;
    fixture.shows("c", "failed", "QueueFull").await;
    assert!(fixture.builds.is_empty());
    fixture.store.delete::<Package>("default", "a").await.unwrap();
    fixture.begins("b").await.ends(Ok("B"));
    fixture.deploys("b", "B").await;
}

#[tokio::test]
async fn an_interrupted_build_resumes_and_a_fault_of_the_platform_is_retried() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    fixture.source("p", "code").await;
    let _interrupted = fixture.begins("code").await;
    fixture.restart().await;
    fixture.begins("code").await.ends(Err(BuildError::Platform("the node went away".into())));
    fixture.begins("code").await.ends(Ok("built"));
    assert!(
        fixture.deploys("p", "built").await.status.build_log.contains("Trying again: the node went away")
    );
}

#[tokio::test]
async fn a_prune_that_has_not_seen_the_package_spares_the_result_that_it_reuses() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    let archives = fixture.build_backend.archives.clone();
    // The pruner's view, in which no package refers to the result.
    let listed = Store::in_memory();
    fissile_storage::prune(&archives, &listed, Duration::ZERO).await.unwrap();
    fixture.source("a", "same").await;
    fixture.begins("same").await.ends(Ok("result"));
    fixture.deploys("a", "result").await;

    sleep(Duration::from_millis(50)).await;
    let built = std::time::Instant::now();
    sleep(Duration::from_millis(50)).await;
    fixture.source("b", "same").await;
    fixture.deploys("b", "result").await;
    // The grace ends between the build and its reuse.
    assert_eq!(fissile_storage::prune(&archives, &listed, built.elapsed()).await.unwrap(), []);
}

#[tokio::test]
async fn a_package_with_an_oci_archive_is_not_ready_until_it_has_other_code() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    let oci = Archive { oci: serde_json::json!({"image": "acme/code"}), ..Archive::default() };
    let with_url = Archive { url: "http://127.0.0.1:9/code.zip".into(), ..oci.clone() };
    for (name, source, deployment) in [
        ("alone", Archive::default(), oci.clone()),
        ("with-url", Archive::default(), with_url),
        ("as-source", oci.clone(), Archive::default()),
        ("with-source", Archive::from_literal(b"source"), oci),
    ] {
        let mut package = Package::named("default", name);
        package.spec.environment.name = "env".into();
        package.spec.source = source;
        package.spec.deployment = deployment;
        fixture.store.create(&package).await.unwrap();
    }
    for name in ["alone", "with-url", "as-source"] {
        let package = fixture.shows(name, "failed", "OCIUnsupported").await;
        assert!(!Condition::find(&package.status.conditions, "Ready").unwrap().is_true());
    }
    fixture.begins("source").await.ends(Ok("built"));
    assert!(fixture.deploys("with-source", "built").await.spec.deployment.is_usable());

    let remove_oci = |package: &mut Package| package.spec.deployment.oci = serde_json::Value::Null;
    fixture.store.update("default", "with-url", remove_oci).await.unwrap();
    fixture.shows("with-url", "none", "NoBuildNeeded").await;
    fixture.source("as-source", "real").await;
    fixture.begins("real").await;
}

#[tokio::test]
async fn a_versions_package_is_never_built() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    let mut copy = Package::named("default", "f-v1-pkg");
    let owner = OwnerReference { kind: "FunctionVersion".into(), ..OwnerReference::default() };
    copy.metadata.owner_references = Some(vec![owner]);
    copy.spec.environment.name = "env".into();
    copy.spec.source = Archive::from_literal(b"published");
    copy.spec.deployment = Archive::from_literal(b"result");
    fixture.store.create(&copy).await.unwrap();
    fixture.shows("f-v1-pkg", "none", "NoBuildNeeded").await;

    let ask_for_build = |package: &mut Package| package.status.build_status = "pending".into();
    fixture.store.update_status("default", "f-v1-pkg", ask_for_build).await.unwrap();
    assert_eq!(fixture.shows("f-v1-pkg", "none", "NoBuildNeeded").await.spec, copy.spec);
    fixture.source("other", "other").await;
    fixture.begins("other").await;
}

#[tokio::test]
async fn a_status_that_is_about_an_earlier_source_reads_as_pending() {
    let mut fixture = Fixture::new(BuildLimits::default()).await;
    fixture.source("p", "one").await;
    fixture.begins("one").await.ends(Ok("1"));
    let mut package = fixture.deploys("p", "1").await;
    assert_eq!(current_build_status(&package), BuildStatus::Succeeded);
    package.spec.source = Archive::from_literal(b"two");
    assert_eq!(current_build_status(&package), BuildStatus::Pending);
}
