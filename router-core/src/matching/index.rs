//! Finds the routes that might match a request, then ranks them.
//!
//! A static route is filed under the hash of its hostname and path. Templates and prefixes form a
//! trie of segments, whose nodes are filed in the same table under the hash of the way to them.
//! Every candidate is then matched in full, so a hash collision costs time and nothing else.

use std::{
    borrow::Cow,
    collections::HashMap,
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use foldhash::quality::FixedState;

use super::{
    evasion::evades_policy,
    miss::{Miss, NameMiss},
    path,
    pattern::{Extent, Pattern, TrieStep},
    reservations::Reservations,
    route::{Route, hostname},
    table::{Table, TableReader},
};
use crate::shared::{function_name::FunctionName, method::method_index};

// Arbitrary constants that keep the kinds of key apart.
const STATIC_SALT: u64 = 0x5bd1_e995_9e37_79b9;
const WILDCARD_SALT: u64 = 0x2545_f491_4f6c_dd1d;
const INTERNAL_SALT: u64 = 0x94d0_49bb_1331_11eb;

/// The namespace whose functions are also found by their name alone.
const DEFAULT_NAMESPACE: &str = "default";

/// What an [`Index`] stores: a route, together with the functions that it leads to.
pub(crate) trait IndexedRoute {
    fn route(&self) -> &Route;

    /// A route that is not served is passed over, as if it weren't there.
    fn is_served(&self) -> bool;

    /// The namespace of its functions.
    fn namespace(&self) -> &str;

    /// The function or alias that an internal route is for.
    fn internal_name(&self) -> &FunctionName;
}

/// All of a router's routes. Requests read it without a lock.
pub(crate) struct Index<R> {
    table: Table<IndexEntry<R>>,
    seed: u64,
    // These counts let a search skip work while they are 0. They are `Relaxed` and pair with
    // nothing: a search that reads a stale 0 misses a route that is being added at that moment.
    routes_with_hostname: AtomicUsize,
    routes_with_policy: AtomicUsize,
    patterns_in_trie: AtomicUsize,
    reservations: ArcSwap<Reservations>,
    /// Saves a search the load of empty reservations. It is `Relaxed`, as the counts are.
    has_reservations: AtomicBool,
}

/// What only the writer of an [`Index`] needs. Each change borrows it mutably, so changes take turns.
#[derive(Default)]
pub(crate) struct IndexWriter {
    /// How many patterns leave each trie node by each kind of edge.
    edge_users: HashMap<(u64, EdgeKind), u32>,
    /// How many of the table's entries are patterns or internal routes.
    route_entries: usize,
}

enum IndexEntry<R> {
    /// Says that the trie node with this key has a child of this kind.
    Edge(EdgeKind),
    Pattern {
        route: Arc<R>,
        pattern_index: u8,
    },
    Internal(Arc<R>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum EdgeKind {
    Literal,
    Wildcard,
}

// A derived `Clone` would ask for `R: Clone`.
impl<R> Clone for IndexEntry<R> {
    fn clone(&self) -> Self {
        match self {
            Self::Edge(kind) => Self::Edge(*kind),
            Self::Pattern { route, pattern_index } => {
                Self::Pattern { route: route.clone(), pattern_index: *pattern_index }
            }
            Self::Internal(route) => Self::Internal(route.clone()),
        }
    }
}

/// One of the paths under `/fission-function/` that lead to a function.
struct InternalPath {
    key: u64,
    segments: u8,
}

impl<R: IndexedRoute> Index<R> {
    pub(crate) fn new() -> Self {
        Self {
            table: Table::new(),
            seed: fastrand::u64(..),
            routes_with_hostname: AtomicUsize::new(0),
            routes_with_policy: AtomicUsize::new(0),
            patterns_in_trie: AtomicUsize::new(0),
            reservations: ArcSwap::default(),
            has_reservations: AtomicBool::new(false),
        }
    }

    pub(crate) fn set_reservations(&self, reservations: Reservations) {
        self.has_reservations.store(!reservations.is_empty(), Relaxed);
        self.reservations.store(Arc::new(reservations));
    }

    pub(crate) fn find(&self, method: &str, host_header: &str, path: &str) -> Result<Arc<R>, Miss> {
        let found = self.find_as_spelled(method, host_header, path)?;
        // A function that is always given `/` can't misread the path.
        let may_evade =
            self.routes_with_policy.load(Relaxed) > 0 && found.route().rewrite_path(path).len() > 1;
        if may_evade
            && evades_policy(&*found, path, |other| self.find_as_spelled(method, host_header, other).ok())
        {
            return Err(Miss::NotFound);
        }
        Ok(found)
    }

    fn find_as_spelled(&self, method: &str, host_header: &str, path: &str) -> Result<Arc<R>, Miss> {
        let reservations = self.has_reservations.load(Relaxed).then(|| self.reservations.load());
        let owner = reservations.as_ref().and_then(|reservations| reservations.owner_of(host_header, path));
        let path = path::normalize(path);
        let hostname = self.hostname_to_search(host_header);
        let mut search = Search {
            method_index: method_index(method),
            hostname: &hostname,
            path: &path,
            owner,
            best: None,
            miss: Miss::NotFound,
        };

        self.table.read(|table| {
            self.search_one_hostname(table, &mut search);
            // Routes for every hostname rank below those for this one, so they are tried second.
            if search.best.is_none() && !search.hostname.is_empty() {
                search.hostname = "";
                self.search_one_hostname(table, &mut search);
            }
        });

        match search.best {
            Some(best) => Ok(best.route),
            None => Err(search.miss),
        }
    }

    /// The request's hostname in lower case. It is empty while no route has a hostname.
    fn hostname_to_search<'a>(&self, host_header: &'a str) -> Cow<'a, str> {
        if self.routes_with_hostname.load(Relaxed) == 0 {
            return Cow::Borrowed("");
        }
        let name = hostname(host_header);
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            Cow::Owned(name.to_ascii_lowercase())
        } else {
            Cow::Borrowed(name)
        }
    }

    fn search_one_hostname(&self, table: &TableReader<'_, IndexEntry<R>>, search: &mut Search<'_, R>) {
        let root = self.root_key(search.hostname);
        table.for_each(static_key(root, search.path), |entry| search.consider(entry));
        if self.patterns_in_trie.load(Relaxed) > 0 {
            search.descend(table, root, search.path);
        }
    }

    /// Finds the route for a path that starts `/fission-function/<namespace>/<name>` or, failing
    /// that, `/fission-function/<name>`.
    pub(crate) fn find_internal(&self, path: &str) -> Option<Arc<R>> {
        let names = path.strip_prefix("/fission-function/")?;
        let (first, rest) = path::split_first_segment(names);
        let (second, _) = path::split_after_slash(rest);
        // Many clients send the colon before an alias or a version as `%3A`.
        let first = path::normalize(first);
        let second = path::normalize(second);
        self.find_function(Some(&first), &second).or_else(|| self.find_function(None, &first))
    }

    /// Finds the route for a path that starts `/fission-function/<namespace>/<name>`. Unlike
    /// [`find_internal`](Self::find_internal), it never reads the namespace as a function of `default`.
    pub(crate) fn find_in_namespace(&self, namespace: &str, path: &str) -> Result<Arc<R>, NameMiss> {
        let names = path.strip_prefix("/fission-function/").unwrap_or_default();
        let (first, rest) = path::split_first_segment(names);
        if first != namespace {
            return Err(NameMiss::OutsideNamespace(namespace.to_owned()));
        }

        let (name, _) = path::split_after_slash(rest);
        let name = path::normalize(name);
        let found = self.find_function(Some(namespace), &name);
        found.ok_or_else(|| NameMiss::NoFunction(FunctionName::new(namespace, &name)))
    }

    fn find_function(&self, namespace: Option<&str>, name: &str) -> Option<Arc<R>> {
        let key = self.internal_key(namespace, name);
        let namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
        let mut found = None;
        self.table.read(|table| {
            table.for_each(key, |entry| {
                let IndexEntry::Internal(route) = entry else { return };
                let function = route.internal_name();
                let has_name = function.namespace() == namespace && function.name() == name;
                if found.is_none() && has_name && route.is_served() {
                    found = Some(route.clone());
                }
            });
        });
        found
    }

    pub(crate) fn insert(&self, writer: &mut IndexWriter, indexed: &Arc<R>) {
        let route = indexed.route();
        if !route.hostname.is_empty() {
            self.routes_with_hostname.fetch_add(1, Relaxed);
        }
        if route.policy.is_some() {
            self.routes_with_policy.fetch_add(1, Relaxed);
        }
        for (pattern_index, pattern) in route.patterns.iter().enumerate() {
            if pattern.as_static().is_none() {
                self.patterns_in_trie.fetch_add(1, Relaxed);
            }
            let key = self.pattern_key(route, pattern, |node, kind| self.add_edge(writer, node, kind));
            let entry = IndexEntry::Pattern { route: indexed.clone(), pattern_index: pattern_index as u8 };
            self.add_route_entry(writer, key, entry);
        }
    }

    pub(crate) fn remove(&self, writer: &mut IndexWriter, indexed: &Arc<R>) {
        let route = indexed.route();
        if !route.hostname.is_empty() {
            self.routes_with_hostname.fetch_sub(1, Relaxed);
        }
        if route.policy.is_some() {
            self.routes_with_policy.fetch_sub(1, Relaxed);
        }
        for pattern in &route.patterns {
            if pattern.as_static().is_none() {
                self.patterns_in_trie.fetch_sub(1, Relaxed);
            }
            let key = self.pattern_key(route, pattern, |node, kind| self.remove_edge(writer, node, kind));
            self.table.remove(key, |entry| match entry {
                IndexEntry::Pattern { route, .. } => Arc::ptr_eq(route, indexed),
                _ => false,
            });
            writer.route_entries -= 1;
        }
    }

    /// Adds the internal routes of a function or an alias. `bind` joins each of them to its targets.
    pub(crate) fn insert_internal(
        &self,
        writer: &mut IndexWriter,
        name: &FunctionName,
        bind: impl Fn(Route) -> R,
    ) {
        for path in self.internal_paths(name) {
            let route = Arc::new(bind(Route::internal(path.segments)));
            self.add_route_entry(writer, path.key, IndexEntry::Internal(route));
        }
    }

    /// Undoes one call of [`Self::insert_internal`]. A name may have had two, so `is_meant` picks the routes.
    pub(crate) fn remove_internal(
        &self,
        writer: &mut IndexWriter,
        name: &FunctionName,
        is_meant: impl Fn(&R) -> bool,
    ) {
        for path in self.internal_paths(name) {
            self.table.remove(path.key, |entry| match entry {
                IndexEntry::Internal(route) => route.internal_name() == name && is_meant(route),
                _ => false,
            });
            writer.route_entries -= 1;
        }
    }

    fn add_route_entry(&self, writer: &mut IndexWriter, key: u64, entry: IndexEntry<R>) {
        writer.route_entries += 1;
        self.table.reserve(writer.route_entries + writer.edge_users.len());
        self.table.insert(key, entry);
    }

    fn add_edge(&self, writer: &mut IndexWriter, node: u64, kind: EdgeKind) {
        let users = writer.edge_users.entry((node, kind)).or_default();
        *users += 1;
        if *users == 1 {
            self.table.insert(node, IndexEntry::Edge(kind));
        }
    }

    fn remove_edge(&self, writer: &mut IndexWriter, node: u64, kind: EdgeKind) {
        if let Some(users) = writer.edge_users.get_mut(&(node, kind))
            && *users > 1
        {
            *users -= 1;
            return;
        }
        writer.edge_users.remove(&(node, kind));
        self.table.remove(node, |entry| matches!(entry, IndexEntry::Edge(stored) if *stored == kind));
    }

    /// The key of the trie's root for the routes of one hostname.
    fn root_key(&self, hostname: &str) -> u64 {
        if hostname.is_empty() { self.seed } else { child_key(!self.seed, hostname) }
    }

    /// The key of a pattern. Tells `on_edge` each trie node on the way, and how the pattern leaves it.
    fn pattern_key(&self, route: &Route, pattern: &Pattern, mut on_edge: impl FnMut(u64, EdgeKind)) -> u64 {
        let root = self.root_key(&route.hostname);
        if let Some(path) = pattern.as_static() {
            return static_key(root, path);
        }

        let mut node = root;
        for step in pattern.trie_steps() {
            match step {
                TrieStep::Literal(text) => {
                    on_edge(node, EdgeKind::Literal);
                    node = child_key(node, text);
                }
                TrieStep::Wildcard => {
                    on_edge(node, EdgeKind::Wildcard);
                    node = wildcard_child_key(node);
                }
            }
        }
        node
    }

    fn internal_key(&self, namespace: Option<&str>, name: &str) -> u64 {
        let root = self.seed ^ INTERNAL_SALT;
        match namespace {
            Some(namespace) => child_key(child_key(root, namespace), name),
            None => child_key(root, name),
        }
    }

    fn internal_paths(&self, function: &FunctionName) -> Vec<InternalPath> {
        let mut paths = Vec::new();
        if function.namespace() == DEFAULT_NAMESPACE {
            // `/fission-function/<name>`
            paths.push(InternalPath { key: self.internal_key(None, function.name()), segments: 2 });
        }
        // `/fission-function/<namespace>/<name>`
        let key = self.internal_key(Some(function.namespace()), function.name());
        paths.push(InternalPath { key, segments: 3 });
        paths
    }
}

