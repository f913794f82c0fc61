//! Idle timeouts, updates, failures and adoption.

use fissile_resources::{Event as WatchEvent, Function, Resource};
use std::sync::Arc;

use super::world::LoadedEndpoint;
use super::{QUICK, Request, World, assert_all_served, looping, ms, sleeping};
use crate::catalog::Update;
use crate::event::Event;
use crate::{Endpoint, Fault, HostId, Name, Readiness, Reason, Status, Survivor};

fn idle_after_2s(function: &mut Function) {
    function.spec.idle_timeout = Some(2);
}

#[test]
fn idle_time_starts_when_the_last_request_or_tunnel_ends() {
    let mut world = World::new(idle_after_2s);
    world.send(1, &sleeping(5000));
    world.run(ms(100));
    world.router("a").endpoint("endpoint-1").unwrap().load.tunnels = 1;
    world.run(ms(10_000));
    world.router("a").endpoint("endpoint-1").unwrap().load.tunnels = 0;
    world.run(ms(1900));
    assert_eq!(world.serving("f"), 1);
    world.run(ms(500));
    assert_eq!((world.serving("f"), world.hosts.len()), (0, 3));
    assert_eq!(world.strategy.deadline(), None, "an idle platform sets no timer");
}

#[test]
fn retained_instances_stay() {
    let mut world = World::new(|function| function.spec.retain_pods = 2);
    world.send(5, &sleeping(2000));
    world.run_until_answered(5);
    world.skip(ms(121_000));
    assert_eq!((world.loads, world.serving("f")), (5, 2));
}

#[test]
fn requests_that_race_the_reaper_are_served() {
    let mut world = World::new(idle_after_2s);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        world.send(1, &QUICK);
        world.run(ms(random.u64(1900..2600)));
    }
    assert_all_served(&world);
    assert!((2..30).contains(&world.loads) && world.answers.len() == 30);
}

#[test]
fn requests_that_race_the_reaper_over_a_slow_feed_are_served() {
    let mut world = World::new(|function| function.spec.idle_timeout = Some(1));
    let mut random = fastrand::Rng::with_seed(1);
    world.lag = ms(200);
    for _ in 0..60 {
        world.send(1, &sleeping(random.u64(..300)));
        world.run(ms(random.u64(900..2000)));
    }
    assert_all_served(&world);
    assert!((2..60).contains(&world.loads) && world.answers.len() == 60, "{} loads", world.loads);
}

#[test]
fn callers_that_leave_leak_nothing() {
    let mut world = World::new(idle_after_2s);
    world.send(200, &sleeping(1500));
    world.run(ms(900));
    world.router("a").queue("f").held.clear();
    world.run(ms(5000));
    assert_eq!((world.serving("f"), world.hosts.len()), (0, 3));
}

#[test]
fn updates_fail_no_request_and_never_flip_back() {
    let mut world = World::new(|_| {});
    world.send(1, &sleeping(3000));
    world.send(8, &looping(sleeping(30)));
    // The second update comes while the first is loading.
    for (pause, code) in [(1000, "two"), (3, "three"), (1500, "four")] {
        world.run(ms(pause));
        world.package(code);
    }
    world.run(ms(2000));
    assert_all_served(&world);
    world.answers.sort_by_key(|answer| answer.request.sent + answer.waited);
    let mut served: Vec<_> =
        world.answers.iter().map(|answer| world.code_of(answer.outcome.as_ref().unwrap())).collect();
    served.dedup();
    assert_eq!(served, ["one", "three", "four"]);
}

#[test]
fn a_new_image_replaces_pool_and_instances_but_new_settings_do_not() {
    let mut world = World::new(|_| {});
    world.send(1, &looping(QUICK));
    world.run(ms(1000));
    let before = world.hosts.clone();
    world.function("f", |function| function.spec.function_timeout = 5);
    world.environment("env", |environment| environment.spec.pool_size = 4);
    world.run(ms(1000));
    assert!(world.hosts.is_superset(&before) && world.hosts.len() == 5);
    world.environment("env", |environment| environment.spec.runtime.image = "newer".into());
    world.run(ms(2000));
    assert!(world.hosts.is_disjoint(&before) && world.serving("f") == 1);
    assert_all_served(&world);
}

