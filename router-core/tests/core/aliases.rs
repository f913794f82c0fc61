//! Routes and internal calls through aliases.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use proptest::prelude::*;
use router_core::{AliasSpec, Fault};

use crate::*;

fn alias(targets: &[(&str, u32)]) -> Change {
    let mut spec = AliasSpec::new(name("f:prod"), name("f"));
    spec.targets = targets.iter().map(|(function, weight)| (name(function), *weight)).collect();
    Change::PutAlias(spec)
}

fn route_to_alias() -> Change {
    route("/f", |spec| spec.targets = vec![(name("f:prod"), 1)])
}

fn routed(router: &Router) -> Option<String> {
    router.route("GET", "", "/f").ok().map(|matched| matched.function().name().to_owned())
}

fn called(router: &Router, path: &str) -> Option<String> {
    let matched = router.route_internal(&format!("/fission-function/{path}")).ok()?;
    Some(matched.function().name().to_owned())
}

fn router_with_versions() -> Router {
    let router = Router::new();
    apply(&router, [function("f"), function("f:f-v1"), function("f:f-v2"), route_to_alias()]);
    router
}

#[test]
fn the_internal_route_takes_an_alias_or_a_version_with_either_spelling_of_the_colon() {
    let router = router_with_versions();
    apply(&router, [alias(&[("f:f-v1", 1)])]);
    for path in
        ["f:prod", "f%3Aprod/sub", "default/f:prod/sub", "default/f%3aprod", "f:f-v1", "default/f%3Af-v1/"]
    {
        assert_eq!(called(&router, path).as_deref(), Some("f:f-v1"), "{path}");
    }
    for path in ["f:", "f:test", "other/f:prod", "f%253Aprod", "f:prod/specialize", "f%3Aprod/v2/specialize"]
    {
        assert_eq!(called(&router, path), None, "{path}");
    }
}

#[test]
fn weights_apply_on_routes_and_on_the_internal_route() {
    let router = router_with_versions();
    apply(&router, [alias(&[("f:f-v1", 75), ("f:f-v2", 25)])]);
    fastrand::seed(1);
    let percent =
        |draw: &dyn Fn() -> Option<String>| (0..10_000).filter(|_| draw().unwrap() == "f:f-v2").count() / 100;
    assert!((23..27).contains(&percent(&|| routed(&router))));
    assert!((23..27).contains(&percent(&|| called(&router, "f:prod"))));

    apply(&router, [route("/f", |spec| spec.targets = vec![(name("f:prod"), 2), (name("f"), 3)])]);
    assert!((8..12).contains(&percent(&|| routed(&router))));
    apply(&router, [alias(&[("f:f-v1", 1), ("f:f-v2", 0)])]);
    assert_eq!(percent(&|| routed(&router)), 0);
}

#[test]
fn a_refused_alias_is_out_of_service() {
    let router = router_with_versions();
    apply(&router, [alias(&[("f:f-v1", 1)])]);
    let unqualified = Change::PutAlias(AliasSpec::new(name("f"), name("f:f-v1")));
    let refusals = router.apply([alias(&[("f:f-v2", 0)]), unqualified]);
    let faults: Vec<_> = refusals.into_iter().map(|refusal| refusal.fault).collect();
    assert_eq!(faults, [Fault::NoWeight, Fault::UnqualifiedAlias]);
    assert_eq!((routed(&router), called(&router, "f:prod")), (None, None));
    assert_eq!(called(&router, "f").as_deref(), Some("f"));
}

#[test]
fn no_request_finds_a_gap_while_an_alias_moves() {
    let router = router_with_versions();
    apply(&router, [alias(&[("f:f-v1", 1)])]);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                assert!(routed(&router).is_some() && called(&router, "f:prod").is_some());
            }
        });
        for _ in 0..2000 {
            router.apply([alias(&[("f:f-v2", 1)])]);
            router.replace([
                route_to_alias(),
                alias(&[("f:f-v1", 1)]),
                function("f:f-v1"),
                function("f:f-v2"),
            ]);
        }
        is_done.store(true, Relaxed);
    });
}

/// What a router has been told, for comparison with what it serves.
#[derive(Clone, Copy, Debug, Default)]
struct Model {
    has_route: bool,
    has_version: [bool; 2],
    alias_target: Option<usize>,
}

const VERSIONS: [&str; 2] = ["f:f-v1", "f:f-v2"];

impl Model {
    fn change(&mut self, kind: u8, version: usize) -> Change {
        match kind {
            0 => {
                self.has_route = true;
                route_to_alias()
            }
            1 => {
                self.has_route = false;
                Change::RemoveRoute("/f".into())
            }
            2 | 3 => {
                self.has_version[version] = true;
                function(VERSIONS[version])
            }
            4 => {
                self.has_version[version] = false;
                Change::RemoveFunction(name(VERSIONS[version]))
            }
            5 | 6 => {
                self.alias_target = Some(version);
                alias(&[(VERSIONS[version], 1)])
            }
            _ => {
                self.alias_target = None;
                Change::RemoveAlias(name("f:prod"))
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn routes_aliases_and_functions_come_in_any_order(
        batches in prop::collection::vec((any::<bool>(), prop::collection::vec((0..8_u8, 0..2_usize), 0..6)), 1..12),
    ) {
        let router = Router::new();
        let mut model = Model::default();
        for (is_snapshot, steps) in batches {
            if is_snapshot {
                model = Model::default();
            }
            let changes: Vec<_> = steps.into_iter().map(|(kind, version)| model.change(kind, version)).collect();
            let refusals = if is_snapshot { router.replace(changes) } else { router.apply(changes) };
            prop_assert_eq!(refusals, []);

            let served = model.alias_target.filter(|version| model.has_version[*version]);
            let served = served.map(|version| VERSIONS[version].to_owned());
            prop_assert_eq!(called(&router, "f:prod"), served.clone());
            prop_assert_eq!(routed(&router), served.filter(|_| model.has_route));
        }
    }
}
