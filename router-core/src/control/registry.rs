//! Owns a router's routes, functions, aliases and endpoints, and applies changes to them.
//!
//! Requests reach them only through the index, which they read without a lock.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::{
    aliases::Aliases,
    change::{Change, Refusal},
    namespaces::Namespaces,
    snapshot::{SnapshotContents, SnapshotScope},
};
use crate::{
    admission::{
        bound_route::BoundRoute,
        context::{Limits, RouterContext},
        endpoint::Endpoint,
        function::{Function, Notice},
        notice_queue::NoticeQueue,
    },
    matching::{
        expression::ExpressionCache,
        index::{Index, IndexWriter},
    },
    shared::{
        fault::Fault,
        function_name::FunctionName,
        headers::header_value,
        spec::{AliasSpec, EndpointSpec, FunctionSpec, RouteSpec},
        start_failure::StartFailure,
    },
};

pub(crate) struct Registry {
    pub(crate) index: Index<BoundRoute>,
    pub(crate) context: Arc<RouterContext>,
    #[cfg(feature = "access")]
    pub(crate) policies: super::policies::Policies,
    pub(super) notices: Arc<NoticeQueue<Notice>>,
    /// It is locked only under `writer`.
    namespaces: Mutex<Namespaces>,
    /// Those that exist, and those that only a route or an alias names.
    functions: DashMap<FunctionName, Arc<Function>>,
    /// Open and draining ones, by id.
    endpoints: DashMap<String, RegisteredEndpoint>,
    /// Hashes an endpoint's id to its place in its function's order. Each router has its own seed, so
    /// routers prefer different instances.
    endpoint_order: RandomState,
    /// Held for every change to the registry, so that changes take turns.
    writer: Mutex<RegistryWriter>,
}

#[derive(Clone)]
struct RegisteredEndpoint {
    endpoint: Arc<Endpoint>,
    function: Arc<Function>,
}

/// The state that only changes need.
#[derive(Default)]
struct RegistryWriter {
    routes: HashMap<Arc<str>, Arc<BoundRoute>>,
    aliases: Aliases,
    /// How many targets of routes and aliases name each function.
    target_counts: HashMap<FunctionName, usize>,
    index: IndexWriter,
    expressions: ExpressionCache,
    next_endpoint_serial: u64,
}

