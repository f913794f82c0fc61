//! Updates: the new revision loads before the old one stops, and serves only if it does.

use std::sync::Arc;

use fissile_resources::{
    Archive, ByteString, Event as WatchEvent, Function, Mount, Package, Resource, Secret,
};

use super::world::{Request, SLOW_LOAD, World};
use super::{QUICK, annotate, assert_all_served, looping, ms, sleeping};
use crate::catalog::Update;
use crate::event::Event;
use crate::{DedicatedRole, Endpoint, HostId, Reason, Survivor, UpdateProgress};

/// Four callers that each keep one instance busy.
fn under_load(world: &mut World) {
    world.send(4, &looping(sleeping(500)));
    world.run(ms(5000));
    assert_eq!(world.serving("f"), 4);
    world.answers.clear();
}

/// The code that has answered, with repeats left out.
fn codes_answered(world: &World) -> Vec<String> {
    let mut answers: Vec<_> = world.answers.iter().collect();
    answers.sort_by_key(|answer| answer.request.sent);
    let mut codes: Vec<_> =
        answers.iter().map(|answer| world.code_of(answer.outcome.as_ref().unwrap())).collect();
    codes.dedup();
    codes
}

fn assert_none_waited(world: &World) {
    assert_all_served(world);
    assert_eq!(world.answers.iter().map(|answer| answer.waited).max(), Some(ms(0)));
}

fn call(world: &mut World) -> Result<String, String> {
    world.send(1, &QUICK);
    world.run_until_answered(world.answers.len() + 1);
    world.answers.last().unwrap().outcome.clone().map(|endpoint| world.code_of(&endpoint))
}

fn blocked_by(world: &World) -> Option<(Reason, bool)> {
    match world.state().update {
        UpdateProgress::Blocked { fault, earlier_serves } => Some((fault.reason, earlier_serves)),
        _ => None,
    }
}

fn put_secret(world: &mut World, name: &str, value: &str) {
    let data = Some([("key".to_owned(), ByteString(value.into()))].into());
    world.update(Update::Secret(WatchEvent::Applied(Arc::new(Secret {
        data,
        ..Secret::named("default", name)
    }))));
}

fn with_secret(name: &str) -> impl Fn(&mut Function) {
    move |function| function.spec.secrets = vec![Mount::new("default", name)]
}

/// The secret's value in each instance that is running.
fn secrets_in_use(world: &World) -> Vec<String> {
    let running = world.endpoints.values().filter(|endpoint| world.hosts.contains(&endpoint.host));
    let values = running.flat_map(|endpoint| endpoint.workload.secrets.values());
    values.map(|value| String::from_utf8(value.to_vec()).unwrap()).collect()
}

#[test]
fn a_broken_update_costs_callers_nothing_and_is_tried_again_ever_more_rarely() {
    let mut world = World::new(|_| {});
    under_load(&mut world);
    let loads_before = world.loads;
    world.package("broken");
    world.run(ms(40_000));
    assert_none_waited(&world);
    assert_eq!(codes_answered(&world), ["one"]);
    assert_eq!(world.loads - loads_before, 4);
    assert_eq!(blocked_by(&world), Some((Reason::SpecializationFailed, true)));
    assert_eq!((world.state().revision, world.state().fault), (1, None));

    // The revision that serves can still grow.
    world.send(2, &looping(sleeping(500)));
    world.run(ms(3000));
    assert_eq!(world.serving("f"), 6);
    assert_eq!(codes_answered(&world), ["one"]);
}

#[test]
fn no_request_waits_for_a_slow_update() {
    let mut world = World::new(|_| {});
    under_load(&mut world);
    world.package("slow");
    world.run(SLOW_LOAD);
    assert_eq!(world.state().update, UpdateProgress::Loading { delay: None });
    world.run(2 * SLOW_LOAD);
    assert_none_waited(&world);
    assert_eq!(codes_answered(&world), ["one", "slow"]);
    assert_eq!((world.state().revision, world.state().update), (2, UpdateProgress::Loaded));
    assert_eq!(world.hosts.len(), 4 + 3);
}

#[test]
fn an_update_that_fails_by_chance_takes_over_when_it_is_retried() {
    let mut world = World::new(|_| {});
    assert_eq!(call(&mut world).unwrap(), "one");
    world.failing_loads = 1;
    world.package("two");
    world.run(ms(1000));
    assert_eq!(call(&mut world).unwrap(), "one");
    world.run(ms(5000));
    assert_eq!(call(&mut world).unwrap(), "two");
}

