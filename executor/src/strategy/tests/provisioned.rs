//! Provisioned concurrency. The simulation's calendar starts at midnight, UTC.

use fissile_resources::{Function, ProvisionedConcurrency, ProvisionedWindow};

use super::world::{Request, World};
use super::{QUICK, ms};
use crate::event::Event;

fn provisioned(target: i64, windows: Vec<ProvisionedWindow>) -> impl FnOnce(&mut Function) {
    move |function| {
        let provisioned = ProvisionedConcurrency { target, windows, ..ProvisionedConcurrency::default() };
        function.spec.provisioned_concurrency = Some(Box::new(provisioned));
        function.spec.idle_timeout = Some(10);
    }
}

#[test]
fn a_window_is_warm_when_it_opens_and_goes_cold_after_it_closes() {
    let start = "CRON_TZ=UTC 0 1 * * *".into();
    let window =
        ProvisionedWindow { start, duration: "10m".into(), target: 20, ..ProvisionedWindow::default() };
    let mut world = World::new(provisioned(0, vec![window]));
    let mut run_until_minute = |minute: u64| {
        while world.now < ms(minute * 60_000 - 2000) {
            world.skip(ms(if world.now < ms(54 * 60_000) { 50_000 } else { 1000 }));
        }
        (world.serving("f"), world.state().provisioned.unwrap().target)
    };
    assert_eq!(run_until_minute(55), (0, 0));
    assert_eq!(run_until_minute(60), (20, 0));
    assert_eq!(run_until_minute(69), (20, 20));
    assert_eq!(run_until_minute(71), (0, 0));
}

#[test]
fn warming_leaves_a_spare_host_for_a_neighbours_cold_start() {
    let mut world = World::new(|_| {});
    world.function("g", |_| {});
    world.function("f", provisioned(30, Vec::new()));
    world.run(ms(1000));
    assert!((2..30).contains(&world.serving("f")));
    world.send(1, &Request { function: "g", ..QUICK });
    assert!(world.run_until_answered(1) < ms(30));
    world.run(ms(6000));
    assert_eq!(world.state().provisioned.unwrap().ready, 30);
}

#[test]
fn a_target_beyond_the_machine_leaves_room_for_other_functions() {
    let mut world = World::new(|_| {});
    world.apply(Event::Capacity(8));
    world.function("g", |_| {});
    world.function("f", provisioned(100, Vec::new()));
    world.run(ms(5000));
    assert_eq!(world.serving("f"), 7);
    world.send(1, &Request { function: "g", ..QUICK });
    assert!(world.run_until_answered(1) < ms(300));
}

#[test]
fn a_lost_instance_is_replaced_at_once_and_an_update_keeps_the_target() {
    let mut world = World::new(provisioned(3, Vec::new()));
    world.run(ms(1000));
    let host = world.endpoints.values().next().unwrap().host;
    world.apply(Event::HostExited { host, cause: "killed".into() });
    world.run(ms(50));
    assert_eq!(world.serving("f"), 3);

    world.package("two");
    for _ in 0..200 {
        world.run(ms(10));
        assert_eq!(world.serving("f"), 3);
    }
    assert_eq!(world.state().revision, 2);
}
