//! The strategy in a simulated world. Times are the simulation's own.
//!
//! `world` is the simulation, and `router` its model of a router. The other files are the tests.

mod aliases;
mod cluster;
mod lifecycle;
mod limits;
mod logging;
mod provisioned;
mod quotas;
mod router;
mod scaling;
mod subscriptions;
mod updates;
mod world;

use std::time::Duration;

use fissile_resources::Function;

use self::world::{Request, World};

const QUICK: Request =
    Request { function: "f", router: "a", cpu: ms(1), sleep: ms(0), repeat: false, sent: ms(0) };

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn sleeping(millis: u64) -> Request {
    Request { sleep: ms(millis), ..QUICK }
}

fn looping(request: Request) -> Request {
    Request { repeat: true, ..request }
}

fn annotate(function: &mut Function, key: &str, value: &str) {
    function.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
}

fn assert_all_served(world: &World) {
    assert!(!world.answers.is_empty());
    assert_eq!(world.answers.iter().find_map(|answer| answer.outcome.clone().err()), None);
}
