//! Follows functions and what belongs to them, and reconciles each function once its changes have settled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_builder::{current_build_status, owning_version};
use fissile_executor::Name;
use fissile_resources::{
    CanaryConfig, Event, Function, FunctionAlias, FunctionVersion, HttpTrigger, KubernetesWatchTrigger,
    MessageQueueTrigger, Package, Resource, Store, TimeTrigger, Versioning,
};
use futures_util::StreamExt;
use tokio_util::time::{DelayQueue, delay_queue};

use super::draft::package_name;
use super::index::{Index, Update};
use super::pins::PinsVersions;
use super::reconcile::{FunctionState, reconcile};

/// The wait after a change that is known to be whole.
const SHORT_SETTLE: Duration = Duration::from_millis(100);
/// The wait after a change that may be the first of a deploy's two writes.
const LONG_SETTLE: Duration = Duration::from_secs(2);
/// The wait before other work. It leaves a publisher the time to make its version's package itself.
const UPKEEP_DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// The leader's task, which never ends. It does nothing while the cluster lacks the CRD of versions.
pub(crate) async fn run(store: Store) {
    let mut function_events = store.subscribe();
    let mut package_events = store.subscribe();
    let mut version_events = store.subscribe();
    let mut alias_events = store.subscribe();
    let mut route_events = store.subscribe();
    let mut timer_events = store.subscribe();
    let mut queue_events = store.subscribe();
    let mut watch_events = store.subscribe();
    let mut canary_events = store.subscribe();

    let mut controller = Controller::new();
    loop {
        let is_listed = controller.is_listed();
        tokio::select! {
            // Every event that has come is applied before a function is judged to have settled.
            biased;
            Some(event) = function_events.next() => controller.on_function_event(event),
            Some(event) = package_events.next() => controller.on_package_event(event),
            Some(event) = version_events.next() => controller.on_version_event(event),
            Some(event) = alias_events.next() => controller.on_alias_event(event),
            Some(event) = route_events.next() => controller.on_pin_event(event, |pins| &mut pins.routes),
            Some(event) = timer_events.next() => controller.on_pin_event(event, |pins| &mut pins.timers),
            Some(event) = queue_events.next() => controller.on_pin_event(event, |pins| &mut pins.queues),
            Some(event) = watch_events.next() => controller.on_pin_event(event, |pins| &mut pins.watches),
            Some(event) = canary_events.next() => controller.on_pin_event(event, |pins| &mut pins.canaries),
            Some(due) = controller.queue.next(), if is_listed => {
                controller.on_due(&store, due.into_inner()).await;
            }
            else => return,
        }
    }
}

struct Controller {
    /// Those that publish automatically refer to their packages.
    functions: Index<Function>,
    packages: Index<Package>,
    /// Versions and aliases refer to their functions.
    versions: Index<FunctionVersion>,
    aliases: Index<FunctionAlias>,
    pins: Pins,
    /// The functions that wait to be reconciled.
    queue: DelayQueue<Name>,
    queue_keys: HashMap<Name, delay_queue::Key>,
}

/// The objects that refer to versions. They only spare reads: the store is asked before any deletion.
struct Pins {
    functions: Index<Function>,
    aliases: Index<FunctionAlias>,
    routes: Index<HttpTrigger>,
    timers: Index<TimeTrigger>,
    queues: Index<MessageQueueTrigger>,
    watches: Index<KubernetesWatchTrigger>,
    canaries: Index<CanaryConfig>,
}

impl Pins {
    fn contains(&self, version: &Name) -> bool {
        self.functions.is_referred_to(version)
            || self.aliases.is_referred_to(version)
            || self.routes.is_referred_to(version)
            || self.timers.is_referred_to(version)
            || self.queues.is_referred_to(version)
            || self.watches.is_referred_to(version)
            || self.canaries.is_referred_to(version)
    }
}

impl Controller {
    fn new() -> Self {
        Self {
            functions: Index::new(|function| {
                Vec::from_iter(package_name(function).filter(|_| is_automatic(function)))
            }),
            packages: Index::new(|_| Vec::new()),
            versions: Index::new(|version| vec![&version.spec.function_name]),
            aliases: Index::new(|alias| vec![&alias.spec.function_name]),
            pins: Pins {
                functions: Index::new(PinsVersions::pinned_versions),
                aliases: Index::new(PinsVersions::pinned_versions),
                routes: Index::new(PinsVersions::pinned_versions),
                timers: Index::new(PinsVersions::pinned_versions),
                queues: Index::new(PinsVersions::pinned_versions),
                watches: Index::new(PinsVersions::pinned_versions),
                canaries: Index::new(PinsVersions::pinned_versions),
            },
            queue: DelayQueue::new(),
            queue_keys: HashMap::new(),
        }
    }

    fn is_listed(&self) -> bool {
        self.functions.is_listed() && self.packages.is_listed() && self.versions.is_listed()
    }

    fn on_function_event(&mut self, event: Event<Arc<Function>>) {
        for Update { name, old, new } in self.functions.apply(event.clone()) {
            let Some(new) = new else { continue };
            let is_unchanged = old.is_some_and(|old| has_same_settings(&old, &new));
            let needs_care = new.spec.versioning.is_some()
                || self.versions.is_referred_to(&name)
                || self.aliases.is_referred_to(&name);
            if needs_care && !is_unchanged {
                self.restart_settling(&new);
            }
        }
        self.on_pin_event(event, |pins| &mut pins.functions);
    }