#[test]
fn a_deleted_function_finishes_its_requests_and_is_forgotten() {
    let mut world = World::new(|_| {});
    world.send(1, &sleeping(1000));
    world.run(ms(100));
    world.update(Update::Function(WatchEvent::Deleted(Arc::new(Function::named("default", "f")))));
    world.run(ms(1500));
    assert_all_served(&world);
    assert!(world.strategy.functions.is_empty() && world.strategy.cx.endpoints.is_empty());
    assert_eq!(world.hosts.len(), 3);
}

#[test]
fn a_broken_function_fails_fast_spares_the_pool_and_recovers_when_fixed() {
    let mut world = World::empty();
    world.environment("env", |_| {});
    world.package("broken");
    world.function("f", |_| {});
    world.run(ms(1000));
    for _ in 0..500 {
        world.send(1, &QUICK);
        world.run(ms(20));
    }
    assert!(
        world
            .answers
            .iter()
            .all(|answer| answer.outcome == Err("SyntaxError".into()) && answer.waited < ms(20))
    );
    assert_eq!((world.answers.len(), world.loads, world.hosts.len()), (500, 5, 3));
    let Some(Status::Function(_, state)) = world.statuses.last() else { panic!() };
    assert_eq!(state.fault.as_ref().unwrap().message, "SyntaxError");

    world.package("fixed");
    world.run(ms(1));
    world.send(1, &QUICK);
    assert!(world.run_until_answered(501) < ms(10) && world.answers[500].outcome.is_ok());
}

#[test]
fn crashes_are_replaced_ever_more_slowly() {
    let mut world = World::new(|_| {});
    for count in 1..=7 {
        world.send(1, &QUICK);
        world.run_until_answered(count);
        let host = world.endpoints[&format!("endpoint-{count}")].host;
        world.apply(Event::HostExited { host, cause: "crashed".into() });
        world.run(ms(1));
    }
    assert_all_served(&world);
    assert!(world.answers[1].waited < ms(20) && world.answers[6].waited > ms(700));
}

#[test]
fn an_instance_that_times_out_or_refuses_connections_is_replaced() {
    let mut world = World::new(|_| {});
    world.send(1, &QUICK);
    world.run_until_answered(1);
    world.router("a").endpoint("endpoint-1").unwrap().load.timeouts = 1;
    world.run(ms(300));
    assert_eq!(world.serving("f"), 0);

    world.send(1, &QUICK);
    world.run_until_answered(2);
    world.router("a").endpoint("endpoint-2").unwrap().load.connect_failures = 1;
    world.run(ms(2500));
    assert_eq!(world.serving("f"), 1);
    world.run(ms(1500));
    assert_eq!(world.serving("f"), 0);
}

#[test]
fn an_instance_with_several_slots_outlives_a_timeout_but_not_a_stuck_handler() {
    let mut world = World::new(|function| function.spec.requests_per_pod = 5);
    world.send(1, &QUICK);
    world.run_until_answered(1);
    world.router("a").endpoint("endpoint-1").unwrap().load.timeouts = 1;
    world.run(ms(300));
    assert_eq!(world.serving("f"), 1);
    world.send(1, &QUICK);
    world.run_until_answered(2);
    world.router("a").endpoint("endpoint-1").unwrap().load.stuck = 1;
    world.run(ms(300));
    assert_eq!(world.serving("f"), 0);
}

