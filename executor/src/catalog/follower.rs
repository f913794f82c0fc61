//! Reads the store for the catalog.
//!
//! A cluster has many secrets and configmaps that are none of our business. So only their metadata is
//! watched, and one is read when an environment or a function comes to refer to it, and again when it
//! changes.
//!
//! Revisions are read once, at the start. From then on this daemon is the only one that writes them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use fissile_resources::{
    ConfigMap, Environment, Error, Event as WatchEvent, Function, FunctionAlias, FunctionRevision,
    FunctionVersion, HttpTrigger, Package, Query, Resource, Secret, Store, Tenancy,
};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::mpsc;

use super::history;
use super::references::{self, ReferenceIndex, SourceName};
use super::update::{Update, changes};
use crate::Name;
use crate::variables::Source;

const PARALLEL_READS: usize = 16;
const READ_RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// One event of one of the watches.
enum Input {
    Environment(WatchEvent<Arc<Environment>>),
    Package(WatchEvent<Arc<Package>>),
    Function(WatchEvent<Arc<Function>>),
    FunctionVersion(WatchEvent<Arc<FunctionVersion>>),
    Alias(WatchEvent<Arc<FunctionAlias>>),
    Route(WatchEvent<Arc<HttpTrigger>>),
    Tenancy(Arc<Tenancy>),
    Metadata(Source, WatchEvent<Version>),
    Serving(ServingSources),
}

/// The secrets and configmaps of the revision that a function has begun to serve.
pub(super) struct ServingSources {
    pub(super) function: Name,
    pub(super) sources: Vec<SourceName>,
}

pub(super) struct Following {
    /// The updates that make up the store's present state.
    pub(super) initial: Vec<Update>,
    /// Those that follow.
    pub(super) updates: BoxStream<'static, Update>,
    pub(super) serving_sources: mpsc::UnboundedSender<ServingSources>,
}

/// All that we keep of a secret's or configmap's metadata.
struct Version {
    name: Name,
    resource_version: String,
}

pub(super) async fn start(store: &Store) -> Following {
    // The metadata is listed before anything is read, so that no later change to what was read is missed.
    let mut watches = vec![
        store.follow_tenancy().map(Input::Tenancy).boxed(),
        watch_metadata::<Secret>(store, Source::Secret),
        watch_metadata::<ConfigMap>(store, Source::ConfigMap),
        store.subscribe().map(Input::Environment).boxed(),
        store.subscribe().map(Input::Package).boxed(),
        store.subscribe().map(Input::Function).boxed(),
        store.subscribe().map(Input::Route).boxed(),
    ];
    // A cluster may lack these CRDs. Their watches then give no listing until someone installs them.
    let mut unlisted = Vec::new();
    for (is_served, watch) in [
        (is_served::<FunctionVersion>(store).await, store.subscribe().map(Input::FunctionVersion).boxed()),
        (is_served::<FunctionAlias>(store).await, store.subscribe().map(Input::Alias).boxed()),
    ] {
        if is_served { watches.push(watch) } else { unlisted.push(watch) }
    }

    let mut follower = Follower::new(store);
    let mut initial = Vec::new();
    for watch in &mut watches {
        if let Some(listing) = watch.next().await {
            initial.extend(follower.handle(listing).await);
        }
    }
    for record in newest_revisions(store).await {
        let function = history::function_of(&record);
        if follower.function_uids.get(&Name::of(&function)).is_some_and(|uid| uid == function.uid()) {
            let sources = references::sources_of_function(&function);
            let serving = ServingSources { function: Name::of(&function), sources };
            initial.extend(follower.handle(Input::Serving(serving)).await);
            initial.push(Update::StoredRevision(record));
        }
    }

    let (serving_sources, mut receiver) = mpsc::unbounded_channel();
    watches.extend(unlisted);
    watches.push(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Input::Serving).boxed());
    let inputs = stream::select_all(watches);
    let batches = stream::unfold((follower, inputs), |(mut follower, mut inputs)| async {
        let input = inputs.next().await?;
        let updates = follower.handle(input).await;
        Some((stream::iter(updates), (follower, inputs)))
    });
    Following { initial, updates: batches.flatten().fuse().boxed(), serving_sources }
}

/// Lists objects, trying until the store answers. `None` if it doesn't have the kind.
async fn list<T: Resource>(store: &Store, query: Query) -> Option<impl Iterator<Item = T> + use<T>> {
    let log = |error: &Error| tracing::warn!("can't list {}: {error}", T::KIND.plural);

    let attempt = || store.list_one_by_one::<T>(&query);
    let outcome = attempt
        .retry(READ_RETRIES)
        .when(|error| !error.is_missing_kind())
        .notify(|error, _| log(error))
        .await;
    outcome.inspect_err(log).ok()
}

