//! The typed face of a store.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use serde_json::Value;

use super::{Backend, Deletion, Event, Mode, OpenError, embedded::Embedded, kubernetes::Kubernetes, watch};
use crate::{Error, Query, Resource, resource::meta_text};

const UPDATE_ATTEMPTS: u64 = 30;

/// A handle to a store. Clones share it.
///
/// A store doesn't validate specs: the API in front of it does.
#[derive(Clone)]
pub struct Store(Arc<dyn Backend>);

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Store")
    }
}

impl Store {
    /// Wraps any backend.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self(backend)
    }

    /// Opens or creates the embedded store in this file, for this process alone.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Ok(Self(Arc::new(Embedded::open(path)?)))
    }

    /// An empty embedded store that keeps nothing on disk.
    pub fn in_memory() -> Self {
        Self(Arc::new(Embedded::in_memory()))
    }

    /// The store behind a Kubernetes API: a cluster's, or a local daemon's.
    pub fn kubernetes(client: kube::Client) -> Self {
        Self(Arc::new(Kubernetes::new(client)))
    }

    /// The same store, on JSON.
    pub fn raw(&self) -> &dyn Backend {
        &*self.0
    }

    /// Reads one object.
    pub async fn get<T: Resource>(&self, namespace: &str, name: &str) -> Result<T, Error> {
        typed(&self.0.get(T::KIND, namespace, name).await?)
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
        Ok(self.0.list(T::KIND, query).await?.items.iter().filter_map(readable).collect())
    }

    /// Gives a complete listing, then changes, forever. It reconnects and lists again by itself.
    /// An object that doesn't have its kind's shape is logged and counts as deleted.
    pub fn watch<T: Resource>(&self, query: Query) -> BoxStream<'static, Event<T>> {
        let gone = |object: &Value| {
            let mut stub = T::named(meta_text(object, "namespace"), meta_text(object, "name"));
            stub.meta_mut().uid = Some(meta_text(object, "uid").to_owned());
            Event::Deleted(stub)
        };
        let events = self.watch_raw(T::KIND, query).map(move |event| match event {
            Event::Listed(items) => Event::Listed(items.iter().filter_map(readable).collect()),
            Event::Applied(object) => readable(&object).map_or_else(|| gone(&object), Event::Applied),
            Event::Deleted(object) => T::from_json(&object).map_or_else(|_| gone(&object), Event::Deleted),
        });
        events.boxed()
    }

    /// [`Self::watch`] on JSON.
    pub fn watch_raw(&self, kind: crate::Kind, query: Query) -> BoxStream<'static, Event<Value>> {
        watch::follow(self.0.clone(), kind, query)
    }

    /// Adds an object. Its status is discarded.
    pub async fn create<T: Resource>(&self, object: &T) -> Result<T, Error> {
        typed(&self.0.create(T::KIND, object.to_json(), Mode::Commit).await?)
    }

    /// Replaces all but the status, if the object's `resourceVersion` is current.
    pub async fn replace<T: Resource>(&self, object: &T) -> Result<T, Error> {
        typed(&self.0.replace(T::KIND, object.to_json(), Mode::Commit).await?)
    }

    /// Replaces only the status, if the object's `resourceVersion` is current.
    pub async fn replace_status<T: Resource>(&self, object: &T) -> Result<T, Error> {
        typed(&self.0.replace_status(T::KIND, object.to_json(), Mode::Commit).await?)
    }

    /// Removes an object.
    pub async fn delete<T: Resource>(&self, namespace: &str, name: &str) -> Result<(), Error> {
        self.0.delete(T::KIND, namespace, name, &Deletion::default()).await
    }

    /// Reads an object, edits it and writes it back, starting over if someone else wrote first.
    /// Only what `edit` changes is touched, and nothing is written if that is nothing.
    pub async fn update<T: Resource>(
        &self,
        namespace: &str,
        name: &str,
        edit: impl FnMut(&mut T) + Send,
    ) -> Result<T, Error> {
        self.modify(namespace, name, false, edit).await
    }

    /// [`Self::update`] for the status.
    pub async fn update_status<T: Resource>(
        &self,
        namespace: &str,
        name: &str,
        edit: impl FnMut(&mut T) + Send,
    ) -> Result<T, Error> {
        self.modify(namespace, name, true, edit).await
    }

    async fn modify<T: Resource>(
        &self,
        namespace: &str,
        name: &str,
        status: bool,
        mut edit: impl FnMut(&mut T) + Send,
    ) -> Result<T, Error> {
        let mut attempt = 0;
        loop {
            let mut stored = self.0.get(T::KIND, namespace, name).await?;
            let mut object: T = typed(&stored)?;
            let before = object.to_json();
            edit(&mut object);
            let after = object.to_json();
            if before == after {
                return Ok(object);
            }
            carry_over(&mut stored, &before, after);
            let write = if status { Backend::replace_status } else { Backend::replace };
            attempt += 1;
            match write(&*self.0, T::KIND, stored, Mode::Commit).await {
                Err(Error::Conflict { .. }) if attempt < UPDATE_ATTEMPTS => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..attempt * 5))).await;
                }
                written => return typed(&written?),
            }
        }
    }
}

/// Makes in `stored` the changes that lead from `before` to `after`. Writing `after` itself would
/// respell the other fields (`""` as absent, say), which counts as a new generation.
fn carry_over(stored: &mut Value, before: &Value, after: Value) {
    match (stored, before, after) {
        (Value::Object(stored), Value::Object(before), Value::Object(after)) => {
            stored.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, new) in after {
                let old = before.get(&key);
                if old != Some(&new) {
                    carry_over(stored.entry(key).or_insert(Value::Null), old.unwrap_or(&Value::Null), new);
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
