//! The log, followed by a model of a router that keeps to what `feed.proto` says.

use std::collections::BTreeMap;

use fissile_feed_log::{Ended, Epoch, FeedLog, Follower, Interest, Publication};
use fissile_protocol::feed::{self, Bucket, Cursor, Part, Subscription, Update, change::Kind};
use prost::Message;

const NAMESPACES: [&str; 3] = ["a", "b", "c"];

/// By kind, namespace, name and endpoint.
type Objects = BTreeMap<(&'static str, String, String, String), Kind>;

fn name_of(namespace: &str, name: &str) -> Option<feed::FunctionName> {
    Some(feed::FunctionName { namespace: namespace.into(), name: name.into() })
}

fn function(namespace: &str, name: &str, generation: i64) -> Kind {
    Kind::PutFunction(feed::Function { name: name_of(namespace, name), generation, ..Default::default() })
}

/// Its id starts with its function's namespace and name.
fn endpoint(namespace: &str, name: &str, number: u32, slots: u32) -> Kind {
    let id = format!("{namespace}/{name}/{number}");
    Kind::PutEndpoint(feed::Endpoint { id, function: name_of(namespace, name), slots, ..Default::default() })
}

fn route(namespace: &str, name: &str, path: String) -> Kind {
    Kind::PutRoute(feed::Route { id: format!("{namespace}/{name}"), path, ..Default::default() })
}

/// The object that a change is about, and whether it is put.
fn subject(change: &Kind) -> ((&'static str, String, String, String), bool) {
    let by_name =
        |kind, name: &feed::FunctionName| (kind, name.namespace.clone(), name.name.clone(), String::new());
    let by_id = |kind, id: &str| {
        let parts: Vec<_> = id.split('/').collect();
        (kind, parts[0].to_owned(), parts[1].to_owned(), parts.get(2).unwrap_or(&"").to_string())
    };
    match change {
        Kind::PutFunction(function) => (by_name("function", function.name.as_ref().unwrap()), true),
        Kind::RemoveFunction(name) => (by_name("function", name), false),
        Kind::SetAvailability(set) => {
            (by_name("failure", set.function.as_ref().unwrap()), set.failure.is_some())
        }
        Kind::PutAlias(alias) => (by_name("alias", alias.name.as_ref().unwrap()), true),
        Kind::RemoveAlias(name) => (by_name("alias", name), false),
        Kind::PutRoute(route) => (by_id("route", &route.id), true),
        Kind::RemoveRoute(id) => (by_id("route", id), false),
        Kind::PutEndpoint(endpoint) => (by_id("endpoint", &endpoint.id), true),
        Kind::DrainEndpoint(id) | Kind::CloseStreams(id) => (by_id("endpoint", id), false),
        Kind::PutPolicy(policy) => (by_id("policy", &policy.id), true),
        Kind::RemovePolicy(id) => (by_id("policy", id), false),
        Kind::PutNamespace(namespace) => (by_id("namespace", &format!("{}/", namespace.name)), true),
        Kind::RemoveNamespace(name) => (by_id("namespace", &format!("{name}/")), false),
    }
}

fn apply(objects: &mut Objects, change: Kind) {
    let (key, is_put) = subject(&change);
    let of_function = |kind| (kind, key.1.clone(), key.2.clone(), String::new());
    if is_put && matches!(key.0, "endpoint" | "failure") {
        assert!(objects.contains_key(&of_function("function")), "{key:?} came before its function");
    }
    if matches!(change, Kind::RemoveFunction(_)) {
        objects.remove(&of_function("failure"));
    }
    if is_put {
        objects.insert(key, change);
    } else {
        objects.remove(&key);
    }
}

fn logged(change: Kind) -> Publication {
    let ((_, namespace, name, _), _) = subject(&change);
    Publication {
        namespace: namespace.into(),
        name: name.into(),
        change,
        is_logged: true,
        direct_to: Vec::new(),
    }
}

fn log_with(changes: impl IntoIterator<Item = Kind>) -> FeedLog {
    let log = FeedLog::new("secret");
    log.publish(changes.into_iter().map(logged).collect(), None);
    log
}

#[derive(Default)]
struct Router {
    name: &'static str,
    subscription: Subscription,
    /// Whether it behaves like a router that knows nothing of cursors.
    never_resumes: bool,
    objects: Objects,
    cursor: Cursor,
    follower: Option<Follower>,
    partial_snapshot: Vec<Kind>,
    /// The changes of the present stream.
    received: Vec<Kind>,
}

impl Router {
    fn following(log: &FeedLog) -> Self {
        let mut router = Self::default();
        router.connect(log);
        router.read_all();
        router
    }

    fn connect(&mut self, log: &FeedLog) {
        let cursor = self.cursor.for_resuming().filter(|_| !self.never_resumes);
        self.follower =
            Some(log.follow(self.name.into(), &Interest::from(&self.subscription), cursor, Vec::new()));
        self.partial_snapshot.clear();
        self.received.clear();
    }

    fn read_all(&mut self) {
        while self.follower.as_mut().unwrap().has_changes() {
            self.read_one();
        }
    }

    fn read_one(&mut self) {
        let Some(follower) = &mut self.follower else { return };
        let update = Update::decode(&follower.next_update().unwrap().encode_to_vec()[..]).unwrap();
        self.cursor.advance(&update);
        let changes = update.changes.iter().map(|change| change.kind.clone().unwrap());
        self.received.extend(changes.clone());
        self.partial_snapshot.extend(changes);

        match update.part() {
            Part::Snapshot => return,
            Part::SnapshotEnd => self.objects.retain(|(kind, namespace, name, _), _| {
                let bucket =
                    if *kind == "endpoint" { Bucket::of_endpoints } else { Bucket::of }(namespace, name);
                update.replaced.as_ref().is_some_and(|replaced| !replaced.numbers.contains(&bucket.into()))
            }),
            Part::Delta => {}
        }
        for change in self.partial_snapshot.drain(..) {
            apply(&mut self.objects, change);
        }
    }
}

/// Changes that a daemon could make to these objects.
fn random_changes(objects: &Objects, random: &mut fastrand::Rng) -> Vec<Kind> {
    let namespace = NAMESPACES[random.usize(..NAMESPACES.len())];
    let name = &format!("f{}", random.u8(..6));
    let has_function = objects.contains_key(&("function", namespace.into(), name.clone(), String::new()));
    let failure = random.bool().then(feed::Failure::default);
    let change = match random.u8(..9) {
        0 | 1 if has_function => endpoint(namespace, name, random.u32(..3), random.u32(1..3)),
        2 => Kind::DrainEndpoint(format!("{namespace}/{name}/{}", random.u32(..3))),
        3 if has_function => {
            Kind::SetAvailability(feed::Availability { function: name_of(namespace, name), failure })
        }
        // Two or three of these fill an update.
        4 => route(namespace, name, "x".repeat(random.usize(2..4) * 10_000)),
        5 => Kind::RemoveRoute(format!("{namespace}/{name}")),
        6 if random.bool() => {
            Kind::PutAlias(feed::Alias { name: name_of(namespace, name), targets: Vec::new() })
        }
        6 => Kind::RemoveAlias(name_of(namespace, name).unwrap()),
        7 => {
            let drains = (0..3).map(|number| Kind::DrainEndpoint(format!("{namespace}/{name}/{number}")));
            return drains.chain([Kind::RemoveFunction(name_of(namespace, name).unwrap())]).collect();
        }
        _ => function(namespace, name, random.i64(1..3)),
    };
    vec![change]
}

#[test]
fn routers_end_up_with_the_daemons_state_whenever_streams_and_leaders_end() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut objects = Objects::new();
        let mut log = log_with([]);
        let shard = Subscription { namespaces: vec!["a".into(), "c".into()], ..Default::default() };
        let on_demand = Subscription { endpoints_on_demand: true, ..shard.clone() };
        let mut routers = [
            Router { name: "whole", ..Default::default() },
            Router { name: "earlier", never_resumes: true, ..Default::default() },
            Router { name: "shard", subscription: shard, ..Default::default() },
            Router { name: "on demand", subscription: on_demand, ..Default::default() },
        ];

        for step in 1..=600 {
            let router = &mut routers[random.usize(..4)];
            match random.u8(..40) {
                0 => {
                    let functions_first = objects.values().filter(|put| matches!(put, Kind::PutFunction(_)));
                    log = log_with(functions_first.chain(objects.values()).cloned());
                    routers.iter_mut().for_each(|router| router.follower = None);
                }
                1..4 => router.follower = None,
                4..8 => router.connect(&log),
                8..28 => router.read_one(),
                _ => {
                    let mut batch = Vec::new();
                    for _ in 0..random.u8(1..12) {
                        for change in random_changes(&objects, &mut random) {
                            apply(&mut objects, change.clone());
                            batch.push(logged(change));
                        }
                    }
                    log.publish(batch, None);
                }
            }

            for router in routers.iter_mut().filter(|_| step % 50 == 0) {
                if router.follower.is_none() {
                    router.connect(&log);
                }
                router.read_all();
                let interest = Interest::from(&router.subscription);
                let mut expected = objects.clone();
                expected.retain(|key, _| {
                    interest.covers(&key.1) && !(interest.endpoints_on_demand && key.0 == "endpoint")
                });
                assert!(router.objects == expected, "seed {seed}, step {step}: {}", router.name);
            }
        }
    }
}