async fn is_served<T: Resource>(store: &Store) -> bool {
    list::<T>(store, Query::all().metadata_only()).await.is_some()
}

/// The revision with the highest sequence number of each function, past or present.
async fn newest_revisions(store: &Store) -> impl Iterator<Item = Box<FunctionRevision>> + use<> {
    let mut by_function: HashMap<_, Box<FunctionRevision>> = HashMap::new();
    for record in list::<FunctionRevision>(store, Query::all()).await.into_iter().flatten() {
        let key = (record.namespace().to_owned(), record.spec.function_uid.clone());
        if by_function.get(&key).is_none_or(|newest| newest.spec.sequence <= record.spec.sequence) {
            by_function.insert(key, Box::new(record));
        }
    }
    by_function.into_values()
}

fn watch_metadata<T: Resource>(store: &Store, source: Source) -> BoxStream<'static, Input> {
    let version = |object: T| Version {
        name: Name::of(&object),
        resource_version: object.resource_version().to_owned(),
    };
    let events = store.watch_map(Query::all().metadata_only(), version);
    events.map(move |event| Input::Metadata(source, event)).boxed()
}

struct Follower {
    store: Store,
    of_environments: ReferenceIndex<SourceName>,
    of_functions: ReferenceIndex<SourceName>,
    of_versions: ReferenceIndex<SourceName>,
    /// What the revision that each function serves may need.
    of_serving_revisions: ReferenceIndex<SourceName>,
    function_uids: HashMap<Name, String>,
    /// Each source that something refers to, and the version that the catalog has. `None` if it doesn't
    /// exist.
    versions_read: HashMap<SourceName, Option<String>>,
}

impl Follower {
    fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            of_environments: ReferenceIndex::default(),
            of_functions: ReferenceIndex::default(),
            of_versions: ReferenceIndex::default(),
            of_serving_revisions: ReferenceIndex::default(),
            function_uids: HashMap::new(),
            versions_read: HashMap::new(),
        }
    }

    async fn handle(&mut self, input: Input) -> Vec<Update> {
        match input {
            Input::Package(event) => vec![Update::Package(event)],
            Input::Environment(event) => {
                let affected = index(&mut self.of_environments, &event, references::of_environment);
                self.with_sources(Some(Update::Environment(event)), affected).await
            }
            Input::Function(event) => {
                let mut affected = self.keep_earlier_sources(&event);
                affected.extend(index(&mut self.of_functions, &event, references::sources_of_function));
                self.with_sources(Some(Update::Function(event)), affected).await
            }
            Input::FunctionVersion(event) => {
                let affected = index(&mut self.of_versions, &event, references::sources_of_version);
                self.with_sources(Some(Update::Version(event)), affected).await
            }
            Input::Alias(event) => vec![Update::Alias(event)],
            Input::Tenancy(tenancy) => vec![Update::Tenancy(tenancy)],
            Input::Route(event) => vec![Update::Route(event)],
            Input::Serving(ServingSources { function, .. })
                if !self.function_uids.contains_key(&function) =>
            {
                Vec::new()
            }
            Input::Serving(ServingSources { function, sources }) => {
                let mut affected: HashSet<_> = sources.iter().cloned().collect();
                affected.extend(self.of_serving_revisions.set(&function, sources));
                self.with_sources(None, affected).await
            }
            Input::Metadata(source, event) => {
                let outdated = self.outdated(source, event);
                self.read(outdated).await
            }
        }
    }

    /// A function that changes may go on serving its earlier spec. The catalog says so only later, so that
    /// spec's sources are kept until it has said what serves. Returns the sources of deleted functions.
    fn keep_earlier_sources(&mut self, event: &WatchEvent<Arc<Function>>) -> HashSet<SourceName> {
        let mut released = HashSet::new();
        for (name, function) in changes(event.clone(), self.function_uids.keys()) {
            let Some(function) = function else {
                self.function_uids.remove(&name);
                released.extend(self.of_serving_revisions.set(&name, Vec::new()));
                continue;
            };
            let earlier = self.of_functions.targets_of(&name).iter();
            let kept: HashSet<_> =
                earlier.chain(self.of_serving_revisions.targets_of(&name)).cloned().collect();
            self.of_serving_revisions.set(&name, kept.into_iter().collect());
            self.function_uids.insert(name, function.uid().to_owned());
        }
        released
    }

    /// Puts an update after the sources that it is the first to need, and before the removal of those that
    /// it was the last to need. The catalog may plan between any two, and must not find a source missing.
    async fn with_sources(&mut self, update: Option<Update>, affected: HashSet<SourceName>) -> Vec<Update> {
        let mut unread = Vec::new();
        let mut removals = Vec::new();
        for source in affected {
            let users =
                [&self.of_environments, &self.of_functions, &self.of_versions, &self.of_serving_revisions];
            let is_used = users.iter().any(|users| users.is_used(&source));
            if !is_used {
                self.versions_read.remove(&source);
                removals.push(removal(&source));
            } else if !self.versions_read.contains_key(&source) {
                unread.push(source);
            }
        }

        let mut updates = self.read(unread).await;
        updates.extend(update);
        updates.extend(removals);
        updates
    }

    /// The sources that are in use, and whose version in an event is not the one that was read.
    ///
    /// The event may be older than what was read. Reading again is then needless, but harmless.
    fn outdated(&self, source: Source, event: WatchEvent<Version>) -> Vec<SourceName> {
        let mut seen = HashMap::new();
        match event {
            WatchEvent::Applied(version) => _ = seen.insert(version.name, Some(version.resource_version)),
            WatchEvent::Deleted(version) => _ = seen.insert(version.name, None),
            WatchEvent::Listed(versions) => {
                let in_use = self.versions_read.keys().filter(|used| used.source == source);
                seen.extend(in_use.map(|used| (used.name.clone(), None)));
                seen.extend(
                    versions.into_iter().map(|version| (version.name, Some(version.resource_version))),
                );
            }
        }

        let mut outdated = Vec::new();
        for (name, version) in seen {
            let name = SourceName { source, name };
            if self.versions_read.get(&name).is_some_and(|read| *read != version) {
                outdated.push(name);
            }
        }
        outdated
    }

    async fn read(&mut self, sources: Vec<SourceName>) -> Vec<Update> {
        let store = &self.store;
        let mut reads =
            stream::iter(sources).map(|source| read_source(store, source)).buffered(PARALLEL_READS);
        let mut updates = Vec::new();
        while let Some(SourceRead { source, version, update }) = reads.next().await {
            self.versions_read.insert(source, version);
            updates.push(update);
        }
        updates
    }
}

