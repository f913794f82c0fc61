//! [`Store`]: typed reads, writes and watches on top of a [`Backend`].

use std::{fmt, path::Path, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch::Receiver;
use tokio_stream::wrappers::WatchStream;

use super::{
    backend::{Backend, Deletion, Mode},
    cache::Caches,
    embedded::{Embedded, OpenError},
    kubernetes::Kubernetes,
    listed_namespaces::ListedNamespaces,
    watch::{self, Event, RawEvent},
};
use crate::{Error, Query, Resource, Tenancy, resource::meta_text};

/// How an update that met a conflict is tried again. The jitter keeps two writers from meeting again.
const CONFLICT_RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(2))
    .with_max_delay(Duration::from_millis(40))
    .with_jitter()
    .with_max_times(29);

/// The part of an object that an update writes.
#[derive(Clone, Copy)]
enum Part {
    AllButStatus,
    Status,
}

/// A handle to a store. Clones share it.
///
/// A store doesn't validate specs: the API in front of it does.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    caches: Arc<Caches>,
    tenancy: Receiver<Arc<Tenancy>>,
    /// Set if the store can read only these namespaces.
    listed_namespaces: Option<Arc<[String]>>,
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Store")
    }
}

impl Store {
    /// Wraps any backend.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, caches: Arc::default(), tenancy: Tenancy::default().fixed(), listed_namespaces: None }
    }

    /// Opens or creates the embedded store in this file, for this process alone.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Ok(Self::new(Arc::new(Embedded::open(path)?)))
    }

    /// An empty embedded store that keeps nothing on disk.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(Embedded::in_memory()))
    }

    /// The store behind a Kubernetes API: a cluster's, or a local daemon's.
    pub fn kubernetes(client: kube::Client) -> Self {
        Self::new(Arc::new(Kubernetes::new(client)))
    }

    /// The same store, for a client that has rights only in these namespaces. It answers a query of all
    /// namespaces from each of these in turn, and takes one that it may not read for empty.
    #[must_use]
    pub fn within(self, namespaces: Arc<[String]>) -> Self {
        let backend = Arc::new(ListedNamespaces::new(self.backend, namespaces.clone()));
        Self { listed_namespaces: Some(namespaces), ..Self::new(backend) }
    }

    /// The namespaces that the store is [limited to](Self::within), if it is. An object in any other may exist
    /// although no list has it.
    pub fn listed_namespaces(&self) -> Option<&[String]> {
        self.listed_namespaces.as_deref()
    }

    /// The same store, whose watches of all namespaces report only the served ones, and list again when those
    /// change. Reads are not narrowed, so read an object before you destroy anything for its absence.
    #[must_use]
    pub fn with_tenancy(self, tenancy: Receiver<Arc<Tenancy>>) -> Self {
        Self { tenancy, caches: Arc::default(), ..self }
    }

    /// The operator's present settings for namespaces.
    pub fn tenancy(&self) -> Arc<Tenancy> {
        self.tenancy.borrow().clone()
    }

    /// Gives those settings at once, and again after each change. It never ends.
    pub fn follow_tenancy(&self) -> BoxStream<'static, Arc<Tenancy>> {
        WatchStream::new(self.tenancy.clone()).chain(stream::pending()).boxed()
    }

    /// The same store, on JSON.
    pub fn raw(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Reads one object.
    pub async fn get<T: Resource>(&self, namespace: &str, name: &str) -> Result<T, Error> {
        typed(&self.backend.get(T::KIND, namespace, name).await?)
    }

    /// Reads one object that may not exist.
    pub async fn find<T: Resource>(&self, namespace: &str, name: &str) -> Result<Option<T>, Error> {
        match self.get(namespace, name).await {
            Err(Error::NotFound { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Lists objects. One that doesn't have its kind's shape is logged and left out; use
    /// [`Self::raw`] where absence has consequences.
    pub async fn list<T: Resource>(&self, query: &Query) -> Result<Vec<T>, Error> {
        let listing = self.backend.list(T::KIND, query).await?;
        Ok(listing.items.into_iter().filter_map(|object| readable(&object)).collect())
    }

    /// Like [`Self::list`], for a reader of many objects that keeps little of each.
    pub async fn list_one_by_one<T: Resource>(
        &self,
        query: &Query,
    ) -> Result<impl Iterator<Item = T> + use<T>, Error> {
        let listing = self.backend.list_as_text(T::KIND, query).await?;
        Ok(listing.items.into_iter().filter_map(|text| readable(&text.into())))
    }

    /// Lists a kind that has no objects if the cluster lacks its CRD. One that doesn't have its kind's shape
    /// is an error in the list, for the caller to skip or to fail on.
    pub async fn list_if_served<T: Resource>(&self, query: &Query) -> Result<Vec<Result<T, Error>>, Error> {
        match self.backend.list(T::KIND, query).await {
            Err(error) if error.is_missing_kind() => Ok(Vec::new()),
            listed => Ok(listed?.items.iter().map(typed).collect()),
        }
    }

    /// Follows every object of a kind, as [`Self::watch`] does, through the kind's shared cache.
    ///
    /// All subscribers of this store and its clones share one watch and one copy of each object. The
    /// first listing is the cache's, which may be a moment behind the store.
    pub fn subscribe<T: Resource>(&self) -> BoxStream<'static, Event<Arc<T>>> {
        let store = self.clone();
        self.caches.subscribe(move || store.watch_map(Query::all(), Arc::new))
    }

    /// Gives a complete listing, then changes, forever. It reconnects and lists again by itself.
    /// An object that doesn't have its kind's shape is logged and counts as deleted.
    pub fn watch<T: Resource>(&self, query: Query) -> BoxStream<'static, Event<T>> {
        self.watch_map(query, std::convert::identity)
    }

    /// Like [`Self::watch`], but it converts each object as soon as that is read, so a listing is never in memory
    /// in the objects' own form.
    pub fn watch_map<T: Resource, U: 'static>(
        &self,
        query: Query,
        convert: fn(T) -> U,
    ) -> BoxStream<'static, Event<U>> {
        let events = self.follow(T::KIND, query).map(move |event| match event {
            RawEvent::Listed(items) => {
                Event::Listed(items.filter_map(|object| readable(&object)).map(convert).collect())
            }
            RawEvent::Applied(object) => match readable(&object) {
                Some(object) => Event::Applied(convert(object)),
                None => Event::Deleted(convert(identity_only(&object))),
            },
            RawEvent::Deleted(object) => {
                Event::Deleted(convert(T::from_json(&object).unwrap_or_else(|_| identity_only(&object))))
            }
        });
        events.boxed()
    }

    /// [`Self::watch`] on JSON.
    pub fn watch_raw(&self, kind: crate::Kind, query: Query) -> BoxStream<'static, Event<Value>> {
        let events = self.follow(kind, query).map(|event| match event {
            RawEvent::Listed(items) => Event::Listed(items.collect()),
            RawEvent::Applied(object) => Event::Applied(object),
            RawEvent::Deleted(object) => Event::Deleted(object),
        });
        events.boxed()
    }

    fn follow(&self, kind: crate::Kind, query: Query) -> BoxStream<'static, RawEvent> {
        let is_across_namespaces = kind.is_namespaced() && query.namespace.is_none();
        let tenancy = if is_across_namespaces { self.tenancy.clone() } else { Tenancy::default().fixed() };
        watch::follow(self.backend.clone(), kind, query, tenancy)
    }

    /// Adds an object. Its status is discarded.
    pub async fn create<T: Resource>(&self, object: &T) -> Result<T, Error> {
        typed(&self.backend.create(T::KIND, object.to_json(), Mode::Commit).await?)
    }

    /// Replaces all but the status, if the object's `resourceVersion` is current.
    pub async fn replace<T: Resource>(&self, object: &T) -> Result<T, Error> {
        typed(&self.backend.replace(T::KIND, object.to_json(), Mode::Commit).await?)
    }

    /// Replaces only the status, if the object's `resourceVersion` is current.
    pub async fn replace_status<T: Resource>(&self, object: &T) -> Result<T, Error> {
        typed(&self.backend.replace_status(T::KIND, object.to_json(), Mode::Commit).await?)
    }

    /// Removes an object.
    pub async fn delete<T: Resource>(&self, namespace: &str, name: &str) -> Result<(), Error> {
        self.backend.delete(T::KIND, namespace, name, &Deletion::default()).await
    }

    /// Reads an object, edits it and writes it back, starting over if someone else wrote first.
    /// Only what `edit` changes is touched, and nothing is written if that is nothing.
    pub async fn update<T: Resource>(
        &self,
        namespace: &str,
        name: &str,
        edit: impl FnMut(&mut T) + Send,
    ) -> Result<T, Error> {
        self.modify(namespace, name, Part::AllButStatus, edit).await
    }

    /// [`Self::update`] for the status.
    pub async fn update_status<T: Resource>(
        &self,
        namespace: &str,
        name: &str,
        edit: impl FnMut(&mut T) + Send,
    ) -> Result<T, Error> {
        self.modify(namespace, name, Part::Status, edit).await
    }

    async fn modify<T: Resource>(
        &self,
        namespace: &str,
        name: &str,
        part: Part,
        edit: impl FnMut(&mut T) + Send,
    ) -> Result<T, Error> {
        // Attempts never overlap. The lock only lets each of them borrow `edit` in turn.
        let edit = Mutex::new(edit);
        let attempt = || async {
            let mut stored = self.backend.get(T::KIND, namespace, name).await?;
            let mut object: T = typed(&stored)?;
            let before = object.to_json();
            (edit.lock())(&mut object);
            let after = object.to_json();
            if before == after {
                return Ok(object);
            }

            apply_difference(&mut stored, &before, after);
            let written = match part {
                Part::AllButStatus => self.backend.replace(T::KIND, stored, Mode::Commit).await?,
                Part::Status => self.backend.replace_status(T::KIND, stored, Mode::Commit).await?,
            };
            typed(&written)
        };
        attempt.retry(CONFLICT_RETRIES).when(Error::is_conflict).await
    }
}