#[test]
fn a_cold_function_gives_a_quick_update_its_requests_and_never_waits_for_a_slow_one() {
    let mut world = World::new(|_| {});
    world.package("two");
    assert_eq!(call(&mut world).unwrap(), "two");

    for update in ["slow", "broken"] {
        let mut world = World::new(|_| {});
        world.package(update);
        assert_eq!(call(&mut world).unwrap(), "one");
        assert!(world.answers[0].waited < ms(600));
    }
}

#[test]
fn the_last_good_revision_serves_after_a_restart() {
    let mut world = World::new(|function| function.spec.function_timeout = 7);
    world.package("broken");
    world.run(ms(1000));
    world.restart();
    world.package("broken");
    world.function("f", |_| {});
    assert_eq!(call(&mut world).unwrap(), "one");
    assert_eq!(world.endpoints.values().last().unwrap().workload.function.spec.function_timeout, 7);
    assert_eq!(blocked_by(&world), Some((Reason::SpecializationFailed, true)));
}

#[test]
fn instances_of_an_update_that_was_not_recorded_are_adopted() {
    let mut world = World::new(|_| {});
    let first = world.revisions().pop().unwrap();
    world.package("two");
    world.run(ms(1000));
    let workload = world.endpoints.values().last().unwrap().workload.clone();

    let mut world = World::empty();
    world.update(Update::StoredRevision(Box::new(first)));
    world.environment("env", |_| {});
    world.package("two");
    world.function("f", |_| {});
    let endpoint = Endpoint::new("survivor", "");
    let survivor = Survivor {
        host: HostId::unique(),
        function: workload.name.clone(),
        fingerprint: workload.fingerprint,
        endpoint,
    };
    world.apply(Event::SurvivorFound(survivor));
    world.run(ms(10));
    assert_eq!((world.loads, world.serving("f"), world.state().revision), (0, 1, 2));
}

#[test]
fn what_has_never_worked_is_replaced_without_a_trial() {
    let mut world = World::empty();
    world.environment("env", |_| {});
    world.package("broken");
    world.function("f", |_| {});
    assert!(call(&mut world).is_err());
    assert_eq!(blocked_by(&world), Some((Reason::SpecializationFailed, false)));
    world.package("slow");
    world.run(ms(1));
    assert_eq!(call(&mut world).unwrap(), "slow");
}

#[test]
fn a_rotated_secret_reaches_the_revision_that_serves_and_makes_no_new_one() {
    let mut world = World::empty();
    world.environment("env", |_| {});
    put_secret(&mut world, "key", "first");
    world.function("f", with_secret("key"));
    under_load(&mut world);
    world.package("broken");
    world.run(ms(1000));
    put_secret(&mut world, "key", "second");
    world.run(ms(3000));
    assert_none_waited(&world);
    assert_eq!(secrets_in_use(&world), ["second"; 4]);
    assert_eq!(world.revisions().len(), 1);
    assert_eq!(blocked_by(&world), Some((Reason::SpecializationFailed, true)));
}

#[test]
fn instances_outlast_a_secret_that_does_not_load_but_not_its_deletion() {
    let mut world = World::empty();
    world.environment("env", |_| {});
    put_secret(&mut world, "key", "good");
    world.function("f", with_secret("key"));
    call(&mut world).unwrap();
    world.failing_loads = usize::MAX;
    put_secret(&mut world, "key", "bad");
    world.skip(ms(1_000_000));
    world.function("f", |function| {
        with_secret("key")(function);
        function.spec.function_timeout = 5;
    });
    world.run(ms(100));
    assert_eq!(call(&mut world).unwrap(), "one");

    world.update(Update::Secret(WatchEvent::Listed(Vec::new())));
    world.run(ms(1000));
    assert!(call(&mut world).unwrap_err().contains("not found"));
    assert!(secrets_in_use(&world).is_empty());
}