/// Records what the objects in an event refer to. Returns the sources that they refer to now, or did before.
fn index<T: Resource>(
    index: &mut ReferenceIndex<SourceName>,
    event: &WatchEvent<Arc<T>>,
    sources_of: fn(&T) -> Vec<SourceName>,
) -> HashSet<SourceName> {
    let mut affected = HashSet::new();
    for (user, object) in changes(event.clone(), index.users()) {
        let sources = object.as_deref().map(sources_of).unwrap_or_default();
        affected.extend(sources.iter().cloned());
        affected.extend(index.set(&user, sources));
    }
    affected
}

struct SourceRead {
    source: SourceName,
    version: Option<String>,
    update: Update,
}

async fn read_source(store: &Store, source: SourceName) -> SourceRead {
    let found = match source.source {
        Source::Secret => find(store, &source.name, Update::Secret).await,
        Source::ConfigMap => find(store, &source.name, Update::ConfigMap).await,
    };
    match found {
        Some((version, update)) => SourceRead { source, version: Some(version), update },
        None => SourceRead { update: removal(&source), source, version: None },
    }
}

/// Reads an object, and gives its version and its update.
///
/// It tries until the store answers. To take an outage for a deletion would stop the functions that use it.
/// Until then the catalog gets no other update.
async fn find<T: Resource>(
    store: &Store,
    name: &Name,
    to_update: fn(WatchEvent<Arc<T>>) -> Update,
) -> Option<(String, Update)> {
    // These say that the object can't be decoded, or that no object can have its name or namespace.
    let is_final =
        |error: &Error| matches!(error, Error::Invalid { .. } | Error::Refused { status: 400 | 404, .. });
    let log = |error: &Error| tracing::warn!("can't read {} {name}: {error}", T::KIND);

    let attempt = || store.find::<T>(&name.namespace, &name.name);
    let outcome =
        attempt.retry(READ_RETRIES).when(|error| !is_final(error)).notify(|error, _| log(error)).await;
    let object = outcome.inspect_err(log).ok()??;
    let version = object.resource_version().to_owned();
    Some((version, to_update(WatchEvent::Applied(Arc::new(object)))))
}

fn removal(source: &SourceName) -> Update {
    let Name { namespace, name } = &source.name;
    match source.source {
        Source::Secret => Update::Secret(WatchEvent::Deleted(Arc::new(Secret::named(namespace, name)))),
        Source::ConfigMap => {
            Update::ConfigMap(WatchEvent::Deleted(Arc::new(ConfigMap::named(namespace, name))))
        }
    }
}

#[cfg(test)]
mod tests {
    use fissile_resources::{ByteString, Mount};
    use fissile_test_wait::soon;

    use super::*;

