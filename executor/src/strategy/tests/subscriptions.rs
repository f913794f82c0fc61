//! Routers that have a shard, or take endpoints on demand.

use fissile_feed_log::Epoch;
use fissile_protocol::feed::{FunctionName, Report, Subscription};

use super::{QUICK, Request, World, annotate, assert_all_served, looping, ms, sleeping};
use crate::event::Event;

const FROM_B: Request = Request { router: "b", ..QUICK };

fn on_demand() -> Subscription {
    Subscription { endpoints_on_demand: true, ..Subscription::default() }
}

/// `f` has one instance, which stays. The router `b` takes endpoints on demand, and has had no request.
fn warm() -> World {
    let mut world = World::new(|function| {
        function.spec.idle_timeout = Some(100_000);
        function.spec.requests_per_pod = 4;
    });
    world.join_with("b", &on_demand());
    world.send(1, &QUICK);
    world.run(ms(500));
    world
}

/// Replaces the code of `f`, which drains its first instance.
fn update(world: &mut World) {
    world.package("two");
    world.run(ms(500));
}

#[test]
fn a_router_hears_of_endpoints_from_its_first_request_until_it_has_long_been_idle() {
    let mut world = warm();
    assert!(world.router("b").endpoint("endpoint-1").is_none());

    for _ in 0..2 {
        world.send(1, &FROM_B);
        world.run(ms(10));
        assert_eq!(world.answers.pop().unwrap().request.router, "b");
        world.skip(ms(290_000));
        assert!(world.router("b").endpoint("endpoint-1").is_some());
        world.skip(ms(10_000));
        assert!(world.router("b").endpoint("endpoint-1").is_none());
    }
    assert!(world.router("a").endpoint("endpoint-1").is_some());
    assert_eq!(world.loads, 1);
}

#[test]
fn waiting_for_news_of_an_instance_starts_no_other() {
    let mut world = warm();
    world.lag = ms(500);
    world.send(12, &FROM_B);
    world.run_until_answered(13);
    assert_eq!(world.loads, 1);
}

#[test]
fn a_drain_waits_only_for_the_routers_that_had_the_endpoint() {
    let mut world = warm();
    world.join_with(
        "other-shard",
        &Subscription { namespaces: vec!["other".into()], ..Subscription::default() },
    );
    // Neither of these could answer any more.
    world.kill("b");
    world.kill("other-shard");
    update(&mut world);
    assert!(world.is_stopped("endpoint-1"));

    let mut world = warm();
    world.send(1, &Request { router: "b", ..sleeping(3000) });
    world.run(ms(10));
    update(&mut world);
    assert!(!world.is_stopped("endpoint-1"));
    world.run(ms(3000));
    assert!(world.is_stopped("endpoint-1"));
}

#[test]
fn an_answer_to_the_end_of_a_subscription_does_not_count_for_a_later_drain() {
    let mut world = warm();
    world.send(1, &Request { router: "b", ..sleeping(3000) });
    world.run(ms(10));
    update(&mut world);

    let report = Report { drained: vec!["endpoint-1".into()], ..Report::default() };
    world.apply(Event::Report { router: "b".into(), applied_epoch: Epoch::FIRST, report });
    world.run(ms(100));
    assert!(!world.is_stopped("endpoint-1"));
}

#[test]
fn a_router_that_returns_is_sent_the_endpoints_of_the_functions_that_it_names() {
    let mut world = warm();
    let functions_with_endpoints = vec![FunctionName { namespace: "default".into(), name: "f".into() }];
    world.join_with("c", &Subscription { functions_with_endpoints, ..on_demand() });
    assert!(world.router("c").endpoint("endpoint-1").is_some());

    update(&mut world);
    assert!(world.router("c").endpoint("endpoint-1").is_none());
    assert!(world.router("c").endpoint("endpoint-2").is_some());
}

#[test]
fn exact_limits_hold_among_routers_that_take_endpoints_on_demand() {
    let mut world = World::new(|function| {
        annotate(function, "fission.io/concurrency-enforcement", "strict");
        function.spec.concurrency = 2;
        function.spec.requests_per_pod = 2;
    });
    for router in ["b", "c"] {
        world.join_with(router, &on_demand());
        world.send(5, &looping(Request { router, ..sleeping(20) }));
    }
    world.run(ms(3000));

    assert_all_served(&world);
    assert_eq!(world.peak_requests_per_instance_and_in_all(), (2, 4));
    for router in ["b", "c"] {
        assert!(world.answers.iter().filter(|answer| answer.request.router == router).count() > 100);
    }
}