impl Registry {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            index: Index::new(),
            context: Arc::new(RouterContext::new(limits)),
            #[cfg(feature = "access")]
            policies: Default::default(),
            notices: Arc::new(NoticeQueue::new()),
            namespaces: Mutex::default(),
            functions: DashMap::new(),
            endpoints: DashMap::new(),
            endpoint_order: RandomState::new(),
            writer: Mutex::default(),
        }
    }

    pub(crate) fn routes(&self) -> Vec<Arc<BoundRoute>> {
        self.writer.lock().routes.values().cloned().collect()
    }

    pub(crate) fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.endpoints.iter().map(|registered| registered.endpoint.clone()).collect()
    }

    pub(crate) fn close_all_streams(&self) {
        for endpoint in self.endpoints() {
            endpoint.streams.order_close();
        }
    }

    /// The length of each queue that has ever been used.
    pub(crate) fn queue_depths(&self) -> Vec<(FunctionName, usize)> {
        let functions = self.functions.iter().filter(|function| function.queue.was_ever_used());
        functions.map(|function| (function.name.clone(), function.queue.held())).collect()
    }

    /// The function, if it has been put and not removed since.
    pub(crate) fn existing_function(&self, name: &FunctionName) -> Option<Arc<Function>> {
        let function = self.functions.get(name)?;
        function.exists().then(|| function.clone())
    }

    fn get_or_add_function(&self, name: &FunctionName) -> Arc<Function> {
        let new_function = || {
            let namespace = self.namespaces.lock().count_of(name.namespace());
            Arc::new(Function::new(name.clone(), self.context.clone(), namespace, self.notices.clone()))
        };
        self.functions.entry(name.clone()).or_insert_with(new_function).clone()
    }

    fn find_endpoint(&self, id: &str) -> Option<RegisteredEndpoint> {
        self.endpoints.get(id).map(|registered| registered.clone())
    }

    pub(crate) fn apply(&self, changes: impl IntoIterator<Item = Change>) -> Vec<Refusal> {
        self.apply_all(&mut self.writer.lock(), changes)
    }

    /// Applies a snapshot, and removes whatever it doesn't put from its scope.
    pub(crate) fn replace(&self, snapshot: Vec<Change>, scope: &dyn SnapshotScope) -> Vec<Refusal> {
        let mut writer = self.writer.lock();
        let kept = SnapshotContents::of(&snapshot, scope);

        // Stale endpoints go before the puts, so that no held request is given a dead address. Old
        // failures are cleared before that, so that requests wait meanwhile and don't fail.
        let mut before = self.stale_failures(&kept);
        before.extend(self.stale_endpoints(&kept));
        // The rest goes after the puts, so whatever is in both states is served throughout.
        let mut after = writer.stale_routes(&kept);
        after.extend(writer.stale_aliases(&kept));
        after.extend(self.stale_functions(&kept));
        after.extend(self.namespaces.lock().stale(&kept));
        #[cfg(feature = "access")]
        after.extend(self.policies.stale(&kept));

        let refusals = self.apply_all(&mut writer, before.into_iter().chain(snapshot).chain(after));
        self.notices.push(Notice::SnapshotApplied);
        refusals
    }

    fn stale_failures(&self, kept: &SnapshotContents<'_>) -> Vec<Change> {
        let mut changes = Vec::new();
        for function in &self.functions {
            let name = &function.name;
            if function.view().start_failure.is_some()
                && kept.drops_failure_of(name)
                && !kept.drops_function(name)
            {
                changes.push(Change::SetFailure(name.clone(), None));
            }
        }
        changes
    }

    fn stale_endpoints(&self, kept: &SnapshotContents<'_>) -> Vec<Change> {
        let stale =
            self.endpoints.iter().filter(|entry| kept.drops_endpoint(entry.key(), &entry.function.name));
        stale.map(|entry| Change::DrainEndpoint(entry.key().clone())).collect()
    }

    fn stale_functions(&self, kept: &SnapshotContents<'_>) -> Vec<Change> {
        let existing = self.functions.iter().filter(|function| function.exists());
        let stale = existing.filter(|function| kept.drops_function(&function.name));
        stale.map(|function| Change::RemoveFunction(function.name.clone())).collect()
    }

    fn apply_all(
        &self,
        writer: &mut RegistryWriter,
        changes: impl IntoIterator<Item = Change>,
    ) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        for change in changes {
            // A run of changes to namespaces shares one update, which comes before the routes that follow them.
            if !matches!(change, Change::PutNamespace(_) | Change::RemoveNamespace(_)) {
                self.update_reservations();
            }
            if let Err(refusal) = self.apply_one(writer, change) {
                refusals.push(refusal);
            }
        }
        self.update_reservations();
        refusals
    }

    fn update_reservations(&self) {
        if let Some(reservations) = self.namespaces.lock().take_changed_reservations() {
            self.index.set_reservations(reservations);
        }
    }

    fn apply_one(&self, writer: &mut RegistryWriter, change: Change) -> Result<(), Refusal> {
        match change {
            Change::PutFunction(spec) => {
                let subject = spec.name.to_string();
                self.put_function(writer, spec).map_err(|fault| Refusal { subject, fault })?;
            }
            Change::RemoveFunction(name) => self.remove_function(writer, &name),
            Change::PutAlias(spec) => {
                let name = spec.name.clone();
                if let Err(fault) = self.put_alias(writer, spec) {
                    // As with a route, a refused update must not leave the old targets in service.
                    self.remove_alias(writer, &name);
                    return Err(Refusal { subject: name.to_string(), fault });
                }
            }
            Change::RemoveAlias(name) => self.remove_alias(writer, &name),
            Change::PutRoute(spec) => {
                if let Err(fault) = self.put_route(writer, &spec) {
                    // A refused update must not leave the route's old version in service.
                    self.remove_route(writer, &spec.id);
                    return Err(Refusal { subject: spec.id, fault });
                }
            }
            Change::RemoveRoute(id) => self.remove_route(writer, &id),
            #[cfg(feature = "access")]
            Change::PutPolicy(spec) => self.policies.put(*spec)?,
            #[cfg(feature = "access")]
            Change::RemovePolicy(id) => self.policies.remove(&id),
            Change::PutNamespace(spec) => self.namespaces.lock().put(spec),
            Change::RemoveNamespace(name) => self.namespaces.lock().remove(&name),
            Change::PutEndpoint(spec) => {
                self.put_endpoint(writer, &spec).map_err(|fault| Refusal { subject: spec.id, fault })?;
            }
            Change::DrainEndpoint(id) => match self.find_endpoint(&id) {
                Some(registered) => self.drain(registered.endpoint, &registered.function),
                None => self.notices.push(Notice::UnknownEndpointDrained(id)),
            },
            Change::CloseStreams(id) => {
                if let Some(registered) = self.find_endpoint(&id) {
                    // The drain comes first, so that a caller who reconnects at once gets another endpoint.
                    self.drain(registered.endpoint.clone(), &registered.function);
                    registered.endpoint.streams.order_close();
                }
            }
            Change::SetFailure(name, failure) => self.set_start_failure(&name, failure),
        }
        Ok(())
    }

    fn put_function(&self, writer: &mut RegistryWriter, mut spec: FunctionSpec) -> Result<(), Fault> {
        for sent_in_header in [spec.name.namespace(), spec.name.name(), &spec.uid, &spec.resource_version] {
            header_value(sent_in_header)?;
        }

        let function = self.get_or_add_function(&spec.name);
        // The names are equal. This keeps one copy of the text in memory.
        spec.name = function.name.clone();
        function.edit_view(|view| view.spec = Arc::new(spec));

        if !function.exists() {
            function.set_exists(true);
            let bind = |route| BoundRoute::internal(route, function.clone());
            self.index.insert_internal(&mut writer.index, &function.name, bind);
        }
        Ok(())
    }

    fn remove_function(&self, writer: &mut RegistryWriter, name: &FunctionName) {
        let Some(function) = self.existing_function(name) else { return };
        function.set_exists(false);
        self.index.remove_internal(&mut writer.index, name, |bound| bound.alias.is_none());

        for endpoint in &function.view().endpoints {
            self.drain(endpoint.clone(), &function);
        }
        function.edit_view(|view| view.start_failure = None);
        function.serve_waiters();

        // A function that a route names is kept, so that the route is served again if it comes back.
        if !writer.target_counts.contains_key(name) {
            self.functions.remove(name);
        }
    }

    fn set_start_failure(&self, name: &FunctionName, failure: Option<StartFailure>) {
        if let Some(function) = self.existing_function(name) {
            function.edit_view(|view| view.start_failure = failure);
            function.serve_waiters();
        }
    }

    fn put_alias(&self, writer: &mut RegistryWriter, spec: AliasSpec) -> Result<(), Fault> {
        if spec.name.qualifier().is_none() {
            return Err(Fault::UnqualifiedAlias);
        }
        if spec.targets.iter().all(|(_, weight)| *weight == 0) {
            return Err(Fault::NoWeight);
        }
        if writer.aliases.get(&spec.name) == Some(&spec) {
            return Ok(());
        }

        let alias = Arc::new(spec);
        let functions: Vec<_> = alias
            .targets
            .iter()
            .map(|(name, _)| self.retain_target(&mut writer.target_counts, name))
            .collect();
        // The new internal routes go in before the old ones go out, so that no request finds neither.
        let bind = |route| BoundRoute::internal_of_alias(route, alias.clone(), &functions);
        self.index.insert_internal(&mut writer.index, &alias.name, bind);
        let replaced = writer.aliases.insert(alias.clone());

        self.recompile_routes_naming(writer, &alias.name);
        if let Some(replaced) = replaced {
            self.unbind_alias(writer, &replaced);
        }
        Ok(())
    }

    fn remove_alias(&self, writer: &mut RegistryWriter, name: &FunctionName) {
        let Some(alias) = writer.aliases.remove(name) else { return };
        self.recompile_routes_naming(writer, name);
        self.unbind_alias(writer, &alias);
    }

    /// Removes the internal routes that were made for this very spec, and lets go of its functions.
    fn unbind_alias(&self, writer: &mut RegistryWriter, alias: &Arc<AliasSpec>) {
        let is_its_own = |bound: &BoundRoute| bound.alias.as_ref().is_some_and(|own| Arc::ptr_eq(own, alias));
        self.index.remove_internal(&mut writer.index, &alias.name, is_its_own);
        for (name, _) in &alias.targets {
            self.release_target(writer, name);
        }
    }

    fn recompile_routes_naming(&self, writer: &mut RegistryWriter, alias: &FunctionName) {
        for route in writer.aliases.routes_naming(alias) {
            // The route has compiled before and every alias has a weight, so this can't fail.
            _ = self.put_route(writer, &route);
        }
    }

    fn put_route(&self, writer: &mut RegistryWriter, spec: &RouteSpec) -> Result<(), Fault> {
        let resolved = writer.aliases.resolve(spec);
        let find_function = |name: &FunctionName| self.retain_target(&mut writer.target_counts, name);
        let bound =
            BoundRoute::compile(resolved.as_ref().unwrap_or(spec), &mut writer.expressions, find_function)?;
        let bound = Arc::new(bound);

        // The new version goes in before the old one goes out, so that no request finds neither.
        self.index.insert(&mut writer.index, &bound);
        self.remove_route(writer, &spec.id);
        writer.routes.insert(bound.route.id.clone(), bound);
        writer.aliases.track_route(spec);
        Ok(())
    }

    fn remove_route(&self, writer: &mut RegistryWriter, id: &str) {
        let Some(bound) = writer.routes.remove(id) else { return };
        self.index.remove(&mut writer.index, &bound);
        writer.aliases.forget_route(id);
        for target in &bound.targets {
            self.release_target(writer, &target.function.name);
        }
    }

    /// The function of this name, which is kept until it is released, whether or not it exists.
    fn retain_target(
        &self,
        target_counts: &mut HashMap<FunctionName, usize>,
        name: &FunctionName,
    ) -> Arc<Function> {
        let function = self.get_or_add_function(name);
        *target_counts.entry(function.name.clone()).or_default() += 1;
        function
    }

    fn release_target(&self, writer: &mut RegistryWriter, name: &FunctionName) {
        match writer.target_counts.get_mut(name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                writer.target_counts.remove(name);
                self.functions.remove_if(name, |_, function| !function.exists());
            }
        }
    }

    fn put_endpoint(&self, writer: &mut RegistryWriter, spec: &EndpointSpec) -> Result<(), Fault> {
        let Some(function) = self.existing_function(&spec.function) else {
            return Err(Fault::UnknownFunction(spec.function.clone()));
        };
        let endpoint = match self.find_endpoint(&spec.id) {
            Some(registered) => registered.endpoint,
            None => {
                writer.next_endpoint_serial += 1;
                Arc::new(Endpoint::new(spec, writer.next_endpoint_serial)?)
            }
        };
        if endpoint.address != spec.address || endpoint.function != spec.function {
            return Err(Fault::IdReused);
        }

        // Even a known endpoint is new to a function that was removed and put again.
        let is_listed = function.view().endpoints.iter().any(|listed| Arc::ptr_eq(listed, &endpoint));
        if !is_listed {
            self.add_endpoint(&endpoint, &function);
        }

        endpoint.streams.withdraw_close_order();
        let is_decrease = endpoint.set_slots(spec.slots);
        if is_decrease {
            self.notices.push(Notice::CheckEndpoint(endpoint));
        }
        function.serve_waiters();
        Ok(())
    }

    fn add_endpoint(&self, endpoint: &Arc<Endpoint>, function: &Arc<Function>) {
        let rank = |endpoint: &Endpoint| self.endpoint_order.hash_one(&endpoint.id);
        function.edit_view(|view| {
            let position = view.endpoints.partition_point(|other| rank(other) < rank(endpoint));
            view.endpoints.insert(position, endpoint.clone());
        });
        let registered = RegisteredEndpoint { endpoint: endpoint.clone(), function: function.clone() };
        self.endpoints.insert(endpoint.id.clone(), registered);
    }

    fn drain(&self, endpoint: Arc<Endpoint>, function: &Function) {
        endpoint.slots.close();
        self.notices.push(Notice::CheckEndpoint(endpoint));
        // It may have been the last open endpoint of a function that can't start another.
        function.serve_waiters();
    }

    /// Returns whether the endpoint takes no more requests and has none.
    ///
    /// If so, and the control plane has drained it, it is forgotten. A single-use endpoint that is only
    /// used up is remembered, so that putting it again can't give it a second request.
    pub(super) fn finish_drain(&self, endpoint: &Arc<Endpoint>) -> bool {
        // The lock keeps a put from reopening the endpoint while we forget it.
        let _writer = self.writer.lock();
        let state = endpoint.slots.state();
        let Some(registered) = self.find_endpoint(&endpoint.id) else { return false };
        // The id may have been forgotten and put again since the notice was sent.
        if !Arc::ptr_eq(&registered.endpoint, endpoint) {
            return false;
        }
        if state.is_open() || !endpoint.is_idle() {
            return false;
        }

        if state.is_closed() {
            self.endpoints.remove(&endpoint.id);
            registered
                .function
                .edit_view(|view| view.endpoints.retain(|listed| !Arc::ptr_eq(listed, endpoint)));
        }
        // A single-use slot may have been put back unused since we read the state, which reopens it.
        !endpoint.is_open()
    }
}

impl RegistryWriter {
    fn stale_routes(&self, kept: &SnapshotContents<'_>) -> Vec<Change> {
        let stale = self.routes.keys().filter(|id| kept.drops_route(id));
        stale.map(|id| Change::RemoveRoute(id.to_string())).collect()
    }

    fn stale_aliases(&self, kept: &SnapshotContents<'_>) -> Vec<Change> {
        let stale = self.aliases.names().filter(|name| kept.drops_alias(name));
        stale.map(|name| Change::RemoveAlias(name.clone())).collect()
    }
}
