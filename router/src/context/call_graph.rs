//! The calls between functions that are under way, kept in order to stop endless recursion.
//!
//! A count of hops in a header would need every function to pass that header on. But calls that nest without
//! end must come back to a function that is still waiting, and the router can see that for itself. So a call
//! is *recursive* if its callee is its caller, or is calling its caller through any others. Only those calls
//! are limited, so a function may fan out to others as widely as it likes.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    hash::Hash,
    sync::Arc,
};

use http::HeaderValue;
use parking_lot::Mutex;
use router_core::FunctionName;

/// How many recursive calls a function may have under way for one request id, or without any.
pub(crate) const MAX_RECURSIVE_CALLS: usize = 32;

#[derive(Default)]
pub(crate) struct CallGraph {
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The number of calls, by caller and then by callee. No map or count is empty.
    calls: HashMap<FunctionName, HashMap<FunctionName, usize>>,
    recursive_calls: HashMap<Recursion, usize>,
}

/// The recursive calls that share one limit.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Recursion {
    caller: FunctionName,
    request_id: Option<Box<[u8]>>,
}

/// Counts one call until it is dropped.
pub(crate) struct CallPermit {
    state: Arc<Mutex<State>>,
    caller: FunctionName,
    callee: FunctionName,
    recursion: Option<Recursion>,
}

impl CallGraph {
    /// `None` if the call is over [`MAX_RECURSIVE_CALLS`]. The names must have no version or alias.
    pub(crate) fn begin(
        &self,
        caller: FunctionName,
        callee: FunctionName,
        request_id: Option<&HeaderValue>,
    ) -> Option<CallPermit> {
        let mut state = self.state.lock();

        let mut recursion = None;
        if state.leads_to(&callee, &caller) {
            let key =
                Recursion { caller: caller.clone(), request_id: request_id.map(|id| id.as_bytes().into()) };
            let count = state.recursive_calls.entry(key.clone()).or_default();
            if *count >= MAX_RECURSIVE_CALLS {
                return None;
            }
            *count += 1;
            recursion = Some(key);
        }

        let callees = state.calls.entry(caller.clone()).or_default();
        *callees.entry(callee.clone()).or_default() += 1;
        Some(CallPermit { state: self.state.clone(), caller, callee, recursion })
    }
}

impl State {
    /// Whether `start` is `goal`, or is calling it through any number of functions.
    fn leads_to(&self, start: &FunctionName, goal: &FunctionName) -> bool {
        let mut visited = HashSet::new();
        let mut pending = vec![start];
        while let Some(function) = pending.pop() {
            if function == goal {
                return true;
            }
            if let Some(callees) = self.calls.get(function)
                && visited.insert(function)
            {
                pending.extend(callees.keys());
            }
        }
        false
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        if let Some(recursion) = self.recursion.take() {
            decrement(&mut state.recursive_calls, recursion);
        }
        if let Entry::Occupied(mut callees) = state.calls.entry(self.caller.clone()) {
            decrement(callees.get_mut(), self.callee.clone());
            if callees.get().is_empty() {
                callees.remove();
            }
        }
    }
}

/// A count that reaches 0 is removed.
fn decrement<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(graph: &CallGraph, caller: &str, callee: &str, id: Option<&'static str>) -> Option<CallPermit> {
        let id = id.map(HeaderValue::from_static);
        graph.begin(FunctionName::new("shop", caller), FunctionName::new("shop", callee), id.as_ref())
    }

    /// Makes these calls in turn, and ends none, until one is refused or there are a thousand.
    fn nest(graph: &CallGraph, calls: &[(&str, &str)], id: Option<&'static str>) -> Vec<CallPermit> {
        let calls = calls.iter().cycle().take(1000);
        calls.map_while(|(caller, callee)| begin(graph, caller, callee, id)).collect()
    }

    #[test]
    fn only_calls_that_come_back_are_limited() {
        let graph = CallGraph::default();
        assert_eq!(nest(&graph, &[("a", "b"), ("a", "c"), ("b", "c")], Some("1")).len(), 1000);
        assert_eq!(nest(&graph, &[("a", "a")], None).len(), MAX_RECURSIVE_CALLS);
        // The first two calls are made before there is a cycle.
        let ring = [("a", "b"), ("b", "c"), ("c", "a")];
        assert_eq!(nest(&graph, &ring, Some("1")).len(), 2 + 3 * MAX_RECURSIVE_CALLS);

        let state = graph.state.lock();
        assert!(state.calls.is_empty() && state.recursive_calls.is_empty());
    }

    #[test]
    fn each_request_id_has_its_own_limit() {
        let graph = CallGraph::default();
        let mut permits = nest(&graph, &[("a", "a")], Some("1"));
        assert!(begin(&graph, "a", "a", Some("2")).is_some());
        assert!(begin(&graph, "a", "a", None).is_some());
        assert!(begin(&graph, "a", "a", Some("1")).is_none());

        permits.pop();
        assert!(begin(&graph, "a", "a", Some("1")).is_some());
    }
}
