//! Any updates can be applied, with leases out, and an empty snapshot then leaves nothing behind.

#![no_main]

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use fissile_protocol::feed::{Change, Part, Update, change::Kind};
use prost::Message;
use router_core::{Match, Report, Router, watch::apply_updates};

/// After each update, this many paths are tried for a lease.
const PATHS_TO_LEASE: usize = 16;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let tokio_runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _timers = tokio_runtime.enter();
    let router = Router::new();

    let mut unread = bytes;
    let mut paths = Vec::new();
    let mut leases = Vec::new();
    while let Ok(update) = Update::decode_length_delimited(&mut unread) {
        paths.extend(update.changes.iter().filter_map(path_added_by));
        // Each call is a new stream, whose first update has the sequence number 1.
        apply_updates(&router, vec![Update { sequence: 1, ..update }]);
        for path in paths.iter().take(PATHS_TO_LEASE) {
            leases.extend(find_route(&router, path).and_then(|matched| matched.try_acquire()));
        }
    }

    let empty_snapshot = Update { sequence: 1, part: Part::SnapshotEnd.into(), ..Update::default() };
    apply_updates(&router, vec![empty_snapshot]);
    assert!(paths.iter().all(|path| find_route(&router, path).is_none()));
    assert!(leases.iter().all(|lease| lease.matched().try_acquire().is_none()));

    let mut leased_ids: Vec<_> = leases.iter().map(|lease| lease.endpoint_id().to_owned()).collect();
    drop(leases);
    let report = ready_report(&router);
    leased_ids.retain(|id| !report.drained.contains(id));
    assert_eq!(leased_ids, [""; 0], "never reported as drained");
});

/// A path that may have a route once `change` has been applied.
fn path_added_by(change: &Change) -> Option<String> {
    match change.kind.as_ref()? {
        Kind::PutRoute(route) => Some(route.path.clone()),
        Kind::PutFunction(function) => {
            let name = function.name.as_ref()?;
            Some(format!("/fission-function/{}/{}", name.namespace, name.name))
        }
        Kind::PutAlias(alias) => {
            let name = alias.name.as_ref()?;
            Some(format!("/fission-function/{}/{}", name.namespace, name.name))
        }
        _ => None,
    }
}

fn find_route(router: &Router, path: &str) -> Option<Match> {
    router.route("GET", "", path).or_else(|_| router.route_internal(path)).ok()
}

/// The report that the router has now, or an empty one.
fn ready_report(router: &Router) -> Report {
    match pin!(router.next_report()).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(report) => report,
        Poll::Pending => Report::default(),
    }
}
