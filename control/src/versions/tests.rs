//! Publishing, collection and the two tasks, on a real store and a paused clock.

use std::time::Duration;

use fissile_resources::store::Mode;
use fissile_resources::{
    AliasHistoryEntry, Archive, CanaryConfig, Function, FunctionAlias, FunctionRevision, FunctionVersion,
    HttpTrigger, Package, Query, Resource, Store, TimeTrigger, Versioning,
};
use serde_json::json;
use tokio::time::sleep;

use super::*;

/// Longer than any wait of the controller's.
async fn settle() {
    sleep(Duration::from_secs(10)).await;
}

struct Fixture {
    store: Store,
}

impl Fixture {
    /// Has the function `f`, whose package `p` has the code `1`.
    async fn new() -> Self {
        let fixture = Self { store: Store::in_memory() };
        fixture.add("p", |package: &mut Package| package.spec.deployment = Archive::from_literal(b"1")).await;
        fixture.add_function("f").await;
        fixture
    }

    async fn add<T: Resource>(&self, name: &str, fill: impl FnOnce(&mut T)) -> T {
        let mut object = T::named("default", name);
        fill(&mut object);
        self.store.create(&object).await.unwrap()
    }

    async fn add_function(&self, name: &str) {
        self.add(name, |function: &mut Function| function.spec.package.package_ref.name = "p".into()).await;
    }

    async fn get<T: Resource>(&self, name: &str) -> T {
        self.store.get("default", name).await.unwrap()
    }

    async fn edit<T: Resource>(&self, name: &str, edit: impl FnMut(&mut T) + Send) -> T {
        self.store.update("default", name, edit).await.unwrap()
    }

    async fn delete<T: Resource>(&self, name: &str) {
        self.store.delete::<T>("default", name).await.unwrap();
    }

    async fn names<T: Resource>(&self) -> Vec<String> {
        let objects = self.store.list::<T>(&Query::all()).await.unwrap();
        objects.iter().map(|object| object.name().to_owned()).collect()
    }

    async fn set_code(&self, code: &str) -> Package {
        let archive = Archive::from_literal(code.as_bytes());
        self.edit("p", |package: &mut Package| package.spec.deployment = archive.clone()).await
    }

    async fn set_versioning(&self, mode: &str, retain: i64) {
        let versioning = Versioning { mode: mode.into(), retain: Some(retain), ..Versioning::default() };
        self.edit("f", |function: &mut Function| function.spec.versioning = Some(versioning.clone().into()))
            .await;
    }

    async fn publish(&self, function: &str) -> String {
        match publish(&self.store, "default", function, None).await {
            Ok(Publication { version, is_new: true }) => format!("created {}", version.name()),
            Ok(Publication { version, is_new: false }) => format!("unchanged {}", version.name()),
            Err(error) => error.to_string(),
        }
    }

    async fn publish_many(&self, count: usize) {
        for number in 1..=count {
            self.set_code(&number.to_string()).await;
            assert_eq!(self.publish("f").await, format!("created f-v{number}"));
        }
    }

    async fn code_of(&self, package: &str) -> Vec<u8> {
        self.get::<Package>(package).await.spec.deployment.literal_bytes().unwrap()
    }
}

#[tokio::test]
async fn only_new_code_spec_or_settings_make_a_version() {
    let fixture = Fixture::new().await;
    let annotate = async |key: &str| {
        let edit = |function: &mut Function| {
            function.metadata.annotations.get_or_insert_default().insert(key.into(), "x".into());
        };
        fixture.edit("f", edit).await;
    };
    assert_eq!(fixture.publish("f").await, "created f-v1");
    fixture.set_versioning("manual", 10).await;
    annotate(Function::LOAD_REQUEST).await;
    assert_eq!(fixture.publish("f").await, "unchanged f-v1");

    annotate("fissile/allowed-hosts").await;
    assert_eq!(fixture.publish("f").await, "created f-v2");
    fixture.edit("f", |function: &mut Function| function.spec.retain_pods = 1).await;
    assert_eq!(fixture.publish("f").await, "created f-v3");
    fixture.set_code("2").await;
    assert_eq!(fixture.publish("f").await, "created f-v4");
    assert_eq!(fixture.code_of("f-v3-pkg").await, b"1");
    assert_eq!(fixture.code_of("f-v4-pkg").await, b"2");
}

#[tokio::test]
async fn publishers_at_once_make_one_version() {
    let fixture = Fixture::new().await;
    let mut outcomes = futures_util::future::join_all((0..8).map(|_| fixture.publish("f"))).await;
    outcomes.sort();
    assert_eq!(outcomes[0], "created f-v1");
    assert_eq!(outcomes[1..], ["unchanged f-v1"; 7]);
    assert_eq!(fixture.names::<Package>().await, ["f-v1-pkg", "p"]);
}