fn many_functions(count: usize) -> impl Iterator<Item = Kind> {
    (0..count).map(|number| function("a", &format!("f{number}"), 1))
}

#[test]
fn a_router_that_returns_gets_the_present_value_of_what_has_changed_and_no_endpoint_that_has_ended() {
    let log = log_with(many_functions(5000).chain([endpoint("a", "f1", 1, 1)]));
    let mut router = Router::following(&log);
    router.follower = None;

    let drain = |number| Kind::DrainEndpoint(format!("a/f1/{number}"));
    let changes = [function("a", "f2", 2), endpoint("a", "f1", 2, 1), drain(2), function("a", "f2", 3)];
    log.publish(changes.map(logged).into(), None);
    router.connect(&log);
    router.read_all();
    assert_eq!(router.received, [drain(2), function("a", "f2", 3)]);
}

#[test]
fn a_new_leader_sends_only_the_buckets_that_differ() {
    let mut router = Router::following(&log_with(many_functions(5000)));

    let with_later_status = many_functions(5000).map(|mut change| {
        if let Kind::PutFunction(function) = &mut change {
            function.resource_version = "later".into();
        }
        change
    });
    router.connect(&log_with(with_later_status));
    router.read_all();
    assert_eq!(router.received, []);

    router.connect(&log_with(many_functions(4999).chain([function("a", "f7", 2)])));
    router.read_all();
    assert!(router.received.contains(&function("a", "f7", 2)) && router.received.len() < 30);
    assert_eq!(router.objects.len(), 4999);
}

