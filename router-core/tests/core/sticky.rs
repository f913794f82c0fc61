//! Requests that have the same key keep to one endpoint, and to one side of a split.

use std::collections::{HashMap, HashSet};

use http::{HeaderName, Request, request::Parts};
use proptest::prelude::*;
use router_core::{Change, FunctionSpec, Lease, Router, Sticky};

use crate::{apply, drain, endpoint, name, route, seeded};

fn sticky_function(function: &str, sticky: Sticky) -> Change {
    let mut spec = FunctionSpec::new(name(function));
    spec.sticky = Some(sticky);
    Change::PutFunction(spec)
}

fn by_header() -> Sticky {
    Sticky::Header(HeaderName::from_static("room"))
}

/// Each endpoint has one slot.
fn router_with(sticky: Sticky, ids: impl IntoIterator<Item = impl AsRef<str>>) -> Router {
    let router = Router::new();
    apply(&router, [sticky_function("f", sticky), route("/f", |_| {})]);
    apply(&router, ids.into_iter().map(|id| endpoint(id.as_ref(), 1)));
    router
}

fn request(target: &str, room: &str) -> Parts {
    Request::get(target).header("room", room).body(()).unwrap().into_parts().0
}

fn lease(router: &Router, target: &str, room: &str) -> Option<Lease> {
    router.route_request(&request(target, room)).unwrap().try_acquire()
}

fn endpoint_of(router: &Router, target: &str, room: &str) -> String {
    lease(router, target, room).unwrap().endpoint_id().to_owned()
}

fn numbered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| number.to_string())
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn routers_agree_and_removing_an_endpoint_moves_only_its_keys(
        ids in prop::collection::btree_set("[a-z0-9-]{1,12}", 2..10),
        keys in prop::collection::vec("[!-~]{1,20}", 50),
        removed: prop::sample::Index,
    ) {
        let router = router_with(by_header(), &ids);
        let other = router_with(by_header(), ids.iter().rev());
        for key in &keys {
            prop_assert_eq!(endpoint_of(&router, "/f", key), endpoint_of(&other, "/f", key));
        }

        let removed = ids.iter().nth(removed.index(ids.len())).unwrap();
        apply(&other, [drain(removed)]);
        for key in &keys {
            let before = endpoint_of(&router, "/f", key);
            let after = endpoint_of(&other, "/f", key);
            prop_assert_eq!(before != after, before == *removed);
        }
    }
}

#[test]
fn similar_keys_spread_evenly() {
    let router = router_with(by_header(), numbered(4));
    let mut counts = HashMap::<String, usize>::new();
    for key in numbered(4000) {
        *counts.entry(endpoint_of(&router, "/f", &key)).or_default() += 1;
    }
    assert!(counts.len() == 4 && counts.values().all(|count| (850..1150).contains(count)), "{counts:?}");
}

#[test]
fn a_busy_endpoint_passes_its_key_on_in_a_fixed_order() {
    let fill = |router: &Router| {
        let leases: Vec<_> = std::iter::from_fn(|| lease(router, "/f", "kitchen")).collect();
        leases.iter().map(|lease| lease.endpoint_id().to_owned()).collect::<Vec<_>>()
    };
    let router = router_with(by_header(), numbered(6));
    let order = fill(&router);
    assert_eq!(order.len(), 6);
    assert_eq!(fill(&router), order);
    assert_eq!(fill(&router_with(by_header(), numbered(6))), order);
}

#[test]
fn a_query_parameter_is_decoded_and_an_empty_key_is_none() {
    let by_query = router_with(Sticky::QueryParameter("room id".into()), numbered(50));
    let expected = endpoint_of(&router_with(by_header(), numbered(50)), "/f", "a b+c");
    for query in ["room+id=a+b%2Bc", "x&room%20id=%61%20b%2bc&room+id=other"] {
        assert_eq!(endpoint_of(&by_query, &format!("/f?{query}"), ""), expected, "{query}");
    }

    let first_free = by_query.route("GET", "", "/f").unwrap().try_acquire().unwrap().endpoint_id().to_owned();
    for target in ["/f", "/f?room+id=", "/f?room+id", "/f?room=a"] {
        assert_eq!(endpoint_of(&by_query, target, "ignored"), first_free, "{target}");
    }
}

#[test]
fn a_key_stays_on_its_side_of_a_split_or_moves_to_the_side_that_grows() {
    let router = Router::new();
    apply(&router, ["f:old", "f:new"].map(|version| sticky_function(version, by_header())));
    let keys_on_new = |weight: u32| -> HashSet<String> {
        let targets = vec![(name("f:old"), 100 - weight), (name("f:new"), weight)];
        apply(&router, [route("/f", |spec| spec.targets = targets)]);
        let draws_new =
            |key: &String| *router.route_request(&request("/f", key)).unwrap().function() == name("f:new");
        numbered(2000).filter(draws_new).collect()
    };

    let at_ten = keys_on_new(10);
    assert!((150..250).contains(&at_ten.len()), "{}", at_ten.len());
    assert_eq!(keys_on_new(10), at_ten);
    assert!(keys_on_new(50).is_superset(&at_ten));
    assert_eq!([keys_on_new(0).len(), keys_on_new(100).len()], [0, 2000]);
}

#[tokio::test]
async fn tunnels_gather_at_their_keys_endpoint() {
    let router = router_with(by_header(), numbered(8));
    let mut tunnels = Vec::new();
    for key in numbered(20) {
        let expected = endpoint_of(&router, "/f", &key);
        let mut tunnel = lease(&router, "/f", &key).unwrap().gather().await;
        assert_eq!(tunnel.endpoint_id(), expected);
        tunnel.release_slot();
        tunnels.push(tunnel);
    }
}