/// Makes in `stored` the changes that lead from `before` to `after`. Writing `after` itself would
/// respell the other fields (`""` as absent, say), which counts as a new generation.
fn apply_difference(stored: &mut Value, before: &Value, after: Value) {
    match (stored, before, after) {
        (Value::Object(stored), Value::Object(before), Value::Object(after)) => {
            let was_removed = |key: &str| before.contains_key(key) && !after.contains_key(key);
            stored.retain(|key, _| !was_removed(key));
            for (key, new) in after {
                let old = before.get(&key);
                if old != Some(&new) {
                    let field = stored.entry(key).or_insert(Value::Null);
                    apply_difference(field, old.unwrap_or(&Value::Null), new);
                }
            }
        }
        (stored, _, after) => *stored = after,
    }
}

fn typed<T: Resource>(object: &Value) -> Result<T, Error> {
    T::from_json(object).map_err(|faults| faults.of(T::KIND, meta_text(object, "name")))
}

fn readable<T: Resource>(object: &Value) -> Option<T> {
    let namespace = meta_text(object, "namespace");
    typed(object).inspect_err(|error| tracing::warn!(namespace, "ignoring an object: {error}")).ok()
}

/// Stands for an object that can't be read: it has only its namespace, name and UID.
fn identity_only<T: Resource>(object: &Value) -> T {
    let mut stub = T::named(meta_text(object, "namespace"), meta_text(object, "name"));
    stub.meta_mut().uid = Some(meta_text(object, "uid").to_owned());
    stub
}