#[test]
fn requests_wait_through_an_install_and_fail_fast_if_it_fails() {
    let mut world = World::empty();
    world.install_time = ms(3000);
    world.install_result = Err(Fault::new(Reason::RuntimeMissing, "install Python"));
    world.environment("env", |_| {});
    world.function("f", |_| {});
    world.send(1, &QUICK);
    assert!(world.run_until_answered(1) >= ms(3000));
    assert_eq!(world.answers[0].outcome, Err("install Python".into()));

    world.install_time = ms(0);
    world.install_result = Ok(());
    world.run(ms(2500));
    world.send(1, &QUICK);
    world.run_until_answered(2);
    assert!(world.answers[1].outcome.is_ok());
    let readiness = world.statuses.iter().filter_map(|status| match status {
        Status::Environment(_, state) => Some(&state.readiness),
        _ => None,
    });
    assert!(matches!(readiness.collect::<Vec<_>>()[..], [Readiness::Failed(_), Readiness::Ready]));
}

#[test]
fn a_runtime_that_will_not_start_fails_its_callers_and_is_retried_slowly() {
    let mut world = World::empty();
    world.start_result = Err(Fault::new(Reason::RuntimeStartFailed, "exit 1"));
    world.environment("env", |_| {});
    world.function("f", |_| {});
    world.send(1, &QUICK);
    assert!(world.run_until_answered(1) < ms(1000));
    assert_eq!(world.answers[0].outcome, Err("exit 1".into()));
    world.run(ms(20_000));
    assert!(world.starts <= 24, "{} starts", world.starts);
}

#[test]
fn a_drain_waits_for_a_lost_router_until_the_timeout() {
    let mut world = World::new(|function| function.spec.function_timeout = 5);
    world.join("b");
    world.send(1, &QUICK);
    world.run_until_answered(1);
    world.kill("b");
    world.package("two");
    let host = world.endpoints["endpoint-1"].host;
    world.run(ms(5000));
    assert!(world.hosts.contains(&host));
    world.run(ms(1100));
    assert!(!world.hosts.contains(&host));
}

#[test]
fn survivors_are_adopted_if_current_and_none_is_stopped_before_routers_can_return() {
    let mut earlier = World::new(idle_after_2s);
    earlier.send(1, &QUICK);
    earlier.run_until_answered(1);
    let workload = earlier.endpoints["endpoint-1"].workload.clone();

    let mut world = World::new(idle_after_2s);
    for (id, function) in [("current", "f"), ("orphan", "deleted")] {
        let host = HostId::unique();
        let function = Name::new("default", function);
        world.hosts.insert(host);
        world.endpoints.insert(id.into(), LoadedEndpoint { host, workload: workload.clone() });
        world.apply(Event::SurvivorFound(Survivor {
            host,
            function,
            fingerprint: workload.fingerprint,
            endpoint: Endpoint::new(id, ""),
        }));
    }
    world.run(ms(1));
    world.send(1, &QUICK);
    world.run(ms(9000));
    assert_eq!((&world.answers[0].outcome, world.hosts.len()), (&Ok("current".into()), 5));
    world.run(ms(1100));
    assert_eq!(world.hosts.len(), 3);
}

#[test]
fn an_infinite_environment_runs_all_its_functions_on_one_host() {
    let mut world = World::empty();
    world.environment("env", |environment| {
        environment.spec.allowed_functions_per_container = "infinite".into()
    });
    for function in ["f", "g", "h"] {
        world.function(function, idle_after_2s);
        world.send(20, &Request { function, ..sleeping(100) });
    }
    world.run_until_answered(60);
    assert_all_served(&world);
    assert_eq!((world.starts, world.loads), (1, 3));
    world.run(ms(3000));
    assert_eq!((world.hosts.len(), world.endpoints.len()), (1, 0));
}

#[test]
fn a_pool_of_zero_starts_hosts_on_demand_only() {
    let mut world = World::empty();
    world.environment("env", |environment| environment.spec.pool_size = 0);
    world.function("f", idle_after_2s);
    world.run(ms(1000));
    assert_eq!(world.starts, 0);
    world.send(1, &QUICK);
    world.run(ms(3000));
    assert_all_served(&world);
    assert_eq!((world.starts, world.hosts.len()), (1, 0));
}