#[test]
fn an_update_may_delete_the_secret_that_it_no_longer_needs() {
    let mut world = World::empty();
    world.environment("env", |_| {});
    put_secret(&mut world, "old", "1");
    put_secret(&mut world, "new", "2");
    world.function("f", with_secret("old"));
    under_load(&mut world);
    world.package("slow");
    world.function("f", with_secret("new"));
    world.update(Update::Secret(WatchEvent::Deleted(Arc::new(Secret::named("default", "old")))));
    world.run(3 * SLOW_LOAD);
    assert_none_waited(&world);
    assert_eq!(secrets_in_use(&world), ["2"; 4]);
}

#[test]
fn code_never_loads_with_the_spec_of_another_deploy_whichever_write_comes_first() {
    let package = |code: &str, generation| {
        let mut package = Package::named("default", "code");
        package.metadata.uid = Some("p".into());
        package.metadata.generation = Some(generation);
        package.metadata.annotations =
            Some([(Package::AWAITED_FUNCTIONS.into(), format!("{generation}:f"))].into());
        package.spec.deployment = Archive::from_literal(code.as_bytes());
        Update::Package(WatchEvent::Applied(Arc::new(package)))
    };
    let written_with = |write: &'static str, timeout| {
        move |function: &mut Function| {
            annotate(function, Function::PACKAGE_WRITE, write);
            function.spec.function_timeout = timeout;
        }
    };
    let mut world = World::new(|_| {});

    world.update(package("two", 2));
    world.run(ms(500));
    world.function("f", written_with("p/2", 2));
    world.run(ms(500));

    world.function("f", written_with("p/3", 3));
    world.run(ms(500));
    world.update(package("three", 3));
    world.run(ms(500));

    world.function("f", written_with("p/3", 4));
    world.run(ms(500));

    world.update(package("three and a half", 4));
    world.run(ms(500));
    world.function("f", |function| {
        written_with("p/4", 4)(function);
        annotate(function, Function::RESTORES, "2/x");
    });
    world.run(ms(500));

    let revisions = world.revisions();
    let summary: Vec<_> = revisions
        .iter()
        .map(|record| (record.spec.snapshot.function_timeout, record.spec.restores))
        .collect();
    assert_eq!(summary, [(0, 0), (2, 0), (3, 0), (4, 0), (4, 2)]);
    let timeouts = world.endpoints.values().map(|endpoint| endpoint.workload.function.spec.function_timeout);
    assert_eq!(timeouts.collect::<Vec<_>>(), [2, 3, 4]);
}

#[test]
fn a_spec_that_comes_with_new_source_waits_for_the_build() {
    let package = |deployment: &str, status: &str| {
        let mut package = Package::named("default", "code");
        package.spec.source = Archive::from_literal(b"source");
        package.spec.deployment = Archive::from_literal(deployment.as_bytes());
        package.status.build_status = status.into();
        Update::Package(WatchEvent::Applied(Arc::new(package)))
    };
    let entry_point = |world: &mut World| {
        world.run(ms(500));
        call(world).unwrap();
        let endpoint = world.answers.last().unwrap().outcome.as_ref().unwrap();
        world.endpoints[endpoint].workload.entry_point.clone()
    };
    let mut world = World::new(|_| {});

    // After a build that has failed, a change to the spec alone is meant for the code that serves.
    world.update(package("", "failed"));
    world.function("f", |function| function.spec.package.function_name = "old.main".into());
    assert_eq!(entry_point(&mut world), "old.main");
    assert_eq!(blocked_by(&world), Some((Reason::PackageBuildFailed, true)));

    world.update(package("one", "pending"));
    world.function("f", |function| {
        annotate(function, Function::PACKAGE_WRITE, "other/2");
        function.spec.package.function_name = "new.main".into();
    });
    assert_eq!(entry_point(&mut world), "old.main");
    world.update(package("one", "failed"));
    assert_eq!(entry_point(&mut world), "old.main");
    world.update(package("two", "succeeded"));
    assert_eq!(entry_point(&mut world), "new.main");
}

#[test]
fn a_load_request_loads_a_cold_function_once() {
    let mut world = World::new(|_| {});
    assert_eq!((world.loads, world.state().update), (0, UpdateProgress::NotLoaded));
    world.function("f", |function| annotate(function, Function::LOAD_REQUEST, "a"));
    world.run(ms(1));
    assert_eq!(world.state().update, UpdateProgress::Loading { delay: None });
    world.run(ms(100));
    assert_eq!((&*world.state().load_request, world.state().update), ("a", UpdateProgress::Loaded));
    assert!(world.revisions()[0].spec.loaded);
    world.skip(ms(200_000));
    assert_eq!((world.loads, world.serving("f")), (1, 0));
}