fn child_key(parent: u64, text: &str) -> u64 {
    FixedState::with_seed(parent).hash_one(text)
}

fn wildcard_child_key(parent: u64) -> u64 {
    child_key(parent ^ WILDCARD_SALT, "")
}

fn static_key(root: u64, path: &str) -> u64 {
    child_key(root ^ STATIC_SALT, path)
}

/// One request's search for its route.
struct Search<'a, R> {
    method_index: usize,
    hostname: &'a str,
    path: &'a str,
    /// The namespace that the request's host and path are reserved for.
    owner: Option<&'a str>,
    best: Option<BestMatch<R>>,
    /// The answer if no route is found.
    miss: Miss,
}

struct BestMatch<R> {
    route: Arc<R>,
    extent: Extent,
}

impl<R: IndexedRoute> Search<'_, R> {
    /// Considers the patterns at `node`, and at the nodes below it that `rest_of_path` leads to.
    ///
    /// It recurses no deeper than the trie, which templates limit to 128 levels.
    fn descend(&mut self, table: &TableReader<'_, IndexEntry<R>>, node: u64, rest_of_path: &str) {
        let mut has_literal_child = false;
        let mut has_wildcard_child = false;
        table.for_each(node, |entry| match entry {
            IndexEntry::Edge(EdgeKind::Literal) => has_literal_child = true,
            IndexEntry::Edge(EdgeKind::Wildcard) => has_wildcard_child = true,
            _ => self.consider(entry),
        });

        let Some(after_slash) = rest_of_path.strip_prefix('/') else { return };
        let (segment, after_segment) = path::split_first_segment(after_slash);
        if has_literal_child {
            self.descend(table, child_key(node, segment), after_segment);
        }
        if has_wildcard_child {
            self.descend(table, wildcard_child_key(node), after_segment);
        }
    }

    /// Keeps `entry` if it matches the request and outranks the best match so far.
    fn consider(&mut self, entry: &IndexEntry<R>) {
        let IndexEntry::Pattern { route: candidate, pattern_index } = entry else { return };
        let route = candidate.route();
        let pattern = &route.patterns[usize::from(*pattern_index)];

        // The rank is compared first, since that is cheaper than matching.
        if let Some(best) = &self.best
            && best.route.route().rank(best.extent, route, pattern.extent).is_le()
        {
            return;
        }
        let is_match = *route.hostname == *self.hostname && pattern.matches(self.path);
        if !is_match
            || !candidate.is_served()
            || self.owner.is_some_and(|owner| owner != candidate.namespace())
        {
            return;
        }

        if route.allows(self.method_index) {
            self.best = Some(BestMatch { route: candidate.clone(), extent: pattern.extent });
        } else {
            self.miss = Miss::MethodNotAllowed;
        }
    }
}