#[tokio::test]
async fn a_container_function_is_published_by_its_image_and_has_no_copy() {
    let fixture = Fixture::new().await;
    let run_image = |function: &mut Function| {
        function.spec.invoke_strategy.execution.executor_type = "container".into();
        function.spec.podspec = json!({"containers": [{"image": "abc"}]});
    };
    fixture.add("c", run_image).await;
    assert_eq!(fixture.publish("c").await, "created c-v1");
    assert_eq!(fixture.publish("c").await, "unchanged c-v1");
    assert!(fixture.get::<FunctionVersion>("c-v1").await.spec.package_digest.starts_with("sha256:ba7816bf"));
    assert_eq!(fixture.names::<Package>().await, ["p"]);
}

#[tokio::test]
async fn what_cannot_be_published_is_refused_before_any_write() {
    let fixture = Fixture::new().await;
    let long_name = "a".repeat(57);
    fixture.add_function(&long_name).await;
    assert!(fixture.publish(&long_name).await.contains("too long"));
    fixture.add("f-v1-pkg", |_: &mut Package| {}).await;
    assert!(fixture.publish("f").await.contains("another package has it"));

    let unverified = Archive::from_url("http://127.0.0.1/code", "");
    fixture.edit("p", |package: &mut Package| package.spec.deployment = unverified.clone()).await;
    assert!(fixture.publish("f").await.contains("without a checksum"));

    fixture.set_code("built").await;
    fixture.edit("p", |package: &mut Package| package.spec.source = Archive::from_literal(b"new")).await;
    let built_from_other_source = |package: &mut Package| {
        package.status.build_status = "succeeded".into();
        package.status.content_hash = "fissile1:other::".into();
    };
    fixture.store.update_status("default", "p", built_from_other_source).await.unwrap();
    assert!(fixture.publish("f").await.contains("not been built yet"));
    assert_eq!(fixture.names::<FunctionVersion>().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_copy_is_made_by_the_next_publish_or_by_the_controller() {
    let fixture = Fixture::new().await;
    fixture.publish("f").await;
    fixture.delete::<Package>("f-v1-pkg").await;
    assert_eq!(fixture.publish("f").await, "unchanged f-v1");
    assert_eq!(fixture.code_of("f-v1-pkg").await, b"1");

    let metadata = fixture.get::<Function>("f").await.dependent_metadata("f-r1");
    let old_package = fixture.get::<Package>("p").await.spec;
    let record = |revision: &mut FunctionRevision| {
        revision.metadata = metadata;
        revision.spec.package = Some(old_package);
    };
    fixture.add("f-r1", record).await;
    fixture.set_code("2").await;
    fixture.delete::<Package>("f-v1-pkg").await;
    tokio::spawn(run(fixture.store.clone()));
    settle().await;
    assert_eq!(fixture.code_of("f-v1-pkg").await, b"1");
}

#[tokio::test(start_paused = true)]
async fn auto_makes_one_version_of_a_deploy_and_none_of_what_it_ignores() {
    let fixture = Fixture::new().await;
    tokio::spawn(run(fixture.store.clone()));
    fixture.set_versioning("auto", 10).await;
    settle().await;
    fixture.edit("f", |function: &mut Function| function.spec.idle_timeout = Some(5)).await;
    settle().await;
    assert_eq!(fixture.names::<FunctionVersion>().await, ["f-v1"]);

    let package = fixture.set_code("2").await;
    sleep(Duration::from_secs(1)).await;
    let finish_deploy = |function: &mut Function| {
        function.spec.function_timeout = 7;
        let write = format!("{}/{}", package.uid(), package.generation());
        function.metadata.annotations = Some([(Function::PACKAGE_WRITE.into(), write)].into());
    };
    fixture.edit("f", finish_deploy).await;
    sleep(Duration::from_millis(500)).await;
    assert_eq!(fixture.get::<FunctionVersion>("f-v2").await.spec.snapshot.function_timeout, 7);
    assert_eq!(fixture.code_of("f-v2-pkg").await, b"2");

    fixture.set_code("3").await;
    settle().await;
    assert_eq!(fixture.names::<FunctionVersion>().await, ["f-v1", "f-v2", "f-v3"]);
}

#[tokio::test(start_paused = true)]
async fn collection_spares_what_is_pinned_until_the_pin_goes() {
    let fixture = Fixture::new().await;
    fixture.publish_many(9).await;
    fixture.add("route", |it: &mut HttpTrigger| it.spec.function_ref.version = "f-v1".into()).await;
    fixture.add("timer", |it: &mut TimeTrigger| it.spec.function_ref.version = "f-v2".into()).await;
    fixture.add("canary", |it: &mut CanaryConfig| it.spec.new_function = "f-v3".into()).await;
    let by_digest = |alias: &mut FunctionAlias| {
        alias.spec.function_name = "f".into();
        alias.spec.package_digest = Archive::from_literal(b"4").digest().unwrap();
    };
    fixture.add("prod", by_digest).await;
    let resolve = |alias: &mut FunctionAlias| {
        alias.status.resolved_version = "f-v5".into();
        alias.status.history = vec![AliasHistoryEntry { version: "f-v6".into(), ..Default::default() }];
    };
    fixture.store.update_status("default", "prod", resolve).await.unwrap();

    let collection = collect(&fixture.store, &fixture.get("f").await, 0).await.unwrap();
    assert_eq!(collection, Collection { deleted: 2, skipped: 6, retained: 1 });

    tokio::spawn(run(fixture.store.clone()));
    fixture.set_versioning("manual", 1).await;
    settle().await;
    fixture.delete::<HttpTrigger>("route").await;
    let end = |canary: &mut CanaryConfig| canary.status.status = "failed".into();
    fixture.store.update_status("default", "canary", end).await.unwrap();
    settle().await;
    assert_eq!(fixture.names::<FunctionVersion>().await, ["f-v2", "f-v4", "f-v5", "f-v6", "f-v9"]);
    fixture.set_code("new").await;
    assert_eq!(fixture.publish("f").await, "created f-v10");
}

#[tokio::test(start_paused = true)]
async fn dependents_follow_their_function_even_if_it_went_while_no_daemon_ran() {
    let fixture = Fixture::new().await;
    tokio::spawn(run(fixture.store.clone()));
    fixture.add_function("g").await;
    for name in ["f", "g"] {
        fixture.publish(name).await;
        let metadata = fixture.get::<Function>(name).await.dependent_metadata(name);
        fixture.add(name, |revision: &mut FunctionRevision| revision.metadata = metadata).await;
    }
    for name in ["f", "g", "absent"] {
        fixture.add(name, |alias: &mut FunctionAlias| alias.spec.function_name = name.into()).await;
    }
    settle().await;

    // The new function of the same name has another UID.
    fixture.delete::<Function>("f").await;
    fixture.add_function("f").await;
    tokio::spawn(delete_orphans_forever(fixture.store.clone()));
    settle().await;
    assert_eq!(fixture.names::<FunctionVersion>().await, ["g-v1"]);
    assert_eq!(fixture.names::<FunctionRevision>().await, ["g"]);
    assert_eq!(fixture.names::<FunctionAlias>().await, ["absent", "g"]);

    fixture.delete::<Function>("g").await;
    settle().await;
    assert_eq!(fixture.names::<FunctionRevision>().await, [""; 0]);
    assert_eq!(fixture.names::<FunctionAlias>().await, ["absent"]);
    assert_eq!(fixture.names::<Package>().await, ["p"]);
}

#[tokio::test(start_paused = true)]
async fn a_version_stays_while_a_function_uses_its_package() {
    let fixture = Fixture::new().await;
    fixture.publish_many(3).await;
    fixture
        .add("g", |function: &mut Function| function.spec.package.package_ref.name = "f-v1-pkg".into())
        .await;
    let collection = collect(&fixture.store, &fixture.get("f").await, 1).await.unwrap();
    assert_eq!(collection, Collection { deleted: 1, skipped: 1, retained: 1 });

    tokio::spawn(run(fixture.store.clone()));
    fixture.set_versioning("manual", 1).await;
    settle().await;
    assert_eq!(fixture.names::<FunctionVersion>().await, ["f-v1", "f-v3"]);
    fixture.delete::<Function>("g").await;
    settle().await;
    assert_eq!(fixture.names::<FunctionVersion>().await, ["f-v3"]);
}

#[tokio::test]
async fn an_alias_that_cannot_be_adopted_does_not_stop_publishing() {
    let fixture = Fixture::new().await;
    fixture.set_versioning("auto", 10).await;
    let mut cached = FunctionAlias::named("default", "prod");
    cached.spec.function_name = "f".into();
    // The stored alias doesn't parse, so every update of it fails.
    let mut stored = cached.to_json();
    stored["spec"]["weight"] = "half".into();
    fixture.store.raw().create(FunctionAlias::KIND, stored, Mode::Commit).await.unwrap();

    let state = reconcile::FunctionState {
        function: &fixture.get("f").await,
        package: Some(&fixture.get("p").await),
        versions: Vec::new(),
        highest_sequence: 0,
        aliases: vec![&cached],
        packages: &index::Index::new(|_| Vec::new()),
        is_pinned: &|_| false,
    };
    reconcile::reconcile(&fixture.store, &state).await.unwrap_err();
    assert_eq!(fixture.names::<FunctionVersion>().await, ["f-v1"]);
}
