//! Versions run as functions of their own, and an alias moves only to versions that have loaded.

use std::sync::Arc;

use fissile_resources::{Archive, Event as WatchEvent, FunctionAlias, FunctionVersion, Package, Resource};

use super::world::{Request, SLOW_LOAD, World};
use super::{looping, ms, sleeping};
use crate::catalog::Update;
use crate::{AliasProgress, Reason, Status};

fn put_package(world: &mut World, name: &str, code: &str) -> String {
    let mut package = Package::named("default", name);
    package.spec.deployment = Archive::from_literal(code.as_bytes());
    let digest = package.spec.deployment.digest().unwrap();
    world.update(Update::Package(WatchEvent::Applied(Arc::new(package))));
    digest
}

/// Returns the version's digest.
fn publish(world: &mut World, sequence: i64, code: &str) -> String {
    let name = FunctionVersion::name_for("f", sequence);
    let mut version = FunctionVersion::named("default", &name);
    version.spec.function_name = "f".into();
    version.spec.sequence = sequence;
    version.spec.snapshot.environment.name = "env".into();
    version.spec.snapshot.package.package_ref.name.clone_from(&name);
    version.spec.package_digest = put_package(world, &name, code);
    world.update(Update::Version(WatchEvent::Applied(Arc::new(version.clone()))));
    version.spec.package_digest
}

fn point(world: &mut World, edit: impl FnOnce(&mut FunctionAlias)) {
    let mut alias = FunctionAlias::named("default", "f.prod");
    alias.spec.function_name = "f".into();
    edit(&mut alias);
    world.update(Update::Alias(WatchEvent::Applied(Arc::new(alias))));
    world.run(ms(100));
}

fn targets(world: &mut World) -> String {
    let targets = world.router("a").aliases.get("f:prod").into_iter().flatten();
    targets.map(|(version, weight)| format!("{version}={weight}")).collect::<Vec<_>>().join(" ")
}

fn progress(world: &World) -> AliasProgress {
    let mut newest_first = world.statuses.iter().rev();
    newest_first
        .find_map(|status| match status {
            Status::Alias(_, state) => Some(state.progress.clone()),
            _ => None,
        })
        .unwrap()
}

#[test]
fn traffic_moves_once_the_version_has_as_many_instances_as_its_share_needs() {
    let mut world = World::new(|_| {});
    publish(&mut world, 1, "one");
    publish(&mut world, 2, "slow");
    point(&mut world, |alias| alias.spec.version = "f-v1".into());
    assert_eq!((targets(&mut world), world.loads), ("f:f-v1=100".into(), 0));
    world.send(4, &looping(Request { function: "f:f-v1", ..sleeping(500) }));
    world.run(ms(5000));

    point(&mut world, |alias| {
        alias.spec.version = "f-v1".into();
        alias.spec.weight = Some(50);
        alias.spec.secondary_version = "f-v2".into();
    });
    assert_eq!((targets(&mut world), progress(&world)), ("f:f-v1=100".into(), AliasProgress::Loading));
    world.run(SLOW_LOAD);
    assert_eq!((targets(&mut world), world.serving("f:f-v2")), ("f:f-v1=50 f:f-v2=50".into(), 2));

    world.join("b");
    assert_eq!(world.router("b").aliases.len(), 1);
    world.update(Update::Alias(WatchEvent::Listed(Vec::new())));
    world.run(ms(10));
    assert_eq!(targets(&mut world), "");
}

#[test]
fn an_alias_stays_where_its_status_says_if_its_version_is_broken_altered_or_missing() {
    for (version, expected) in [
        ("f-v2", Some(Reason::SpecializationFailed)),
        ("f-v3", Some(Reason::PackageUnusable)),
        ("f-v4", None),
    ] {
        let mut world = World::new(|_| {});
        publish(&mut world, 1, "one");
        publish(&mut world, 2, "broken");
        publish(&mut world, 3, "three");
        put_package(&mut world, "f-v3", "altered");
        point(&mut world, |alias| {
            alias.spec.version = version.into();
            alias.status.resolved_version = "f-v1".into();
        });
        assert_eq!(targets(&mut world), "f:f-v1=100");
        match progress(&world) {
            AliasProgress::Failed(_, fault) => assert_eq!(Some(fault.reason), expected),
            AliasProgress::Unresolved(cause) => {
                assert_eq!((cause.reason, expected), ("VersionNotFound", None))
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_digest_stands_for_the_newest_version_that_has_it() {
    let mut world = World::new(|_| {});
    let digest = put_package(&mut world, "scratch", "two");
    point(&mut world, |alias| alias.spec.package_digest = digest);
    assert!(
        matches!(progress(&world), AliasProgress::Unresolved(cause) if cause.reason == "DigestUnmatched")
    );
    for (sequence, code) in [(1, "two"), (2, "two"), (3, "three")] {
        publish(&mut world, sequence, code);
        world.run(ms(100));
    }
    assert_eq!(targets(&mut world), "f:f-v2=100");
}
