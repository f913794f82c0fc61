//! A namespace's quota of instances.

use super::{QUICK, Request, World, assert_all_served, looping, ms, sleeping};
use crate::event::Event;

fn set_quota(world: &mut World, namespace: &str, instances: u32) {
    world.apply(Event::InstanceQuotas([(namespace.into(), instances)].into()));
}

fn with_quota(instances: u32) -> World {
    let mut world = World::new(|_| {});
    world.function("g", |_| {});
    world.function("h", |_| {});
    set_quota(&mut world, "default", instances);
    world
}

fn serving(world: &World) -> [u32; 3] {
    ["f", "g", "h"].map(|function| world.serving(function))
}

#[test]
fn a_busy_function_fills_the_quota_and_makes_way_for_a_cold_neighbour() {
    let mut world = with_quota(4);
    world.send(50, &looping(sleeping(500)));
    world.run(ms(5000));
    assert_eq!(serving(&world), [4, 0, 0]);

    world.send(1, &Request { function: "g", ..QUICK });
    world.run(ms(1500));
    assert!(world.answers.iter().any(|answer| answer.request.function == "g"));
    assert_eq!(world.peak_requests, 4);
    assert_all_served(&world);
}

#[test]
fn with_a_quota_of_one_the_functions_take_turns() {
    let mut world = with_quota(1);
    for (count, function) in ["f", "g", "h", "f"].into_iter().enumerate() {
        world.send(1, &Request { function, ..QUICK });
        assert!(world.run_until_answered(count + 1) < ms(1000), "{function}");
        assert_eq!(serving(&world).iter().sum::<u32>(), 1);
    }
    assert_all_served(&world);
}

#[test]
fn a_lowered_quota_stops_instances_and_a_lifted_one_lets_them_return() {
    let mut world = with_quota(6);
    world.send(6, &looping(sleeping(500)));
    world.run(ms(5000));
    assert_eq!(world.serving("f"), 6);

    set_quota(&mut world, "default", 2);
    world.run(ms(5000));
    assert_eq!(world.serving("f"), 2);
    set_quota(&mut world, "another", 1);
    world.run(ms(5000));
    assert_eq!(world.serving("f"), 6);
    assert_all_served(&world);
}

#[test]
fn an_update_takes_effect_although_the_quota_is_full() {
    for quota in [1, 3] {
        let mut world = World::new(|_| {});
        set_quota(&mut world, "default", quota);
        world.send(8, &looping(sleeping(100)));
        world.run(ms(3000));
        world.package("second");
        world.run(ms(4000));
        let last = world.answers.last().unwrap().outcome.clone().unwrap();
        assert_eq!(world.code_of(&last), "second", "quota {quota}");
        assert!(world.peak_requests <= quota as usize + 1);
        assert_eq!(world.serving("f"), quota);

        world.package("broken");
        world.run(ms(10_000));
        let last = world.answers.last().unwrap().outcome.clone().unwrap();
        assert_eq!((world.code_of(&last), world.serving("f")), ("second".into(), quota));
        assert_all_served(&world);
    }
}

#[test]
fn random_traffic_stays_within_the_quota_and_is_all_served() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let quota = random.u32(1..5);
        let mut world = with_quota(quota);
        let mut sent = 0;
        let mut has_updated = false;
        for round in 0..30 {
            let count = random.usize(1..6);
            let function = ["f", "g", "h"][random.usize(..3)];
            world.send(count, &Request { function, ..sleeping(random.u64(..200)) });
            sent += count;
            world.run(ms(random.u64(1..300)));
            assert!(serving(&world).iter().sum::<u32>() <= quota + u32::from(has_updated), "seed {seed}");
            if random.u8(..15) == 0 {
                world.package(&round.to_string());
                has_updated = true;
            }
        }
        world.run_until_answered(sent);
        world.run(ms(5000));
        assert!(serving(&world).iter().sum::<u32>() <= quota, "seed {seed}");
        assert_all_served(&world);
    }
}
