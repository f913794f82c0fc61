//! The reasons that the strategy logs for its decisions.

use super::world::World;
use super::{QUICK, Request, ms};
use crate::event::Event;
use crate::test_log::{self, assert_logged};

#[test]
fn each_instance_that_comes_or_goes_is_logged_with_its_reason() {
    test_log::start();
    let mut world = World::new(|function| function.spec.idle_timeout = Some(2));
    assert_logged(&["DEBUG", "starting a host", "environment=default/env", "its pool is not full"]);

    world.send(1, &QUICK);
    world.run_until_answered(1);
    let host = format!("host={}", world.endpoints["endpoint-1"].host);
    assert_logged(&["DEBUG", "adding an instance", "function=default/f", &host, "a request waits"]);

    world.package("two");
    world.run(ms(20));
    assert_logged(&["DEBUG", "draining an instance", "endpoint-1", &host, "its function has changed"]);

    world.run(ms(10));
    world.send(1, &QUICK);
    world.run_until_answered(2);
    world.router("a").endpoint("endpoint-2").unwrap().load.timeouts = 1;
    world.run(ms(500));
    assert_logged(&["DEBUG", "draining an instance", "endpoint-2", "it is hung"]);

    world.send(1, &QUICK);
    world.run(ms(3000));
    assert_logged(&["DEBUG", "draining an instance", "endpoint-3", "they are idle"]);
}

#[test]
fn an_eviction_is_logged_with_its_reason() {
    test_log::start();
    let mut world = World::empty();
    world.apply(Event::Capacity(1));
    world.environment("env", |_| {});
    for (answered, function) in ["f", "g"].into_iter().enumerate() {
        world.function(function, |_| {});
        world.send(1, &Request { function, ..QUICK });
        world.run_until_answered(answered + 1);
    }
    assert_logged(&["DEBUG", "draining an instance", "function=default/f", "longest idle"]);
}
