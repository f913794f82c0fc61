//! What only a cluster's backend brings about.

use fissile_resources::Function;

use super::super::Event;
use super::world::World;
use super::{QUICK, assert_all_served, ms, sleeping};
use crate::Name;

fn newdeploy(function: &mut Function) {
    let execution = &mut function.spec.invoke_strategy.execution;
    (execution.executor_type, execution.max_scale) = ("newdeploy".into(), 5);
    function.spec.idle_timeout = Some(10);
}

#[test]
fn a_leaving_host_finishes_its_request_and_gets_no_more() {
    let mut world = World::new(|function| function.spec.requests_per_pod = 10);
    world.send(1, &sleeping(2000));
    world.run(ms(100));
    let host = world.endpoints["endpoint-1"].0;
    world.apply(Event::Leaving { host });
    world.run(ms(10));
    world.send(1, &QUICK);
    world.run_until_answered(2);
    let order: Vec<_> = world.answers.iter().map(|answer| answer.outcome.clone().unwrap()).collect();
    assert_eq!(order, ["endpoint-2", "endpoint-1"]);
    world.run(ms(600));
    assert!(!world.hosts.contains(&host));
}

#[test]
fn an_autoscalers_hosts_are_all_used_and_go_only_together() {
    let mut world = World::empty();
    world.catalog.dedicates = true;
    world.environment("env", |_| {});
    world.function("f", newdeploy);
    world.send(50, &sleeping(100));
    world.run_until_answered(50);
    assert_eq!((world.open("f"), world.hosts.len()), (1, 4));

    let revision = world.endpoints["endpoint-1"].1.revision;
    world.apply(Event::Autoscaled { function: Name::new("default", "f"), revision, hosts: 3 });
    for _ in 0..4 {
        world.skip(ms(5000));
        world.send(1, &QUICK);
    }
    world.run(ms(100));
    assert_eq!((world.open("f"), world.loads), (3, 3));
    world.skip(ms(11_000));
    assert_eq!((world.open("f"), world.hosts.len()), (0, 3));
    assert_all_served(&world);
}