#[test]
fn a_router_that_has_missed_more_than_the_history_has_its_digests_compared() {
    let log = log_with(many_functions(5000));
    let mut router = Router::following(&log);
    router.follower = None;

    log.publish(vec![logged(function("a", "f1", 2))], None);
    log.publish(vec![logged(Kind::RemoveRoute("a/none".into())); 100_000], None);
    router.connect(&log);
    router.read_all();
    assert!(router.received.contains(&function("a", "f1", 2)) && router.received.len() < 30);
}

#[test]
fn a_new_leader_takes_back_what_the_last_one_sent_beside_its_log() {
    let state = [function("a", "f", 1), endpoint("a", "f", 1, 5)];
    let log = log_with(state.clone());
    let mut router = Router::following(&log);
    let closed = Publication {
        is_logged: false,
        direct_to: vec![router.name.into()],
        ..logged(endpoint("a", "f", 1, 0))
    };
    log.publish(vec![closed.clone()], None);
    router.read_all();
    assert_eq!(router.received.last(), Some(&closed.change));

    router.connect(&log_with(state.clone()));
    router.read_all();
    assert_eq!(router.received, state[1..]);
}

#[test]
fn an_epoch_counts_only_once_all_of_it_has_been_given() {
    let log = log_with([]);
    let mut router = Router::following(&log);
    let large = |name| logged(route("a", name, "x".repeat(50_000)));
    log.publish(vec![large("first")], Some(Epoch::FIRST));
    log.publish(vec![large("second"), large("third")], Some(Epoch::FIRST.next()));

    for expected in [Epoch::FIRST, Epoch::FIRST, Epoch::FIRST.next()] {
        router.read_one();
        assert_eq!(router.follower.as_ref().unwrap().epoch(), expected);
    }
}

#[test]
fn a_stream_ends_when_it_is_replaced_or_too_slow_or_the_log_is_closed() {
    let log = log_with([]);
    let end_of = |router: &mut Router| router.follower.as_mut().unwrap().next_update().err();
    let mut replaced = Router::following(&log);
    let mut slow = Router::following(&log);
    assert_eq!(end_of(&mut replaced), Some(Ended::Replaced));

    let direct = Publication {
        is_logged: false,
        direct_to: vec![slow.name.into(); 250_001],
        ..logged(function("a", "f", 1))
    };
    log.publish(vec![direct], None);
    assert_eq!(end_of(&mut slow), Some(Ended::TooSlow));

    let mut last = Router::following(&log);
    log.publish(vec![logged(function("a", "f", 1))], None);
    log.close();
    last.read_one();
    assert_eq!((last.objects.len(), end_of(&mut last)), (1, Some(Ended::Closed)));
}