    fn describe(update: &Update) -> String {
        match update {
            Update::Secret(event) => match event {
                WatchEvent::Applied(secret) => {
                    let value = &secret.data.as_ref().unwrap()["key"].0;
                    format!("{}={}", secret.name(), String::from_utf8_lossy(value))
                }
                WatchEvent::Deleted(secret) => format!("no {}", secret.name()),
                WatchEvent::Listed(_) => "all secrets".into(),
            },
            Update::ConfigMap(_) => "configmap".into(),
            Update::Environment(_) => "environment".into(),
            Update::Package(_) => "package".into(),
            Update::Function(_) => "function".into(),
            _ => "other".into(),
        }
    }

    async fn expect(updates: &mut BoxStream<'static, Update>, expected: &[&str]) {
        for expected in expected {
            assert_eq!(describe(&soon(updates.next()).await.unwrap()), *expected);
        }
    }

    fn secret(name: &str, value: &str) -> Secret {
        let data = [("key".to_owned(), ByteString(value.into()))];
        Secret { data: Some(data.into()), ..Secret::named("default", name) }
    }

    fn function(name: &str, secret: &str) -> Function {
        let mut function = Function::named("default", name);
        function.spec.secrets = vec![Mount::new("default", secret)];
        function
    }

    #[tokio::test]
    async fn a_secret_is_read_only_while_something_refers_to_it() {
        let store = Store::in_memory();
        for name in ["old", "new", "unrelated"] {
            store.create(&secret(name, "1")).await.unwrap();
        }
        store.create(&function("f", "old")).await.unwrap();
        let Following { initial, mut updates, serving_sources } = start(&store).await;
        let initial: Vec<_> = initial.iter().map(describe).collect();
        assert_eq!(
            initial,
            ["other", "environment", "package", "old=1", "function", "other", "other", "other"]
        );

        store.replace(&secret("unrelated", "2")).await.unwrap();
        store.replace(&secret("old", "2")).await.unwrap();
        expect(&mut updates, &["old=2"]).await;

        let repoint = |function: &mut Function| function.spec.secrets[0].name = "new".into();
        store.update("default", "f", repoint).await.unwrap();
        expect(&mut updates, &["new=1", "function"]).await;

        // The earlier revision serves until the new one has loaded, and must get its secret's changes.
        store.replace(&secret("old", "2.5")).await.unwrap();
        expect(&mut updates, &["old=2.5"]).await;
        let sources = references::sources_of_function(&function("f", "new"));
        serving_sources.send(ServingSources { function: Name::new("default", "f"), sources }).unwrap();
        expect(&mut updates, &["no old"]).await;

        store.replace(&secret("old", "3")).await.unwrap();
        store.delete::<Secret>("default", "new").await.unwrap();
        expect(&mut updates, &["no new"]).await;
        store.create(&secret("new", "4")).await.unwrap();
        expect(&mut updates, &["new=4"]).await;
    }

    #[tokio::test]
    async fn a_secret_stays_until_its_last_user_goes() {
        let store = Store::in_memory();
        store.create(&secret("shared", "1")).await.unwrap();
        let mut updates = start(&store).await.updates;

        let mut environment = Environment::named("default", "python");
        environment.spec.runtime.container =
            serde_json::json!({"envFrom": [{"secretRef": {"name": "shared"}}]});
        store.create(&environment).await.unwrap();
        expect(&mut updates, &["shared=1", "environment"]).await;
        store.create(&function("f", "shared")).await.unwrap();
        expect(&mut updates, &["function"]).await;

        store.delete::<Environment>("default", "python").await.unwrap();
        expect(&mut updates, &["environment"]).await;
        store.delete::<Function>("default", "f").await.unwrap();
        expect(&mut updates, &["function", "no shared"]).await;
    }

    #[tokio::test]
    async fn a_new_listing_shows_the_changes_that_were_missed() {
        let source = |name| SourceName { source: Source::Secret, name: Name::of(&secret(name, "")) };
        let version =
            |name, version: &str| Version { name: source(name).name, resource_version: version.into() };
        let read = [("same", Some("1")), ("changed", Some("1")), ("deleted", Some("1")), ("created", None)];
        let follower = Follower {
            versions_read: read.map(|(name, version)| (source(name), version.map(String::from))).into(),
            ..Follower::new(&Store::in_memory())
        };

        let listing = vec![
            version("same", "1"),
            version("changed", "2"),
            version("created", "3"),
            version("unused", "4"),
        ];
        let outdated = follower.outdated(Source::Secret, WatchEvent::Listed(listing));
        assert_eq!(
            HashSet::from_iter(outdated),
            HashSet::from(["changed", "deleted", "created"].map(source))
        );
    }
}