#[test]
fn an_exact_limit_holds_across_an_update() {
    let mut world = World::new(|function| {
        annotate(function, "fission.io/concurrency-enforcement", "strict");
        function.spec.concurrency = 1;
    });
    world.send(3, &looping(sleeping(300)));
    world.run(ms(1100));
    world.package("two");
    world.run(ms(3000));
    assert_all_served(&world);
    assert_eq!(codes_answered(&world), ["one", "two"]);
    assert_eq!(world.peak_requests, 1);
}

#[test]
fn an_update_gets_through_on_a_full_machine() {
    let mut world = World::new(|_| {});
    world.apply(Event::Capacity(4));
    under_load(&mut world);
    world.package("two");
    world.run(ms(6000));
    assert_all_served(&world);
    assert_eq!(world.state().revision, 2);
    assert_eq!(world.serving("f"), 4);
}

#[test]
fn streams_get_a_long_drain_and_then_a_close() {
    let mut world = World::new(|function| annotate(function, "fissile/stream-drain", "10m"));
    world.send(1, &Request { sleep: ms(10), ..QUICK });
    world.run(ms(10));
    let old = world.endpoints.keys().next().unwrap().clone();
    let load = &mut world.router("a").endpoint(&old).unwrap().load;
    load.tunnels = 1;
    load.streams = 1;
    world.package("two");
    world.run(ms(1000));

    world.skip(ms(590_000));
    assert_eq!(world.router("a").endpoint(&old).unwrap().load.streams, 1);
    assert!(world.hosts.contains(&world.endpoints[&old].host));
    world.run(ms(10_000));
    assert!(world.router("a").endpoint(&old).is_none());
    assert!(!world.hosts.contains(&world.endpoints[&old].host));
}

#[test]
fn a_dedicated_function_has_a_second_pool_only_while_it_rolls() {
    let roles = |world: &World| {
        let dedicated = world.environments.values().filter_map(|plan| plan.dedicated.as_ref());
        let mut is_serving: Vec<_> =
            dedicated.map(|dedicated| dedicated.role == DedicatedRole::Serving).collect();
        is_serving.sort();
        is_serving
    };
    let mut world = World::empty();
    world.catalog.dedicates_hosts = true;
    world.environment("env", |_| {});
    world.function("f", |function| {
        annotate(function, "fissile/target-concurrency", "1");
        function.spec.invoke_strategy.execution.executor_type = "newdeploy".into();
        function.spec.invoke_strategy.execution.max_scale = 4;
    });
    under_load(&mut world);

    world.package("broken");
    world.run(ms(2000));
    assert_eq!(roles(&world), [true]);
    world.package("slow");
    world.run(SLOW_LOAD);
    assert_eq!(roles(&world), [false, true]);
    world.run(2 * SLOW_LOAD);
    assert_eq!(roles(&world), [true]);
    assert_none_waited(&world);
    assert_eq!(codes_answered(&world), ["one", "slow"]);
}

#[test]
fn a_long_drain_makes_way_for_a_cold_neighbour() {
    let mut world = World::new(|function| function.spec.function_timeout = 1);
    world.function("g", |_| {});
    world.apply(Event::Capacity(2));
    world.send(1, &sleeping(10));
    world.run(ms(10));
    let load = &mut world.router("a").endpoint("endpoint-1").unwrap().load;
    load.tunnels = 1;
    load.streams = 1;
    world.package("two");
    world.run(ms(1000));
    world.send(1, &looping(sleeping(500)));
    world.run(ms(5000));
    assert!(world.router("a").endpoint("endpoint-1").is_some());

    world.send(1, &Request { function: "g", ..QUICK });
    world.run(ms(2000));
    assert!(world.answers.iter().any(|answer| answer.request.function == "g" && answer.outcome.is_ok()));
}

#[test]
fn one_failed_load_among_many_does_not_cancel_the_others() {
    let mut world = World::new(|_| {});
    under_load(&mut world);
    world.package("slow");
    world.run(SLOW_LOAD);
    // The simulation fails the next load that begins.
    world.failing_loads = 1;
    while world.state().revision == 1 {
        world.run(ms(1));
    }
    assert_eq!(world.serving("f"), 3);
}