    fn on_package_event(&mut self, event: Event<Arc<Package>>) {
        for Update { name, old, new } in self.packages.apply(event) {
            match (old, new) {
                (Some(old), Some(new)) if has_same_code(&old, &new) => {}
                (_, Some(_)) => {
                    let users: Vec<_> = self.functions.referring_to(&name).cloned().collect();
                    for function in users {
                        self.restart_settling(&function);
                    }
                }
                (old, None) => {
                    if let Some(version) = old.as_deref().and_then(owning_version) {
                        self.schedule_function_of(&name.sibling(&version.name));
                    }
                }
            }
        }
    }

    fn on_version_event(&mut self, event: Event<Arc<FunctionVersion>>) {
        for Update { name, old, new } in self.versions.apply(event) {
            if let Some(version) = new.or(old) {
                self.schedule(name.sibling(&version.spec.function_name), UPKEEP_DELAY);
            }
        }
    }

    fn on_alias_event(&mut self, event: Event<Arc<FunctionAlias>>) {
        for Update { name, old, new } in self.aliases.apply(event.clone()) {
            if let Some(alias) = new.or(old) {
                self.schedule(name.sibling(&alias.spec.function_name), UPKEEP_DELAY);
            }
        }
        self.on_pin_event(event, |pins| &mut pins.aliases);
    }

    /// A version that has lost a pin may be due for collection.
    fn on_pin_event<T: Resource>(&mut self, event: Event<Arc<T>>, index_of: fn(&mut Pins) -> &mut Index<T>) {
        let index = index_of(&mut self.pins);
        let mut released = Vec::new();
        for update in index.apply(event) {
            let former_pins = index.references_of(update.old.as_deref());
            released.extend(former_pins.into_iter().filter(|version| !index.is_referred_to(version)));
        }
        for version in released {
            self.schedule_function_of(&version);
        }
    }

    fn schedule_function_of(&mut self, version: &Name) {
        if let Some(known) = self.versions.get(version) {
            self.schedule(version.sibling(&known.spec.function_name), UPKEEP_DELAY);
        }
    }

    /// Leaves a function that waits already as it is, so that its settling is never cut short.
    fn schedule(&mut self, function: Name, delay: Duration) {
        if !self.queue_keys.contains_key(&function) {
            let key = self.queue.insert(function.clone(), delay);
            self.queue_keys.insert(function, key);
        }
    }

    fn restart_settling(&mut self, function: &Function) {
        let name = Name::of(function);
        let is_first_version = !self.versions.is_referred_to(&name) && self.versions.is_listed();
        let is_whole = is_first_version || self.names_last_package_write(function);
        if let Some(key) = self.queue_keys.remove(&name) {
            self.queue.remove(&key);
        }
        self.schedule(name, if is_whole { SHORT_SETTLE } else { LONG_SETTLE });
    }

    /// Whether the function was written after its package's last change, by the client that made that.
    fn names_last_package_write(&self, function: &Function) -> bool {
        self.package_of(function)
            .is_some_and(|package| package.generation_known_to(function) == Some(package.generation()))
    }

    fn package_of(&self, function: &Function) -> Option<&Package> {
        let name = Name::new(function.namespace(), package_name(function)?);
        self.packages.get(&name).map(Arc::as_ref)
    }

    async fn on_due(&mut self, store: &Store, name: Name) {
        self.queue_keys.remove(&name);
        let Some(function) = self.functions.get(&name) else { return };

        let mut versions: Vec<_> = self.versions.referring_to(&name).map(Arc::as_ref).collect();
        versions.sort_by_key(|version| version.spec.sequence);
        let highest_sequence = versions.last().map_or(0, |version| version.spec.sequence);
        versions.retain(|version| version.spec.function_uid == function.uid());
        let state = FunctionState {
            function,
            package: self.package_of(function),
            versions,
            highest_sequence,
            aliases: self.aliases.referring_to(&name).map(Arc::as_ref).collect(),
            packages: &self.packages,
            is_pinned: &|version| self.pins.contains(&Name::of(version)),
        };

        if let Err(error) = reconcile(store, &state).await {
            tracing::warn!(function = %name, "can't bring its versions up to date: {error}");
            self.schedule(name, RETRY_DELAY);
        }
    }
}

fn is_automatic(function: &Function) -> bool {
    function.spec.versioning.as_deref().is_some_and(Versioning::is_automatic)
}

/// True for the many writes that change only the status.
fn has_same_settings(old: &Function, new: &Function) -> bool {
    old.uid() == new.uid()
        && old.generation() == new.generation()
        && old.metadata.annotations == new.metadata.annotations
}

/// True for the many writes that change only a build's log.
fn has_same_code(old: &Package, new: &Package) -> bool {
    old.uid() == new.uid()
        && old.generation() == new.generation()
        && old.annotation(Package::AWAITED_FUNCTIONS) == new.annotation(Package::AWAITED_FUNCTIONS)
        && current_build_status(old) == current_build_status(new)
}
